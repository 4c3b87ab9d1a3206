//! Whether core's `should_attempt_truncation` would have said yes.
//!
//! It does unless the scan met a tuple in the last thousand blocks or the last sixteenth of the
//! table, whichever is less. A block that the scan skipped counts as empty, whatever it holds. So a
//! short tail is cut after a run of all-visible blocks, and kept after blocks that were just read.

use std::ops::Range;

use pgrx::pg_sys::BlockNumber;

/// `REL_TRUNCATE_MINIMUM`, `REL_TRUNCATE_FRACTION` and `SKIP_PAGES_THRESHOLD`.
const MINIMUM: BlockNumber = 1000;
const FRACTION: BlockNumber = 16;
const SHORTEST_SKIPPED_RUN: BlockNumber = 32;

/// The blocks in which a tuple would keep the tail of a table of `size` blocks, last first.
/// `size` is not zero. `skippable` tells for each block whether the visibility map lets a scan skip it.
pub fn deciding_blocks(
    size: BlockNumber,
    skippable: impl FnOnce(Range<BlockNumber>) -> Vec<bool>,
) -> Vec<BlockNumber> {
    let (last, first) = (size - 1, size - (size / FRACTION).clamp(1, MINIMUM));
    // A run of skippable blocks that begins before `first` counts with its whole length.
    let mut next = first.saturating_sub(SHORTEST_SKIPPED_RUN);
    let mut scanned = Vec::new();
    if first < last {
        for run in skippable(next..last).chunk_by(bool::eq) {
            let end = next + run.len() as BlockNumber;
            if !run[0] || end - next < SHORTEST_SKIPPED_RUN {
                scanned.extend(next.max(first)..end);
            }
            next = end;
        }
    }
    // Core always scans the last block.
    scanned.push(last);
    scanned.reverse();
    scanned
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deciding(size: BlockNumber, visible: Range<BlockNumber>) -> Vec<BlockNumber> {
        deciding_blocks(size, |blocks| blocks.map(|block| visible.contains(&block)).collect())
    }

    fn descending(blocks: Range<BlockNumber>) -> Vec<BlockNumber> {
        blocks.rev().collect()
    }

    #[test]
    fn a_sixteenth_decides_up_to_a_thousand_blocks() {
        assert_eq!(deciding(1, 0..0), [0]);
        assert_eq!(deciding(31, 0..0), [30]);
        assert_eq!(deciding(160, 0..0), descending(150..160));
        assert_eq!(deciding(100_000, 0..0), descending(99_000..100_000));
    }

    #[test]
    fn only_a_long_run_is_skipped_and_never_the_last_block() {
        assert_eq!(deciding(160, 0..160), [159]);
        assert_eq!(deciding(160, 123..155), descending(155..160));
        assert_eq!(deciding(160, 124..155), descending(150..160));
        assert_eq!(deciding(160, 128..160), descending(150..160));
    }
}
