//! One try for all of a statement's locks. It ends with all of them, or with none.

use std::time::Duration;

use super::fallible;
use super::holders::Holders;
use super::plan::{self, Plan};
use super::statement::Statement;
use super::waiters::{self, Waiter};
use crate::pg::access::xact::Subtransaction;
use crate::pg::storage::lmgr::{self, Lock};
use crate::pg::utils::process::now;

pub struct Failure {
    pub plan: Plan,
    /// The lock that could not be taken.
    pub busy: Lock,
}

/// Waits for nothing, and so needs no subtransaction.
pub fn at_once(statement: Statement) -> Result<(), Failure> {
    let mut taken = Vec::new();
    let result = take_all(statement, &mut taken, |plan, taken| {
        // A standby would hold each relation's lock that is granted here until the transaction
        // ends. So none is taken if one that comes after it is seen to be busy.
        let mut others =
            plan.all().skip(1).filter(|lock| lock.object.as_relation().is_some()).peekable();
        if others.peek().is_some() {
            let holders = Holders::look();
            if let Some(busy) = others.find(|&lock| holders.exist(lock)) {
                return Err(busy);
            }
        }
        take_each(plan.first().iter().copied(), taken, |lock, _| lock.try_acquire())
    });
    if result.is_err() {
        taken.into_iter().rev().for_each(Lock::release);
    }
    result
}

/// Stands in the queues for `limit` in all. It asks for the locks in `early` before the others.
pub fn briefly(statement: Statement, early: &[Lock], limit: Duration) -> Result<(), Failure> {
    let mut queue = Queue::enter(limit);
    take_all(statement, &mut Vec::new(), |plan, taken| {
        let mut take = |lock, holds_others| {
            queue.take(lock, || if holds_others { time_without_deadlock() } else { Duration::MAX })
        };
        let locks = plan.first().iter().copied();
        // Core's first lock is the one that keeps new queries away from the rest.
        let early = early.iter().copied().filter(|&lock| plan.takes_first(lock));
        take_each(early.chain(locks.clone().take(1)), taken, &mut take)?;
        // Taking thousands of free locks lasts longer than the limit. If the try is to fail, it
        // should do so before that.
        let holders = Holders::look();
        take_each(locks.clone().filter(|&lock| holders.exist(lock)), taken, &mut take)?;
        take_each(locks, taken, &mut take)
    })?;
    queue.subtransaction.commit();
    Ok(())
}

/// Waits as core would, in its order and with its deadlocks, but only for `limit` in all.
pub fn as_stock(statement: Statement, limit: Duration) -> Result<(), Failure> {
    let mut queue = Queue::enter(limit);
    take_all(statement, &mut Vec::new(), |plan, taken| {
        take_each(plan.first().iter().copied(), taken, |lock, _| queue.take(lock, || Duration::MAX))
    })?;
    queue.subtransaction.commit();
    Ok(())
}

/// A try that may wait. Unless its subtransaction is committed, it gives up all that it took.
struct Queue {
    subtransaction: Subtransaction,
    time_left: Duration,
}

impl Queue {
    fn enter(limit: Duration) -> Self {
        Self { subtransaction: Subtransaction::begin(), time_left: limit }
    }

    /// `limit` bounds this one wait, and is asked only if there is one.
    fn take(&mut self, lock: Lock, limit: impl FnOnce() -> Duration) -> bool {
        if lock.try_acquire() {
            return true;
        }
        let (limit, began) = (limit().min(self.time_left), now());
        let is_taken =
            !limit.is_zero() && self.subtransaction.wait_at_most(limit, || lock.acquire());
        self.time_left = self.time_left.saturating_sub(now() - began);
        is_taken
    }
}

/// How long this backend can hold one lock and wait for another without failing anyone.
///
/// Its order is not always core's, so it may close a cycle that stock would not. That does no harm
/// if it leaves before any waiter runs `CheckDeadLock`, which each does once, after
/// `deadlock_timeout`.
fn time_without_deadlock() -> Duration {
    let check = waiters::deadlock_timeout();
    // The margin allows for a process that is scheduled late.
    let margin = check / 5;
    Waiter::all()
        .filter(|waiter| waiter.waited < check + margin)
        .map(|waiter| check.saturating_sub(waiter.waited + margin))
        .fold(check / 2, Duration::min)
}

/// Plans, lets `take` get the plan's locks, and plans again if the catalogs may have changed
/// meanwhile. Names and rights are thus checked both before each lock is taken and after.
fn take_all(
    statement: Statement,
    taken: &mut Vec<Lock>,
    mut take: impl FnMut(&Plan, &mut Vec<Lock>) -> Result<(), Lock>,
) -> Result<(), Failure> {
    let mut invalidations = lmgr::accept_invalidations();
    loop {
        let plan = plan::of(statement);
        taken.extract_if(.., |&mut lock| !plan.takes_first(lock)).for_each(Lock::release);
        let already_taken = taken.len();
        if let Err(busy) = take(&plan, taken) {
            return Err(Failure { plan, busy });
        }
        if taken.len() == already_taken {
            return Ok(());
        }
        let before = invalidations;
        invalidations = lmgr::accept_invalidations();
        if invalidations == before {
            return Ok(());
        }
    }
}

/// Takes those of `locks` that are not held yet. `take` is told whether this try holds any lock.
fn take_each(
    locks: impl Iterator<Item = Lock>,
    taken: &mut Vec<Lock>,
    mut take: impl FnMut(Lock, bool) -> bool,
) -> Result<(), Lock> {
    for lock in locks.filter(|lock| !lock.is_held()) {
        if !take(lock, !taken.is_empty()) {
            return Err(lock);
        }
        fallible::push(taken, lock);
    }
    Ok(())
}
