//! Repeated TRUNCATE. `heap_truncate_one_rel` cuts storage of the current subtransaction in place,
//! with a scan of the pool for the heap, each index and TOAST. Under an override of the table's
//! access method, the same steps are taken with look-ups.
//!
//! Only core's own TRUNCATE may see such a table, so any other event ends all overrides.

use pgrx::pg_sys::{self, Oid};

use super::table_am::{Method, TableAmOverride};
use super::truncation;
use crate::events::event::Event;
use crate::monitoring::stats::Counter;
use crate::pg::access::relation::{Exclusive, Relation};
use crate::pg::storage::bufmgr;
use crate::pg::storage::lmgr::LockMode;
use crate::pg::utils::elog::guarded;
use crate::pg::utils::local::Local;
use crate::pg::{BLOCK, MB};
use crate::{fault, settings};

/// In a smaller pool, a scan costs less than the override.
const LEAST_POOL: u64 = 32 * MB;

struct Overrides {
    method: Option<Method>,
    begun: Vec<TableAmOverride>,
    /// A table is being emptied. The functions that this calls are its index methods' own.
    emptying: bool,
}

static OVERRIDES: Local<Overrides> =
    Local::new(Overrides { method: None, begun: Vec::new(), emptying: false });

#[inline(always)]
pub fn on(event: Event) {
    match event {
        Event::TruncateNames(table) => avoid_scan(table),
        Event::FunctionRuns if OVERRIDES.with(|all| all.emptying) => {}
        // After a BEFORE trigger, core therefore truncates the statement's tables by itself.
        _ => end_overrides(),
    }
}

fn avoid_scan(table: Oid) {
    if settings::repeated_truncate() && bufmgr::size() as u64 * BLOCK >= LEAST_POOL {
        // Whoever makes storage holds the lock.
        let table = Relation::open_if_exclusively_locked(table);
        table.filter(Relation::is_truncated_in_place).inspect(begin_override);
    }
}

fn begin_override(relation: &Relation) {
    let Some(new) = TableAmOverride::of(relation).filter(|_| !relation.is_my_temporary()) else {
        return;
    };
    let method = OVERRIDES.with(|all| all.method).unwrap_or_else(|| Method::new(on_truncate));
    OVERRIDES.with(|all| {
        all.method = Some(method);
        all.begun.push(new);
    });
    // SAFETY: the relation is open, and `end_overrides` runs before its entry can go.
    unsafe { new.begin(method) };
}

/// Core calls this for a table, and then for its TOAST table.
unsafe extern "C-unwind" fn on_truncate(entry: pg_sys::Relation) {
    // SAFETY: core calls this directly, through the method of an override, and this frame holds
    // nothing that needs dropping. The override is listed before it hides anything.
    unsafe {
        guarded(|| {
            let (arrived, heap) = TableAmOverride::arrive(entry);
            let locked = heap.exclusive().expect("TRUNCATE holds the lock");
            empty(&locked);
            OVERRIDES.with(|all| all.begun.push(arrived));
            arrived.hide_indexes();
            fault::point("indexes_hidden");
        })
    }
}

fn empty(heap: &Exclusive) {
    OVERRIDES.with(|all| all.emptying = true);
    let no_scan = truncation::empty(heap);
    OVERRIDES.with(|all| all.emptying = false);
    heap.relation().toast(LockMode::AccessExclusive).inspect(begin_override);
    Counter::RepeatedTruncates.add((no_scan && !heap.relation().is_toast()).into());
}

#[inline(always)]
fn end_overrides() {
    OVERRIDES.with(|all| all.emptying = false);
    while let Some(begun) = OVERRIDES.with(|all| all.begun.pop()) {
        // SAFETY: the abort callbacks, the latest that this runs, come before `AtEOXact_RelationCache`.
        unsafe { begun.end() }
    }
}
