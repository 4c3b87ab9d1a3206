//! DROP DATABASE. `remove_dbtablespaces` and `dbase_redo` only unlink files, and never truncate them.
//! So a second link in the trash is all that it takes to free a file at the pace.
//!
//! The last hook comes before core looks for the database's users, so the files may well be live.
//! They come to no harm: a file that has another link is never shrunk.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use disk::trash::file_name;
use graveyard::fallback::Fallback;
use graveyard::grave::{Grave, Phase};
use pgrx::pg_sys::Oid;

use super::outcome;
use crate::events::event::Event;
use crate::monitoring::label::{Cause, Label};
use crate::pg::Locator;
use crate::pg::access::xact;
use crate::pg::catalog::pg_database;
use crate::pg::storage::smgr;
use crate::pg::utility::Command;
use crate::pg::utils::elog::contain;
use crate::pg::utils::local::Local;
use crate::pg::utils::miscinit;
use crate::storage::{files, shared, trash};
use crate::{fault, settings};

/// The big files of a database, a grave for each tablespace.
pub struct Links {
    graves: Vec<Grave>,
    refusal: Option<Fallback>,
}

static LINKS: Local<Option<Links>> = Local::new(None);

#[inline(always)]
pub fn on(event: Event) {
    match event {
        Event::DatabaseDropped(database) if settings::defer_drops() => before_drop(database),
        // Invariant 6.
        Event::Committed | Event::Aborted if LINKS.with(|links| links.is_some()) => {
            _ = contain(|| end(matches!(event, Event::Committed)))
        }
        _ => {}
    }
}

fn before_drop(database: Oid) {
    if pg_database::is_droppable_database(database) {
        let links = Links::make(database.to_u32(), smgr::tablespaces());
        LINKS.with(|slot| *slot = Some(links));
        fault::point("database_linked");
    }
}

fn end(committed: bool) {
    let Some(links) = LINKS.with(Option::take) else { return };
    if committed {
        fault::point("database_dropped");
        let (role, xid) = (miscinit::outer_user(), xact::full_xid());
        links.hand_over(Label {
            cause: Cause::Statement(Command::DROP_DATABASE),
            names: None,
            role,
            xid,
        });
    } else if links.refusal.is_none() {
        links.graves.into_iter().for_each(trash::free);
    }
}

impl Links {
    pub fn make(database: u32, tablespaces: Vec<u32>) -> Self {
        let find = |tablespace| big_files(Locator { tablespace, database, number: 0 });
        let (mut graves, paths): (Vec<_>, Vec<_>) =
            tablespaces.into_iter().filter_map(find).unzip();
        let check = |offer| shared::check(&offer);
        let refusal = files::offer(graves.clone()).map_or(Err(Fallback::Error), check).err();
        if refusal.is_none() {
            graves.iter_mut().zip(paths).for_each(|(grave, paths)| link(grave, &paths));
            graves.retain(|grave| grave.renamed > 0);
        }
        Self { graves, refusal }
    }

    /// For when core has removed the database's own names.
    pub fn hand_over(self, label: Label) {
        match self.refusal {
            _ if self.graves.is_empty() => {}
            Some(Fallback::NoWorker) if label.cause == Cause::Replay => {}
            Some(reason) => outcome::left_to_core(&self.graves, |_| label, reason.into()),
            None => outcome::hand_over_trash(&self.graves, label),
        }
    }
}

fn big_files(locator: Locator) -> Option<(Grave, Vec<(PathBuf, u64)>)> {
    let mut grave = Grave { phase: Phase::Shrinking, ..files::grave_of(locator) };
    let mut paths = Vec::new();
    for entry in fs::read_dir(smgr::directory(locator)).ok()?.flatten() {
        let is_big = |file: &fs::Metadata| file.is_file() && file.len() >= files::SMALL;
        if let Some(file) = entry.metadata().ok().filter(is_big) {
            (grave.bytes, grave.device) = (grave.bytes + file.len(), file.dev());
            paths.push((entry.path(), file.len()));
        }
    }
    (!paths.is_empty()).then_some((grave, paths))
}

/// A file that cannot be linked is freed by core.
fn link(grave: &mut Grave, paths: &[(PathBuf, u64)]) {
    let directory = smgr::temp_directory(grave.locator.tablespace);
    _ = fs::create_dir(&directory);
    for (path, bytes) in paths {
        match fs::hard_link(path, directory.join(file_name(grave, grave.renamed))) {
            Ok(()) => grave.renamed += 1,
            Err(_) => grave.bytes -= bytes,
        }
    }
}
