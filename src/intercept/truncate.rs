//! Repeated TRUNCATE. Core cuts storage of the current subtransaction in place, with a scan of the
//! pool for the heap, each index and TOAST. On a detour, the same steps are taken with look-ups.
//!
//! Only core's own TRUNCATE may see a table on a detour. So the hooks end all of them before any
//! utility statement or function of a user's, after the statement, and on abort.

use pgrx::pg_sys::{self, Oid};

use crate::graveyard::counters::Counter;
use crate::pg::detour::{Detour, Method};
use crate::pg::local::Local;
use crate::pg::relation::{Lock, Relation};
use crate::pg::report::guarded;
use crate::pg::{BLOCK, MB, locks, pool, truncation};
use crate::{fault, settings};

/// In a smaller pool, a scan costs less than the detour.
const LEAST_POOL: u64 = 32 * MB;

struct Detours {
    method: Option<Method>,
    begun: Vec<Detour>,
    /// The statement's tables, until the first one is emptied.
    named: Vec<Oid>,
    /// A table is being emptied. The functions that this calls are its index methods' own.
    emptying: bool,
}

static DETOURS: Local<Detours> =
    Local::new(Detours { method: None, begun: Vec::new(), named: Vec::new(), emptying: false });

/// Called as a TRUNCATE statement names `table`. Returns whether it will keep its storage.
pub fn avoid_scan(table: Oid) -> bool {
    if !settings::repeated_truncate() || (pool::size() as u64 * BLOCK) < LEAST_POOL {
        return false;
    }
    DETOURS.with(|detours| detours.named.push(table));
    // Whoever makes storage holds the lock.
    open_if_locked(table).is_some_and(|table| table.is_truncated_in_place() && begin_detour(&table))
}

/// Without a lock, the relation cache must not be asked.
fn open_if_locked(table: Oid) -> Option<Relation> {
    locks::holds_exclusively(table).then(|| Relation::open(table, Lock::AccessExclusive))?
}

fn begin_detour(relation: &Relation) -> bool {
    let detour = Detour::of(relation).filter(|_| !relation.is_my_temporary());
    let Some(detour) = detour else { return false };
    let method = DETOURS.with(|detours| detours.method).unwrap_or_else(|| Method::new(on_truncate));
    DETOURS.with(|detours| {
        detours.method = Some(method);
        detours.begun.push(detour);
    });
    // SAFETY: the relation is open, and `end_detours` runs before its entry can go.
    unsafe { detour.begin(method) };
    true
}

/// Core calls this for a table, and then for its TOAST table.
unsafe extern "C-unwind" fn on_truncate(entry: pg_sys::Relation) {
    // SAFETY: core calls this directly, through the method of a detour, and this frame holds
    // nothing that needs dropping. The detour is listed for `end_detours` before it hides anything.
    unsafe {
        guarded(|| {
            let (detour, heap) = Detour::arrive(entry);
            if statement_has_condition() {
                end_detours();
                return truncation::cut_with_scan(&heap, 0);
            }
            empty(&heap);
            DETOURS.with(|detours| detours.begun.push(detour));
            detour.hide_indexes();
            fault::point("indexes_hidden");
        })
    }
}

/// A trigger's WHEN clause passes no hook, and could ask for the size of the hidden indexes.
fn statement_has_condition() -> bool {
    let named = DETOURS.with(|detours| std::mem::take(&mut detours.named));
    named.into_iter().filter_map(open_if_locked).any(|table| table.has_truncate_condition())
}

fn empty(heap: &Relation) {
    DETOURS.with(|detours| detours.emptying = true);
    let no_scan = truncation::empty(heap);
    DETOURS.with(|detours| detours.emptying = false);
    if let Some(toast) = heap.toast(Lock::AccessExclusive) {
        begin_detour(&toast);
    }
    Counter::RepeatedTruncates.add((no_scan && !heap.is_toast()).into());
}

/// After a BEFORE trigger, core therefore truncates the statement's tables by itself.
pub fn before_function() {
    if DETOURS.with(|detours| !detours.begun.is_empty() && !detours.emptying) {
        end_detours();
    }
}

pub fn end_detours() {
    DETOURS.with(|detours| {
        detours.named.clear();
        detours.emptying = false;
    });
    while let Some(detour) = DETOURS.with(|detours| detours.begun.pop()) {
        // SAFETY: the abort callbacks, the latest that this runs, come before the cache's clean-up.
        unsafe { detour.end() }
    }
}
