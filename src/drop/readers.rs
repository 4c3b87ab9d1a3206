//! Storage that is dropped without ACCESS EXCLUSIVE, as by ALTER SEQUENCE, may still have a reader.
//!
//! The worker would spin on that reader's pinned buffer while it holds up every checkpoint, and the
//! reader could load a block after the sweep. So such a drop is left to core.

use pgrx::pg_sys::Oid;

use crate::event::Event;
use crate::pg::local::Local;
use crate::pg::locks;
use crate::pg::utility::Statement;
use crate::statements;

static WEAKLY_LOCKED: Local<Vec<Oid>> = Local::new(Vec::new());

#[inline(always)]
pub fn on(event: Event) {
    match event {
        Event::RelationDropped(relation) => watch(relation),
        Event::RelationAltered(relation)
            if matches!(statements::innermost(), Some(Statement::AlterSequence)) =>
        {
            watch(relation)
        }
        Event::TransactionOver => _ = WEAKLY_LOCKED.with(std::mem::take),
        _ => {}
    }
}

fn watch(relation: Oid) {
    if !locks::holds_exclusively(relation) {
        WEAKLY_LOCKED.with(|relations| relations.push(relation));
    }
}

/// Called after commit. Whoever takes a lock from now on learns of the new storage first.
pub fn may_remain() -> bool {
    WEAKLY_LOCKED.with(std::mem::take).into_iter().any(locks::is_locked_by_others)
}
