//! The global allocator: `malloc`, and behind it the reserve.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::null_mut;

use crate::{fault, reserve};

thread_local! {
    /// The running allocation has a caller who copes with its failure.
    static MAY_FAIL: Cell<bool> = const { Cell::new(false) };
}

/// `allocate` must make no allocation that it cannot see fail.
pub(crate) fn without_reserve<T>(allocate: impl FnOnce() -> T) -> T {
    MAY_FAIL.set(true);
    let result = allocate();
    MAY_FAIL.set(false);
    result
}

pub struct Allocator;

// SAFETY: each block comes from `System` or from the reserve, and goes back to where it came from.
// Nothing here unwinds.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        let block = if fault::is_due() { null_mut() } else { unsafe { System.alloc(layout) } };
        if block.is_null() && !MAY_FAIL.get() { reserve::take(layout) } else { block }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller passes a block of this allocator, with its layout.
        unsafe {
            if !reserve::give_back(block, layout) {
                System.dealloc(block, layout);
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller passes a block of this allocator, and a size that suits its alignment.
        // After a failure the old block is untouched, and the two blocks do not overlap.
        unsafe {
            if !reserve::is_in_use() && !fault::is_due() {
                let resized = System.realloc(block, layout, size);
                if !resized.is_null() {
                    return resized;
                }
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
