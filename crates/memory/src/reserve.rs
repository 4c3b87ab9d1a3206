//! The memory that serves allocations when `malloc` does not.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};

use linked_list_allocator::Heap;

use crate::fault;

/// The part of the reserve that every process has from its start.
const STANDING_BYTES: usize = 512 << 10;
/// With more than this in use the standing part is low, and work may count on this much otherwise.
const SMALL: usize = STANDING_BYTES / 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory;

/// A part that [`set_aside`] has added.
struct Extra {
    heap: Heap,
    layout: Layout,
    is_wanted: bool,
}

struct Reserve {
    standing: Heap,
    extras: [Option<Extra>; 8],
}

static mut STANDING: [u64; STANDING_BYTES / 8] = [0; _];
static RESERVE: Mutex<Reserve> =
    Mutex::new(Reserve { standing: Heap::empty(), extras: [const { None }; _] });
/// These two spare the usual allocation the lock. They are written under it.
static BLOCKS_IN_USE: AtomicUsize = AtomicUsize::new(0);
static IS_LOW: AtomicBool = AtomicBool::new(false);

fn lock() -> MutexGuard<'static, Reserve> {
    RESERVE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn is_in_use() -> bool {
    BLOCKS_IN_USE.load(Relaxed) > 0
}

pub(crate) fn is_low() -> bool {
    IS_LOW.load(Relaxed)
}

/// Null if the reserve has no room either.
#[cold]
pub(crate) fn take(layout: Layout) -> *mut u8 {
    let mut reserve = lock();
    if reserve.standing.size() == 0 {
        // SAFETY: this runs once, and nothing else uses the array.
        unsafe { reserve.standing.init((&raw mut STANDING).cast(), STANDING_BYTES) };
    }
    let Some(block) = reserve.heaps().find_map(|heap| heap.allocate_first_fit(layout).ok()) else {
        return null_mut();
    };
    BLOCKS_IN_USE.fetch_add(1, Relaxed);
    IS_LOW.store(reserve.standing.used() > SMALL, Relaxed);
    block.as_ptr()
}

/// False if the block is not from the reserve.
///
/// # Safety
/// The block must have been allocated with this layout, and not be used again.
pub(crate) unsafe fn give_back(block: *mut u8, layout: Layout) -> bool {
    if !is_in_use() {
        return false;
    }
    let mut reserve = lock();
    let Some(heap) = reserve.heaps().find(|heap| (heap.bottom()..heap.top()).contains(&block))
    else {
        return false;
    };
    // SAFETY: the block lies in this heap, and so came from it.
    unsafe { heap.deallocate(NonNull::new_unchecked(block), layout) };
    BLOCKS_IN_USE.fetch_sub(1, Relaxed);
    IS_LOW.store(reserve.standing.used() > SMALL, Relaxed);
    reserve.free_unwanted();
    true
}

impl Reserve {
    /// The standing part comes last.
    fn heaps(&mut self) -> impl Iterator<Item = &mut Heap> {
        let extras = self.extras.iter_mut().flatten().map(|extra| &mut extra.heap);
        extras.chain([&mut self.standing])
    }

    fn free_unwanted(&mut self) {
        for slot in &mut self.extras {
            if let Some(extra) = slot.take_if(|extra| !extra.is_wanted && extra.heap.used() == 0) {
                // SAFETY: `set_aside` allocated it so, and no block of it is in use.
                unsafe { System.dealloc(extra.heap.bottom(), extra.layout) };
            }
        }
    }
}

/// While it lives, the reserve is larger.
#[must_use]
pub struct SetAside(Option<usize>);

/// Makes sure that allocations of `bytes` in all cannot fail. Count a collection that grows by
/// doubling three times over. The memory is not touched unless `malloc` fails.
pub fn set_aside(bytes: usize) -> Result<SetAside, OutOfMemory> {
    if bytes <= SMALL {
        return if is_low() { Err(OutOfMemory) } else { Ok(SetAside(None)) };
    }
    let layout = Layout::from_size_align(bytes, 16).map_err(|_| OutOfMemory)?;
    let mut reserve = lock();
    let place = reserve.extras.iter().position(Option::is_none).ok_or(OutOfMemory)?;
    // SAFETY: the size is not zero.
    let start = if fault::is_due() { null_mut() } else { unsafe { System.alloc(layout) } };
    if start.is_null() {
        return Err(OutOfMemory);
    }
    // SAFETY: the memory is this heap's alone, until `free_unwanted` ends both.
    let heap = unsafe { Heap::new(start, bytes) };
    reserve.extras[place] = Some(Extra { heap, layout, is_wanted: true });
    Ok(SetAside(Some(place)))
}

impl Drop for SetAside {
    fn drop(&mut self) {
        let Some(place) = self.0 else { return };
        let mut reserve = lock();
        if let Some(extra) = &mut reserve.extras[place] {
            extra.is_wanted = false;
        }
        reserve.free_unwanted();
    }
}
