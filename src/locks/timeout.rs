//! Waits for a lock that end after a while, without ending the statement.
//!
//! Only an ERROR gets a process out of `ProcSleep`. Core's `lock_timeout` would raise one, but by a
//! SIGINT that cannot be told from another: a cancel or a `statement_timeout` that fell together
//! with it would be caught too, and lost. So the timer here sends no signal, and each SIGINT that
//! comes during the wait is noted.

use std::ffi::c_int;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::{PgSqlErrorCode, PgTryBuilder, pg_sys};

use crate::pg::access::xact::Subtransaction;
use crate::pg::utils::local::Local;
use crate::pg::utils::process;

/// Its place in core's `TimeoutId`, the same in all supported versions.
const LOCK_TIMEOUT: c_int = 2;
/// `RegisterTimeout` finds a free id for any from `USER_TIMEOUT` on.
const ANY_FREE_TIMEOUT: c_int = c_int::MAX;

unsafe extern "C-unwind" {
    fn RegisterTimeout(id: c_int, handler: extern "C" fn()) -> c_int;
    fn enable_timeout_after(id: c_int, milliseconds: c_int);
    fn disable_timeout(id: c_int, keep_indicator: bool);
}

static TIMER: Local<Option<c_int>> = Local::new(None);
static IS_RUNNING: Local<bool> = Local::new(false);
static EXPIRED: AtomicBool = AtomicBool::new(false);
static SIGNALLED: AtomicBool = AtomicBool::new(false);
static CORE_HANDLER: AtomicUsize = AtomicUsize::new(libc::SIG_IGN);

/// False where a cancel would not end a wait, or no subtransaction could catch it.
pub fn can_end_waits() -> bool {
    // SAFETY: reads process-local state.
    unsafe {
        (pg_sys::InterruptHoldoffCount, pg_sys::QueryCancelHoldoffCount) == (0, 0)
            && !pg_sys::IsInParallelMode()
    }
}

/// Whether this process is in [`Subtransaction::wait_at_most`].
pub fn is_running() -> bool {
    IS_RUNNING.with(|is_running| *is_running)
}

impl Subtransaction {
    /// Runs `wait`, and returns false if `limit` passed first. Do not commit after that.
    /// `lock_timeout` does not apply meanwhile, so the caller has to enforce it.
    pub fn wait_at_most(&self, limit: Duration, wait: impl FnOnce()) -> bool {
        let _noting = NotingCancels::begin();
        // A cancel that is pending already must not be taken for the timer's.
        process::check_for_interrupts();
        PgTryBuilder::new(AssertUnwindSafe(|| {
            let timer = Timer::start(limit);
            wait();
            drop(timer);
            // The timer may have run out just as the lock was granted.
            process::check_for_interrupts();
            true
        }))
        .catch_when(PgSqlErrorCode::ERRCODE_QUERY_CANCELED, |error| {
            if SIGNALLED.load(Relaxed) || !EXPIRED.load(Relaxed) {
                error.rethrow()
            }
            false
        })
        .execute()
    }
}

/// Cancels the statement when it runs out, and keeps `lock_timeout` off while it lives.
struct Timer {
    id: c_int,
    lock_timeout: c_int,
}

impl Timer {
    fn start(limit: Duration) -> Self {
        extern "C" fn expire() {
            EXPIRED.store(true, Relaxed);
            // SAFETY: the flags that `StatementCancelHandler` sets. `handle_sig_alarm`, which calls
            // this, sets the latch.
            unsafe {
                (&raw mut pg_sys::QueryCancelPending).write_volatile(1);
                (&raw mut pg_sys::InterruptPending).write_volatile(1);
            }
        }
        EXPIRED.store(false, Relaxed);
        let milliseconds = limit.as_micros().div_ceil(1000).try_into().unwrap_or(c_int::MAX);
        // SAFETY: the closures only call into core. `drop` puts the setting back.
        unsafe {
            let id = TIMER.with(|id| *id).unwrap_or_else(|| {
                pg_guard_ffi_boundary(|| RegisterTimeout(ANY_FREE_TIMEOUT, expire))
            });
            TIMER.with(|slot| *slot = Some(id));
            pg_guard_ffi_boundary(|| enable_timeout_after(id, milliseconds));
            IS_RUNNING.with(|is_running| *is_running = true);
            Self { id, lock_timeout: (&raw mut pg_sys::LockTimeout).replace(0) }
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        IS_RUNNING.with(|is_running| *is_running = false);
        // SAFETY: the id is registered, so this raises no error.
        unsafe {
            disable_timeout(self.id, false);
            pg_sys::LockTimeout = self.lock_timeout;
        }
    }
}

/// While it lives, a SIGINT sets [`SIGNALLED`] on its way to the process's own handler.
struct NotingCancels(libc::sigaction);

impl NotingCancels {
    fn begin() -> Self {
        extern "C" fn note(signal: c_int) {
            SIGNALLED.store(true, Relaxed);
            // SAFETY: `begin` installs this only in front of a handler of this type.
            let core: extern "C" fn(c_int) =
                unsafe { std::mem::transmute(CORE_HANDLER.load(Relaxed)) };
            core(signal);
        }
        SIGNALLED.store(false, Relaxed);
        // SAFETY: `sigaction` fills in the struct. Core's `pqsignal` sets only handlers of one
        // argument, and `note` is as safe in a signal as they are.
        unsafe {
            let mut own: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGINT, std::ptr::null(), &mut own);
            if ![libc::SIG_IGN, libc::SIG_DFL].contains(&own.sa_sigaction) {
                CORE_HANDLER.store(own.sa_sigaction, Relaxed);
                let noting = libc::sigaction { sa_sigaction: note as *const () as usize, ..own };
                libc::sigaction(libc::SIGINT, &noting, std::ptr::null_mut());
            }
            Self(own)
        }
    }
}

impl Drop for NotingCancels {
    fn drop(&mut self) {
        // SAFETY: puts back what `begin` found.
        unsafe { libc::sigaction(libc::SIGINT, &self.0, std::ptr::null_mut()) };
    }
}

/// Lets core's `lock_timeout` run out now, so that `ProcessInterrupts` raises its error.
pub fn expire_lock_timeout() {
    // SAFETY: every process that can run a statement has registered this timeout.
    unsafe { pg_guard_ffi_boundary(|| enable_timeout_after(LOCK_TIMEOUT, 0)) }
}

/// From 0 to 1. This does not advance SQL's `random()`, which has a state of its own.
pub fn random_fraction() -> f64 {
    // SAFETY: core seeds this state in every process.
    unsafe { pg_sys::pg_prng_double(&raw mut pg_sys::pg_global_prng_state) }
}
