//! The counters of the `stats` view, and the warnings that go with them. They need no lock.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use graveyard::fallback::Fallback;

use crate::events::event::Event;
use crate::pg::storage::shmem::Region;
use crate::pg::utils::elog::Report;
use crate::pg::utils::process;

macro_rules! counters {
    ($($counter:ident $column:literal,)*) => {
        #[derive(Clone, Copy)]
        pub enum Counter { $($counter),* }
        const COUNTERS: &[(Counter, &str)] = &[$((Counter::$counter, $column)),*];
    };
}

counters! {
    GravesReaped "graves_reaped",
    BuffersEvicted "buffers_evicted",
    BytesFreed "bytes_freed",
    Rounds "rounds",
    Batches "batches",
    Errors "errors",
    ReplayedDrops "replayed_drops",
    RepeatedTruncates "repeated_truncates",
    BlocksTrimmed "blocks_trimmed",
    TempTablesTruncated "temp_tables_truncated",
    TempTablesSkipped "temp_tables_skipped",
    CheckpointsReleased "checkpoints_released",
    LockRetries "lock_retries",
    KeptTablesLost "kept_tables_lost",
}

const FALLBACKS: &[(Fallback, &str)] = &[
    (Fallback::Full, "fallbacks_full"),
    (Fallback::NoWorker, "fallbacks_no_worker"),
    (Fallback::Stalled, "fallbacks_stalled"),
    (Fallback::Gate, "fallbacks_gate"),
    (Fallback::Overdue, "fallbacks_overdue"),
    (Fallback::LowDisk, "fallbacks_low_disk"),
    (Fallback::Rollback, "fallbacks_rollback"),
    (Fallback::TooMany, "fallbacks_too_many"),
    (Fallback::InUse, "fallbacks_in_use"),
    (Fallback::Error, "fallbacks_error"),
    (Fallback::Quota, "fallbacks_quota"),
    (Fallback::Prepared, "fallbacks_prepared"),
];

/// The warnings, other than those of a fallback, that come once a minute.
pub enum Warning {
    LowDisk,
    Pinned,
    Stalled,
}

#[derive(Default)]
struct Stats {
    counters: [AtomicU64; COUNTERS.len()],
    fallbacks: [AtomicU64; FALLBACKS.len()],
    reset_at: AtomicI64,
    fallback_warnings: [Throttle; FALLBACKS.len()],
    warnings: [Throttle; Warning::Stalled as usize + 1],
    worker_seen_at: AtomicI64,
}

static STATS: Region<Stats> = Region::new(c"lazy_drop stats", || 0);

#[inline(always)]
pub fn on(event: Event) {
    match event {
        Event::SharedMemoryRequested => STATS.request(),
        Event::SharedMemoryCreated => {
            STATS.create(|_| Stats { reset_at: process::timestamp().into(), ..Stats::default() })
        }
        _ => {}
    }
}

impl Counter {
    pub fn add(self, amount: u64) {
        STATS.get().counters[self as usize].fetch_add(amount, Relaxed);
    }
}

/// Counts and logs an error that stops nothing.
pub fn warn_of_error(report: Report) {
    Counter::Errors.add(1);
    report.warn();
}

pub fn warn_of_failure(failure: disk::Failure) {
    warn_of_error(Report::for_file(failure.action, &failure.path, &failure.error));
}

/// Returns whether it is time for a warning of this reason.
pub fn count_fallback(reason: Fallback) -> bool {
    STATS.get().fallbacks[reason as usize].fetch_add(1, Relaxed);
    process::expects_a_worker() && STATS.get().fallback_warnings[reason as usize].allows()
}

pub fn may_warn(warning: Warning) -> bool {
    STATS.get().warnings[warning as usize].allows()
}

pub fn note_worker_seen() {
    STATS.get().worker_seen_at.store(process::timestamp(), Relaxed);
}

pub fn worker_seen_at() -> Option<i64> {
    Some(STATS.get().worker_seen_at.load(Relaxed)).filter(|&time| time != 0)
}

/// Lets a warning through once a minute, whichever process has it.
#[derive(Default)]
pub struct Throttle(AtomicU64);

impl Throttle {
    pub fn allows(&self) -> bool {
        let now = process::now().as_secs();
        self.0.fetch_update(Relaxed, Relaxed, |next| (now >= next).then_some(now + 60)).is_ok()
    }
}

/// Each count, under the name of its column.
pub fn counts() -> Vec<(&'static str, u64)> {
    let stats = STATS.get();
    let read = |&(reason, column): &(Fallback, _)| {
        (column, stats.fallbacks[reason as usize].load(Relaxed))
    };
    let mut counts: Vec<_> = FALLBACKS.iter().map(read).collect();
    counts.push(("fallbacks", counts.iter().map(|(_, count)| count).sum()));
    counts.extend(
        COUNTERS
            .iter()
            .map(|&(counter, column)| (column, stats.counters[counter as usize].load(Relaxed))),
    );
    counts
}

pub fn reset_at() -> i64 {
    STATS.get().reset_at.load(Relaxed)
}

pub fn reset() {
    let stats = STATS.get();
    stats.counters.iter().chain(&stats.fallbacks).for_each(|counter| counter.store(0, Relaxed));
    stats.reset_at.store(process::timestamp(), Relaxed);
}
