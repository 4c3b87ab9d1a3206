//! Truncating the files in the trash.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use fiemap::{Fiemap, FiemapExtentFlags};
use graveyard::BLOCK;
use graveyard::cost::SYNCS_PER_STEP;
use graveyard::grave::Grave;
use graveyard::planner::step::{Cut, Shrunk};
use graveyard::queue::SlotId;

use crate::threads::{Task, sealed};
use crate::trash::file_name;
use crate::{Failure, fault, journal};

/// One step of the planner, on one file system.
pub struct ShrinkStep {
    pub device: u64,
    pub graves: Vec<TrashedGrave>,
    pub cut: Cut,
    pub fsync: bool,
}

pub struct TrashedGrave {
    pub id: SlotId,
    pub grave: Grave,
    pub directory: PathBuf,
}

impl sealed::Sealed for ShrinkStep {}

impl Task for ShrinkStep {
    type Output = (Shrunk, Shrinking);

    /// Much of a truncation's cost falls on the next commit of the file system's journal, so a timed
    /// step includes that. A sync of the file itself would write its dirty pages.
    fn run(mut self) -> Self::Output {
        let is_synced = self.fsync && matches!(self.cut, Cut::Timed { .. });
        let synced = self.graves.first().filter(|_| is_synced).map(|first| first.directory.clone());
        let mut probe = None;
        if let (Some(directory), Cut::Timed { probe: true, .. }) = (&synced, self.cut) {
            let began = Instant::now();
            _ = journal::commit(directory);
            probe = Some(began.elapsed());
        }
        let (mut shrinking, began) = (Shrinking::default(), Instant::now());
        for TrashedGrave { grave, directory, .. } in &mut self.graves {
            match self.cut {
                Cut::Unwritten => shrinking.cut_unwritten(directory, grave),
                Cut::Timed { bytes, .. } | Cut::Unpaced { bytes } => {
                    shrinking.cut(directory, grave, bytes)
                }
            }
        }
        // ext4 sends its discards once a commit is over, so it is the next that waits for them.
        if let Some(directory) = &synced {
            for _ in 0..SYNCS_PER_STEP {
                _ = journal::commit(directory);
            }
        }
        let graves = self.graves.iter().map(|trashed| (trashed.id, trashed.grave)).collect();
        let (device, bytes) = (self.device, shrinking.freed);
        (Shrunk { device, graves, bytes, took: began.elapsed(), probe }, shrinking)
    }
}

#[derive(Default)]
pub struct Shrinking {
    pub freed: u64,
    pub failures: Vec<Failure>,
}

impl Shrinking {
    /// Frees a grave's files in `directory`, last first, until about `limit` bytes are freed in all.
    pub fn cut(&mut self, directory: &Path, grave: &mut Grave, limit: u64) {
        while grave.renamed > 0 && self.freed < limit {
            let (path, more) =
                (directory.join(file_name(grave, grave.renamed - 1)), limit - self.freed);
            if self.truncate(&path, grave, |_, size| size.saturating_sub(more)) == 0 {
                self.remove_last(path, grave);
            }
        }
    }

    /// Cuts from each of a grave's files the tail that has not reached the disk.
    fn cut_unwritten(&mut self, directory: &Path, grave: &mut Grave) {
        for file in (0..grave.renamed).rev() {
            let path = directory.join(file_name(grave, file));
            let left = self
                .truncate(&path, grave, |file, size| size_without_unwritten(file).unwrap_or(size));
            if left == 0 && file + 1 == grave.renamed {
                self.remove_last(path, grave);
            }
        }
    }

    /// Frees one file of the trash at once.
    pub fn free_file(&mut self, path: PathBuf) {
        self.truncate(&path, &mut Grave::default(), |_, _| 0);
        fs::remove_file(&path).unwrap_or_else(|error| self.fail("remove file", path, error));
    }

    fn remove_last(&mut self, path: PathBuf, grave: &mut Grave) {
        fs::remove_file(&path).unwrap_or_else(|error| self.fail("remove file", path, error));
        grave.renamed -= 1;
    }

    /// Returns the bytes that are left to free. A file is cut to nothing before it is unlinked, or
    /// an open descriptor would keep its space. It is cut at the end of a block, since a backup may
    /// be reading it.
    fn truncate(
        &mut self,
        path: &Path,
        grave: &mut Grave,
        keep: impl Fn(&File, u64) -> u64,
    ) -> u64 {
        let truncate = || {
            let file = File::options().write(true).open(path)?;
            fault::stop_point("trash_opened");
            let stat = file.metadata()?;
            // Another link may be a backup, or the other cluster of a `pg_upgrade --link`.
            if stat.nlink() > 1 {
                return Ok((0, 0));
            }
            // If someone has removed ours meanwhile, the last link is that other one. This fails
            // then, and unlike a `stat` it waits for an unlink that is under way.
            fs::rename(path, path)?;
            let left = keep(&file, stat.len()).min(stat.len()) / BLOCK * BLOCK;
            if left < stat.len() {
                file.set_len(left)?;
            }
            Ok((stat.len() - left, left))
        };
        let (freed, left) = truncate().unwrap_or_else(|error| {
            self.fail("truncate file", path.into(), error);
            (0, 0)
        });
        self.freed += freed;
        grave.bytes = grave.bytes.saturating_sub(freed);
        left
    }

    fn fail(&mut self, action: &'static str, path: PathBuf, error: io::Error) {
        // On a volume that has turned read-only, every file fails in the same way.
        const MOST_FAILURES: usize = 100;
        if error.kind() != ErrorKind::NotFound && self.failures.len() < MOST_FAILURES {
            self.failures.push(Failure { action, path, error });
        }
    }
}

/// The size to cut a file to. Asking writes nothing, and fails on a file system that has no extents
/// to show, such as tmpfs or NFS.
fn size_without_unwritten(file: &File) -> io::Result<u64> {
    let unwritten = FiemapExtentFlags::DELALLOC | FiemapExtentFlags::UNWRITTEN;
    let extents = Fiemap::new(file).map(|extent| {
        extent.map(|one| {
            (one.fe_logical..one.fe_logical + one.fe_length, !one.fe_flags.intersects(unwritten))
        })
    });
    Ok(graveyard::cost::size_worth_keeping(extents.collect::<io::Result<Vec<_>>>()?))
}
