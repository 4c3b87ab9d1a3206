//! Opening a kept table: it must be published, belong to this server's past, and be the user's to read.

use std::time::Duration;

use disk::kept::files::Files;
use graveyard::requests::Scope;
use kept::description::{Description, Seal};
use kept::format::{self, Published, StoredColumns};
use kept::history;
use pgrx::PgSqlErrorCode::*;

use super::refusal::{refuse, unreadable};
use crate::pg::access::xlog;
use crate::pg::utils::elog::Report;
use crate::pg::utils::{miscinit, process};
use crate::storage::{drain, shared};
use crate::undo::describe::catalog;
use crate::undo::{folder, listing, pins, timeline};

pub struct KeptTable {
    pub files: Files,
    pub description: Description,
    pub columns: StoredColumns,
    pub seal: Seal,
}

impl KeptTable {
    pub fn open(id: Option<i64>) -> Result<Self, Report> {
        let files = listing::find_own(id)?;
        pins::pin(&files)?;
        let published = format::published(&wait_until_published(&files)?);
        let Published { description, columns, seal } =
            published.map_err(|why| unreadable(files.id, why))?;
        let table = Self { files, description, columns, seal };
        if let Some(why) = table.why_foreign() {
            return Err(refuse(table.id(), ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, why));
        }
        if let Some(why) = table.why_for_superusers().filter(|_| !miscinit::is_superuser()) {
            let why = format!("{why}, so only a superuser may");
            return Err(refuse(table.id(), ERRCODE_INSUFFICIENT_PRIVILEGE, why));
        }
        Ok(table)
    }

    pub fn id(&self) -> u64 {
        self.files.id
    }

    fn why_foreign(&self) -> Option<&'static str> {
        let Self { files, description, seal, .. } = self;
        if description.system_identifier != xlog::system_identifier() {
            Some("it was dropped in another cluster")
        } else if description.database != files.database || description.id != files.id {
            Some("its description is that of another table")
        } else if !history::includes(&timeline::timelines(), seal) {
            Some("its drop does not lie in this server's history")
        } else {
            None
        }
    }

    /// Why a member of its former owner could not have read all of its rows.
    fn why_for_superusers(&self) -> Option<&'static str> {
        let is_version_1 = matches!(self.columns, StoredColumns::Version1(_));
        if self.description.force_row_security {
            Some("it had FORCE ROW LEVEL SECURITY")
        } else if self.description.hidden_from_owner {
            Some("its owner had no USAGE on its schema, or got it only in the dropping transaction")
        } else if is_version_1 && catalog::is_superuser(self.description.owner.into()) {
            Some("lazy_drop 0.2.0 did not record who might use the schema of a superuser's table")
        } else {
            None
        }
    }
}

/// Hurries the worker, if need be. Returns the description's file.
fn wait_until_published(files: &Files) -> Result<Vec<u8>, Report> {
    /// A worker that was terminated is back after a second.
    const WITHOUT_WORKER: Duration = Duration::from_secs(10);
    /// The worker has to write and sync all of the table's dirty pages.
    const LONGEST: Duration = Duration::from_mins(10);
    const POLL: Duration = Duration::from_millis(5);
    let start = process::now();
    loop {
        match files.read_description().map_err(|error| listing::unreadable(files, &error))? {
            (bytes, true) => return Ok(bytes),
            _ if !folder::may_be_published(files.table()) => {
                return Err(listing::missing(Some(files.id as i64)));
            }
            _ => {}
        }
        let worker_seen = shared::read(|graveyard| graveyard.last_tick()).max(start);
        if process::now() > (worker_seen + WITHOUT_WORKER).min(start + LONGEST) {
            let why = "the worker, which has to publish it, is not running or makes no progress";
            return Err(refuse(files.id, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, why));
        }
        drain::wait_for(Scope::ReapedBy(process::now()), Some(Duration::from_secs(1)));
        drain::withdraw();
        process::sleep(Some(POLL), c"LazyDropPublish");
        process::check_for_interrupts();
    }
}
