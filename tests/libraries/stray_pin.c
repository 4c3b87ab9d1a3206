/* Stands in for an extension that keeps a buffer pinned without a lock on its relation. */

#include "postgres.h"

#include "access/relation.h"
#include "fmgr.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"

PG_MODULE_MAGIC;

PG_FUNCTION_INFO_V1(pin);

/* pin(regclass): pins the relation's first block until the transaction is rolled back. */
Datum
pin(PG_FUNCTION_ARGS)
{
	Relation	relation = relation_open(PG_GETARG_OID(0), AccessShareLock);
	ResourceOwner statement = CurrentResourceOwner;

	CurrentResourceOwner = TopTransactionResourceOwner;
	ReadBuffer(relation, 0);
	CurrentResourceOwner = statement;
	relation_close(relation, AccessShareLock);
	PG_RETURN_VOID();
}
