//! Making reaping durable. Once a checkpoint has passed a grave's record, no replay would delete the
//! files that a power cut brought back.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use super::job::Job;
use crate::pg::local::Local;
use crate::pg::report::Report;
use crate::pg::{Locator, process, smgr, wal};
use crate::shared;
use crate::stats::warn_of_error;
use crate::storage::journal;

/// The storage that was unlinked last in each directory. It outlives an error, for the worker's exit.
static UNSYNCED: Local<BTreeMap<(u32, u32), Locator>> = Local::new(BTreeMap::new());

pub fn note_unlinked(locator: Locator) {
    UNSYNCED.with(|all| all.insert((locator.tablespace, locator.database), locator));
}

pub struct Sync {
    covers: Vec<Locator>,
    job: Job<Vec<(PathBuf, io::Error)>>,
}

impl Sync {
    /// None if it is over already.
    pub fn begin() -> Option<Self> {
        shared::as_worker(|graveyard| graveyard.begin_sync());
        let covers: Vec<_> = UNSYNCED.with(|all| all.values().copied().collect());
        if !wal::fsync() {
            end(&covers);
            return None;
        }
        let paths = covers.iter().copied().map(smgr::path).collect();
        // SAFETY: `sync_all` calls nothing of core's.
        Some(Self { covers, job: unsafe { Job::start(sync_all, paths) } })
    }

    /// Returns whether it has ended.
    pub fn poll(&mut self) -> bool {
        let Some(failures) = self.job.result() else { return false };
        for (path, error) in failures {
            warn_of_error(Report::for_file("fsync", &path, &error));
        }
        end(&self.covers);
        true
    }
}

fn end(covered: &[Locator]) {
    UNSYNCED.with(|all| all.retain(|_, last| !covered.contains(last)));
    shared::as_worker(|graveyard| graveyard.end_sync(process::now()));
}

/// Each file's directory covers the renames and unlinks, and the first segments that were truncated.
fn sync_all(files: Vec<PathBuf>) -> Vec<(PathBuf, io::Error)> {
    let sync = |file: PathBuf| {
        let directory = file.with_file_name(".");
        let synced =
            [journal::commit(&directory), File::open(&file).and_then(|one| one.sync_all())];
        [directory, file].into_iter().zip(synced)
    };
    let failures =
        files.into_iter().flat_map(sync).filter_map(|(path, one)| Some((path, one.err()?)));
    failures.filter(|(_, error)| error.kind() != ErrorKind::NotFound).collect()
}
