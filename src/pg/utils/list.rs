//! Core's `List`.

use pgrx::pg_sys;

/// # Safety
/// `list` must be a list, or null for the empty one, that outlives the slice.
pub unsafe fn cells<'a>(list: *mut pg_sys::List) -> &'a [pg_sys::ListCell] {
    // SAFETY: by the caller's promise.
    unsafe {
        list.as_ref()
            .map_or(&[], |list| std::slice::from_raw_parts(list.elements, list.length as usize))
    }
}
