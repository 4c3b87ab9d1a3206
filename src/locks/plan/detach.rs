//! The locks of ALTER TABLE ... DETACH PARTITION.

use pgrx::pg_sys::{self, Oid};

use super::deletion;
use super::set::Plan;
use crate::locks::dependency::{ForeignKey, cloned_triggers, foreign_keys, indexes_of};
use crate::locks::removal::{Lookup, RelationName};
use crate::pg::catalog::pg_class::Class;
use crate::pg::catalog::pg_inherits::{default_partition, partition_parent, with_inheritors};
use crate::pg::storage::lmgr::LockMode;

/// `ATExecDetachPartition` and `DetachPartitionFinalize`.
pub fn partition(plan: &mut Plan, parent: &RelationName, partition: &RelationName) -> Option<()> {
    let Lookup::Found(parent) = parent.look_up() else { return None };
    if parent.kind() != pg_sys::RELKIND_PARTITIONED_TABLE || !parent.user_owns() {
        return None;
    }
    plan.add_exclusive([parent.id()].into_iter().chain(default_partition(parent.id())));
    let Lookup::Found(partition) = partition.look_up() else { return None };
    // The right to the parent reaches its partitions, and no other table.
    partition_parent(&partition).filter(|&id| id == parent.id())?;
    let partition = partition.id();
    plan.add_exclusive([partition]);

    let keys = foreign_keys(partition);
    let incoming = || keys.iter().filter(|key| key.to == partition && key.parent.is_some());
    // They are locked in SHARE mode for `RI_PartitionRemove_Check`, and then lose a constraint.
    plan.add_exclusive(incoming().map(|key| key.from));
    incoming().for_each(|key| add_check(plan, key, &parent));
    deletion::of_parts(plan, cloned_triggers(partition));
    let outgoing = || keys.iter().filter(|key| key.from == partition);
    for key in outgoing() {
        if key.parent.is_some_and(|parent| outgoing().all(|own| own.constraint.id != parent)) {
            add_own_triggers(plan, key);
        }
        // Recent minor releases lock what a new dependency refers to.
        if key.parent.is_some() {
            plan.add(key.constraint, LockMode::AccessShare);
            plan.add_relations(with_inheritors(key.index), LockMode::AccessShare);
        }
    }
    deletion::of_parts(plan, incoming().map(|key| key.constraint));
    let is_attached = |&index: &Oid| Class::find(index).is_some_and(|index| index.is_partition());
    plan.add_exclusive(indexes_of(partition).into_iter().filter(is_attached));
    plan.add_exclusive(with_inheritors(partition));
    Some(())
}

/// What the query of `RI_PartitionRemove_Check` reads, and the ancestors whose bounds are in it.
fn add_check(plan: &mut Plan, key: &ForeignKey, parent: &Class) {
    let ancestors = std::iter::successors(partition_parent(parent), |&table| {
        partition_parent(&Class::find(table)?)
    });
    plan.add_relations(ancestors, LockMode::AccessShare);
    for table in [key.from, key.to].into_iter().flat_map(with_partitions) {
        plan.add_relations([table], LockMode::AccessShare);
        plan.add_relations(indexes_of(table), LockMode::AccessShare);
    }
}

/// An inherited foreign key becomes the partition's own, by `addFkRecurseReferenced`. That puts
/// triggers on the referenced table and its partitions.
fn add_own_triggers(plan: &mut Plan, key: &ForeignKey) {
    plan.add_relations(with_partitions(key.to), LockMode::ShareRowExclusive);
}

/// A foreign key reaches partitions, but no children by plain inheritance.
fn with_partitions(table: Oid) -> Vec<Oid> {
    match Class::find(table).map(|class| class.kind()) {
        Some(pg_sys::RELKIND_PARTITIONED_TABLE) => with_inheritors(table),
        _ => vec![table],
    }
}
