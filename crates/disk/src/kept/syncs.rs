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

    pub fn sync(&mut self, directory: &Path) -> io::Result<()> {
        if !self.fsync || self.done.contains(directory) {
            return Ok(());
        }
        match File::open(directory).and_then(|directory| directory.sync_all()) {
            Err(error) if !is_harmless(&error) => return Err(error),
            _ => self.done.insert(directory.into()),
        };
        Ok(())
    }
}

/// A database's directory is gone once it has moved to another tablespace. And some file systems
/// cannot sync a directory at all, which core's `fsync_fname` accepts too.
fn is_harmless(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound
        || matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EBADF))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_system_that_syncs_no_directory_is_no_error() {
        let proc = Path::new("/proc");
        let error = File::open(proc).unwrap().sync_all().unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::EINVAL));
        Syncs::new(true).sync(proc).unwrap();
    }
}
