//! Giving up kept tables before their time: by `purge`, and with their database or tablespace.

use std::ffi::c_int;
use std::fs;
use std::time::Duration;

use disk::kept::listing::{Found, is_empty, remove_spare_links};
use disk::kept::withdraw::{Withdrawal, Withdrawn};
use disk::threads::Task;
use graveyard::keeping::ledger::Reason;
use graveyard::keeping::table::BATCH;
use memory::OutOfMemory;
use pgrx::PgSqlErrorCode::ERRCODE_OBJECT_IN_USE;
use pgrx::pg_sys::{self, Datum};

use super::{board, folder, listing};
use crate::events::event::Event;
use crate::monitoring::label::{Cause, Label};
use crate::pg::access::{xact, xlog};
use crate::pg::storage::smgr;
use crate::pg::utils::elog::{Report, contain};
use crate::pg::utils::fmgr::Call;
use crate::pg::utils::local::Local;
use crate::pg::utils::{miscinit, process};
use crate::storage::trash;

/// The database that this transaction is dropping. It may yet fail to.
static DATABASE: Local<Option<u32>> = Local::new(None);

#[inline(always)]
pub fn on(event: Event) {
    match event {
        Event::DatabaseDropped(database) => DATABASE.with(|slot| *slot = Some(database.to_u32())),
        Event::Committed => {
            if let Some(database) = DATABASE.with(Option::take) {
                // Invariant 6.
                _ = contain(|| warn_of_purge(purge_database(database)));
            }
        }
        Event::Aborted => DATABASE.with(|slot| *slot = None),
        // What an earlier database with this OID has left is not this one's to read.
        Event::DatabaseCreated(database) => _ = purge_database(database.to_u32()),
        Event::TablespaceDropped(tablespace) if will_be_dropped(tablespace.to_u32()) => {
            purge_tablespace(tablespace.to_u32())
        }
        Event::DatabaseDropReplayed(database) => _ = purge_database(database),
        Event::TablespaceDropReplayed(tablespace) => purge_tablespace(tablespace),
        _ => {}
    }
}

pub fn purge(call: Call) -> Result<Datum, Report> {
    // On a former primary that is a standby now, there is no other way to get the space.
    if !xlog::in_recovery() {
        xact::require_writing(c"lazy_drop.purge()");
    }
    let table = listing::find_own(call.bigint(0))?.table();
    if let Some(pid) = board::with_holds(|holds| holds.other_pinner(table.id, process::pid())) {
        return Err(Report::new(format!("kept table {} is being used by process {pid}", table.id))
            .code(ERRCODE_OBJECT_IN_USE)
            .hint("Purge it when that transaction has ended."));
    }
    remove(&[Found { table, ..Found::default() }], miscinit::outer_user())?;
    Ok(Datum::null())
}

/// Returns how many tables could have been restored.
fn purge_database(database: u32) -> usize {
    let purge = || {
        let mut all = folder::find_all().map_err(out_of_memory)?;
        all.retain(|found| found.table.database == database);
        remove(&all, 0)?;
        Ok(all.iter().filter(|found| listing::may_be_restored(found)).count())
    };
    purge().unwrap_or_else(|report: Report| {
        report.warn();
        0
    })
}

/// Only a warning comes of it, since replay and a commit must go on.
fn out_of_memory(_: OutOfMemory) -> Report {
    Report::new("lazy_drop could not purge kept tables: out of memory")
}

fn warn_of_purge(count: usize) {
    if count > 0 {
        let tables = if count == 1 { "table" } else { "tables" };
        Report::new(format!("lazy_drop has purged {count} kept {tables} with the database"))
            .warn_client();
    }
}

/// Frees the files at once, since core is about to remove their folder.
fn purge_tablespace(tablespace: u32) {
    let directory = folder::directory(tablespace);
    if directory.exists() {
        let all = folder::find_in(&[tablespace]).map_err(out_of_memory);
        if let Err(report) = all.and_then(|all| remove(&all, 0)) {
            report.warn();
        }
        remove_spare_links(&directory);
        wait_for_withdrawal();
    }
    trash::empty(tablespace);
    for folder in directory.ancestors().take(2) {
        _ = fs::remove_dir(folder);
    }
}

/// The worker may be about to move an expired table's segments into the trash, and to make that folder
/// anew, behind core's back. Its later withdrawals find no segment here.
fn wait_for_withdrawal() {
    let deadline = process::now() + Duration::from_secs(5);
    let leaving = || board::with_holds(|holds| holds.first_leaving());
    let at_first = leaving();
    while at_first.is_some() && leaving() == at_first && process::now() < deadline {
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Core finds that a tablespace is in use only after the hook, so its test is anticipated: a DROP
/// TABLESPACE that fails destroys no kept table.
fn will_be_dropped(tablespace: u32) -> bool {
    if is_empty(&folder::directory(tablespace)) {
        return true;
    }
    // This removes the empty first segments of dropped relations.
    request_checkpoint();
    let root = smgr::temp_directory(tablespace).with_file_name("");
    let holds_nothing_else = |folder: fs::DirEntry| {
        let is_trash = |file: fs::DirEntry| trash::is_ours(&file.file_name());
        folder.file_name() == folder::NAME
            || fs::read_dir(folder.path()).is_ok_and(|files| files.flatten().all(is_trash))
    };
    fs::read_dir(root).into_iter().flatten().flatten().all(holds_nothing_else)
}

/// Segments that the worker puts aside later find no description, and are freed then. One table that
/// cannot be removed does not stop the others.
fn remove(tables: &[Found], role: u32) -> Result<(), Report> {
    let mut result = Ok(());
    for batch in tables.chunks(BATCH) {
        let segment_limit = batch.iter().map(|found| found.segment_limit).max().unwrap_or(0);
        let tables = batch.iter().map(|found| (folder::files_of(found.table), Reason::Purged));
        let withdrawal = Withdrawal { tables: tables.collect(), now: 0, fsync: xlog::fsync() };
        for Withdrawn { files, removed, .. } in withdrawal.run() {
            match removed {
                Ok(removed) => {
                    let label =
                        Label { role, ..listing::label(removed.description(), Cause::Purge) };
                    folder::move_to_trash(&files, segment_limit, label);
                    board::post(files.table());
                }
                Err(error) => {
                    result = Err(Report::for_file("remove file", &files.published(), &error))
                }
            }
        }
    }
    result
}

/// Takes a checkpoint as `DropTableSpace` does.
fn request_checkpoint() {
    unsafe extern "C-unwind" {
        fn RequestCheckpoint(flags: c_int);
    }
    let flags = pg_sys::CHECKPOINT_IMMEDIATE | pg_sys::CHECKPOINT_FORCE | pg_sys::CHECKPOINT_WAIT;
    // SAFETY: any backend may ask, and the closure only calls into core.
    unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| RequestCheckpoint(flags as c_int)) }
}
