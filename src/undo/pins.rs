//! A backend's holds on kept tables and their disks. They last until its transaction ends.

use disk::kept::files::Files;
use graveyard::keeping::holds::{Hold, HoldRefused};
use pgrx::PgSqlErrorCode::ERRCODE_PROGRAM_LIMIT_EXCEEDED;

use super::{board, folder, listing};
use crate::events::event::Event;
use crate::pg::utils::elog::{Report, contain};
use crate::pg::utils::local::Local;
use crate::pg::utils::process;

static HAS_HOLDS: Local<bool> = Local::new(false);

#[inline(always)]
pub fn on(event: Event) {
    match event {
        // Invariant 6.
        Event::Aborted if HAS_HOLDS.with(|has| *has) => _ = contain(explain_cancel),
        Event::TransactionOver if HAS_HOLDS.with(std::mem::take) => {
            board::with_holds(|holds| holds.release(process::pid()))
        }
        _ => {}
    }
}

/// Keeps a table from expiring, from being purged by others, and for a while from a shortage.
pub fn pin(files: &Files) -> Result<(), Report> {
    let missing = || listing::missing(Some(files.id as i64));
    match take(Hold::Pin { id: files.id, device: folder::device(files) }) {
        // The worker may have finished with it since the caller found it.
        Ok(()) if files.is_withdrawn() => Err(missing()),
        Ok(()) => Ok(()),
        Err(HoldRefused::Leaving) => Err(missing()),
        Err(HoldRefused::TooMany) => Err(too_many()),
    }
}

pub fn take(hold: Hold) -> Result<(), HoldRefused> {
    HAS_HOLDS.with(|has| *has = true);
    board::with_holds(|holds| holds.take(process::pid(), hold))
}

pub fn too_many() -> Report {
    Report::new(format!("running transactions are using {} kept tables already", board::MOST_HOLDS))
        .code(ERRCODE_PROGRAM_LIMIT_EXCEEDED)
        .hint("Try again when another restore has ended.")
}

/// Core's own message blames the user.
fn explain_cancel() {
    if board::with_holds(|holds| holds.was_cancelled(process::pid())) {
        Report::new("lazy_drop has cancelled this transaction's restore because its disk is short of space")
            .hint("Free some space, or restore into another tablespace. Check that lazy_drop.kept still lists the table.")
            .warn_client();
    }
}
