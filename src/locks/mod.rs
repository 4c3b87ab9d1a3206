//! Waiting for locks outside their queues, so that no query has to wait behind the waiter.
//!
//! Under `lazy_drop.max_lock_stall` a statement's locks are worked out and taken, all or none,
//! before core sees it. Core then finds them held. It still makes every check and raises every
//! error, and waits as stock for any lock that was not planned. `replay` does the like for a standby.

mod attempt;
mod blockers;
mod catalog;
mod compat;
mod deadlock;
mod errors;
mod fallible;
mod holders;
mod log;
mod plan;
mod reason;
mod replay;
mod settings;
mod statement;
mod timeout;
mod wait;
mod waiters;

use std::time::Duration;

use pgrx::pg_sys::{self, ProcessUtilityContext};

use self::catalog::event_trigger;
use self::reason::Reason;
pub use self::reason::{on, on_log};
use self::statement::Statement;
use crate::events::statements;
use crate::fault;

pub fn install() {
    settings::define();
    errors::install();
    replay::install();
}

/// Returns with the statement's locks held, or with none of them where it should wait as stock.
///
/// # Safety
/// `node` must be a utility statement's parse tree. No frame between this call and core may hold
/// anything that needs dropping.
#[inline(always)]
pub unsafe fn take_beforehand(node: *mut pg_sys::Node, context: ProcessUtilityContext::Type) {
    // A subcommand runs in the middle of a statement that has taken its first locks already.
    if let Some(stall) = settings::max_lock_stall()
        && context != ProcessUtilityContext::PROCESS_UTILITY_SUBCOMMAND
    {
        let is_top_level = context == ProcessUtilityContext::PROCESS_UTILITY_TOPLEVEL;
        // SAFETY: by the caller's promise.
        unsafe {
            match Statement::parse(node) {
                Ok(statement) => errors::passing_them_on(|| {
                    reason::set(take(statement, node, is_top_level, stall));
                }),
                Err(reason) => reason::set(reason),
            }
        }
    }
}

/// Returns what to tell the log if core still has to wait for a lock of this statement.
///
/// # Safety
/// `node` must be the statement's parse tree.
unsafe fn take(
    statement: Statement,
    node: *mut pg_sys::Node,
    is_top_level: bool,
    stall: Duration,
) -> Reason {
    if statement.is_left_to_core(is_top_level) {
        return Reason::NotCovered;
    }
    // `RollbackAndReleaseCurrentSubTransaction` asserts that the transaction block is not ending.
    if statements::is_ending_block() {
        return Reason::AtCommit;
    }
    if !timeout::can_end_waits() {
        return Reason::Uninterruptible;
    }
    // Such a trigger runs before core takes any lock, and may refuse the statement or change its
    // objects.
    // SAFETY: by the caller's promise.
    if unsafe { event_trigger::fires_at_start(node) } {
        return Reason::EventTrigger;
    }
    let reason = match attempt::at_once(statement) {
        Ok(()) => Reason::LateLock,
        Err(failure) => wait::for_locks(statement, stall, failure),
    };
    fault::point("locked");
    reason
}
