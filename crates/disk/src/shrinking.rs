//! Freeing the files in the trash, a step at a time.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use fiemap::{Fiemap, FiemapExtentFlags};
use graveyard::cost::Probe;
use graveyard::grave::Grave;
use graveyard::planner::step::{Cut, Shrunk};
use graveyard::queue::SlotId;

use crate::threads::{Task, sealed};
use crate::trash::file_name;
use crate::{Failure, fault, freeing, journal};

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
        let time_a_sync = || {
            let began = Instant::now();
            if let Some(directory) = &synced {
                _ = journal::commit(directory);
            }
            began.elapsed()
        };
        let (mut shrinking, began) = (Shrinking::default(), Instant::now());
        for TrashedGrave { grave, directory, .. } in &mut self.graves {
            match self.cut {
                Cut::Unwritten => shrinking.cut_unwritten(directory, grave),
                Cut::Timed { bytes, .. } => {
                    shrinking.cut_with(directory, grave, bytes, freeing::free_gently)
                }
                Cut::Unpaced { bytes } => shrinking.cut(directory, grave, bytes),
            }
        }
        let took = began.elapsed() + time_a_sync();
        let probe = matches!(self.cut, Cut::Timed { probe: true, .. })
            .then(|| Probe { with_discards: time_a_sync(), alone: time_a_sync() });
        let graves = self.graves.iter().map(|trashed| (trashed.id, trashed.grave)).collect();
        let (device, bytes) = (self.device, shrinking.freed);
        (Shrunk { device, graves, bytes, took, probe }, shrinking)
    }
}

#[derive(Default)]
pub struct Shrinking {
    pub freed: u64,
    pub failures: Vec<Failure>,
}

impl Shrinking {
    /// Truncates a grave's files in `directory` until about `limit` bytes are freed in all. It punches
    /// no holes, since some kernels first write the dirty pages of a hole.
    pub fn cut(&mut self, directory: &Path, grave: &mut Grave, limit: u64) {
        self.cut_with(directory, grave, limit, |file, unfreed, bytes| {
            let size = unfreed.end.saturating_sub(bytes);
            freeing::truncate(file, unfreed, size)
        });
    }

    /// The files go from first to last, which is mostly their order on the disk too.
    fn cut_with(
        &mut self,
        directory: &Path,
        grave: &mut Grave,
        limit: u64,
        free: fn(&File, Range<u64>, u64) -> io::Result<Range<u64>>,
    ) {
        while grave.renamed > 0 && self.freed < limit {
            let path = directory.join(file_name(grave, grave.first_file));
            let bytes = limit - self.freed;
            let left = self.shrink(&path, grave, |file, unfreed| free(file, unfreed, bytes));
            grave.hole = left.start;
            if left.is_empty() {
                self.remove(path);
                grave.first_file += 1;
                if grave.first_file >= grave.renamed {
                    grave.renamed = 0;
                }
            }
        }
    }

    /// Cuts from each of a grave's files the tail that has not reached the disk.
    fn cut_unwritten(&mut self, directory: &Path, grave: &mut Grave) {
        // A worker that has taken over a grave from another finds this done.
        if grave.first_file > 0 || grave.hole > 0 {
            return;
        }
        for number in (0..grave.renamed).rev() {
            let path = directory.join(file_name(grave, number));
            let left = self.shrink(&path, grave, |file, unfreed| {
                let size = size_without_unwritten(file).unwrap_or(unfreed.end);
                freeing::truncate(file, unfreed, size)
            });
            if left.is_empty() && number + 1 == grave.renamed {
                self.remove(path);
                grave.renamed -= 1;
            }
        }
    }

    /// Frees one file of the trash at once.
    pub fn free_file(&mut self, path: PathBuf) {
        let mut grave = Grave { hole: freeing::hole_at_front(&path), ..Grave::default() };
        self.shrink(&path, &mut grave, |file, unfreed| freeing::truncate(file, unfreed, 0));
        self.remove(path);
    }

    fn remove(&mut self, path: PathBuf) {
        fs::remove_file(&path).unwrap_or_else(|error| self.fail("remove file", path, error));
    }

    /// Lets `free` work on a file of the grave, and returns the range of it that is left to free. A
    /// file is cut to nothing before it is unlinked, or an open descriptor would keep its space.
    fn shrink(
        &mut self,
        path: &Path,
        grave: &mut Grave,
        free: impl FnOnce(&File, Range<u64>) -> io::Result<Range<u64>>,
    ) -> Range<u64> {
        let shrink = || {
            let file = File::options().write(true).open(path)?;
            fault::stop_point("trash_opened");
            let stat = file.metadata()?;
            // Another link may be a backup, or the other cluster of a `pg_upgrade --link`.
            if stat.nlink() > 1 {
                return Ok((0, 0..0));
            }
            // If someone has removed ours meanwhile, the last link is that other one. This fails
            // then, and unlike a `stat` it waits for an unlink that is under way.
            fs::rename(path, path)?;
            let hole = grave.hole.min(stat.len());
            let left = free(&file, hole..stat.len())?;
            Ok((stat.len() - hole - (left.end - left.start), left))
        };
        let (freed, left) = shrink().unwrap_or_else(|error| {
            self.fail("truncate file", path.into(), error);
            (0, 0..0)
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
