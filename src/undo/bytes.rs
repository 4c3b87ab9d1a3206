//! Bytes in core's memory. They are aligned for any datum, and running out of them is an ERROR
//! where Rust's allocator would abort the process.

use std::ops::{Deref, DerefMut};

use pgrx::pg_sys;

use crate::pg::BLOCK;

unsafe extern "C" {
    fn pg_checksum_page(page: *mut u8, block: pg_sys::BlockNumber) -> u16;
}

/// It must not outlive the running call of an SQL function.
pub struct Bytes {
    start: *mut u8,
    length: usize,
}

impl Bytes {
    pub fn zeroed(length: usize) -> Self {
        // SAFETY: core returns that many bytes, or raises an error.
        Self { start: unsafe { pg_sys::palloc0(length) }.cast(), length }
    }

    pub fn copy_of(bytes: &[u8]) -> Self {
        let mut copy = Self::zeroed(bytes.len());
        copy.copy_from_slice(bytes);
        copy
    }

    /// The checksum that the page at `offset` should have as the given block of its relation.
    pub fn page_checksum(&mut self, offset: usize, block: u32) -> u16 {
        assert!(offset.is_multiple_of(BLOCK as usize));
        let page = &mut self[offset..offset + BLOCK as usize];
        // `pg_checksum_page` asserts that `pd_upper` is set.
        if page[14..16] == [0, 0] {
            return 0;
        }
        // SAFETY: it is a whole aligned page, which core changes only for a moment.
        unsafe { pg_checksum_page(page.as_mut_ptr(), block) }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: they are allocated and initialised, and belong to this value alone.
        unsafe { std::slice::from_raw_parts(self.start, self.length) }
    }
}

impl DerefMut for Bytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.length) }
    }
}

impl Drop for Bytes {
    fn drop(&mut self) {
        // After an ERROR, the abort frees them.
        if !std::thread::panicking() {
            // SAFETY: `zeroed` allocated them, in a context that lives as long as the call.
            unsafe { pg_sys::pfree(self.start.cast()) }
        }
    }
}
