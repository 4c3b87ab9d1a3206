/* Makes a harmless system call that systemd's @system-service does not allow, as it is loaded. */

#include <sys/syscall.h>
#include <unistd.h>

__attribute__((constructor)) static void
ask_for_the_quota_of_no_file(void)
{
	syscall(SYS_quotactl_fd, -1, 0, 0, 0);
}
