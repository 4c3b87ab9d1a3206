//! What differs between PostgreSQL's versions, for a restore alone.

use pgrx::pg_sys;

/// The next value of a sort whose type is passed by value, and has no NULL.
pub unsafe fn tuplesort_next(sort: *mut pg_sys::Tuplesortstate, value: &mut pg_sys::Datum) -> bool {
    let (mut is_null, none) = (false, std::ptr::null_mut());
    // SAFETY: the caller passes a sort that has been performed.
    unsafe {
        cfg_select! {
            feature = "pg15" => { pg_sys::tuplesort_getdatum(sort, true, value, &mut is_null, none) }
            _ => { pg_sys::tuplesort_getdatum(sort, true, false, value, &mut is_null, none) }
        }
    }
}
