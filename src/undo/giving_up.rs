//! Giving up a kept table before its time, and saying so.

use disk::kept::files::Files;
use disk::kept::withdraw::{self, Removed};

use super::folder;
use crate::monitoring::stats::{Counter, warn_of_error};
use crate::pg::utils::elog::Report;

/// Makes sure that a table which lacks a page is never published. It cannot fail, since the worker may
/// be exiting, or its disk read-only. The segments are freed later.
pub fn give_up(files: &Files, why: &str) {
    match withdraw::remove(files) {
        Ok(removed) => warn(files, &removed, why),
        Err(error) => {
            folder::bar_from_publication(files.table());
            warn_of_error(
                Report::for_file("remove file", &files.unpublished(), &error)
                    .detail(format!("Kept table {} is lost because {why}.", files.id)),
            );
        }
    }
}

/// The client is told too, if this is the backend that dropped the table.
pub fn warn(Files { id, database, .. }: &Files, removed: &Removed, why: &str) {
    let name = match removed {
        Removed::Nothing | Removed::Extended => return,
        Removed::Unreadable => id.to_string().into_bytes(),
        // The worker has no database, and so cannot tell how the names are encoded.
        Removed::Table(kept) => {
            [b"\"", kept.table.schema.bytes(), b"\".\"", kept.table.name.bytes(), b"\""].concat()
        }
    };
    Counter::KeptTablesLost.add(1);
    Report::new(
        [b"lazy_drop has given up kept table ", &*name, b" because ", why.as_bytes()].concat(),
    )
    .detail(format!("It had id {id}, in the database with OID {database}."))
    .warn_client();
}
