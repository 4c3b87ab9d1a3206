//! One turn of the loop in core's `lazy_truncate_heap`: under ACCESS EXCLUSIVE, check that the tail is
//! empty and truncate it, until someone else wants a lock on the table.

use std::time::Duration;

use pgrx::pg_sys::BlockNumber;

use super::cancel::{self, CancelHoldoff};
use super::heap::{Content, Heap};
use crate::monitoring::stats::Counter;
use crate::pg::access::relation::Exclusive;
use crate::pg::storage::lmgr::LockMode;
use crate::pg::utils::process;
use crate::truncate::truncation;
use crate::{fault, settings};

/// The most blocks that one call of `smgrtruncate` frees, since it cannot be interrupted. With the maps'
/// blocks this is under 1/32 of a shared_buffers of 1 GB, above which `DropRelationBuffers` would scan.
const SLICE: BlockNumber = 4000;
/// As in `count_nondeletable_pages`, we check for waiters once in so many blocks, and only after we
/// have held the lock for so long. Beside a steady reader we would otherwise make no progress.
const BLOCKS_PER_CHECK: BlockNumber = 32;
const LOCK_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// Why an attempt ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    LockNotAvailable,
    /// The table is longer than it was, and the new blocks are about to be filled.
    TableGrew,
    /// Someone waited for a lock before the whole tail had been read.
    LockWaiter,
    /// The query is about to be cancelled.
    Cancel,
    /// No empty tail is left.
    Finished,
}

pub struct Attempt {
    pub new_size: BlockNumber,
    pub stop: Stop,
}

/// An attempt whose new size is not in pg_class yet.
///
/// Core has written `reltuples` for the old size, so the planner would take a table that has shrunk
/// for nearly empty. A cancel therefore waits until the size is recorded. That is not done under ACCESS
/// EXCLUSIVE, since it can wait for a transaction that has updated the table's row.
#[must_use]
pub struct Unrecorded {
    attempt: Attempt,
    /// There is one if the table has shrunk.
    holdoff: Option<CancelHoldoff>,
}

impl Unrecorded {
    /// Records the size, and then raises the error of a cancel that has come meanwhile.
    pub fn record(self, heap: &Heap) -> Attempt {
        if let Some(holdoff) = self.holdoff {
            // Unless a cancel is waiting already, a wait for that row can be cancelled as usual. If one
            // is, nothing could end such a wait, and a stale size is the lesser harm.
            let holdoff = cancel::is_pending().then_some(holdoff);
            if holdoff.is_none() || !heap.row_is_being_updated() {
                heap.record_size(self.attempt.new_size);
            }
        }
        process::check_for_interrupts();
        self.attempt
    }
}

/// Truncates the tail of a heap that had `size` blocks, if `lock` takes ACCESS EXCLUSIVE on it.
///
/// It never sleeps between slices, because a standby holds the lock until the transaction ends.
pub fn attempt(heap: &Heap, size: BlockNumber, lock: impl FnOnce() -> bool) -> Unrecorded {
    fault::point("trim_wanted");
    heap.flush_wal_ahead();
    if !lock() {
        let attempt = Attempt { new_size: size, stop: Stop::LockNotAvailable };
        return Unrecorded { attempt, holdoff: None };
    }
    let holdoff = CancelHoldoff::begin();
    let locked = heap.relation.exclusive().expect("the table was just locked");
    let mut new_size = size;
    let has_grown = heap.relation.blocks() != size;
    let stop = if has_grown { Stop::TableGrew } else { cut_slices(heap, &locked, &mut new_size) };
    locked.unlock();
    Unrecorded {
        attempt: Attempt { new_size, stop },
        holdoff: (new_size < size).then_some(holdoff),
    }
}

/// Lowers `size` with each slice that it truncates.
fn cut_slices(heap: &Heap, locked: &Exclusive, size: &mut BlockNumber) -> Stop {
    let locked_at = process::now();
    fault::point("trim_locked");
    let someone_waits = || heap.relation.has_waiters(LockMode::AccessExclusive);
    let should_yield = || {
        cancel::is_pending()
            || (process::now() - locked_at >= LOCK_CHECK_INTERVAL && someone_waits())
    };
    loop {
        let (new_size, is_whole_tail) = count_nondeletable_pages(heap, *size, should_yield);
        if cancel::is_pending() {
            return Stop::Cancel;
        }
        if new_size < *size {
            if settings::enabled() && !heap.relation.is_my_temporary() {
                truncation::cut(locked, new_size);
            } else {
                truncation::cut_with_scan(locked, new_size);
            }
            Counter::BlocksTrimmed.add((*size - new_size).into());
            *size = new_size;
            fault::point("trim_cut");
        }
        if is_whole_tail {
            return Stop::Finished;
        } else if someone_waits() {
            return Stop::LockWaiter;
        }
    }
}

/// Reads back from the end of a heap of `size` blocks, over at most one slice or until `should_stop`.
/// Returns the size without the empty blocks that it found, and whether those are the whole tail.
pub fn count_nondeletable_pages(
    heap: &Heap,
    size: BlockNumber,
    should_stop: impl Fn() -> bool,
) -> (BlockNumber, bool) {
    let mut end = size;
    while end > 0 && heap.content(end - 1) == Content::Nothing {
        end -= 1;
        if end > 0 && (size - end).is_multiple_of(BLOCKS_PER_CHECK) {
            process::check_for_interrupts();
            if size - end >= SLICE || should_stop() {
                return (end, false);
            }
            heap.prefetch(end.saturating_sub(BLOCKS_PER_CHECK)..end);
        }
    }
    (end, true)
}
