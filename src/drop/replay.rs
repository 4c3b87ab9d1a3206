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
use super::records::{self, Deletes};
use crate::events::event::Event;
use crate::monitoring::label::{Cause, Label};
use crate::monitoring::stats::Counter;
use crate::pg::access::clog;
use crate::pg::access::rmgr::{self, Manager, Redo};
use crate::pg::storage::{bufmgr, smgr};
use crate::pg::utils::elog::guarded;
use crate::pg::utils::local::Local;
use crate::pg::utils::mcxt::OrRaise;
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

/// An ERROR would end the startup process, and with it the server. Core's own redo function does all
/// that is needed, whatever has become of ours.
///
/// # Safety
/// As for [`guarded`].
unsafe fn try_step(step: impl FnOnce()) {
    // SAFETY: by the caller's promise.
    unsafe { guarded(|| outcome::attempt(step)) };
}

unsafe extern "C-unwind" fn redo_transaction(record: *mut XLogReaderState) {
    // SAFETY: core passes a transaction record, and this frame holds nothing that needs dropping.
    unsafe {
        if settings::fast_replay() && records::may_delete(record) {
            try_step(|| {
                if let Some(deletes) = records::deletes_of(record) {
                    prepare_for(&deletes, rmgr::xid_of(record), (*record).EndRecPtr);
                }
            });
        }
        if let Some(next) = NEXT_TRANSACTION_REDO.with(|next| *next) {
            next(record);
        }
    }
}

unsafe extern "C-unwind" fn redo_database(record: *mut XLogReaderState) {
    // SAFETY: core passes a database record, and this frame holds nothing that needs dropping.
    unsafe {
        try_step(|| {
            let Some((database, tablespaces)) = records::dropped_database(record) else { return };
            // `movedb` logs this record too, with no transaction id, for the old tablespace.
            if rmgr::xid_of(record) != 0 {
                Event::DatabaseDropReplayed(database).announce();
            }
            let has_worker = shared::read(|graveyard| graveyard.worker().is_some());
            let links =
                (settings::fast_replay() && has_worker).then(|| Links::make(database, tablespaces));
            LINKS.with(|slot| *slot = links);
        });
        if let Some(next) = NEXT_DATABASE_REDO.with(|next| *next) {
            next(record);
        }
        try_step(|| {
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
        try_step(|| {
            if let Some(tablespace) = records::dropped_tablespace(record) {
                Event::TablespaceDropReplayed(tablespace).announce();
                trash::empty(tablespace);
            }
        });
        if let Some(next) = NEXT_TABLESPACE_REDO.with(|next| *next) {
            next(record);
        }
    }
}

fn prepare_for(deletes: &Deletes, xid: u32, record_end: Lsn) {
    let _memory = memory::set_aside(deletes.storage.len() * outcome::MEMORY_PER_GRAVE).or_raise();
    // A file may be gone, if this record has been replayed before.
    let measure =
        || deletes.storage.iter().filter_map(|&one| files::measure(one).ok()).collect::<Vec<_>>();
    let label = label(xid);
    let (graves, refusal) = if deletes.may_be_read {
        // A query can read the old storage until a moment after core has told it of the new. Only the
        // time that core takes for its flush and its scan keeps it from finding that storage empty.
        (measure(), Refusal::Because("a query may still read a sequence's old storage"))
    } else {
        let graves = match cache_sizes(&deletes.storage) {
            Some(bytes) if bytes < files::SMALL => {
                vec![Grave { bytes, ..files::grave_of(deletes.storage[0]) }]
            }
            _ => measure(),
        };
        match leave_big_files_to_worker(&graves, label, record_end) {
            Ok(()) => return,
            Err(refusal) => (graves, refusal),
        }
    };
    if !graves.is_empty() {
        outcome::left_to_core(&graves, |_| label, refusal);
    }
}

/// Returns the size of the storage. None once it reaches `look_up_limit`, from which core scans
/// shared_buffers even if it knows the sizes.
fn cache_sizes(storage: &[Locator]) -> Option<u64> {
    let mut blocks = 0;
    let spares_scan = storage.iter().all(|&locator| {
        blocks += smgr::cache_sizes(locator);
        blocks < bufmgr::look_up_limit()
    });
    Counter::ReplayedDrops.add(spares_scan.into());
    fault::point("replay_measured");
    spares_scan.then_some(blocks * BLOCK)
}

/// Does the part of core's work that must come before a rename. The standby still holds the
/// transaction's logged locks, so no query can read those relations meanwhile.
fn leave_big_files_to_worker(
    graves: &[Grave],
    label: Label,
    record_end: Lsn,
) -> Result<(), Refusal> {
    let big: Vec<_> = graves.iter().filter(|grave| grave.worth_renaming).copied().collect();
    if big.is_empty() {
        return Err(Refusal::Because("replay frees small files at once"));
    }
    // In crash recovery, and until a standby is consistent, there is never a worker.
    if shared::read(|graveyard| graveyard.worker().is_none()) {
        return Err(Refusal::Because(Fallback::NoWorker.reason()));
    }
    let offer = files::offer(big).map_err(|_| Fallback::Error)?;
    shared::check(&offer)?;
    let big = offer.graves();
    if !files::can_be_renamed(big) {
        return Err(Refusal::NO_LINKS);
    }

    // SAFETY: the record deletes these, and its replay comes next.
    let mut reaping = unsafe { Reaping::begin(big.iter(), record_end) };
    fault::point("replay_flushed");
    reaping.sweep_in_recovery();
    let mut trash = Vec::with_capacity(big.len());
    for reaped in big.iter().filter_map(|&grave| reaping.rename(grave)) {
        fault::point("replay_renamed");
        trash.push(reaped.trash);
    }
    Counter::GravesReaped.add(trash.len() as u64);
    outcome::hand_over_trash(&trash, label);
    Ok(())
}
