//! Replay of drops, in crash recovery and on a standby.
//!
//! `DropRelationFiles` scans the pool for a replayed drop unless it has the size of every fork cached, so those
//! are filled in first. Nothing is reaped late here, since no restartpoint would wait for it; only
//! the freeing of big files is left to the worker.

use graveyard::admission::Offer;
use graveyard::fallback::Fallback;
use graveyard::grave::Grave;
use pgrx::pg_sys::XLogReaderState;

use super::fallbacks;
use crate::label::{Cause, Label};
use crate::pg::local::Local;
use crate::pg::redo::{self, Manager, Redo};
use crate::pg::report::guarded;
use crate::pg::{BLOCK, Locator, Lsn, bufmgr, process, smgr};
use crate::stats::Counter;
use crate::storage::reaping::Reaping;
use crate::storage::{files, space, trash};
use crate::{fault, settings, shared};

static NEXT_TRANSACTION_REDO: Local<Option<Redo>> = Local::new(None);
static NEXT_TABLESPACE_REDO: Local<Option<Redo>> = Local::new(None);

pub fn install() {
    NEXT_TRANSACTION_REDO.with(|next| *next = redo::wrap(Manager::Transaction, redo_transaction));
    NEXT_TABLESPACE_REDO.with(|next| *next = redo::wrap(Manager::Tablespace, redo_tablespace));
}

unsafe extern "C-unwind" fn redo_transaction(record: *mut XLogReaderState) {
    // SAFETY: core passes a transaction record, and this frame holds nothing that needs dropping.
    unsafe {
        guarded(|| {
            if settings::fast_replay() {
                prepare_for(&redo::deletes_of(record), (*record).EndRecPtr);
            }
        });
        if let Some(next) = NEXT_TRANSACTION_REDO.with(|next| *next) {
            next(record);
        }
    }
}

/// If core found renamed files in a dropped tablespace, it would cancel every query on the standby
/// and still leave the directory behind.
unsafe extern "C-unwind" fn redo_tablespace(record: *mut XLogReaderState) {
    // SAFETY: core passes a tablespace record, and this frame holds nothing that needs dropping.
    unsafe {
        guarded(|| {
            let dropped = redo::dropped_tablespace(record);
            dropped.into_iter().flat_map(trash::find_in).for_each(trash::free);
        });
        if let Some(next) = NEXT_TABLESPACE_REDO.with(|next| *next) {
            next(record);
        }
    }
}

fn prepare_for(deletes: &[Locator], record_end: Lsn) {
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
    if !spared_scan || blocks * BLOCK >= files::SMALL {
        match leave_big_files_to_worker(deletes, record_end) {
            // Until a standby is consistent, and in crash recovery, there is never a worker.
            Ok(()) | Err(Fallback::NoWorker) => {}
            Err(reason) => fallbacks::count(reason, deletes),
        }
    }
}

/// Does the part of core's work that must come before a rename. The standby still holds the
/// transaction's logged locks, so no query can read those relations meanwhile.
///
/// A sequence loses its storage under a lock that is not logged. It has a block in each of two forks
/// at most, and is left to `xact_redo_commit`, which first tells its readers of the new storage.
fn leave_big_files_to_worker(deletes: &[Locator], record_end: Lsn) -> Result<(), Fallback> {
    // A file may be gone, if this record has been replayed before.
    let graves = deletes.iter().filter_map(|&locator| files::measure(locator).ok());
    let is_big = |grave: &Grave| grave.worth_renaming && grave.bytes > 2 * BLOCK;
    let offer = Offer::new(graves.filter(is_big).collect(), space::room).ok();
    let Some(offer) = offer.filter(|offer| !offer.graves().is_empty()) else { return Ok(()) };
    shared::read(|graveyard| graveyard.check(&offer, process::now(), &settings::current()))?;

    // SAFETY: the record deletes these, and its replay comes next.
    let mut reaping = unsafe { Reaping::begin(offer.graves().to_vec(), record_end) };
    fault::point("replay_flushed");
    reaping.sweep.run_in_recovery();
    for reaped in reaping.flatten() {
        fault::point("replay_renamed");
        Counter::GravesReaped.add(1);
        if !shared::admit_reaped(reaped.trash, Label { cause: Cause::Replay, name: None }) {
            trash::free(reaped.trash);
        }
    }
    Ok(())
}
