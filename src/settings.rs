//! The `lazy_drop.*` settings, and their values in bytes and durations.

use std::ffi::CStr;
use std::time::Duration;

use graveyard::settings::Settings;
use pgrx::GucContext::{Postmaster, Sighup, Suset, Userset};
use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

use crate::pg::access::xlog;
use crate::pg::storage::bufmgr;
use crate::pg::{BLOCK, MB};

static ENABLED: GucSetting<bool> = GucSetting::<bool>::new(true);
static DEFER_DROPS: GucSetting<bool> = GucSetting::<bool>::new(true);
static FAST_REPLAY: GucSetting<bool> = GucSetting::<bool>::new(true);
static REPEATED_TRUNCATE: GucSetting<bool> = GucSetting::<bool>::new(true);
static ON_COMMIT_DELETE_ROWS: GucSetting<bool> = GucSetting::<bool>::new(true);
static FAST_VACUUM_TRUNCATE: GucSetting<bool> = GucSetting::<bool>::new(true);
static DEFER_PREPARED: GucSetting<bool> = GucSetting::<bool>::new(false);
static LOG_MIN_SIZE: GucSetting<f64> = GucSetting::<f64>::new(1024.0);
static LOG_DROPS: GucSetting<bool> = GucSetting::<bool>::new(false);
const DEFAULT: Settings = Settings::defaults(0);
static BATCH_SIZE: GucSetting<i32> = GucSetting::<i32>::new(DEFAULT.batch_size as i32);
static BATCH_PAUSE: GucSetting<f64> =
    GucSetting::<f64>::new(DEFAULT.batch_pause.as_millis() as f64);
static SHRINK_STEP: GucSetting<i32> = GucSetting::<i32>::new((DEFAULT.shrink_step / BLOCK) as i32);
static SHRINK_RATE: GucSetting<f64> = GucSetting::<f64>::new(DEFAULT.shrink_rate / MB as f64);
static MAX_DELAY: GucSetting<f64> =
    GucSetting::<f64>::new(DEFAULT.max_delay.unwrap().as_secs_f64());
static MAX_CHECKPOINT_WAIT: GucSetting<f64> =
    GucSetting::<f64>::new(DEFAULT.max_checkpoint_wait.unwrap().as_secs_f64());
static MIN_FREE_SPACE: GucSetting<f64> =
    GucSetting::<f64>::new((DEFAULT.min_free_space / MB) as f64);
static MAX_DISK_SHARE: GucSetting<f64> = GucSetting::<f64>::new(DEFAULT.disk_share * 100.0);
static MAX_PENDING_SIZE: GucSetting<f64> = GucSetting::<f64>::new(0.0);
static MAX_GRAVES: GucSetting<i32> = GucSetting::<i32>::new(graveyard::settings::MAX_GRAVES as i32);

pub fn define() {
    let switch = |name, about, setting, context| {
        GucRegistry::define_bool_guc(name, about, c"", setting, context, GucFlags::empty());
    };
    switch(c"lazy_drop.enabled", c"Turns all of lazy_drop on or off.", &ENABLED, Sighup);
    switch(
        c"lazy_drop.defer_drops",
        c"Hands the storage that this connection drops to the background worker.",
        &DEFER_DROPS,
        Userset,
    );
    switch(
        c"lazy_drop.fast_replay",
        c"Replays drops without a scan of the buffer pool.",
        &FAST_REPLAY,
        Sighup,
    );
    switch(
        c"lazy_drop.repeated_truncate",
        c"Truncates storage made in the same transaction without a scan of the buffer pool.",
        &REPEATED_TRUNCATE,
        Userset,
    );
    switch(
        c"lazy_drop.on_commit_delete_rows",
        c"Truncates at commit only the ON COMMIT DELETE ROWS tables that were written.",
        &ON_COMMIT_DELETE_ROWS,
        Userset,
    );
    switch(
        c"lazy_drop.fast_vacuum_truncate",
        c"Lets VACUUM give back a table's empty tail without a scan of the buffer pool.",
        &FAST_VACUUM_TRUNCATE,
        Sighup,
    );
    switch(
        c"lazy_drop.defer_prepared",
        c"Defers the drops of prepared transactions too.",
        &DEFER_PREPARED,
        Suset,
    );
    GucRegistry::define_float_guc(
        c"lazy_drop.log_min_size",
        c"Sets the size from which a drop, and the end of its freeing, are logged; -1 means never.",
        c"",
        &LOG_MIN_SIZE,
        -1.0,
        i32::MAX.into(),
        Suset,
        GucFlags::UNIT_MB,
    );
    switch(c"lazy_drop.log_drops", c"Logs each transaction that drops storage.", &LOG_DROPS, Suset);

    number(
        c"lazy_drop.batch_size",
        c"Sets the number of buffers evicted in one batch.",
        &BATCH_SIZE,
        (1, i32::MAX, GucFlags::empty()),
        Sighup,
    );
    real(
        c"lazy_drop.batch_pause",
        c"Sets the sleep between two batches of evictions.",
        &BATCH_PAUSE,
        (3_600_000.0, GucFlags::UNIT_MS),
        Sighup,
    );
    number(
        c"lazy_drop.shrink_step",
        c"Sets the most disk space freed by one paced step, unless lazy_drop.max_delay needs more.",
        &SHRINK_STEP,
        (1, i32::MAX, GucFlags::UNIT_BLOCKS),
        Sighup,
    );
    real(
        c"lazy_drop.shrink_rate",
        c"Sets the most disk space that paced steps free per second on one file system, unless lazy_drop.max_delay needs more; 0 means no limit.",
        &SHRINK_RATE,
        (1024.0 * 1024.0, GucFlags::UNIT_MB),
        Sighup,
    );
    real(
        c"lazy_drop.max_delay",
        c"Sets the longest time for which dropped storage is held; 0 means no limit.",
        &MAX_DELAY,
        (i32::MAX.into(), GucFlags::UNIT_S),
        Sighup,
    );
    real(
        c"lazy_drop.min_free_space",
        c"Sets the most free space kept in reserve; below the reserve, space is freed at once.",
        &MIN_FREE_SPACE,
        (i32::MAX.into(), GucFlags::UNIT_MB),
        Sighup,
    );
    GucRegistry::define_float_guc(
        c"lazy_drop.max_disk_share",
        c"Sets the percentage of time for which paced freeing may keep a disk busy.",
        c"",
        &MAX_DISK_SHARE,
        0.1,
        100.0,
        Sighup,
        GucFlags::empty(),
    );
    real(
        c"lazy_drop.max_pending_size",
        c"Sets the most dropped and kept data that may wait on one file system; 0 means no limit.",
        &MAX_PENDING_SIZE,
        (i32::MAX.into(), GucFlags::UNIT_MB),
        Sighup,
    );
    real(
        c"lazy_drop.max_checkpoint_wait",
        c"Sets the longest time for which a checkpoint waits for the worker, once full_page_writes is in effect; 0 means no limit.",
        &MAX_CHECKPOINT_WAIT,
        (i32::MAX.into(), GucFlags::UNIT_S),
        Sighup,
    );
    number(
        c"lazy_drop.max_graves",
        c"Sets the number of dropped relations that can wait to be freed.",
        &MAX_GRAVES,
        (1, 1 << 24, GucFlags::empty()),
        Postmaster,
    );
}

