//! The locks of ALTER TABLE ... DETACH PARTITION.

use pgrx::pg_sys::{self, Oid};

use super::deletion;
use super::set::Plan;
use crate::locks::catalog::constraint::{ForeignKey, foreign_keys, foreign_keys_to};
use crate::locks::catalog::dependency::{cloned_triggers, indexes_of};
use crate::locks::catalog::names::RelationName;
use crate::pg::catalog::pg_class::Class;
use crate::pg::catalog::pg_inherits::{default_partition, partition_parent, with_inheritors};
use crate::pg::storage::lmgr::LockMode;

/// `ATExecDetachPartition` and `DetachPartitionFinalize`. The parent is in the plan already.
pub fn partition(plan: &mut Plan, parent: &Class, name: &RelationName) -> Option<()> {
    if parent.kind() != pg_sys::RELKIND_PARTITIONED_TABLE {
        return None;
    }
    plan.add_exclusive(default_partition(parent.id()));
    let partition = name.find()?;
    // The right to the parent reaches its partitions, and no other table.
    if partition_parent(&partition) != Some(parent.id()) {
        return None;
    }
    let id = partition.id();
    plan.add_exclusive([id]);

    let keys = foreign_keys(&partition);
    let incoming = || keys.iter().filter(|key| key.to == id && key.parent.is_some());
    if incoming().next().is_some() {
        // `ATDetachCheckNoForeignKeyRefs` locks and scans one referencing table after the other.
        let first = foreign_keys_to(id).into_iter().find(|key| key.parent.is_some())?;
        plan.add_relations([first.from], LockMode::Share);
        plan.scan_begins();
    }
    if partition.may_have_triggers() {
        deletion::of_parts(plan, cloned_triggers(id));
    }
    add_outgoing(plan, id, &keys)?;
    deletion::of_parts(plan, incoming().map(|key| key.constraint));
    if partition.may_have_indexes() {
        let is_attached =
            |&index: &Oid| Class::find(index).is_some_and(|index| index.is_partition());
        plan.add_exclusive(indexes_of(id).into_iter().filter(is_attached));
    }
    plan.add_descendants(&partition, LockMode::AccessExclusive);
    Some(())
}

/// The foreign keys that the partition has inherited become its own.
fn add_outgoing(plan: &mut Plan, partition: Oid, keys: &[ForeignKey]) -> Option<()> {
    let outgoing = || keys.iter().filter(|key| key.from == partition);
    for key in outgoing() {
        let Some(parent_key) = key.parent else { continue };
        if outgoing().all(|own| own.constraint.id != parent_key) {
            // `addFkRecurseReferenced` puts triggers on the referenced table and its partitions.
            plan.add_with_partitions(&Class::find(key.to)?, LockMode::ShareRowExclusive);
        }
        // Recent minor releases lock what a new dependency refers to.
        plan.add(key.constraint, LockMode::AccessShare);
        plan.add_relations(with_inheritors(key.index), LockMode::AccessShare);
    }
    Some(())
}
