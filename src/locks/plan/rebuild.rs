//! The first locks of REFRESH MATERIALIZED VIEW, REINDEX INDEX and CLUSTER.
//!
//! On a partitioned table the last two work in one transaction for each partition, and are left to
//! core.

use pgrx::pg_sys::{self, ClusterStmt, RefreshMatViewStmt, ReindexStmt};

use super::set::Plan;
use crate::locks::catalog::names::RelationName;
use crate::locks::catalog::rights::may_maintain;
use crate::pg::catalog::pg_class::{Class, table_of_index};
use crate::pg::storage::lmgr::LockMode;

/// `ExecRefreshMatView`. With CONCURRENTLY too it runs in one transaction.
pub fn refresh(plan: &mut Plan, statement: &RefreshMatViewStmt) -> Option<()> {
    // SAFETY: the statement names a relation.
    let view = unsafe { RelationName::of(statement.relation) }.find()?;
    if view.kind() != pg_sys::RELKIND_MATVIEW || !may_maintain(&view) {
        return None;
    }
    let mode = if statement.concurrent { LockMode::Exclusive } else { LockMode::AccessExclusive };
    plan.add_relations([view.id()], mode);
    Some(())
}

/// `ReindexIndex`. The index's lock stops the table's readers too, since the planner opens it.
pub fn reindex(plan: &mut Plan, statement: &ReindexStmt) -> Option<()> {
    // SAFETY: REINDEX INDEX names a relation.
    let index = unsafe { RelationName::of(statement.relation) }.find()?;
    if index.kind() != pg_sys::RELKIND_INDEX {
        return None;
    }
    let table = Class::find(table_of_index(&index)?).filter(may_maintain)?;
    plan.add_relations([table.id()], LockMode::Share);
    plan.add_exclusive([index.id()]);
    Some(())
}

/// `cluster`.
pub fn cluster(plan: &mut Plan, statement: &ClusterStmt) -> Option<()> {
    // SAFETY: only a CLUSTER that names a table comes here.
    let table = unsafe { RelationName::of(statement.relation) }.find()?;
    let kinds = [pg_sys::RELKIND_RELATION, pg_sys::RELKIND_MATVIEW];
    if !kinds.contains(&table.kind()) || !may_maintain(&table) {
        return None;
    }
    plan.add_exclusive([table.id()]);
    Some(())
}
