//! Making reaping durable. Once a checkpoint has passed a grave's record, no replay would delete the
//! files that a power cut brought back.

use std::collections::BTreeMap;

use disk::Failure;
use disk::sync::SyncReaped;
use disk::threads::{self, Job, Lane};

use crate::monitoring::stats;
use crate::pg::Locator;
use crate::pg::access::xlog;
use crate::pg::storage::smgr;
use crate::pg::utils::local::Local;
use crate::pg::utils::process;
use crate::storage::shared;

/// The storage that was unlinked last in each directory. It outlives an error, for the worker's exit.
static UNSYNCED: Local<BTreeMap<(u32, u32), Locator>> = Local::new(BTreeMap::new());

pub fn note_unlinked(locator: Locator) {
    UNSYNCED.with(|all| all.insert((locator.tablespace, locator.database), locator));
}

pub struct Sync {
    covers: Vec<Locator>,
    job: Job<Vec<Failure>>,
}

impl Sync {
    /// None if `fsync` is off. The sync then counts as done at once.
    pub fn begin() -> Option<Self> {
        shared::as_worker(|graveyard| graveyard.begin_sync());
        let covers: Vec<_> = UNSYNCED.with(|all| all.values().copied().collect());
        if !xlog::fsync() {
            end(&covers);
            return None;
        }
        let paths = covers.iter().copied().map(smgr::path).collect();
        Some(Self { covers, job: threads::start(Lane::Sync, SyncReaped(paths)) })
    }

    /// Returns whether it has ended.
    pub fn poll(&self) -> bool {
        let Some(failures) = self.job.result() else { return false };
        failures.into_iter().for_each(stats::warn_of_failure);
        end(&self.covers);
        true
    }
}

fn end(covered: &[Locator]) {
    UNSYNCED.with(|all| all.retain(|_, last| !covered.contains(last)));
    shared::as_worker(|graveyard| graveyard.end_sync(process::now()));
}
