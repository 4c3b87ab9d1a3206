//! The transactions that stood in the way of the last try.
//!
//! While one of them keeps its lock, another try would fail too, and would only keep others
//! waiting. Those that came since are not counted: under a stream of queries there are always some.

use std::time::Duration;

use rustc_hash::FxHashSet;

use super::plan::Plan;
use super::waiters::{self, Waiter};
use crate::pg::access::xact::Subtransaction;
use crate::pg::storage::lmgr::Lock;
use crate::pg::storage::proc::VirtualXid;
use crate::pg::utils::process::{self, now};

/// The longest wait for a blocker's end. It may also let go earlier, by rolling back a savepoint.
const WATCH: Duration = Duration::from_millis(100);

/// Each with the first lock in which it conflicts.
pub struct Blockers(Vec<(VirtualXid, Lock)>);

impl Blockers {
    pub fn of(plan: &Plan) -> Self {
        let mut seen = FxHashSet::default();
        let holders = |&lock: &Lock| lock.holders().into_iter().map(move |holder| (holder, lock));
        Self(
            plan.locks()
                .iter()
                .flat_map(holders)
                .filter(|&(holder, _)| seen.insert(holder))
                .collect(),
        )
    }

    pub fn are_gone(&self) -> bool {
        self.0.is_empty()
    }

    /// One of the locks, and those who hold it.
    pub fn example(&self) -> Option<(Lock, impl Iterator<Item = VirtualXid>)> {
        let &(_, first) = self.0.first()?;
        Some((
            first,
            self.0.iter().filter(move |(_, lock)| *lock == first).map(|&(holder, _)| holder),
        ))
    }

    pub fn forget_those_gone(&mut self) {
        let same_lock = self.0.chunk_by(|(_, one), (_, other)| one == other);
        let remaining = same_lock.flat_map(|group| {
            let holders = group[0].1.holders();
            group.iter().copied().filter(move |(holder, _)| holders.contains(holder))
        });
        self.0 = remaining.collect();
    }

    /// Waits for their transactions to end, for a moment and no longer than `limit`.
    ///
    /// This is a wait on a lock, though on none that a query needs. So it ends as they do,
    /// `pg_blocking_pids` names them, and two statements that wait for each other in this way see
    /// it. If it lasts for `deadlock_timeout`, `ProcSleep` cancels an autovacuum.
    pub fn watch(&mut self, limit: Duration) {
        if self.are_gone() {
            return;
        }
        let check = waiters::deadlock_timeout();
        let autovacuum = self.0.iter().find(|(holder, _)| holder.is_yielding_autovacuum());
        let (watched, span) = match autovacuum {
            Some(autovacuum) => (std::slice::from_ref(autovacuum), 2 * check + WATCH),
            None => (&self.0[..], WATCH.min(check / 2)),
        };
        let deadline = now() + span.min(limit);
        // It has no id, and its rollback writes no WAL.
        let subtransaction = Subtransaction::begin();
        for (holder, _) in watched {
            let left = deadline.saturating_sub(now());
            if left.is_zero() || !subtransaction.wait_at_most(left, || holder.wait_until_ended()) {
                break;
            }
        }
        drop(subtransaction);
        self.forget_those_gone();
        // Each gets its turn to be seen waited for.
        if !self.are_gone() {
            self.0.rotate_left(1);
        }
    }

    /// A process that this transaction keeps waiting by what it held before the statement, and for
    /// which the statement must wait as stock. That may be a deadlock, which only the lock queue
    /// can show, and if not, every retry would add to that process's wait.
    ///
    /// One that only waits for this transaction's end counts only in a deadlock. Any concurrent
    /// index build in the database does so, and would wait for the blockers anyway.
    pub fn kept_waiting(&self) -> Option<i32> {
        let mut awaiting_end = None;
        for waiter in Waiter::all() {
            if waiter.wants_my_lock() {
                return Some(waiter.pid);
            } else if waiter.awaits_my_end() {
                awaiting_end = Some(waiter.pid);
            }
        }
        awaiting_end.filter(|_| self.wait_for_me())
    }

    fn wait_for_me(&self) -> bool {
        let mut pending: Vec<_> = self.0.iter().filter_map(|(holder, _)| holder.pid()).collect();
        let mut seen = FxHashSet::default();
        while let Some(pid) = pending.pop() {
            pending.extend(waiters::blocking_pids(pid).into_iter().filter(|&pid| seen.insert(pid)));
        }
        seen.contains(&process::pid())
    }
}
