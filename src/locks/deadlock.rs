//! When waiting outside the queue could make a deadlock, or hide one. The statement then waits in
//! the queue, as in stock.

use rustc_hash::FxHashSet;

use super::attempt::Failure;
use super::blockers::Blockers;
use super::fallible;
use super::holders::Holders;
use super::plan::Plan;
use super::waiters::{self, Waiter};
use crate::pg::storage::lmgr::{Lock, LockMode};
use crate::pg::utils::process;

/// Whether the statement raises the mode of a lock on a table that is busy, or on one that core
/// would lock before that.
///
/// After `UPDATE t`, a writer that got ahead of `TRUNCATE t` would hold the table and wait for the
/// updated rows. In stock it waits in the queue, holding nothing.
pub fn upgrades_a_lock(failure: &Failure) -> bool {
    let is_upgrade = |lock: &Lock| {
        let mut above_access_share = LockMode::ALL.into_iter().skip(1);
        !lock.is_held() && above_access_share.any(|mode| Lock { mode, ..*lock }.is_held())
    };
    let holders = Holders::look();
    let mut from_first_upgrade = failure.plan.all().skip_while(|lock| !is_upgrade(lock));
    from_first_upgrade.any(|lock| lock == failure.busy || holders.exist(lock))
}

/// A process that this transaction keeps waiting by what it held before the statement. That may be
/// a deadlock, which only the lock queue can show. If not, every retry adds to that process's wait.
///
/// One that only waits for this transaction's end counts only if the statement waits for it in
/// turn. A concurrent index build or a new logical slot waits for any transaction, and wants none
/// of its locks.
pub fn process_kept_waiting(plan: &Plan, blockers: &Blockers) -> Option<i32> {
    let mut awaiting_end = None;
    for waiter in Waiter::all() {
        if waiter.awaits_my_end() {
            awaiting_end = Some(waiter.pid);
        } else if waiter.wants_my_lock() {
            return Some(waiter.pid);
        }
    }
    awaiting_end.filter(|_| is_in_a_cycle(plan, blockers))
}

/// The statement waits for those who hold its locks, and for those who are ahead in their queues.
fn is_in_a_cycle(plan: &Plan, blockers: &Blockers) -> bool {
    let ahead = Waiter::ahead_of(plan.first()).map(|waiter| waiter.pid);
    let mut pending = fallible::collect(blockers.pids().chain(ahead));
    let mut seen = FxHashSet::default();
    while let Some(waiting) = pending.pop() {
        for pid in waiters::blocking_pids(waiting) {
            if fallible::insert(&mut seen, pid) {
                fallible::push(&mut pending, pid);
            }
        }
    }
    seen.contains(&process::pid())
}
