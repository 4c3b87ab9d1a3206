//! Moving the segments of a kept table into its folder. The worker does that as it reaps their graves.
//! The dropping backend does it if they cannot become graves.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use disk::kept::files::Files;
use disk::links;
use graveyard::fallback::Fallback;
use graveyard::grave::{Claim, Grave};
use graveyard::keeping::holds::Hold;

use super::{board, folder, giving_up, keeper, pins};
use crate::fault;
use crate::monitoring::label::Label;
use crate::pg::Lsn;
use crate::pg::postmaster::bgworker;
use crate::pg::storage::dropped::Swept;
use crate::pg::storage::{bufmgr, smgr};
use crate::pg::utils::process;
use crate::storage::reaping::Reaping;
use crate::storage::{files, shared, trash};

pub fn files_of(grave: &Grave, claim: Claim) -> Files {
    folder::files(grave.locator.tablespace, grave.locator.database, claim.id.get())
}

/// Moves the main fork of a kept grave, and leaves an empty file for each segment, as a rename into
/// the trash does. Returns the grave with what is left of it to free.
pub fn take_main_fork(swept: &Swept, grave: Grave) -> Grave {
    let Some(claim) = grave.claim else { return grave };
    let table = files_of(&grave, claim);
    if let Err(error) = move_segments(&smgr::path(swept.locator()), &table, claim.is_toast) {
        giving_up::give_up(&table, &error.to_string());
    }
    fault::point("undo_put_aside");
    if !bgworker::is_our_worker() || !keeper::note(&table) {
        // The worker may have to find the table in its folder, where one without segments would look
        // as if it had not committed yet.
        if table.segments(false).next().is_none() {
            _ = File::create(table.empty());
        }
        board::post(table.table());
    }
    Grave { worth_renaming: true, claim: None, ..grave }
}

/// An earlier attempt may have got to any point of this.
fn move_segments(main_fork: &Path, table: &Files, is_toast: bool) -> io::Result<()> {
    for number in 0.. {
        let segment = files::segment_path(main_fork, "", number as u64);
        let kept = table.segment(is_toast, number);
        let size = match fs::metadata(&segment) {
            Err(error) if error.kind() == ErrorKind::NotFound => break,
            file => file?.len(),
        };
        if size > 0 {
            links::move_contents(&segment, &kept, &table.empty(), || fault::point("undo_linked"))?;
        } else if !fs::exists(&kept)? {
            break;
        }
    }
    Ok(())
}

/// Does in the committing backend what the worker would do for these graves, up to the unlink. Core then
/// finds no buffers and empty files. The client waits for a sweep and for the dirty pages.
///
/// A checkpoint may be past the commit record. That is no worse than in stock, whose unlink comes at
/// the same point, and nothing is published before the old names are synced.
///
/// # Safety
/// As for `Dropped::new`.
pub unsafe fn before_core_deletes(graves: Vec<Grave>, record_end: Lsn) -> Result<(), Fallback> {
    /// The checkpointer pins each buffer that it writes, and it is likely to be running.
    const WAIT_FOR_PINS: Duration = Duration::from_secs(10);
    /// A few copies of it, in lists and hash tables.
    const BYTES_PER_GRAVE: usize = 8 * size_of::<Grave>();

    let offer = files::offer(graves).map_err(|_| Fallback::Error)?;
    // The hold comes first. So either an exiting worker waits for it, or the check finds no worker.
    pins::take(Hold::PuttingAside).map_err(|_| Fallback::Error)?;
    // Whatever else would have stopped the hand-over stops this too: above all, a short disk.
    shared::check(&offer)?;
    let _memory =
        memory::set_aside(offer.graves().len() * BYTES_PER_GRAVE).map_err(|_| Fallback::Error)?;
    let mut graves = offer.graves().to_vec();

    let mut deadline = process::now() + WAIT_FOR_PINS;
    while !graves.is_empty() && process::now() < deadline {
        // SAFETY: by the caller's promise. Core unlinks nothing until this function has returned.
        let mut reaping = unsafe { Reaping::begin(graves.iter(), record_end) };
        while !reaping.is_swept() {
            // Writing a big table takes longer than the wait, which so counts from the last progress.
            if reaping.sweep_batch(bufmgr::size()) > 0 {
                deadline = process::now() + WAIT_FOR_PINS;
            }
        }
        graves.retain(|&grave| {
            let Some(reaped) = reaping.rename(grave) else { return true };
            // These are its other forks, if they are big.
            if reaped.trash.renamed > 0 {
                let no_room = shared::admit_reaped(&[reaped.trash], Label::NONE);
                no_room.into_iter().for_each(trash::free);
            }
            false
        });
    }
    for grave in graves {
        if let Some(claim) = grave.claim {
            let table = files_of(&grave, claim);
            giving_up::give_up(&table, "one of its buffers stayed pinned");
            board::post(table.table());
        }
    }
    Ok(())
}
