//! Replay of drops, in crash recovery and on a standby.
//!
//! Core scans the pool for a replayed drop unless it has the size of every fork cached, so those
//! are filled in first. Nothing is reaped late here, since no restartpoint would wait for it; only
//! the freeing of big files is left to the worker.

use pgrx::pg_sys::XLogReaderState;

use crate::graveyard::counters::Counter;
use crate::graveyard::fallback::Fallback;
use crate::graveyard::grave::{Cause, Grave, Label};
use crate::graveyard::state::Offer;
use crate::graveyard::{self, files, remains};
use crate::pg::local::Local;
use crate::pg::redo::{self, Manager, Redo};
use crate::pg::report::guarded;
use crate::pg::{BLOCK, Locator, Lsn, pool, storage, wal};
use crate::{fault, settings};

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
            dropped.into_iter().flat_map(remains::find_in).for_each(remains::free);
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
        blocks += storage::cache_sizes(locator);
        blocks < pool::look_up_limit()
    });
    Counter::ReplayedDrops.add(spared_scan.into());
    fault::point("replay_measured");
    if !spared_scan || blocks * BLOCK >= files::SMALL {
        match leave_big_files_to_worker(deletes, record_end) {
            // Until a standby is consistent, and in crash recovery, there is never a worker.
            Ok(()) | Err(Fallback::NoWorker) => {}
            Err(reason) => reason.count_and_warn(),
        }
    }
}

/// Does the part of core's work that must come before a rename. The standby still holds the
/// transaction's locks, so no query can read the relations meanwhile.
fn leave_big_files_to_worker(deletes: &[Locator], record_end: Lsn) -> Result<(), Fallback> {
    let label = Label { cause: Cause::Replay, name: None };
    // A file may be gone, if this record has been replayed before.
    let Ok(offer) =
        Offer::measure(deletes.iter().map(|&locator| Grave::new(locator, label)).collect())
    else {
        return Ok(());
    };
    let big = || offer.graves.iter().filter(|grave| grave.worth_renaming);
    if big().next().is_none() {
        return Ok(());
    }
    graveyard::lock().check(&offer)?;

    // From here on, recovery cannot stop short of this record (invariant 3).
    wal::flush(record_end);
    fault::point("replay_flushed");
    pool::evict_all(deletes);
    deletes.iter().copied().for_each(storage::cache_as_empty);
    for grave in big() {
        let renamed = files::rename(grave);
        fault::point("replay_renamed");
        let grave = Grave { renamed: renamed.files, bytes: renamed.bytes, ..*grave };
        Counter::GravesReaped.add(1);
        let admitted = graveyard::lock().admit_reaped(grave);
        if !admitted {
            remains::free(grave);
        }
    }
    Ok(())
}
