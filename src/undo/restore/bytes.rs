//! Bytes that are aligned for any datum. They own their memory, and so can outlive any of core's
//! memory contexts.

use std::ops::{Deref, DerefMut};

use memory::OutOfMemory;
use pgrx::pg_sys;

use crate::pg::BLOCK;

unsafe extern "C" {
    fn pg_checksum_page(page: *mut u8, block: pg_sys::BlockNumber) -> u16;
}

pub struct Bytes {
    words: Vec<u64>,
    length: usize,
}

impl Bytes {
    pub fn zeroed(length: usize) -> Result<Self, OutOfMemory> {
        let (mut words, count) = (Vec::new(), length.div_ceil(size_of::<u64>()));
        memory::try_reserve(|| words.try_reserve_exact(count))?;
        words.resize(count, 0);
        Ok(Self { words, length })
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Self, OutOfMemory> {
        let mut copy = Self::zeroed(bytes.len())?;
        copy.copy_from_slice(bytes);
        Ok(copy)
    }

    /// A copy of a varlena that is not compressed and has a header of four bytes.
    ///
    /// # Safety
    /// `varlena` must be as long as its header says, aligned if that has four bytes, and no TOAST
    /// pointer.
    pub unsafe fn unpacked(varlena: &[u8]) -> Result<Self, OutOfMemory> {
        let packed = varlena.as_ptr().cast_mut().cast();
        // SAFETY: by the caller's promise. Core only reads it, and returns it or a new one.
        unsafe {
            let plain = pg_sys::pg_detoast_datum(packed);
            let copy =
                Self::copy_of(std::slice::from_raw_parts(plain.cast(), pgrx::varsize_4b(plain)));
            if plain != packed {
                pg_sys::pfree(plain.cast());
            }
            copy
        }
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
        // SAFETY: the words hold at least that many bytes, and all are initialised.
        unsafe { std::slice::from_raw_parts(self.words.as_ptr().cast(), self.length) }
    }
}

impl DerefMut for Bytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and any bytes make a valid word.
        unsafe { std::slice::from_raw_parts_mut(self.words.as_mut_ptr().cast(), self.length) }
    }
}

/// The datum for a value as it lies in a row. Unless it is passed by value, it points to `value`.
#[inline]
pub fn datum(value: &[u8], by_value: bool) -> pg_sys::Datum {
    match (value, by_value) {
        (&[a], true) => pg_sys::Datum::from(a as i8),
        (&[a, b], true) => i16::from_ne_bytes([a, b]).into(),
        (&[a, b, c, d], true) => i32::from_ne_bytes([a, b, c, d]).into(),
        (bytes, true) => bytes.try_into().map_or(0, i64::from_ne_bytes).into(),
        (bytes, false) => bytes.as_ptr().into(),
    }
}
