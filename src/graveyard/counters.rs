//! The counters of the `stats` view. They need no lock.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use super::fallback::Fallback;
use crate::pg::process;
use crate::pg::report::Report;

/// In the order of the view's columns.
#[derive(Clone, Copy)]
pub enum Counter {
    GravesReaped,
    BuffersEvicted,
    BytesFreed,
    Rounds,
    Batches,
    Errors,
    ReplayedDrops,
    RepeatedTruncates,
    BlocksTrimmed,
    TempTablesTruncated,
    TempTablesSkipped,
}

const COUNTERS: usize = Counter::TempTablesSkipped as usize + 1;

impl Counter {
    pub fn add(self, amount: u64) {
        super::counters().events[self as usize].fetch_add(amount, Relaxed);
    }
}

/// Counts and logs an error that stops nothing.
pub fn warn_of_error(report: Report) {
    Counter::Errors.add(1);
    report.warn();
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

pub struct Counters {
    events: [AtomicU64; COUNTERS],
    fallbacks: [AtomicU64; Fallback::COUNT],
    reset_at: AtomicI64,
    pub fallback_warnings: [Throttle; Fallback::COUNT],
    pub low_disk_warning: Throttle,
}

impl Counters {
    pub fn new() -> Self {
        Self {
            events: Default::default(),
            fallbacks: Default::default(),
            reset_at: process::timestamp().into(),
            fallback_warnings: Default::default(),
            low_disk_warning: Throttle::default(),
        }
    }

    pub fn count_fallback(&self, reason: Fallback) {
        self.fallbacks[reason as usize].fetch_add(1, Relaxed);
    }

    pub fn events(&self) -> [u64; COUNTERS] {
        self.events.each_ref().map(|counter| counter.load(Relaxed))
    }

    pub fn fallbacks(&self) -> [u64; Fallback::COUNT] {
        self.fallbacks.each_ref().map(|counter| counter.load(Relaxed))
    }

    pub fn reset_at(&self) -> i64 {
        self.reset_at.load(Relaxed)
    }

    pub fn reset(&self) {
        self.events.iter().chain(&self.fallbacks).for_each(|counter| counter.store(0, Relaxed));
        self.reset_at.store(process::timestamp(), Relaxed);
    }
}
