//! Arguments of SQL functions that are text, numbers, or arrays of them. `None` is NULL.

use std::ffi::{c_char, c_int};
use std::ptr::null_mut;

use memory::TryCollect;
use pgrx::pg_sys::{self, Datum, Oid};

use super::fmgr::Call;
use super::mcxt::OrRaise;

impl Call {
    pub fn bigint(&self, index: usize) -> Option<i64> {
        self.argument(index, &[pg_sys::INT8OID]).map(|datum| datum.value() as i64)
    }

    pub fn bigints(&self, index: usize) -> Option<Vec<Option<i64>>> {
        let array = self.argument(index, &[pg_sys::INT8ARRAYOID])?;
        // SAFETY: it is an array of `bigint`.
        let elements = unsafe { elements(array, pg_sys::INT8OID, 8, pg_sys::TYPALIGN_DOUBLE) };
        Some(
            elements
                .into_iter()
                .map(|datum| Some(datum?.value() as i64))
                .try_collect_vec()
                .or_raise(),
        )
    }

    pub fn text(&self, index: usize) -> Option<Vec<u8>> {
        // SAFETY: it is a `text`.
        self.argument(index, &[pg_sys::TEXTOID]).map(|datum| unsafe { bytes_of(datum) })
    }

    pub fn texts(&self, index: usize) -> Option<Vec<Option<Vec<u8>>>> {
        let array = self.argument(index, &[pg_sys::TEXTARRAYOID])?;
        // SAFETY: it is an array of `text`.
        unsafe {
            let elements = elements(array, pg_sys::TEXTOID, -1, pg_sys::TYPALIGN_INT);
            Some(
                elements
                    .into_iter()
                    .map(|datum| Some(bytes_of(datum?)))
                    .try_collect_vec()
                    .or_raise(),
            )
        }
    }
}

/// # Safety
/// `text` must be a varlena.
unsafe fn bytes_of(text: Datum) -> Vec<u8> {
    // SAFETY: by the caller's promise.
    unsafe { pgrx::varlena_to_byte_slice(pg_sys::pg_detoast_datum_packed(text.cast_mut_ptr())) }
        .iter()
        .copied()
        .try_collect_vec()
        .or_raise()
}

/// # Safety
/// `array` must be an array of the type that is described, which is a varlena or passed by value.
unsafe fn elements(array: Datum, of: Oid, length: c_int, align: u8) -> Vec<Option<Datum>> {
    let (mut values, mut nulls, mut count) = (null_mut(), null_mut(), 0);
    // SAFETY: by the caller's promise; core returns that many values and flags.
    unsafe {
        let array = pg_sys::pg_detoast_datum(array.cast_mut_ptr()).cast();
        pg_sys::deconstruct_array(
            array,
            of,
            length,
            length > 0,
            align as c_char,
            &mut values,
            &mut nulls,
            &mut count,
        );
        (0..count as usize)
            .map(|index| (!*nulls.add(index)).then(|| *values.add(index)))
            .try_collect_vec()
            .or_raise()
    }
}
