/* conda-forge's PostgreSQL headers include <xlocale.h>, which glibc has merged into <locale.h>. */
#include <locale.h>
