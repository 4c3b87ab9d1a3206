//! Trying again until the locks are taken: watch the blockers, queue once they are gone, and pause.

use std::time::Duration;

use pgrx::PgMemoryContexts;

use super::attempt::{self, Failure};
use super::blockers::Blockers;
use super::fallible;
use super::log::WaitLog;
use super::reason::Reason;
use super::statement::Statement;
use super::waiters::{self, Waiter};
use super::{deadlock, timeout};
use crate::fault;
use crate::monitoring::stats::Counter;
use crate::pg::storage::lmgr::Lock;
use crate::pg::utils::process::{self, now};

/// Between two looks at the blockers.
const PAUSE: Duration = Duration::from_millis(100);
/// Between two tries in the queues, unless the stall is so long that it needs more.
const LONGEST_BACKOFF: Duration = Duration::from_secs(4);

/// Returns [`Reason::LateLock`] with all the locks, or another reason if core is to wait for them.
pub fn for_locks(statement: Statement, stall: Duration, failure: Failure) -> Reason {
    let mut wait = Wait {
        statement,
        stall,
        deadline: waiters::lock_timeout().map(|limit| now() + limit),
        blockers: Blockers::of(failure.plan.all()),
        failure,
        backoff: Backoff::default(),
        log: WaitLog::begin(),
    };
    if let Some(reason) = wait.reason_to_queue() {
        return reason;
    }
    // A wait may last for hours, and the functions of core that it calls free nothing.
    let mut scratch = PgMemoryContexts::new("lazy_drop lock wait");
    // SAFETY: the context is this function's own, and nothing that is kept points into it.
    unsafe {
        scratch.set_as_current();
        loop {
            if let Some(reason) = wait.round() {
                return reason;
            }
            scratch.reset();
        }
    }
}

struct Wait<'a> {
    statement: Statement<'a>,
    stall: Duration,
    /// When `lock_timeout` runs out.
    deadline: Option<Duration>,
    /// That of the last try.
    failure: Failure,
    blockers: Blockers,
    backoff: Backoff,
    log: WaitLog,
}

impl Wait<'_> {
    /// Returns None if another round is needed.
    fn round(&mut self) -> Option<Reason> {
        if !self.blockers.are_gone() || self.backoff.is_over() {
            Counter::LockRetries.add(1);
        }
        self.blockers.watch(self.time_to_last_try());
        let is_last_try = self.time_to_last_try().is_zero();
        let may_succeed =
            self.blockers.are_gone() && (self.backoff.is_over() || self.all_are_free());
        if (is_last_try || may_succeed) && self.try_in_queue() {
            self.log.acquired();
            return Some(Reason::LateLock);
        }
        if is_last_try && self.time_left().is_zero() {
            time_out();
        }
        self.log.still_waiting(&self.blockers);
        fault::point("lock_pause");
        let time_to_act = if is_last_try { self.time_left() } else { self.time_to_last_try() };
        sleep(jittered(PAUSE).min(time_to_act));
        self.blockers.forget_those_gone();

        let reason = self.reason_to_queue()?;
        // Core would count `lock_timeout` from the start again.
        if self.deadline.is_some() && attempt::as_stock(self.statement, self.time_left()).is_err() {
            time_out();
        }
        Some(reason)
    }

    fn time_left(&self) -> Duration {
        self.deadline.map_or(Duration::MAX, |deadline| deadline.saturating_sub(now()))
    }

    /// The end of `lock_timeout` is spent in the queue, so that the statement gets the locks if
    /// they come free in time, as it would in stock.
    fn time_to_last_try(&self) -> Duration {
        self.time_left().saturating_sub(self.stall)
    }

    fn reason_to_queue(&self) -> Option<Reason> {
        if deadlock::upgrades_a_lock(&self.failure) {
            return Some(Reason::Upgrade);
        }
        let pid = deadlock::process_kept_waiting(&self.failure.plan, &self.blockers)?;
        self.log.joins_queue(pid);
        Some(Reason::KeepsWaiting(pid))
    }

    /// A try that will keep no one waiting need not wait for the backoff.
    fn all_are_free(&self) -> bool {
        let plan = &self.failure.plan;
        Blockers::of(plan.all()).are_gone() && Waiter::ahead_of(plan.first()).next().is_none()
    }

    fn try_in_queue(&mut self) -> bool {
        // Core will queue for the later locks by itself. That is safe if those who hold them now
        // end within the stall, and finding this out keeps no one waiting.
        self.blockers = Blockers::of(self.failure.plan.later().iter().copied());
        let until = now() + self.stall.min(self.time_left());
        while !self.blockers.are_gone() {
            let plan = &self.failure.plan;
            if now() >= until || deadlock::process_kept_waiting(plan, &self.blockers).is_some() {
                return false;
            }
            self.blockers.watch(until.saturating_sub(now()));
        }
        let limit = self.stall.min(self.time_left());
        let Err(failure) = attempt::briefly(self.statement, &self.backoff.early, limit) else {
            return true;
        };
        self.backoff.extend(failure.busy, self.stall);
        self.blockers = Blockers::of(failure.plan.all());
        self.failure = failure;
        false
    }
}

/// What the failed tries in the queues have taught. Each kept others waiting and took a
/// transaction id, so they get rarer.
#[derive(Default)]
struct Backoff {
    length: Duration,
    ends: Duration,
    /// The locks to ask for before the others. Queries that take two locks in the opposite order
    /// would otherwise hold the second at every try, while they wait for the first.
    early: Vec<Lock>,
}

impl Backoff {
    fn is_over(&self) -> bool {
        now() >= self.ends
    }

    fn extend(&mut self, busy: Lock, stall: Duration) {
        self.length = (2 * self.length).clamp(4 * stall, LONGEST_BACKOFF.max(4 * stall));
        self.ends = now() + jittered(self.length);
        self.early.retain(|&lock| lock != busy);
        fallible::push(&mut self.early, busy);
        self.early.rotate_right(1);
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

/// Has core raise its own error for `lock_timeout`.
fn time_out() -> ! {
    timeout::expire_lock_timeout();
    loop {
        sleep(PAUSE);
    }
}
