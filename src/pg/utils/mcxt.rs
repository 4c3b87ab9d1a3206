//! Running out of memory is an ERROR, in Rust as in `palloc` (invariant 8).

use std::ffi::CStr;
use std::ptr::null_mut;

use memory::OutOfMemory;
use pgrx::pg_sys::{self, ErrorData, MemoryContext};
use pgrx::{PgSqlErrorCode, ereport};

use super::elog;
use super::local::Local;

#[global_allocator]
static ALLOCATOR: memory::Allocator = memory::Allocator;

/// Has room for the copy of an error from the start, as core's `ErrorContext` has for the error.
static ERROR_COPIES: Local<MemoryContext> = Local::new(null_mut());

/// Call it in the postmaster, whose children inherit what it allocates.
pub fn install() {
    let context = reserved_context(c"lazy_drop errors", 32 << 10);
    ERROR_COPIES.with(|slot| *slot = context);
    // The C library allocates thread-local variables, and registers their destructors, at their first
    // use. It ends the process if it has no memory for that. Catching a panic uses pgrx's.
    _ = elog::contain(|| std::panic::resume_unwind(Box::new(())));
}

/// A context that keeps its first block of `bytes`, and so can serve small requests without `malloc`.
fn reserved_context(name: &'static CStr, bytes: usize) -> MemoryContext {
    // SAFETY: a child of the top context, with a static name.
    unsafe {
        pg_sys::AllocSetContextCreateInternal(
            pg_sys::TopMemoryContext,
            name.as_ptr(),
            bytes,
            bytes,
            bytes,
        )
    }
}

/// For a process that runs no transactions, and frees what it allocates.
pub fn switch_to_reserved_context(name: &'static CStr, bytes: usize) {
    let context = reserved_context(name, bytes);
    // SAFETY: the context is never deleted.
    unsafe { pg_sys::CurrentMemoryContext = context }
}

/// pgrx copies each ERROR that passes through Rust into the current memory context, and does not
/// survive a second error in doing so. That is likely when the first was "out of memory". The linker
/// sends those calls here (see `build.rs`). A copy lasts until the next is made.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn __wrap_CopyErrorData() -> *mut ErrorData {
    unsafe extern "C-unwind" {
        fn __real_CopyErrorData() -> *mut ErrorData;
    }
    // SAFETY: the caller is handling an error, and gets its memory context back.
    unsafe {
        let before = pg_sys::CurrentMemoryContext;
        let copies = ERROR_COPIES.with(|context| *context);
        if !copies.is_null() {
            // `FreeErrorData` leaves some of a copy's strings behind.
            pg_sys::MemoryContextReset(copies);
            pg_sys::CurrentMemoryContext = copies;
        }
        let copy = __real_CopyErrorData();
        pg_sys::CurrentMemoryContext = before;
        copy
    }
}

pub trait OrRaise<T> {
    /// Raises an ERROR, which unwinds as one of core's does.
    fn or_raise(self) -> T;
}

impl<T> OrRaise<T> for Result<T, OutOfMemory> {
    #[inline]
    fn or_raise(self) -> T {
        self.unwrap_or_else(|OutOfMemory| raise())
    }
}

/// It becomes core's ERROR only where it leaves Rust. So `contain` can catch it even in a process that
/// is exiting, where core would turn it into FATAL.
#[cold]
fn raise() -> ! {
    let (code, detail) =
        (PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY, "Failed on a request of lazy_drop.");
    ereport!(ERROR, code, "out of memory", detail);
}
