//! `lazy_drop.max_lock_stall`: a DROP, TRUNCATE or DETACH PARTITION that waits for its locks
//! outside their queues.
//!
//! The statement's locks are worked out and taken, all or none, before core sees it. Core then
//! finds them held. It still makes every check and raises every error, and waits as stock for a
//! lock that was missed.

mod attempt;
mod blockers;
mod dependency;
mod log;
mod plan;
mod removal;
mod settings;
mod timeout;
mod wait;
mod waiters;

use pgrx::pg_sys;

use self::removal::Removal;
use crate::events::statements;
use crate::fault;
use crate::pg::access::xact;

pub fn install() {
    settings::define();
}

/// Returns with the statement's locks held, or with none of them where it should wait as stock.
///
/// # Safety
/// `statement` must be a utility statement's parse tree.
pub unsafe fn take_beforehand(statement: *mut pg_sys::Node) {
    let Some(stall) = settings::max_lock_stall() else { return };
    // SAFETY: by the caller's promise.
    let Some(removal) = (unsafe { Removal::parse(statement) }) else { return };
    // Core refuses in a read-only transaction, and so on a standby, before it takes any lock. An
    // event trigger runs before the locks too, and may refuse the statement or change its objects.
    // `RollbackAndReleaseCurrentSubTransaction` asserts that the block is not ending.
    if xact::is_read_only()
        || statements::is_ending_block()
        || !timeout::can_end_waits()
        // SAFETY: by the caller's promise.
        || unsafe { removal::fires_start_trigger(statement) }
    {
        return;
    }
    if let Err(failure) = attempt::at_once(&removal) {
        wait::for_locks(&removal, stall, failure);
    }
    fault::point("locked");
}
