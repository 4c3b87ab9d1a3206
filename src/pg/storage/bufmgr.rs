//! The descriptors of the shared buffer pool.

use std::ops::Range;
use std::time::Duration;

use pgrx::pg_sys::{self, BlockNumber};

use super::smgr::Fork;
use crate::pg::{Locator, compat};

/// Laid out as core's `BufferTag`, which opens each descriptor.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Tag {
    pub locator: Locator,
    pub fork: Fork,
    pub block: BlockNumber,
}

const _: () = {
    use std::mem::offset_of;
    assert!(offset_of!(pg_sys::BufferDesc, tag) == 0);
    assert!(size_of::<Tag>() == size_of::<pg_sys::BufferTag>());
    assert!(offset_of!(Tag, fork) == offset_of!(pg_sys::BufferTag, forkNum));
    assert!(offset_of!(Tag, block) == offset_of!(pg_sys::BufferTag, blockNum));
};

pub fn size() -> usize {
    // SAFETY: fixed when the server starts.
    unsafe { pg_sys::NBuffers as usize }
}

/// `BUF_DROP_FULL_SCAN_THRESHOLD`: core drops fewer blocks than this by look-up, if it knows the sizes, and more by a scan.
pub fn look_up_limit() -> u64 {
    size() as u64 / 32
}

/// The buffers in `range` whose file number passes `wanted`, with their tags.
///
/// Tags are read without a lock, as core's own scan reads them. One that changes meanwhile may
/// come out as any mix of old and new; one that stays comes out right.
pub fn tags(
    range: Range<usize>,
    wanted: impl Fn(u32) -> bool,
) -> impl Iterator<Item = (usize, Tag)> {
    assert!(range.end <= size());
    // SAFETY: fixed when the server starts.
    let descriptors = unsafe { pg_sys::BufferDescriptors };
    range.filter_map(move |buffer| {
        // SAFETY: the descriptor exists, and any bits are a valid `Tag`.
        unsafe {
            let tag = descriptors.add(buffer).cast::<Tag>();
            wanted((&raw const (*tag).locator.number).read_volatile())
                .then(|| (buffer, tag.read_volatile()))
        }
    })
}

/// Whether the buffer keeps `tag` and a pin for longer than the checkpointer takes to write it.
pub fn stays_pinned(buffer: usize, tag: Tag) -> bool {
    const LOOKS: usize = 10;
    assert!(buffer < size());
    // SAFETY: the descriptor exists, and any bits that are read from it are valid.
    let is_pinned = || unsafe {
        let descriptor = pg_sys::BufferDescriptors.add(buffer).cast::<pg_sys::BufferDesc>();
        let state = (&raw const (*descriptor).state.value).read_volatile();
        let pins = state & pg_sys::BUF_REFCOUNT_MASK;
        // `WaitIO` completes a read that its backend has abandoned, which no one else may ever do.
        pins > compat::pins_of_asynchronous_io(descriptor)
            && descriptor.cast::<Tag>().read_volatile() == tag
    };
    (0..LOOKS).all(|look| {
        if look > 0 {
            std::thread::sleep(Duration::from_micros(150));
        }
        is_pinned()
    })
}

/// Whether the descriptors have the size that was compiled in.
pub fn layout_matches() -> bool {
    // SAFETY: the smallest pool has 16 descriptors, so the second lies within it at any size.
    unsafe { (*pg_sys::BufferDescriptors.add(1).cast::<pg_sys::BufferDesc>()).buf_id == 1 }
}
