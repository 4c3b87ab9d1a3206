//! One try for all of a statement's locks. It ends with all of them, or with none.

use std::time::Duration;

use super::plan::{self, Plan};
use super::removal::Removal;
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
pub fn at_once(removal: &Removal) -> Result<(), Failure> {
    let mut taken = Vec::new();
    let result = take_all(removal, &mut taken, |missing, taken| {
        // A standby would hold each relation's lock that is granted here until the transaction
        // ends. So none is taken if a later one is seen to be busy.
        let mut later = missing.iter().skip(1).filter(|lock| lock.object.as_relation().is_some());
        if let Some(&busy) = later.find(|lock| !lock.holders().is_empty()) {
            return Err(busy);
        }
        take_each(missing, taken, |lock, _| lock.try_acquire())
    });
    if result.is_err() {
        taken.into_iter().rev().for_each(Lock::release);
    }
    result
}

/// Stands in the queues for `limit` in all, and asks for the locks on `first` before the others.
pub fn briefly(removal: &Removal, first: &[Lock], limit: Duration) -> Result<(), Failure> {
    queue(removal, first, limit, time_without_deadlock)
}

/// Waits as core would, in its order and with its deadlocks, but only for `limit` in all.
pub fn as_stock(removal: &Removal, limit: Duration) -> Result<(), Failure> {
    queue(removal, &[], limit, || Duration::MAX)
}

/// `limit_while_holding` bounds each wait that comes after a lock has been taken.
fn queue(
    removal: &Removal,
    first: &[Lock],
    limit: Duration,
    limit_while_holding: fn() -> Duration,
) -> Result<(), Failure> {
    let subtransaction = Subtransaction::begin();
    let mut deadline = None;
    take_all(removal, &mut Vec::new(), |missing, taken| {
        let deadline = *deadline.get_or_insert_with(|| now() + limit);
        missing
            .sort_by_key(|lock| first.iter().position(|early| early == lock).unwrap_or(usize::MAX));
        take_each(missing, taken, |lock, holds_others| {
            if lock.try_acquire() {
                return true;
            }
            let bound = if holds_others { limit_while_holding() } else { Duration::MAX };
            let left = deadline.saturating_sub(now()).min(bound);
            !left.is_zero() && subtransaction.wait_at_most(left, || lock.acquire())
        })
    })?;
    subtransaction.commit();
    Ok(())
}

/// How long this backend can hold one lock and wait for another without failing anyone.
///
/// Its order is not always core's, so it may close a cycle that stock would not. That does no harm
/// if it leaves before a waiter runs `CheckDeadLock`, which each does after `deadlock_timeout`.
fn time_without_deadlock() -> Duration {
    let check = waiters::deadlock_timeout();
    // The margin allows for a process that is scheduled late.
    let margin = check / 5;
    Waiter::all()
        .filter(|waiter| waiter.waited < check + margin)
        .map(|waiter| check.saturating_sub(waiter.waited + margin))
        .fold(check / 2, Duration::min)
}

/// Plans, lets `take` get what is missing, and plans again if the catalogs may have changed
/// meanwhile. Names and rights are thus checked both before each lock is taken and after.
fn take_all(
    removal: &Removal,
    taken: &mut Vec<Lock>,
    mut take: impl FnMut(&mut [Lock], &mut Vec<Lock>) -> Result<(), Lock>,
) -> Result<(), Failure> {
    let mut invalidations = lmgr::accept_invalidations();
    loop {
        let plan = plan::of(removal);
        taken.extract_if(.., |&mut lock| !plan.contains(lock)).for_each(Lock::release);
        let mut missing: Vec<_> =
            plan.locks().iter().copied().filter(|lock| !lock.is_held()).collect();
        if missing.is_empty() {
            return Ok(());
        }
        if let Err(busy) = take(&mut missing, taken) {
            return Err(Failure { plan, busy });
        }
        match lmgr::accept_invalidations() {
            count if count == invalidations => return Ok(()),
            count => invalidations = count,
        }
    }
}

/// `take` is told whether this try holds a lock already.
fn take_each(
    locks: &[Lock],
    taken: &mut Vec<Lock>,
    mut take: impl FnMut(Lock, bool) -> bool,
) -> Result<(), Lock> {
    for &lock in locks {
        if !take(lock, !taken.is_empty()) {
            return Err(lock);
        }
        taken.push(lock);
    }
    Ok(())
}
