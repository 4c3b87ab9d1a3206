/* Stands in for Citus, which refuses to load once another library has taken one of its hooks. */

#include "postgres.h"

#include "executor/executor.h"
#include "fmgr.h"
#include "optimizer/planner.h"
#include "tcop/utility.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

/* Being first, it calls core and no other hook. */
static void
run_utility(PlannedStmt *plan, const char *query, bool read_only, ProcessUtilityContext context,
			ParamListInfo parameters, QueryEnvironment *environment, DestReceiver *receiver,
			QueryCompletion *completion)
{
	standard_ProcessUtility(plan, query, read_only, context, parameters, environment, receiver,
							completion);
	elog(LOG, "first_at_the_hook ran: %s", query);
}

void
_PG_init(void)
{
	if (ProcessUtility_hook || planner_hook || ExecutorStart_hook || ExecutorRun_hook)
		elog(ERROR, "first_at_the_hook has to be loaded first");
	ProcessUtility_hook = run_utility;
}
