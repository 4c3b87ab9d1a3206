//! The setting `lazy_drop.keep_for`.

use std::time::Duration;

use disk::kept::publish::LONGEST_KEEP_FOR;
use pgrx::GucContext::Suset;
use pgrx::{GucFlags, GucSetting};

use crate::settings::{real, time_limit};

static KEEP_FOR: GucSetting<f64> = GucSetting::<f64>::new(0.0);

pub fn define() {
    real(
        c"lazy_drop.keep_for",
        c"Sets the time for which dropped and truncated tables can be restored; 0 means not at all.",
        &KEEP_FOR,
        (LONGEST_KEEP_FOR.as_secs_f64(), GucFlags::UNIT_S),
        Suset,
    );
}

/// Whatever `enabled` says, so that a table that is not kept can be warned of.
pub fn keep_for() -> Option<Duration> {
    time_limit(&KEEP_FOR)
}
