//! One hold of ACCESS EXCLUSIVE, in which a tail is checked and cut until someone else wants in.

use std::time::Duration;

use pgrx::pg_sys::BlockNumber;

use super::heap::{Content, Heap};
use crate::monitoring::stats::Counter;
use crate::pg::access::relation::Exclusive;
use crate::pg::storage::lmgr::LockMode;
use crate::pg::utils::process;
use crate::truncate::truncation;
use crate::{fault, settings};

/// The most blocks that one truncation frees. It cannot be interrupted, and takes the file system
/// longer the more it frees. With the maps' share this stays under 1/32 of a pool of 1 GB, above
/// which `DropRelationBuffers` would scan.
const SLICE: BlockNumber = 4000;
/// Blocks that are read between two looks for waiters.
const BLOCKS_PER_LOOK: BlockNumber = 32;
/// As in `count_nondeletable_pages`, a hold reads for this long even if someone waits. Beside a
/// steady reader it would otherwise get nowhere.
const LEAST_HOLD: Duration = Duration::from_millis(20);

pub enum Outcome {
    /// The lock was not to be had.
    Busy,
    /// The table is longer than it was, and the new blocks are about to be filled.
    Grown,
    /// The table now has this size, and someone waited before the rest could be read.
    Yielded(BlockNumber),
    /// The table now has this size, and no empty tail.
    Finished(BlockNumber),
}

/// Cuts the tail of a heap that had `size` blocks, if `lock` takes ACCESS EXCLUSIVE on it.
///
/// It never sleeps between slices: a standby holds the lock until the transaction ends.
pub fn hold(heap: &Heap, size: BlockNumber, lock: impl FnOnce() -> bool) -> Outcome {
    fault::point("trim_wanted");
    heap.flush_wal_ahead();
    if !lock() {
        return Outcome::Busy;
    }
    let locked = heap.relation.exclusive().expect("the table was just locked");
    let outcome =
        if heap.relation.blocks() == size { cut(heap, &locked, size) } else { Outcome::Grown };
    locked.unlock();
    outcome
}

fn cut(heap: &Heap, locked: &Exclusive, mut size: BlockNumber) -> Outcome {
    let locked_at = process::now();
    fault::point("trim_locked");
    let someone_waits = || heap.relation.has_waiters(LockMode::AccessExclusive);
    loop {
        let (end, is_whole) =
            empty_slice(heap, size, || process::now() - locked_at >= LEAST_HOLD && someone_waits());
        if end < size {
            if settings::enabled() && !heap.relation.is_my_temporary() {
                truncation::cut(locked, end);
            } else {
                truncation::cut_with_scan(locked, end);
            }
            Counter::BlocksTrimmed.add((size - end).into());
            fault::point("trim_cut");
        }
        if is_whole {
            return Outcome::Finished(end);
        } else if someone_waits() {
            return Outcome::Yielded(end);
        }
        size = end;
    }
}

/// Reads back from block `size` over at most one slice, or until `should_stop`. Returns where the
/// empty blocks begin, and whether that is the beginning of the whole tail.
pub fn empty_slice(
    heap: &Heap,
    size: BlockNumber,
    should_stop: impl Fn() -> bool,
) -> (BlockNumber, bool) {
    let mut end = size;
    while end > 0 && heap.content(end - 1) == Content::Nothing {
        end -= 1;
        if end > 0 && (size - end).is_multiple_of(BLOCKS_PER_LOOK) {
            process::check_for_interrupts();
            if size - end >= SLICE || should_stop() {
                return (end, false);
            }
            heap.prefetch(end.saturating_sub(BLOCKS_PER_LOOK)..end);
        }
    }
    (end, true)
}
