//! The CONTEXT that core's `vacuum_error_callback` gives to an error during the truncation.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};

use pgrx::pg_sys::{self, BlockNumber, ErrorContextCallback};

use crate::pg::catalog::name::QualifiedName;

unsafe extern "C-unwind" {
    fn set_errcontext_domain(domain: *const c_char) -> c_int;
    fn errcontext_msg(format: *const c_char, ...) -> c_int;
}

/// It adds nothing to an error until [`Self::set`] has been called.
#[derive(Default)]
pub struct TruncationContext(Cell<Option<(QualifiedName, BlockNumber)>>);

impl TruncationContext {
    pub fn set(&self, table: QualifiedName, new_size: BlockNumber) {
        self.0.set(Some((table, new_size)));
    }

    pub fn clear(&self) {
        self.0.set(None);
    }

    /// Runs `body` with this on `error_context_stack`. The error guard belongs inside `body`, because
    /// it raises an error anew, with the context of the entries that are on the stack at that time.
    ///
    /// # Safety
    /// An error in `body` must jump over this frame to core's handler, which resets the stack.
    pub unsafe fn around(&self, body: impl FnOnce()) {
        // SAFETY: the entry is on the stack only while this frame lives.
        unsafe {
            let previous = pg_sys::error_context_stack;
            let arg = std::ptr::from_ref(self).cast_mut().cast();
            let mut entry = ErrorContextCallback { previous, callback: Some(callback), arg };
            pg_sys::error_context_stack = &raw mut entry;
            body();
            pg_sys::error_context_stack = previous;
        }
    }
}

unsafe extern "C-unwind" fn callback(context: *mut c_void) {
    // SAFETY: `around` has passed a context that is still alive. The arguments match the format, which
    // must be core's to the letter for its translations to apply.
    unsafe {
        let Some((table, new_size)) = (*context.cast::<TruncationContext>()).0.get() else {
            return;
        };
        let format = c"while truncating relation \"%s.%s\" to %u blocks";
        let (schema, relation) = (table.schema.as_c_str(), table.relation.as_c_str());
        set_errcontext_domain(std::ptr::null());
        errcontext_msg(format.as_ptr(), schema.as_ptr(), relation.as_ptr(), new_size);
    }
}
