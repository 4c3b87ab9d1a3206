//! Passing core's errors through Rust code unchanged.
//!
//! pgrx turns an ERROR into a panic, and raises a new ERROR from that. The new one has its text
//! read as UTF-8, and lacks several fields, such as the queries of a deadlock. So an error context
//! callback copies each ERROR while core raises it, and that copy is what is raised in the end.

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;

use pgrx::pg_sys::panic::CaughtError;
use pgrx::pg_sys::{self, ErrorData};

use crate::pg::utils::elog::guarded;
use crate::pg::utils::local::Local;
use crate::pg::utils::mcxt::ErrorSpace;

unsafe extern "C-unwind" {
    /// The one in `pg_sys` would turn the error into a panic again.
    fn ThrowErrorData(error: *mut ErrorData);
}

#[derive(Clone, Copy)]
struct Copies {
    /// The latest ERROR, or null, and the space that holds it.
    error: *mut ErrorData,
    in_use: ErrorSpace,
    /// For the next report, whose level shows only in its copy.
    spare: ErrorSpace,
}

static COPIES: Local<Option<Copies>> = Local::new(None);

/// Call it in the postmaster, whose children inherit what it allocates.
pub fn install() {
    let copies =
        Copies { error: null_mut(), in_use: ErrorSpace::reserve(), spare: ErrorSpace::reserve() };
    COPIES.with(|slot| *slot = Some(copies));
}

fn copies() -> Copies {
    COPIES.with(|copies| *copies).expect("it was installed")
}

/// Runs `body` as [`guarded`] does.
///
/// # Safety
/// No frame between this call and core may hold anything that needs dropping.
pub unsafe fn passing_them_on(body: impl FnOnce()) {
    // SAFETY: the callback is off the stack before its frame ends, since every way out of `body` is
    // a return or a panic. Nothing needs dropping when the error is raised.
    unsafe {
        let has_failed = guarded(|| {
            let mut has_copy = false;
            let mut callback = pg_sys::ErrorContextCallback {
                previous: pg_sys::error_context_stack,
                callback: Some(copy_error),
                arg: (&raw mut has_copy).cast(),
            };
            pg_sys::error_context_stack = &raw mut callback;
            let result = catch_unwind(AssertUnwindSafe(body));
            pg_sys::error_context_stack = callback.previous;
            let Err(panic) = result else { return false };
            let is_cores = matches!(panic.downcast_ref(), Some(CaughtError::PostgresError(_)));
            if !is_cores || !has_copy {
                resume_unwind(panic);
            }
            true
        });
        if has_failed {
            // The callbacks of the frames around this one add their context lines anew.
            ThrowErrorData(copies().error);
        }
    }
}

unsafe extern "C-unwind" fn copy_error(has_copy: *mut c_void) {
    // SAFETY: `errfinish` calls this with the pointer that `passing_them_on` gave it. Making the
    // copy may raise another ERROR, for which this callback must not run again. Whoever catches an
    // ERROR restores the stack of callbacks.
    unsafe {
        let callbacks = (&raw mut pg_sys::error_context_stack).replace(null_mut());
        let had_copy = has_copy.cast::<bool>().replace(false);
        let Copies { in_use, spare, .. } = copies();
        let report = spare.copy_current_error();
        pg_sys::error_context_stack = callbacks;

        let is_error = (*report).elevel == pg_sys::PGERROR as c_int;
        if is_error {
            COPIES
                .with(|slot| *slot = Some(Copies { error: report, in_use: spare, spare: in_use }));
        }
        has_copy.cast::<bool>().write(had_copy || is_error);
    }
}
