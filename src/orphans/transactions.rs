//! Waiting for other transactions: until they have ended, and until they have deleted their files.

use std::ffi::c_int;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use pgrx::PgSqlErrorCode::ERRCODE_LOCK_NOT_AVAILABLE;
use pgrx::pg_sys::{self, PGPROC};

use crate::pg::access::clog;
use crate::pg::storage::proc::{VirtualXid, processes};
use crate::pg::utils::elog::Report;
use crate::pg::utils::process;

const POLL: Duration = Duration::from_millis(10);
/// After this long the client is told whom it is waiting for.
const NOTICE_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    ThisDatabase,
    AllDatabases,
}

/// Waits until no transaction that is running now can still own storage that pg_class does not show.
///
/// A transaction id is not enough to go by: under `wal_level = minimal`, SET TABLESPACE copies a
/// whole table before it has one. And this polls, because waiting in the lock manager could make the
/// deadlock check cancel someone's CREATE INDEX CONCURRENTLY, which waits for our snapshot.
pub fn wait_for_running(scope: Scope, timeout: Option<Duration>) -> Result<(), Report> {
    let start = process::now();
    let mut awaited = running(scope);
    awaited.retain(|&vxid| !is_outside_databases(vxid));
    let mut announced = None;
    loop {
        let still_running = running(scope);
        awaited.retain(|&vxid| still_running.contains(&vxid) && !only_waits_for_others(vxid));
        let Some(&blocker) = awaited.first() else { return Ok(()) };
        let waited = process::now() - start;
        if timeout.is_some_and(|timeout| waited >= timeout) {
            return Err(timed_out(blocker, awaited.len() - 1));
        }
        if waited >= NOTICE_AFTER && announced != Some(blocker) {
            announced = Some(blocker);
            Report::new(format!("waiting for {} to end", describe(blocker))).notice();
        }
        process::sleep(Some(POLL), c"LazyDropOrphans");
        process::check_for_interrupts();
    }
}

/// The other transactions, prepared ones included, which keep the virtual id that they ran under.
/// Plain VACUUM is left out: it creates no storage, and may run for hours.
fn running(scope: Scope) -> Vec<VirtualXid> {
    let (all_databases, left_out) = (scope == Scope::AllDatabases, pg_sys::PROC_IN_VACUUM as c_int);
    let mut count = 0;
    // SAFETY: core returns a new array of `count` ids, which is copied before it is freed.
    unsafe {
        let any_xmin = pg_sys::InvalidTransactionId;
        let ids =
            pg_sys::GetCurrentVirtualXIDs(any_xmin, false, all_databases, left_out, &mut count);
        let running = std::slice::from_raw_parts(ids.cast::<VirtualXid>(), count as usize).to_vec();
        pg_sys::pfree(ids.cast());
        running
    }
}

fn process_of(vxid: VirtualXid) -> Option<*mut PGPROC> {
    processes().find(|&process| VirtualXid::running_in(process) == vxid)
}

/// A process that has joined no database creates no storage. Our worker is one, and its made-up
/// virtual id lasts for as long as it is idle.
fn is_outside_databases(vxid: VirtualXid) -> bool {
    process_of(vxid).is_some_and(|process| {
        // SAFETY: every PGPROC lives as long as the server.
        let database = unsafe { (&raw const (*process).databaseId).read_volatile() };
        database == pg_sys::Oid::INVALID && has_written_nothing(process, vxid)
    })
}

/// Whether the transaction has written nothing, and waits for another to end, as CREATE INDEX
/// CONCURRENTLY does between its phases. It may be waiting for ours. It owns no new storage: a
/// command that creates some enters it in pg_class, and so gets an id, before it waits in that way.
fn only_waits_for_others(vxid: VirtualXid) -> bool {
    const WAITS_FOR_VXID: u32 =
        pg_sys::PG_WAIT_LOCK | pg_sys::LockTagType::LOCKTAG_VIRTUALTRANSACTION;
    process_of(vxid).is_some_and(|process| {
        // SAFETY: every PGPROC lives as long as the server.
        let wait_event = unsafe { (&raw const (*process).wait_event_info).read_volatile() };
        wait_event == WAITS_FOR_VXID && has_written_nothing(process, vxid)
    })
}

/// Whether the transaction has no id, and still runs in `process`, so that whatever was read from
/// that PGPROC before this call was about this transaction.
fn has_written_nothing(process: *mut PGPROC, vxid: VirtualXid) -> bool {
    fence(Ordering::Acquire);
    let has_xid = xid_of(process) != 0;
    fence(Ordering::Acquire);
    // PREPARE takes the id off the process just before the virtual id.
    !has_xid && VirtualXid::running_in(process) == vxid && prepared_xid(vxid).is_none()
}

fn xid_of(process: *mut PGPROC) -> u32 {
    // SAFETY: every PGPROC lives as long as the server.
    unsafe { (&raw const (*process).xid).read_volatile() }.into()
}

/// The id of the prepared transaction that ran under this virtual id.
fn prepared_xid(vxid: VirtualXid) -> Option<u32> {
    unsafe extern "C" {
        static max_prepared_xacts: c_int;
    }
    // SAFETY: core sets aside a PGPROC for each possible prepared transaction, at start.
    let slots = unsafe {
        (0..max_prepared_xacts as usize).map(|index| pg_sys::PreparedXactProcs.add(index))
    };
    // A slot keeps its ids after its transaction has ended.
    slots
        .filter(|&slot| VirtualXid::running_in(slot) == vxid)
        .map(xid_of)
        .find(|&xid| clog::is_running(clog::widen(xid)))
}

fn describe(vxid: VirtualXid) -> String {
    match (vxid.pid(), prepared_xid(vxid)) {
        (Some(pid), _) => format!("the transaction of process {pid}"),
        (None, Some(xid)) => format!("prepared transaction {xid}"),
        (None, None) => format!("virtual transaction {}/{}", vxid.backend, vxid.transaction),
    }
}

fn timed_out(blocker: VirtualXid, others: usize) -> Report {
    let mut detail = String::from("A file without a relation may belong to a running transaction.");
    if others > 0 {
        detail += &format!(" Besides this one, {others} more had not ended.");
    }
    Report::new(format!("timed out waiting for {} to end", describe(blocker)))
        .code(ERRCODE_LOCK_NOT_AVAILABLE)
        .detail(detail)
        .hint("Find it in pg_stat_activity or pg_prepared_xacts, and try again when it has ended.")
}

/// Waits until each transaction that has ended has also deleted its files, or handed them over.
///
/// A commit or abort gives up its virtual id and its locks before it gets to that. But it holds off
/// interrupts throughout, and so its backend cannot absorb a barrier until it is done.
pub fn wait_for_pending_deletes() {
    let barrier = pg_sys::ProcSignalBarrierType::PROCSIGNAL_BARRIER_SMGRRELEASE;
    // SAFETY: the same calls as in DROP TABLESPACE. The barrier only makes processes close files.
    unsafe { pg_sys::WaitForProcSignalBarrier(pg_sys::EmitProcSignalBarrier(barrier)) }
}
