//! Repeated TRUNCATE. `heap_truncate_one_rel` cuts storage of the current subtransaction in place,
//! with a scan of shared_buffers for the heap, each index and TOAST. We override the table's access
//! method, and take the same steps with look-ups in the buffer mapping table.
//!
//! Only core's own TRUNCATE may see such a table, so any other event ends all overrides.

use memory::TryPush;
use pgrx::pg_sys::{self, Oid};

use super::table_am::TableAmOverride;
use super::truncation;
use crate::events::event::Event;
use crate::monitoring::stats::Counter;
use crate::pg::access::relation::{Exclusive, Relation};
use crate::pg::storage::bufmgr;
use crate::pg::storage::lmgr::LockMode;
use crate::pg::utils::elog::guarded;
use crate::pg::utils::local::Local;
use crate::pg::utils::mcxt::OrRaise;
use crate::pg::{BLOCK, MB};
use crate::{fault, settings};

/// With smaller shared_buffers, a scan costs less than the override.
const MIN_SHARED_BUFFERS: u64 = 32 * MB;

struct Overrides {
    begun: Vec<TableAmOverride>,
    /// A table is being emptied. The functions that run meanwhile belong to its index access methods,
    /// and so do not end the overrides.
    emptying: bool,
}

static OVERRIDES: Local<Overrides> = Local::new(Overrides { begun: Vec::new(), emptying: false });

#[inline(always)]
pub fn on(event: Event) {
    match event {
        Event::TruncateNames(table) => avoid_scan(table),
        Event::FunctionLookedUp(_)
        | Event::WrappedFunctionStarts(_)
        | Event::WrappedFunctionEnded
            if OVERRIDES.with(|all| all.emptying) => {}
        // A BEFORE trigger ends them too, and core then truncates the statement's tables by itself.
        _ => end_overrides(),
    }
}

fn avoid_scan(table: Oid) {
    // A transaction that has made a table's storage still holds ACCESS EXCLUSIVE on it.
    if settings::repeated_truncate()
        && bufmgr::size() as u64 * BLOCK >= MIN_SHARED_BUFFERS
        && let Some(table) = Relation::open_if_exclusively_locked(table)
        && table.is_truncated_in_place()
    {
        begin_override(&table);
    }
}

fn begin_override(relation: &Relation) {
    let Some(new) = TableAmOverride::of(relation).filter(|_| !relation.is_my_temporary()) else {
        return;
    };
    OVERRIDES.with(|all| all.begun.try_push(new)).or_raise();
    // SAFETY: the relation is open, and `end_overrides` runs before its entry can go.
    unsafe { new.begin(on_truncate) };
}

/// Core calls this for a table, and then for its TOAST table.
unsafe extern "C-unwind" fn on_truncate(entry: pg_sys::Relation) {
    // SAFETY: core calls this directly, through the method of an override, and this frame holds
    // nothing that needs dropping. The override is listed before it hides anything.
    unsafe {
        guarded(|| {
            let (current, heap) = TableAmOverride::resume_as_heap(entry);
            let locked = heap.exclusive().expect("TRUNCATE holds the lock");
            empty(&locked);
            OVERRIDES.with(|all| all.begun.try_push(current)).or_raise();
            current.hide_indexes();
            fault::point("indexes_hidden");
        })
    }
}

fn empty(heap: &Exclusive) {
    OVERRIDES.with(|all| all.emptying = true);
    let no_scan = truncation::empty(heap);
    OVERRIDES.with(|all| all.emptying = false);
    if let Some(toast) = heap.relation().toast(LockMode::AccessExclusive) {
        begin_override(&toast);
    }
    if no_scan && !heap.relation().is_toast() {
        Counter::RepeatedTruncates.add(1);
    }
}

#[inline(always)]
fn end_overrides() {
    OVERRIDES.with(|all| all.emptying = false);
    while let Some(begun) = OVERRIDES.with(|all| all.begun.pop()) {
        // SAFETY: this runs in the abort callbacks at the latest, before `AtEOXact_RelationCache`.
        unsafe { begun.end() }
    }
}