fn number(
    name: &'static CStr,
    about: &'static CStr,
    setting: &'static GucSetting<i32>,
    (min, max, unit): (i32, i32, GucFlags),
    context: GucContext,
) {
    GucRegistry::define_int_guc(name, about, c"", setting, min, max, context, unit);
}

/// For a setting whose 0 means "none". It is a real, since core would round `500kB` of an integer
/// in megabytes to 0.
pub fn real(
    name: &'static CStr,
    about: &'static CStr,
    setting: &'static GucSetting<f64>,
    (max, unit): (f64, GucFlags),
    context: GucContext,
) {
    GucRegistry::define_float_guc(name, about, c"", setting, 0.0, max, context, unit);
}

pub fn time_limit(seconds: &GucSetting<f64>) -> Option<Duration> {
    Some(seconds.get()).filter(|&seconds| seconds > 0.0).map(Duration::from_secs_f64)
}

pub fn enabled() -> bool {
    ENABLED.get()
}

pub fn defer_drops() -> bool {
    enabled() && DEFER_DROPS.get()
}

pub fn fast_replay() -> bool {
    enabled() && FAST_REPLAY.get()
}

pub fn repeated_truncate() -> bool {
    enabled() && REPEATED_TRUNCATE.get()
}

pub fn on_commit_delete_rows() -> bool {
    enabled() && ON_COMMIT_DELETE_ROWS.get()
}

pub fn fast_vacuum_truncate() -> bool {
    enabled() && FAST_VACUUM_TRUNCATE.get()
}

pub fn defer_prepared() -> bool {
    DEFER_PREPARED.get()
}

pub fn is_logged_for_size(bytes: u64) -> bool {
    enabled() && LOG_MIN_SIZE.get() >= 0.0 && bytes >= self::bytes(&LOG_MIN_SIZE)
}

pub fn log_drops() -> bool {
    LOG_DROPS.get()
}

pub fn current() -> Settings {
    Settings {
        enabled: enabled(),
        buffers: bufmgr::size(),
        batch_size: BATCH_SIZE.get() as usize,
        batch_pause: Duration::from_secs_f64(BATCH_PAUSE.get() / 1000.0),
        shrink_step: SHRINK_STEP.get() as u64 * BLOCK,
        shrink_rate: match SHRINK_RATE.get() {
            0.0 => f64::INFINITY,
            rate => rate * MB as f64,
        },
        max_delay: time_limit(&MAX_DELAY),
        max_checkpoint_wait: time_limit(&MAX_CHECKPOINT_WAIT),
        fsync: xlog::fsync(),
        disk_share: MAX_DISK_SHARE.get() / 100.0,
        min_free_space: bytes(&MIN_FREE_SPACE),
        max_pending_size: Some(bytes(&MAX_PENDING_SIZE)).filter(|&limit| limit > 0),
    }
}

fn bytes(megabytes: &GucSetting<f64>) -> u64 {
    (megabytes.get() * MB as f64).ceil() as u64
}

pub fn max_graves() -> usize {
    MAX_GRAVES.get() as usize
}
