//! What the server knows of its past: timelines, the commit log and multixacts.

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, MultiXactStatus};

use super::{Lsn, compat, list};

/// Core's `TimeLineHistoryEntry`.
#[repr(C)]
struct HistoryEntry {
    timeline: u32,
    begin: Lsn,
    end: Lsn,
}

unsafe extern "C-unwind" {
    fn readTimeLineHistory(timeline: u32) -> *mut pg_sys::List;
}

pub fn system_identifier() -> u64 {
    // SAFETY: reads the control file's copy in shared memory.
    unsafe { pg_sys::GetSystemIdentifier() }
}

pub fn has_data_checksums() -> bool {
    // SAFETY: reads the control file's copy in shared memory.
    unsafe { pg_sys::DataChecksumsEnabled() }
}

/// The timeline, and how far its WAL is flushed. None in recovery.
pub fn flushed() -> Option<(u32, Lsn)> {
    let mut timeline = 0;
    // SAFETY: both read shared memory, the second only once recovery is over.
    let lsn =
        unsafe { (!pg_sys::RecoveryInProgress()).then(|| pg_sys::GetFlushRecPtr(&mut timeline)) }?;
    Some((timeline, lsn))
}

/// Each timeline that leads to the present, with its end. Empty in recovery.
pub fn timelines() -> Vec<(u32, Lsn)> {
    let Some((current, now)) = flushed() else { return Vec::new() };
    // SAFETY: core returns a list of such entries, in the memory of the calling query.
    unsafe {
        let entries = list::cells(pg_guard_ffi_boundary(|| readTimeLineHistory(current)));
        let entries = entries.iter().map(|cell| &*cell.ptr_value.cast::<HistoryEntry>());
        entries
            .map(|entry| (entry.timeline, if entry.timeline == current { now } else { entry.end }))
            .collect()
    }
}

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

/// The oldest multixact that is known, and the next to be assigned.
pub fn multixact_range() -> (u32, u32) {
    let (mut oldest, mut next) = (0.into(), 0.into());
    // SAFETY: fills in the two variables.
    unsafe { pg_sys::ReadMultiXactIdRange(&mut oldest, &mut next) };
    (oldest.into(), next.into())
}

/// `MultiXactIdGetUpdateXid`, or None if the multixact is not known.
pub fn multixact_updater(multi: u32) -> Option<u32> {
    let is_known = || {
        let (oldest, next) = multixact_range();
        multi.wrapping_sub(oldest) < next.wrapping_sub(oldest)
    };
    let mut members = std::ptr::null_mut();
    // SAFETY: core returns a new array of that many members, which is read before it is freed.
    let updater = is_known().then(|| unsafe {
        let count = pg_sys::GetMultiXactIdMembers(multi.into(), &mut members, false, false);
        let mut all = (0..count.max(0) as usize).map(|index| members.add(index).read());
        let found = all.find(|member| member.status > MultiXactStatus::MultiXactStatusForUpdate);
        if !members.is_null() {
            pg_sys::pfree(members.cast());
        }
        found.map_or(0, |member| member.xid.into())
    });
    updater.filter(|_| is_known())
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
