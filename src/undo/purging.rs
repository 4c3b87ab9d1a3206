//! Giving up kept tables before their time: by `purge`, and with their database or tablespace.

use std::fs;
use std::sync::atomic::Ordering::SeqCst;

use disk::kept::publish;
use pgrx::pg_sys::Datum;

use super::folder::{self, Found};
use super::listing;
use crate::events::event::Event;
use crate::monitoring::label::{Cause, Label};
use crate::pg::access::{xact, xlog};
use crate::pg::postmaster::checkpointer;
use crate::pg::storage::smgr;
use crate::pg::utils::elog::{Report, contain};
use crate::pg::utils::fmgr::Call;
use crate::pg::utils::local::Local;
use crate::pg::utils::miscinit;
use crate::storage::trash;

/// The database that this transaction is dropping. It may yet fail to.
static DATABASE: Local<Option<u32>> = Local::new(None);

#[inline(always)]
pub fn on(event: Event) {
    match event {
        Event::DatabaseDropped(database) => DATABASE.with(|slot| *slot = Some(database.to_u32())),
        Event::Committed => {
            // Invariant 6.
            _ = DATABASE.with(Option::take).map(|oid| contain(|| purge_database(oid)))
        }
        Event::Aborted => DATABASE.with(|slot| *slot = None),
        // What an earlier database with this OID has left is not this one's to read.
        Event::DatabaseCreated(database) => purge_database(database.to_u32()),
        Event::TablespaceDropped(tablespace) if will_be_dropped(tablespace.to_u32()) => {
            purge_tablespace(tablespace.to_u32())
        }
        Event::DatabaseDropReplayed(database) => purge_database(database),
        Event::TablespaceDropReplayed(tablespace) => purge_tablespace(tablespace),
        _ => {}
    }
}

pub fn purge(call: Call) -> Result<Datum, Report> {
    // On a former primary that is a standby now, there is no other way to get the space.
    if !xlog::in_recovery() {
        xact::require_writing(c"lazy_drop.purge()");
    }
    let mut all = listing::all();
    let id = listing::find_own(&all, call.bigint(0))?.id;
    all.retain(|found| found.files.id == id);
    remove(all, miscinit::outer_user()).map(|()| Datum::null())
}

fn purge_database(database: u32) {
    let found = folder::find_all().into_iter();
    remove(found.filter(|found| found.files.database == database).collect(), 0)
        .unwrap_or_else(Report::warn);
}

/// Frees the files at once, since core is about to remove their folder.
fn purge_tablespace(tablespace: u32) {
    remove(folder::find_in(tablespace), 0).unwrap_or_else(Report::warn);
    trash::empty(tablespace);
    folder::directory(tablespace).ancestors().take(2).for_each(|folder| _ = fs::remove_dir(folder));
}

/// Core finds that a tablespace is in use only after the hook, so its test is anticipated: a DROP
/// TABLESPACE that fails destroys no kept table.
fn will_be_dropped(tablespace: u32) -> bool {
    if folder::find_in(tablespace).is_empty() {
        return true;
    }
    // This removes the empty first segments of dropped relations.
    checkpointer::request_and_wait();
    let root = smgr::temp_directory(tablespace).with_file_name("");
    let holds_nothing_else = |folder: fs::DirEntry| {
        let is_trash = |file: fs::DirEntry| trash::is_ours(&file.file_name());
        folder.file_name() == folder::NAME
            || fs::read_dir(folder.path()).is_ok_and(|files| files.flatten().all(is_trash))
    };
    fs::read_dir(root).into_iter().flatten().flatten().all(holds_nothing_else)
}

/// Segments that the worker puts aside later find no description, and are freed then.
fn remove(tables: Vec<Found>, role: u32) -> Result<(), Report> {
    if tables.is_empty() {
        return Ok(());
    }
    let removed =
        publish::withdraw(tables.iter().map(|found| found.files.clone()).collect(), xlog::fsync());
    folder::purges().fetch_add(1, SeqCst);
    for ((files, removed), found) in removed.into_iter().zip(tables) {
        let removed =
            removed.map_err(|error| Report::for_file("remove file", &files.published(), &error))?;
        folder::move_to_trash(
            &files,
            &found.segments,
            Label { role, ..listing::label(removed.description(), Cause::Purge) },
        );
    }
    Ok(())
}
