//! A set of locks that keeps its order.

use pgrx::pg_sys::{self, Oid};
use rustc_hash::FxHashSet;

use crate::locks::fallible;
use crate::pg::catalog::pg_class::Class;
use crate::pg::catalog::pg_inherits::with_inheritors;
use crate::pg::storage::lmgr::{Lock, LockMode, Object};

/// Up to this many locks, searching the list is faster than keeping a hash table.
const FEW: usize = 16;

/// The locks in the order in which core asks for them. An object may come in several modes, since
/// of two modes neither need include the other.
#[derive(Default)]
pub struct Plan {
    locks: Vec<Lock>,
    /// How many of them core takes before its first scan, if any come after it.
    before_scan: Option<usize>,
    /// All but the first [`FEW`].
    index: FxHashSet<Lock>,
}

impl Plan {
    /// The locks to take beforehand.
    pub fn first(&self) -> &[Lock] {
        &self.locks[..self.before_scan.unwrap_or(self.locks.len())]
    }

    /// The locks that core takes after a scan. They are never taken beforehand, but the statement
    /// does not begin while a long transaction holds one of them.
    pub fn later(&self) -> &[Lock] {
        &self.locks[self.first().len()..]
    }

    pub fn all(&self) -> impl Iterator<Item = Lock> {
        self.locks.iter().copied()
    }

    pub fn takes_first(&self, lock: Lock) -> bool {
        self.contains(lock) && !self.later().contains(&lock)
    }

    fn contains(&self, lock: Lock) -> bool {
        self.locks.iter().take(FEW).any(|&planned| planned == lock) || self.index.contains(&lock)
    }

    /// Marks the point at which core may scan a table or build an index.
    pub(super) fn scan_begins(&mut self) {
        self.before_scan.get_or_insert(self.locks.len());
    }

    /// Returns whether the lock is new. Under ACCESS EXCLUSIVE, core gets any other without a wait.
    pub(super) fn add(&mut self, object: Object, mode: LockMode) -> bool {
        let lock = Lock { object, mode };
        if self.contains(lock) || self.contains(Lock { object, mode: LockMode::AccessExclusive }) {
            return false;
        }
        if self.locks.len() >= FEW {
            fallible::insert(&mut self.index, lock);
        }
        fallible::push(&mut self.locks, lock);
        true
    }

    pub(super) fn add_relations(
        &mut self,
        relations: impl IntoIterator<Item = Oid>,
        mode: LockMode,
    ) {
        for relation in relations {
            self.add(Object::relation(relation), mode);
        }
    }

    pub(super) fn add_exclusive(&mut self, relations: impl IntoIterator<Item = Oid>) {
        self.add_relations(relations, LockMode::AccessExclusive);
    }

    /// `find_all_inheritors`, for a table that is in the plan already.
    pub(super) fn add_descendants(&mut self, table: &Class, mode: LockMode) {
        if table.row().relhassubclass {
            self.add_relations(with_inheritors(table.id()), mode);
        }
    }

    /// A table and its partitions, but not its children by plain inheritance.
    pub(super) fn add_with_partitions(&mut self, table: &Class, mode: LockMode) {
        self.add_relations([table.id()], mode);
        if table.kind() == pg_sys::RELKIND_PARTITIONED_TABLE {
            self.add_descendants(table, mode);
        }
    }
}
