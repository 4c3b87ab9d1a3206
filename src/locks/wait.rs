//! Trying again until the locks are taken: watch the blockers, queue once they are gone, and pause.

use std::time::Duration;

use super::attempt::{self, Failure};
use super::blockers::Blockers;
use super::log::WaitLog;
use super::removal::Removal;
use super::{timeout, waiters};
use crate::monitoring::stats::Counter;
use crate::pg::storage::lmgr::Lock;
use crate::pg::utils::process::{self, now};

/// Between two looks at the blockers.
const PAUSE: Duration = Duration::from_millis(100);
/// Between two tries in the queues, unless the stall is so long that it needs more.
const LONGEST_BACKOFF: Duration = Duration::from_secs(4);

/// Returns with all the locks, or with none if core is to wait for them.
pub fn for_locks(removal: &Removal, stall: Duration, failure: Failure) {
    let deadline = waiters::lock_timeout().map(|limit| now() + limit);
    let time_left = || deadline.map_or(Duration::MAX, |deadline| deadline.saturating_sub(now()));
    let mut log = WaitLog::begin();
    let mut blockers = Blockers::of(&failure.plan);
    let mut tries = Tries::default();
    for round in 0u64.. {
        if let Some(pid) = blockers.kept_waiting() {
            log.joins_queue(pid);
            // Core would count `lock_timeout` from the start again.
            if round > 0 && deadline.is_some() && attempt::as_stock(removal, time_left()).is_err() {
                time_out();
            }
            return;
        }
        if !blockers.are_gone() || tries.is_due() {
            Counter::LockRetries.add(1);
        }
        blockers.watch(time_left());
        if blockers.are_gone() && tries.is_due() {
            match attempt::briefly(removal, &tries.first, stall.min(time_left())) {
                Ok(()) => return log.acquired(),
                Err(failure) => {
                    tries.failed(failure.busy, stall);
                    blockers = Blockers::of(&failure.plan);
                }
            }
        }
        log.still_waiting(&blockers);
        sleep(jittered(PAUSE).min(time_left()));
        if time_left().is_zero() {
            time_out();
        }
        blockers.forget_those_gone();
    }
}

/// What the failed tries in the queues have taught. Each kept others waiting and took a
/// transaction id, so they get rarer.
#[derive(Default)]
struct Tries {
    backoff: Duration,
    next: Duration,
    /// The locks to ask for first. Queries that take two locks in the opposite order would
    /// otherwise hold the second at every try, while they wait for the first.
    first: Vec<Lock>,
}

impl Tries {
    fn is_due(&self) -> bool {
        now() >= self.next
    }

    fn failed(&mut self, busy: Lock, stall: Duration) {
        self.backoff = (2 * self.backoff).clamp(4 * stall, LONGEST_BACKOFF.max(4 * stall));
        self.next = now() + jittered(self.backoff);
        self.first.retain(|&lock| lock != busy);
        self.first.insert(0, busy);
    }
}

/// A random time between half of `span` and all of it, so that no periodic job meets every try.
fn jittered(span: Duration) -> Duration {
    span.mul_f64(0.5 + timeout::random_fraction() / 2.0)
}

fn sleep(span: Duration) {
    process::sleep(Some(span), c"LazyDropLockRetry");
    process::check_for_interrupts();
}

fn time_out() -> ! {
    timeout::expire_lock_timeout();
    loop {
        sleep(PAUSE);
    }
}
