//! Making the renames and unlinks of reaping durable.

use std::fs::File;
use std::io::ErrorKind;
use std::path::PathBuf;

use crate::threads::{Task, sealed};
use crate::{Failure, journal};

/// Syncs each of these first segments, and its directory. The directory covers the renames and
/// unlinks in it, and the first segments that were truncated earlier.
pub struct SyncReaped(pub Vec<PathBuf>);

impl sealed::Sealed for SyncReaped {}

impl Task for SyncReaped {
    type Output = Vec<Failure>;

    fn run(self) -> Vec<Failure> {
        let mut failures = Vec::new();
        for file in self.0 {
            let directory = file.with_file_name(".");
            if let Err(error) = journal::commit(&directory) {
                failures.push(Failure { action: "fsync", path: directory, error });
            }
            if let Err(error) = File::open(&file).and_then(|file| file.sync_all()) {
                failures.push(Failure { action: "fsync", path: file, error });
            }
        }
        failures.retain(|failure| failure.error.kind() != ErrorKind::NotFound);
        failures
    }
}
