//! Storage that someone may still read once it is dropped. That reader could hold a pin against the
//! worker, or load a block behind the sweep (invariant 1), so such a drop is left to core.
//!
//! ACCESS EXCLUSIVE keeps out all readers but two kinds: those of storage that is dropped under a
//! weaker lock, as by ALTER SEQUENCE, and this backend's own cursors. `PreCommit_Portals` and
//! `AtAbort_Portals` end all of those, but `AtSubAbort_Portals` spares the older ones, with their
//! pins, their read streams and the functions that are suspended in them. And a query that has
//! a sequence open goes on to read the storage that was rolled back, since `RelationFlushRelation`
//! cannot rebuild an entry during an abort.

use memory::TryPush;
use pgrx::pg_sys::Oid;

use crate::events::event::{Ending, Event};
use crate::events::statements;
use crate::pg::access::xact::{self, SubId};
use crate::pg::storage::lmgr;
use crate::pg::utility::Statement;
use crate::pg::utils::local::Local;
use crate::pg::utils::mcxt::OrRaise;

struct Readers {
    weakly_locked: Vec<Oid>,
    /// The newest subtransaction whose new storage an older cursor may have found.
    seen_by_cursor: SubId,
    /// The newest in which a function may have replaced a sequence that its calling query has open.
    seen_by_caller: SubId,
}

const NONE: Readers = Readers { weakly_locked: Vec::new(), seen_by_cursor: 0, seen_by_caller: 0 };

static READERS: Local<Readers> = Local::new(NONE);

#[inline(always)]
pub fn on(event: Event) {
    match event {
        Event::RelationDropped { relation, .. } => watch(relation),
        Event::RelationAltered(relation)
            if matches!(statements::innermost(), Some(Statement::AlterSequence)) =>
        {
            watch(relation)
        }
        Event::CursorRunsIn(subid) => {
            READERS.with(|all| all.seen_by_cursor = all.seen_by_cursor.max(subid))
        }
        Event::SequenceMayBeReplaced => {
            let (subid, in_function) = (xact::current_subid(), statements::is_in_function());
            READERS.with(|all| {
                let seen =
                    if in_function { &mut all.seen_by_caller } else { &mut all.seen_by_cursor };
                *seen = subid.max(*seen);
            })
        }
        Event::TransactionOver => READERS.with(|all| *all = NONE),
        _ => {}
    }
}

fn watch(relation: Oid) {
    if !lmgr::holds_exclusively(relation) {
        READERS.with(|all| all.weakly_locked.try_push(relation)).or_raise();
    }
}

pub fn any_weakly_locked() -> bool {
    READERS.with(|all| !all.weakly_locked.is_empty())
}

pub fn may_remain(ending: Ending) -> bool {
    match ending {
        // Whoever takes a lock from now on learns of the new storage first.
        Ending::Commit => {
            let relations = READERS.with(|all| std::mem::take(&mut all.weakly_locked));
            relations.into_iter().any(lmgr::is_locked_by_others)
        }
        // No one else ever saw this storage.
        Ending::Abort => false,
        // Subtransactions are numbered as they begin, so a later number lies inside this one.
        Ending::SubtransactionAbort => {
            let subid = xact::current_subid();
            let (cursor, caller) = READERS.with(|all| (all.seen_by_cursor, all.seen_by_caller));
            caller >= subid || cursor >= subid && xact::has_ready_portals()
        }
    }
}
