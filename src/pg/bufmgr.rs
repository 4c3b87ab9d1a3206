//! The descriptors of the shared buffer pool.

use std::ops::Range;

use pgrx::pg_sys::{self, BlockNumber};

use super::Locator;
use super::smgr::Fork;

/// Laid out as core's `BufferTag`, which opens each descriptor.
#[repr(C)]
#[derive(Clone, Copy)]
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
