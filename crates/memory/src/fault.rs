//! Makes `malloc` seem to fail, in builds with the feature `fault_points`.

#[cfg(feature = "fault_points")]
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

#[cfg(feature = "fault_points")]
static LEFT: AtomicI64 = AtomicI64::new(i64::MAX);

/// Lets `count` more allocations succeed, and then none. Returns what was left of the last count,
/// which is negative if any has failed.
#[cfg(feature = "fault_points")]
pub fn fail_after(count: i64) -> i64 {
    LEFT.swap(count, Relaxed)
}

#[inline(always)]
pub(crate) fn is_due() -> bool {
    cfg_select! {
        feature = "fault_points" => { LEFT.fetch_sub(1, Relaxed) <= 0 }
        _ => { false }
    }
}
