//! A backend's holds on kept tables and their disks. They last until its transaction ends.

use std::time::Duration;

use disk::kept::files::Files;
use graveyard::keeping::holds::{Hold, HoldRefused};
use pgrx::PgSqlErrorCode::{ERRCODE_OBJECT_IN_USE, ERRCODE_PROGRAM_LIMIT_EXCEEDED};

use super::{board, folder, listing};
use crate::events::event::Event;
use crate::pg::utils::elog::{Report, contain};
use crate::pg::utils::local::Local;
use crate::pg::utils::process;

static HAS_HOLDS: Local<bool> = Local::new(false);
static IS_RESTORING: Local<bool> = Local::new(false);

#[inline(always)]
pub fn on(event: Event) {
    match event {
        // Invariant 6.
        Event::Aborted if HAS_HOLDS.with(|has| *has) => _ = contain(explain_cancel),
        Event::TransactionOver if HAS_HOLDS.with(std::mem::take) => {
            IS_RESTORING.with(|is| *is = false);
            board::with_holds(|holds| holds.release(process::pid()))
        }
        _ => {}
    }
}

/// Keeps a table from expiring, from being purged by others, and for a while from a shortage.
pub fn pin(files: &Files) -> Result<(), Report> {
    const LONGEST_WAIT: Duration = Duration::from_secs(10);
    let deadline = process::now() + LONGEST_WAIT;
    loop {
        match take(Hold::Pin { id: files.id, device: folder::device(files) }) {
            Err(HoldRefused::TooMany) => return Err(too_many()),
            // The worker may have finished with it since the caller found it.
            _ if files.is_withdrawn() => return Err(listing::missing(Some(files.id as i64))),
            Ok(()) => return Ok(()),
            // It may yet stay: the worker learns of `keep_longer` only as it lets a table expire.
            Err(HoldRefused::Leaving) if process::now() < deadline => {
                process::sleep(Some(Duration::from_millis(5)), c"LazyDropPublish");
                process::check_for_interrupts();
            }
            Err(HoldRefused::Leaving) => {
                return Err(Report::new(format!(
                    "kept table {} is being used by the worker",
                    files.id
                ))
                .code(ERRCODE_OBJECT_IN_USE)
                .hint("Try again if the view lazy_drop.kept still lists it."));
            }
        }
    }
}

pub fn take(hold: Hold) -> Result<(), HoldRefused> {
    HAS_HOLDS.with(|has| *has = true);
    IS_RESTORING.with(|is| *is |= matches!(hold, Hold::Writing { .. }));
    board::with_holds(|holds| holds.take(process::pid(), hold))
}

/// Whether this transaction has begun to copy a kept table. It takes no lock.
pub fn is_restoring() -> bool {
    IS_RESTORING.with(|is| *is)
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
