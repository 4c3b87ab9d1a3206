//! Putting off a query cancel, as core's `HOLD_CANCEL_INTERRUPTS` does. A shutdown is not put off.

use pgrx::pg_sys;

/// While this lives, a request to cancel the query stays pending.
pub struct CancelHoldoff(());

impl CancelHoldoff {
    pub fn begin() -> Self {
        // SAFETY: a process-local counter, which no signal handler writes.
        unsafe { pg_sys::QueryCancelHoldoffCount += 1 };
        Self(())
    }
}

impl Drop for CancelHoldoff {
    fn drop(&mut self) {
        // SAFETY: as above. An ERROR that is being unwound has set the counter to zero already.
        unsafe {
            pg_sys::QueryCancelHoldoffCount = pg_sys::QueryCancelHoldoffCount.saturating_sub(1)
        };
    }
}

pub fn is_pending() -> bool {
    // SAFETY: reads a process-local flag, which signal handlers set.
    unsafe { (&raw const pg_sys::QueryCancelPending).read_volatile() != 0 }
}
