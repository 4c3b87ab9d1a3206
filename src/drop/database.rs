//! DROP DATABASE. `remove_dbtablespaces` and `dbase_redo` only unlink files, and never truncate them.
//! So a second link in the trash is all that it takes to free a file at the pace.
//!
//! The last hook comes before core looks for the database's users, so the files may well be live.
//! Each link therefore has a name that nothing ever opens. It becomes trash only once core's name
//! is gone (invariant 9).

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use disk::links;
use disk::trash::file_name;
use graveyard::fallback::Fallback;
use graveyard::grave::{Grave, Phase};
use memory::{TryCollect, TryPush};
use pgrx::pg_sys::Oid;

use super::outcome::{self, Refusal};
use crate::events::event::Event;
use crate::monitoring::label::{Cause, Label};
use crate::pg::Locator;
use crate::pg::access::xact;
use crate::pg::catalog::pg_database;
use crate::pg::storage::smgr;
use crate::pg::utility::Command;
use crate::pg::utils::local::Local;
use crate::pg::utils::mcxt::OrRaise;
use crate::pg::utils::miscinit;
use crate::storage::{files, shared};
use crate::{fault, settings};

/// The big files of a database.
pub struct Links {
    folders: Vec<Folder>,
    refusal: Option<Refusal>,
}

/// Those in one tablespace.
struct Folder {
    grave: Grave,
    files: Vec<BigFile>,
}

struct BigFile {
    path: PathBuf,
    bytes: u64,
    /// None if it is left to core.
    link: Option<PathBuf>,
}

static LINKS: Local<Option<Links>> = Local::new(None);

#[inline(always)]
pub fn on(event: Event) {
    match event {
        Event::DatabaseDropped(database) if settings::defer_drops() => before_drop(database),
        // The transaction has already ended, so any error is caught (invariant 6).
        Event::Committed | Event::Aborted if LINKS.with(|links| links.is_some()) => {
            outcome::attempt(|| end(matches!(event, Event::Committed)));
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
    }
}

impl Links {
    pub fn make(database: u32, tablespaces: Vec<u32>) -> Self {
        let find = |tablespace| Folder::find(Locator { tablespace, database, number: 0 });
        let folders = tablespaces.into_iter().filter_map(find).try_collect_vec().or_raise();
        let mut links = Self { folders, refusal: None };
        let offer = files::offer(links.graves()).map_err(|_| Fallback::Error);
        links.refusal = offer.and_then(|offer| shared::check(&offer)).err().map(Refusal::from);
        if links.refusal.is_none() {
            let linked = links.folders.iter_mut().map(Folder::link).sum::<usize>();
            links.refusal = (linked == 0).then_some(Refusal::NO_LINKS);
        }
        links
    }

    fn graves(&self) -> Vec<Grave> {
        self.folders.iter().map(|folder| folder.grave).collect()
    }

    /// For when core has dropped the database.
    pub fn hand_over(mut self, label: Label) {
        if self.folders.is_empty() {
            return;
        }
        match self.refusal {
            Some(refusal) => outcome::left_to_core(&self.graves(), |_| label, refusal),
            None => {
                let trash: Vec<_> =
                    self.folders.iter_mut().filter_map(Folder::move_to_trash).collect();
                if !trash.is_empty() {
                    outcome::hand_over_trash(&trash, label);
                }
            }
        }
    }
}

impl Folder {
    /// None if it has no big file.
    fn find(locator: Locator) -> Option<Self> {
        let mut grave = Grave { phase: Phase::Shrinking, ..files::grave_of(locator) };
        let mut big = Vec::new();
        for entry in fs::read_dir(smgr::directory(locator)).ok()?.flatten() {
            if let Ok(file) = entry.metadata()
                && file.is_file()
                && file.len() >= files::SMALL
            {
                grave.bytes += file.len();
                grave.device = file.dev();
                // Without memory for the list, core frees them all.
                big.try_push(BigFile { path: entry.path(), bytes: file.len(), link: None }).ok()?;
            }
        }
        (!big.is_empty()).then_some(Self { grave, files: big })
    }

    /// Returns how many files it has linked.
    fn link(&mut self) -> usize {
        let directory = smgr::temp_directory(self.grave.locator.tablespace);
        _ = fs::create_dir(&directory);
        for (number, file) in self.files.iter_mut().enumerate() {
            let link = directory.join(links::spare_link_name(number));
            let would_copy = fs::metadata(&file.path)
                .is_ok_and(|stat| files::link_would_copy(&file.path, &stat));
            if !would_copy && memory::check().is_ok() && links::add_counted_link(&file.path, &link)
            {
                file.link = Some(link);
            }
        }
        self.files.iter().filter(|file| file.link.is_some()).count()
    }

    /// Returns the grave of the files that core has removed. It skips a folder that is a symbolic link,
    /// and only warns of a file that it cannot remove.
    fn move_to_trash(&mut self) -> Option<Grave> {
        let mut grave = Grave { bytes: 0, ..self.grave };
        let directory = smgr::temp_directory(grave.locator.tablespace);
        for file in &mut self.files {
            let is_gone = fs::symlink_metadata(&file.path)
                .is_err_and(|error| error.kind() == ErrorKind::NotFound);
            if let Some(link) = &file.link
                && is_gone
                && fs::rename(link, directory.join(file_name(&grave, grave.renamed))).is_ok()
            {
                file.link = None;
                grave.renamed += 1;
                grave.bytes += file.bytes;
            }
        }
        (grave.renamed > 0).then_some(grave)
    }
}

impl Drop for BigFile {
    fn drop(&mut self) {
        if let Some(link) = &self.link {
            _ = fs::remove_file(link);
        }
    }
}
