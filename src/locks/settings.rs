//! The settings of lock waits.

use std::time::Duration;

use pgrx::GucContext::{Sighup, Userset};
use pgrx::{GucFlags, GucSetting};

use crate::settings::{enabled, real};

static MAX_LOCK_STALL: GucSetting<f64> = GucSetting::<f64>::new(0.0);
static MAX_REPLAY_LOCK_STALL: GucSetting<f64> = GucSetting::<f64>::new(0.0);

pub fn define() {
    real(
        c"lazy_drop.max_lock_stall",
        c"Sets the longest time for which a DROP, ALTER TABLE or similar statement that waits for a lock keeps others waiting behind it; 0 means as without lazy_drop.",
        &MAX_LOCK_STALL,
        (i32::MAX.into(), GucFlags::UNIT_MS),
        Userset,
    );
    real(
        c"lazy_drop.max_replay_lock_stall",
        c"Sets how long a query on a standby may hold a lock before WAL replay waits for it outside the lock queue; 0 means as without lazy_drop.",
        &MAX_REPLAY_LOCK_STALL,
        (i32::MAX.into(), GucFlags::UNIT_MS),
        Sighup,
    );
}

#[inline(always)]
pub fn max_lock_stall() -> Option<Duration> {
    stall(&MAX_LOCK_STALL)
}

pub fn max_replay_lock_stall() -> Option<Duration> {
    stall(&MAX_REPLAY_LOCK_STALL)
}

#[inline(always)]
fn stall(setting: &GucSetting<f64>) -> Option<Duration> {
    let milliseconds = setting.get();
    (milliseconds > 0.0 && enabled()).then(|| Duration::from_nanos((milliseconds * 1e6) as u64))
}
