//! A set of locks that keeps its order.

use std::collections::hash_map::Entry;

use pgrx::pg_sys::Oid;
use rustc_hash::FxHashMap;

use crate::pg::storage::lmgr::{Lock, LockMode, Object};

/// One lock on each object, in the strongest mode that core asks for, and in the order in which it
/// first asks. Once that lock is held, core gets a weaker one without a wait.
#[derive(Default)]
pub struct Plan {
    locks: Vec<Lock>,
    places: FxHashMap<Object, usize>,
}

impl Plan {
    pub fn locks(&self) -> &[Lock] {
        &self.locks
    }

    pub fn contains(&self, lock: Lock) -> bool {
        self.places.get(&lock.object).is_some_and(|&place| self.locks[place] == lock)
    }

    pub(super) fn add(&mut self, object: Object, mode: LockMode) {
        match self.places.entry(object) {
            Entry::Occupied(place) => {
                let lock = &mut self.locks[*place.get()];
                lock.mode = lock.mode.max(mode);
            }
            Entry::Vacant(place) => {
                place.insert(self.locks.len());
                self.locks.push(Lock { object, mode });
            }
        }
    }

    pub(super) fn add_relations(
        &mut self,
        relations: impl IntoIterator<Item = Oid>,
        mode: LockMode,
    ) {
        relations.into_iter().for_each(|relation| self.add(Object::relation(relation), mode));
    }

    pub(super) fn add_exclusive(&mut self, relations: impl IntoIterator<Item = Oid>) {
        self.add_relations(relations, LockMode::AccessExclusive);
    }
}
