//! Whether the copy that a restore makes, and its WAL, will fit without costing a kept table.

use std::path::{Path, PathBuf};

use disk::kept::listing;
use graveyard::keeping::holds::Hold;
use graveyard::pending;
use graveyard::room::{Load, Room};
use pgrx::PgSqlErrorCode::ERRCODE_DISK_FULL;
use pgrx::pg_sys;

use super::{folder, pins};
use crate::pg::storage::smgr;
use crate::pg::utils::elog::Report;
use crate::pg::utils::miscinit;
use crate::pg::{Locator, MB};
use crate::settings;
use crate::storage::shared;

/// What a restore will write to one file system.
struct Need {
    directory: PathBuf,
    device: u64,
    room: Room,
    copy: u64,
    wal: u64,
}

/// Refuses a copy of `bytes` that does not fit into `tablespace`. Otherwise the worker will cancel this
/// transaction if a disk that it writes to runs short all the same.
pub fn require(tablespace: u32, bytes: u64, is_logged: bool) -> Result<(), Report> {
    let mut needs = Vec::new();
    let directory =
        smgr::directory(Locator { tablespace, database: miscinit::database(), number: 0 });
    // A database has no folder in a tablespace until its first relation there.
    let existing = directory.ancestors().find(|directory| directory.exists());
    if let Some(need) = existing.and_then(|directory| need_on(directory, &mut needs)) {
        need.copy = bytes;
    }
    if is_logged && let Some(need) = need_on(Path::new("pg_wal"), &mut needs) {
        // Checkpoints recycle what goes beyond this.
        // SAFETY: reads a setting.
        let max_wal_size = unsafe { pg_sys::max_wal_size_mb } as u64 * MB;
        need.wal = bytes.min(max_wal_size);
    }
    for need in needs {
        need.check()?;
        pins::take(Hold::Writing { device: need.device }).map_err(|_| pins::too_many())?;
    }
    Ok(())
}

/// None if the file system cannot be read, which is no reason to refuse.
fn need_on<'a>(directory: &Path, needs: &'a mut Vec<Need>) -> Option<&'a mut Need> {
    let (device, room) = disk::room::read(directory).ok()?;
    if !needs.iter().any(|need| need.device == device) {
        needs.push(Need { directory: directory.into(), device, room, copy: 0, wal: 0 });
    }
    needs.iter_mut().find(|need| need.device == device)
}

impl Need {
    fn check(&self) -> Result<(), Report> {
        let settings = settings::current();
        // A bloated table's copy is far smaller than its files, so the operator must be able to insist.
        if settings.min_free_space == 0 {
            return Ok(());
        }
        let is_here = |folder: &PathBuf| {
            !listing::is_empty(folder)
                && disk::room::read(folder).is_ok_and(|(device, _)| device == self.device)
        };
        let folders = smgr::tablespaces().into_iter().map(folder::directory);
        let kept_folders: Vec<_> = folders.filter(is_here).collect();
        let reserve = |pending| self.room.reserve(Load { pending, ..Load::default() }, &settings);
        // The whole reserve would count the kept bytes themselves. Without any, no margin is needed.
        let margin = if kept_folders.is_empty() { 0 } else { reserve(0) };
        // Graves give way at once.
        let in_graves = shared::read(|graveyard| pending::load(graveyard.pending(), self.device));
        let free = self.room.free + in_graves.pending;

        let needed = self.copy.saturating_add(self.wal);
        if free < needed.saturating_add(margin) {
            return Err(self.refusal(free, margin));
        }
        let left = free - needed;
        if !kept_folders.is_empty()
            && left < settings.min_free_space
            && left < reserve(kept_folders.iter().map(|folder| listing::bytes(folder)).sum())
        {
            Report::new("lazy_drop may give up kept tables once this restore has committed")
                .detail(format!(
                    "The disk of \"{}\" will have about {} MB free, which is below its reserve.",
                    self.directory.display(),
                    left / MB
                ))
                .hint("Restore all that you need in this transaction, or lower lazy_drop.min_free_space before you commit.")
                .warn_client();
        }
        Ok(())
    }

    fn refusal(&self, free: u64, margin: u64) -> Report {
        Report::new("there is not enough disk space for this restore")
            .code(ERRCODE_DISK_FULL)
            .detail(format!(
                "The disk of \"{}\" has {} MB free. It needs up to {} MB for the copy, {} MB for WAL, and a margin of {} MB to go on keeping tables.",
                self.directory.display(),
                free / MB,
                self.copy.div_ceil(MB),
                self.wal.div_ceil(MB),
                margin.div_ceil(MB)
            ))
            .hint("Free some space, set default_tablespace to one on another disk, or lower lazy_drop.min_free_space: it caps the margin, and 0 turns this check off. lazy_drop.keep_longer() gives you time.")
    }
}
