//! The locks of ATTACH PARTITION and of CREATE TABLE ... PARTITION OF.

use pgrx::pg_sys::{self, CreateStmt, RangeVar};

use super::set::Plan;
use crate::locks::catalog::constraint::foreign_keys;
use crate::locks::catalog::names::RelationName;
use crate::locks::catalog::rights;
use crate::locks::compat;
use crate::locks::statement::nodes;
use crate::pg::catalog::pg_class::Class;
use crate::pg::catalog::pg_inherits::default_partition;
use crate::pg::storage::lmgr::LockMode;

/// `ATExecAttachPartition`. The parent is in the plan already.
pub fn existing_table(plan: &mut Plan, parent: &Class, name: &RelationName) -> Option<()> {
    if parent.kind() != pg_sys::RELKIND_PARTITIONED_TABLE {
        return None;
    }
    let default = default_partition(parent.id());
    plan.add_exclusive(default);
    let table = name.find().filter(rights::owns)?;
    plan.add_exclusive([table.id()]);
    if table.is_partition() {
        return None;
    }
    plan.add_with_partitions(&table, LockMode::AccessExclusive);
    // The table's rows are checked last of all, but an index that it lacks is built here.
    if parent.may_have_indexes() {
        plan.scan_begins();
    }
    add_foreign_keys(plan, parent)?;
    if let Some(default) = default {
        add_partitions_of_default(plan, &Class::find(default)?);
    }
    watch_adopted_keys(plan, parent, &table);
    Some(())
}

/// `tryAttachPartitionForeignKey`. If the table has one of the parent's foreign keys already, core
/// drops that key's triggers from the referenced table. Whether two keys are alike is for core to
/// say, so these locks are only watched.
fn watch_adopted_keys(plan: &mut Plan, parent: &Class, table: &Class) {
    plan.scan_begins();
    let of_parent = foreign_keys(parent);
    for key in foreign_keys(table).iter().filter(|key| key.from == table.id()) {
        if of_parent.iter().any(|other| other.from == parent.id() && other.to == key.to) {
            plan.add_exclusive([key.to]);
        }
    }
}

/// `transformCreateStmt` and `DefineRelation`.
pub fn new_partition(plan: &mut Plan, statement: &CreateStmt) -> Option<()> {
    // SAFETY: the grammar names the table and its one parent by a RangeVar each.
    let (persistence, name, parent) = unsafe {
        let parent = nodes::<RangeVar>(statement.inhRelations).next()?;
        let persistence = (*statement.relation).relpersistence as u8;
        (persistence, RelationName::of(statement.relation), RelationName::of(parent))
    };
    // The parent of a temporary table is temporary too, so no one else has locked it.
    if persistence == pg_sys::RELPERSISTENCE_TEMP {
        return None;
    }
    let schema = name.creation_schema().filter(|&schema| compat::may_create_in_schema(schema))?;
    if statement.if_not_exists && name.exists_in(schema) {
        return None;
    }
    let parent = parent.find().filter(rights::owns)?;
    plan.add_exclusive([parent.id()]);
    if parent.kind() != pg_sys::RELKIND_PARTITIONED_TABLE || name.exists_in(schema) {
        return None;
    }
    if let Some(default) = default_partition(parent.id()) {
        plan.add_exclusive([default]);
        add_partitions_of_default(plan, &Class::find(default)?);
        plan.scan_begins();
    }
    add_foreign_keys(plan, &parent)
}

/// Core leaves them alone if a CHECK constraint proves that they have no row of the new partition.
fn add_partitions_of_default(plan: &mut Plan, default: &Class) {
    if default.row().relchecks == 0 {
        plan.add_with_partitions(default, LockMode::AccessExclusive);
    }
}

/// `CloneForeignKeyConstraints`, which locks the other end of each of the parent's foreign keys.
fn add_foreign_keys(plan: &mut Plan, parent: &Class) -> Option<()> {
    let keys = foreign_keys(parent);
    for key in keys.iter().filter(|key| key.from == parent.id()) {
        plan.add_with_partitions(&Class::find(key.to)?, LockMode::ShareRowExclusive);
    }
    // A referencing table's partitions have copies of its key, and are not locked.
    let incoming = || keys.iter().filter(|key| key.to == parent.id());
    for key in incoming() {
        if incoming().all(|other| key.parent != Some(other.constraint.id)) {
            plan.add_relations([key.from], LockMode::ShareRowExclusive);
        }
    }
    Some(())
}
