//! The transactions that stood in the way of the last try.
//!
//! While one of them keeps its lock, another try would fail too, and would only keep others
//! waiting. Those that came since are not counted: under a stream of queries there are always some.

use std::time::Duration;

use rustc_hash::FxHashSet;

use super::fallible;
use super::holders::Holders;
use super::waiters;
use crate::pg::access::xact::Subtransaction;
use crate::pg::storage::lmgr::Lock;
use crate::pg::storage::proc::VirtualXid;
use crate::pg::utils::process::now;

/// The longest wait for a blocker's end. It may also let go earlier, by rolling back a savepoint.
const WATCH: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
struct Blocker {
    transaction: VirtualXid,
    /// The first of the statement's locks with which it conflicts.
    lock: Lock,
}

pub struct Blockers(Vec<Blocker>);

impl Blockers {
    pub fn of(locks: impl Iterator<Item = Lock>) -> Self {
        let holders = Holders::look();
        let (mut blockers, mut seen) = (Vec::new(), FxHashSet::default());
        for lock in locks {
            for transaction in holders.of(lock) {
                if fallible::insert(&mut seen, transaction) {
                    fallible::push(&mut blockers, Blocker { transaction, lock });
                }
            }
        }
        Self(blockers)
    }

    pub fn are_gone(&self) -> bool {
        self.0.is_empty()
    }

    /// A prepared transaction has none.
    pub fn pids(&self) -> impl Iterator<Item = i32> {
        self.0.iter().filter_map(|blocker| blocker.transaction.pid())
    }

    /// One of the locks, and those who hold it.
    pub fn example(&self) -> Option<(Lock, impl Iterator<Item = VirtualXid>)> {
        let lock = self.0.first()?.lock;
        let of_lock = self.0.iter().filter(move |blocker| blocker.lock == lock);
        Some((lock, of_lock.map(|blocker| blocker.transaction)))
    }

    pub fn forget_those_gone(&mut self) {
        // Blockers of one lock stand together, so core is asked once for each lock.
        let (mut asked_for, mut holders) = (None, Vec::new());
        self.0.retain(|blocker| {
            if asked_for != Some(blocker.lock) {
                (asked_for, holders) = (Some(blocker.lock), blocker.lock.holders());
            }
            holders.contains(&blocker.transaction)
        });
    }

    /// Waits for their transactions to end, for a moment and no longer than `limit`.
    ///
    /// This is a wait on a lock, though on none that a query needs. So it ends when they do,
    /// `pg_blocking_pids` names them, and two statements that wait for each other in this way see
    /// it. If it lasts for `deadlock_timeout`, `ProcSleep` cancels an autovacuum.
    pub fn watch(&mut self, limit: Duration) {
        if self.are_gone() {
            return;
        }
        let check = waiters::deadlock_timeout();
        let autovacuum = self.0.iter().find(|blocker| blocker.transaction.is_yielding_autovacuum());
        let (watched, span) = match autovacuum {
            Some(autovacuum) => (std::slice::from_ref(autovacuum), 2 * check + WATCH),
            None => (&self.0[..], WATCH.min(check / 2)),
        };
        let deadline = now() + span.min(limit);
        // This subtransaction gets no transaction id, so its rollback writes no WAL.
        let subtransaction = Subtransaction::begin();
        for blocker in watched {
            let left = deadline.saturating_sub(now());
            let wait = || blocker.transaction.wait_until_ended();
            if left.is_zero() || !subtransaction.wait_at_most(left, wait) {
                break;
            }
        }
        drop(subtransaction);
        self.forget_those_gone();
        // The next wait begins with another of them, so `pg_blocking_pids` names each in turn.
        if !self.are_gone() {
            self.0.rotate_left(1);
        }
    }
}
