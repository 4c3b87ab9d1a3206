//! The settings of lock waits.

use std::time::Duration;

use pgrx::GucContext::Userset;
use pgrx::{GucFlags, GucSetting};

use crate::settings::{enabled, real};

static MAX_LOCK_STALL: GucSetting<f64> = GucSetting::<f64>::new(0.0);

pub fn define() {
    real(
        c"lazy_drop.max_lock_stall",
        c"Sets the longest time for which a waiting DROP, TRUNCATE or DETACH PARTITION keeps others waiting behind it; 0 means as without lazy_drop.",
        &MAX_LOCK_STALL,
        (i32::MAX.into(), GucFlags::UNIT_MS),
        Userset,
    );
}

pub fn max_lock_stall() -> Option<Duration> {
    let milliseconds = MAX_LOCK_STALL.get();
    (milliseconds > 0.0 && enabled()).then(|| Duration::from_secs_f64(milliseconds / 1000.0))
}
