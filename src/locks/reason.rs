//! Why a statement waits in the lock queue in spite of `max_lock_stall`. The log is told only if
//! the wait lasts, when `log_lock_waits` makes core report it.

use std::ffi::{CStr, c_int};

use pgrx::pg_sys::{self, LockTagType};

use super::waiters::Waiter;
use super::{settings, timeout};
use crate::events::event::Event;
use crate::pg::utils::elog::Report;
use crate::pg::utils::local::Local;
use crate::pg::utils::process;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    NotCovered,
    Concurrently,
    AtCommit,
    Uninterruptible,
    EventTrigger,
    Upgrade,
    /// This process waits for the statement's transaction.
    KeepsWaiting(i32),
    /// The planned locks have been taken, so core waits for another.
    LateLock,
}

/// That of the utility statement which began last, while it runs.
static REASON: Local<Reason> = Local::new(Reason::NotCovered);

pub fn set(reason: Reason) {
    REASON.with(|slot| *slot = reason);
}

#[inline(always)]
pub fn on(event: Event) {
    if let Event::StatementEnds | Event::Aborted | Event::SubtransactionAborted(_) = event {
        set(Reason::NotCovered);
    }
}

/// Whether this is the line that `ProcSleep` logs after `deadlock_timeout`.
fn is_lock_wait(report: &pg_sys::ErrorData) -> bool {
    // SAFETY: `message_id` is the format before its translation, or null.
    report.elevel == pg_sys::LOG as c_int
        && !report.message_id.is_null()
        && unsafe { CStr::from_ptr(report.message_id) }
            .to_bytes()
            .starts_with(b"process %d still waiting for ")
}

/// Hears each report that core is about to write to the log.
pub fn on_log(report: &pg_sys::ErrorData) {
    if !is_lock_wait(report) || settings::max_lock_stall().is_none() || timeout::is_running() {
        return;
    }
    let Some(explanation) = Waiter::this_process().and_then(|me| explain(&me)) else { return };
    let message = format!(
        "lazy_drop: process {} waits in the lock queue in spite of lazy_drop.max_lock_stall",
        process::pid()
    );
    // SAFETY: a process-local counter. A cancel must not be raised in the middle of core's report.
    unsafe { pg_sys::InterruptHoldoffCount += 1 };
    Report::new(message).detail(explanation).log();
    // SAFETY: as above.
    unsafe { pg_sys::InterruptHoldoffCount -= 1 };
}

/// None for a wait that is not the setting's concern, such as a query's.
fn explain(me: &Waiter) -> Option<&'static str> {
    let blocks_writers = me.is_for(LockTagType::LOCKTAG_RELATION)
        && me.mode >= pg_sys::ShareLock as pg_sys::LOCKMODE;
    Some(match REASON.with(|reason| *reason) {
        Reason::NotCovered if !blocks_writers => return None,
        // That was logged when the statement joined the queue.
        Reason::KeepsWaiting(_) => return None,
        Reason::NotCovered if process::is_logical_replication_worker() => {
            "The setting does not cover the changes that a subscription applies."
        }
        Reason::NotCovered => {
            "The setting does not cover the statement or function that asks for this lock."
        }
        Reason::Concurrently => "The setting does not cover CONCURRENTLY.",
        Reason::AtCommit => "The statement runs while its transaction is being committed.",
        Reason::Uninterruptible => "The statement runs where a wait cannot be interrupted.",
        Reason::EventTrigger => "A ddl_command_start event trigger fires for the statement.",
        Reason::Upgrade => {
            "The transaction already holds a weaker lock on the table, so a query that got ahead \
             could deadlock with it."
        }
        Reason::LateLock if me.is_for(LockTagType::LOCKTAG_TRANSACTION) => {
            "The statement has its table locks, and waits for an open transaction that has changed \
             the same row, such as a GRANT."
        }
        Reason::LateLock => "The statement asks for this lock only after it has begun its work.",
    })
}
