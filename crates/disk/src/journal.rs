//! Committing a file system's journal.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{Timespec, Timestamps, UTIME_NOW};

/// Syncs a directory, and on ext4 and XFS every earlier truncation on its file system too. They
/// commit nothing for a directory that is unchanged, so it is touched first.
pub fn commit(directory: &Path) -> io::Result<()> {
    let (directory, now) = (File::open(directory)?, Timespec { tv_sec: 0, tv_nsec: UTIME_NOW });
    _ = rustix::fs::futimens(&directory, &Timestamps { last_access: now, last_modification: now });
    directory.sync_all()
}
