//! The room on a file system.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use graveyard::room::Room;

use crate::quota;

/// The device number of the file system that holds `directory`, and the room on it.
pub fn read(directory: &Path) -> io::Result<(u64, Room)> {
    let directory = File::open(directory)?;
    let stat = rustix::fs::fstatfs(&directory)?;
    let bytes = |blocks: u64| blocks.saturating_mul(stat.f_frsize as u64);
    let mut room = Room {
        free: bytes(stat.f_bavail),
        size: bytes(stat.f_blocks),
        free_inodes: stat.f_ffree,
        inodes: stat.f_files,
        ..Room::default()
    };
    let metadata = directory.metadata()?;
    quota::narrow(&mut room, &directory, &metadata, &stat);
    Ok((metadata.dev(), room))
}
