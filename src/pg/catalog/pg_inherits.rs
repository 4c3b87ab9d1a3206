//! Partitions and inheritance, read without a lock on the tables.
//!
//! Core's `find_all_inheritors` and `get_partition_parent` raise an error if a table vanishes
//! meanwhile. Here it is just left out.

use memory::TryPush;
use pgrx::pg_sys::Oid;

use super::indexing::{INHERITS_BY_CHILD, INHERITS_BY_PARENT, PARTITIONED_BY_TABLE};
use super::pg_class::Class;
use crate::pg::utils::mcxt::OrRaise;

/// The table or index of which this is a partition.
pub fn partition_parent(relation: &Class) -> Option<Oid> {
    let parents = || INHERITS_BY_CHILD.scan([relation.0.oid], |row| row.oid(c"inhparent"));
    relation.0.relispartition.then(parents)?.pop()
}

pub fn default_partition(parent: Oid) -> Option<Oid> {
    PARTITIONED_BY_TABLE.scan([parent], |row| row.oid(c"partdefid")).pop()
}

/// A table and all its descendants, in the order of `find_all_inheritors`.
pub fn with_inheritors(table: Oid) -> Vec<Oid> {
    let mut tables = vec![table];
    let mut seen = rustc_hash::FxHashSet::default();
    let mut next = 0;
    while let Some(&parent) = tables.get(next) {
        next += 1;
        if Class::find(parent).is_some_and(|class| class.0.relhassubclass) {
            let mut children = INHERITS_BY_PARENT.scan([parent], |row| {
                row.oid(c"inhrelid").filter(|_| !row.flag(c"inhdetachpending"))
            });
            children.sort_unstable_by_key(|child| child.to_u32());
            memory::try_reserve(|| seen.try_reserve(children.len())).or_raise();
            tables.try_extend(children.into_iter().filter(|&child| seen.insert(child))).or_raise();
        }
    }
    tables
}
