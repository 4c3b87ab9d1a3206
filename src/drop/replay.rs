//! Replay of drops, in crash recovery and on a standby.
//!
//! `DropRelationFiles` scans the pool for a replayed drop unless it has the size of every fork cached, so those
//! are filled in first. Nothing is reaped late here, since no restartpoint would wait for it; only
//! the freeing of big files is left to the worker.

use graveyard::fallback::Fallback;
use graveyard::grave::Grave;
use pgrx::pg_sys::XLogReaderState;

use super::database::Links;
use super::outcome::{self, Refusal};
use super::records;
use crate::events::event::Event;
use crate::monitoring::label::{Cause, Label};
use crate::monitoring::stats::Counter;
use crate::pg::access::clog;
use crate::pg::access::rmgr::{self, Manager, Redo};
use crate::pg::storage::{bufmgr, smgr};
use crate::pg::utils::elog::guarded;
use crate::pg::utils::local::Local;
use crate::pg::{BLOCK, Locator, Lsn};
use crate::storage::reaping::Reaping;
use crate::storage::{files, shared, trash};
use crate::{fault, settings};

static NEXT_TRANSACTION_REDO: Local<Option<Redo>> = Local::new(None);
static NEXT_DATABASE_REDO: Local<Option<Redo>> = Local::new(None);
/// Those of the record that is being replayed. An error in replay ends the process.
static LINKS: Local<Option<Links>> = Local::new(None);
static NEXT_TABLESPACE_REDO: Local<Option<Redo>> = Local::new(None);

pub fn install() {
    NEXT_TRANSACTION_REDO.with(|next| *next = rmgr::wrap(Manager::Transaction, redo_transaction));
    NEXT_DATABASE_REDO.with(|next| *next = rmgr::wrap(Manager::Database, redo_database));
    NEXT_TABLESPACE_REDO.with(|next| *next = rmgr::wrap(Manager::Tablespace, redo_tablespace));
}

unsafe extern "C-unwind" fn redo_transaction(record: *mut XLogReaderState) {
    // SAFETY: core passes a transaction record, and this frame holds nothing that needs dropping.
    unsafe {
        guarded(|| {
            if settings::fast_replay() {
                prepare_for(
                    &records::deletes_of(record),
                    rmgr::xid_of(record),
                    (*record).EndRecPtr,
                );
            }
        });
        if let Some(next) = NEXT_TRANSACTION_REDO.with(|next| *next) {
            next(record);
        }
    }
}

unsafe extern "C-unwind" fn redo_database(record: *mut XLogReaderState) {
    // SAFETY: core passes a database record, and this frame holds nothing that needs dropping.
    unsafe {
        guarded(|| {
            let Some((database, tablespaces)) = records::dropped_database(record) else { return };
            // `movedb` logs this record too, with no transaction id, for the old tablespace.
            if rmgr::xid_of(record) != 0 {
                Event::DatabaseDropReplayed(database).announce();
            }
            let links = settings::fast_replay().then(|| Links::make(database, tablespaces));
            LINKS.with(|slot| *slot = links);
        });
        if let Some(next) = NEXT_DATABASE_REDO.with(|next| *next) {
            next(record);
        }
        guarded(|| {
            if let Some(links) = LINKS.with(Option::take) {
                fault::point("replay_database_dropped");
                links.hand_over(label(rmgr::xid_of(record)));
            }
        });
    }
}

fn label(xid: u32) -> Label {
    Label { cause: Cause::Replay, xid: clog::widen(xid), ..Label::NONE }
}

/// If core found renamed files in a dropped tablespace, it would cancel every query on the standby
/// and still leave the directory behind.
unsafe extern "C-unwind" fn redo_tablespace(record: *mut XLogReaderState) {
    // SAFETY: core passes a tablespace record, and this frame holds nothing that needs dropping.
    unsafe {
        guarded(|| {
            if let Some(tablespace) = records::dropped_tablespace(record) {
                Event::TablespaceDropReplayed(tablespace).announce();
                trash::find_in(tablespace).into_iter().for_each(trash::free);
            }
        });
        if let Some(next) = NEXT_TABLESPACE_REDO.with(|next| *next) {
            next(record);
        }
    }
}

fn prepare_for(deletes: &[Locator], xid: u32, record_end: Lsn) {
    if deletes.is_empty() {
        return;
    }
    // Past the limit core scans whatever it knows, and a drop so large has paid for that.
    let mut blocks = 0;
    let spared_scan = deletes.iter().all(|&locator| {
        blocks += smgr::cache_sizes(locator);
        blocks < bufmgr::look_up_limit()
    });
    Counter::ReplayedDrops.add(spared_scan.into());
    fault::point("replay_measured");
    let label = label(xid);
    let graves = match spared_scan && blocks * BLOCK < files::SMALL {
        true => vec![Grave { bytes: blocks * BLOCK, ..files::grave_of(deletes[0]) }],
        // A file may be gone, if this record has been replayed before.
        false => deletes.iter().filter_map(|&one| files::measure(one).ok()).collect(),
    };
    let refusal = match leave_big_files_to_worker(&graves, label, record_end) {
        Ok(true) => return,
        Ok(false) => Refusal::Because("replay frees small files at once"),
        // Until a standby is consistent, and in crash recovery, there is never a worker.
        Err(Fallback::NoWorker) => Refusal::Because(Fallback::NoWorker.reason()),
        Err(reason) => Refusal::Fallback(reason),
    };
    if !graves.is_empty() {
        outcome::left_to_core(&graves, |_| label, refusal);
    }
}

/// Does the part of core's work that must come before a rename. The standby still holds the
/// transaction's logged locks, so no query can read those relations meanwhile.
///
/// A sequence loses its storage under a lock that is not logged. It has a block in each of two forks
/// at most, and is left to `xact_redo_commit`, which first tells its readers of the new storage.
///
/// Returns whether there were any.
fn leave_big_files_to_worker(
    graves: &[Grave],
    label: Label,
    record_end: Lsn,
) -> Result<bool, Fallback> {
    let is_big = |grave: &&Grave| grave.worth_renaming && grave.bytes > 2 * BLOCK;
    let big: Vec<_> = graves.iter().filter(is_big).copied().collect();
    if big.is_empty() {
        return Ok(false);
    }
    let offer = files::offer(big.clone()).map_err(|_| Fallback::Error)?;
    shared::check(&offer)?;

    // SAFETY: the record deletes these, and its replay comes next.
    let mut reaping = unsafe { Reaping::begin(big.iter(), record_end) };
    fault::point("replay_flushed");
    reaping.sweep_in_recovery();
    let renamed = big
        .iter()
        .filter_map(|&grave| reaping.rename(grave))
        .inspect(|_| fault::point("replay_renamed"));
    let trash: Vec<_> = renamed.map(|reaped| reaped.trash).collect();
    Counter::GravesReaped.add(trash.len() as u64);
    outcome::hand_over_trash(&trash, label);
    Ok(true)
}
