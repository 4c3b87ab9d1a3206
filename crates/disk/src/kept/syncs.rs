//! Syncs of directories, which the tables of a batch share.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// Syncs each directory once.
pub struct Syncs {
    fsync: bool,
    done: BTreeSet<PathBuf>,
}

impl Syncs {
    pub fn new(fsync: bool) -> Self {
        Self { fsync, done: BTreeSet::new() }
    }

    /// A missing directory is no error: a database's is gone once it has moved to another tablespace.
    pub fn sync(&mut self, directory: &Path) -> io::Result<()> {
        if !self.fsync || self.done.contains(directory) {
            return Ok(());
        }
        match File::open(directory).and_then(|directory| directory.sync_all()) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => self.done.insert(directory.into()),
        };
        Ok(())
    }
}
