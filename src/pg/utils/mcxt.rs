//! Running out of memory is an ERROR, in Rust as in `palloc` (invariant 8).

use std::ffi::CStr;

use memory::OutOfMemory;
use pgrx::pg_sys::{self, ErrorData, MemoryContext};
use pgrx::{PgSqlErrorCode, ereport};

use super::elog;
use super::local::Local;

#[global_allocator]
static ALLOCATOR: memory::Allocator = memory::Allocator;

/// Holds the copy of one error. It has room for that from the start, as core's `ErrorContext` has for
/// the error itself.
#[derive(Clone, Copy)]
pub struct ErrorSpace(MemoryContext);

impl ErrorSpace {
    pub fn reserve() -> Self {
        Self(reserved_context(c"lazy_drop error", 16 << 10))
    }

    /// # Safety
    /// An error must be in progress, and the last copy that was made here must not be used again.
    pub unsafe fn copy_current_error(self) -> *mut ErrorData {
        unsafe extern "C-unwind" {
            fn __real_CopyErrorData() -> *mut ErrorData;
        }
        // SAFETY: by the caller's promise. `FreeErrorData` would leave some of a copy's strings behind.
        unsafe {
            pg_sys::MemoryContextReset(self.0);
            let before = (&raw mut pg_sys::CurrentMemoryContext).replace(self.0);
            let copy = __real_CopyErrorData();
            pg_sys::CurrentMemoryContext = before;
            copy
        }
    }
}

static ERROR_COPIES: Local<Option<ErrorSpace>> = Local::new(None);

/// Call it before anything else. The postmaster's children inherit what it allocates.
pub fn install() {
    let space = ErrorSpace::reserve();
    ERROR_COPIES.with(|slot| *slot = Some(space));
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
/// sends those calls here (see `build.rs`).
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn __wrap_CopyErrorData() -> *mut ErrorData {
    // SAFETY: pgrx is handling an error, and has freed its last copy.
    unsafe { ERROR_COPIES.with(|space| *space).expect("it was installed").copy_current_error() }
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
