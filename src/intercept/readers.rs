//! Storage that is dropped without ACCESS EXCLUSIVE, as by ALTER SEQUENCE, may still have a reader.
//!
//! The worker would spin on that reader's pinned buffer while it holds up every checkpoint, and the
//! reader could load a block after the sweep. So such a drop is left to core.

use pgrx::pg_sys::Oid;

use crate::pg::local::Local;
use crate::pg::locks;

static WEAKLY_LOCKED: Local<Vec<Oid>> = Local::new(Vec::new());

/// Called for a relation whose storage the transaction may drop.
pub fn watch(relation: Oid) {
    if !locks::holds_exclusively(relation) {
        WEAKLY_LOCKED.with(|relations| relations.push(relation));
    }
}

/// Called after commit. Whoever takes a lock from now on learns of the new storage first.
pub fn may_remain() -> bool {
    WEAKLY_LOCKED.with(std::mem::take).into_iter().any(locks::is_locked_by_others)
}

pub fn clear() {
    WEAKLY_LOCKED.with(std::mem::take);
}
