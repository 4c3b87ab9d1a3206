//! Transaction ids, and what has become of their transactions.

use pgrx::pg_sys;

use crate::pg::compat;

pub fn next_xid() -> u64 {
    // SAFETY: reads shared memory under its lock.
    unsafe { pg_sys::ReadNextFullTransactionId() }.value
}

/// None if the commit log does not reach there.
///
/// `vac_truncate_clog` advances `oldestClogXid` before it removes anything. So an answer is good if
/// the log still reaches there after it, and a truncation in between is at worst an error.
pub fn did_commit(xid: u64) -> Option<bool> {
    let is_known = || {
        let (oldest, next) = (compat::oldest_clog_xid(), next_xid());
        xid < next && next - xid <= u64::from((next as u32).wrapping_sub(oldest))
    };
    // SAFETY: the id has been assigned, and its page of the log is there.
    let committed =
        is_known().then(|| unsafe { pg_sys::TransactionIdDidCommit((xid as u32).into()) });
    committed.filter(|_| is_known())
}

/// True for a prepared transaction too. The id must have been assigned.
pub fn is_running(xid: u64) -> bool {
    // SAFETY: the caller is in a transaction, and the id is recent enough to be compared.
    next_xid().saturating_sub(xid) < 1 << 31
        && unsafe { pg_sys::TransactionIdIsInProgress((xid as u32).into()) }
}

/// The full id of a recent transaction, or 0 for none.
pub fn widen(xid: u32) -> u64 {
    let next = next_xid();
    if xid == 0 { 0 } else { next.saturating_sub((next as u32).wrapping_sub(xid).into()) }
}
