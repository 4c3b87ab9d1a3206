//! The shared buffer pool: reading its descriptors, and discarding dropped storage.

use std::ffi::c_int;
use std::ops::Range;

use pgrx::pg_sys::{self, BlockNumber};

use super::storage::{self, FORKS, Fork};
use super::{Locator, compat, window};

/// Laid out as core's `BufferTag`, which opens each descriptor.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Tag {
    pub locator: Locator,
    fork: Fork,
    block: BlockNumber,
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

/// Core drops fewer blocks than this by look-up, if it knows the sizes, and more by a scan.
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

/// Discards the block that `tag` names from the dropped storage `dropped`. The tag's own locator
/// is not used, so that a torn read cannot discard a page of a live relation.
pub fn evict(dropped: Locator, tag: Tag) -> bool {
    let in_range = FORKS.contains(&tag.fork) && tag.block != pg_sys::InvalidBlockNumber;
    if in_range {
        window::discard_block(dropped, tag.fork, tag.block);
    }
    in_range
}

/// Discards all buffers of dropped storage, as core does before it deletes the files.
pub fn evict_all(dropped: &[Locator]) {
    let mut handles: Vec<_> = dropped.iter().map(|&locator| storage::open(locator)).collect();
    // SAFETY: the handles are open, and there are as many as core is told.
    unsafe { compat::DropRelationsAllBuffers(handles.as_mut_ptr(), handles.len() as c_int) }
}
