//! The two ways to free a part of a file. Each takes the range of the file that is not yet freed, and
//! returns what is left of that. They work in whole blocks, since a backup may be reading the file.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use graveyard::BLOCK;
use rustix::fs::{FallocateFlags, SeekFrom, fallocate, fstatfs, seek};

/// Cuts the file down to `size`, or to nothing if only a hole would be left.
pub fn truncate(file: &File, unfreed: Range<u64>, size: u64) -> io::Result<Range<u64>> {
    let size = size.min(unfreed.end) / BLOCK * BLOCK;
    if size <= unfreed.start {
        file.set_len(0)?;
        return Ok(0..0);
    }
    if size < unfreed.end {
        file.set_len(size)?;
    }
    Ok(unfreed.start..size)
}

/// Frees `bytes` in the way that keeps the disk busy for the least time.
///
/// With each range that it frees, ext4 discards again all the free space behind it, up to the end of
/// its block group of 128 MB. Behind a hole at the front of the file there is none.
pub fn free_gently(file: &File, unfreed: Range<u64>, bytes: u64) -> io::Result<Range<u64>> {
    let hole_end = unfreed.start + bytes.next_multiple_of(BLOCK);
    if hole_end < unfreed.end && is_on_ext4(file) && punch_hole(file, unfreed.start..hole_end) {
        return Ok(hole_end..unfreed.end);
    }
    let size = unfreed.end.saturating_sub(bytes);
    truncate(file, unfreed, size)
}

fn is_on_ext4(file: &File) -> bool {
    fstatfs(file).is_ok_and(|stat| stat.f_type as u32 == libc::EXT4_SUPER_MAGIC as u32)
}

fn punch_hole(file: &File, range: Range<u64>) -> bool {
    let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    fallocate(file, punch, range.start, range.end - range.start).is_ok()
}

/// The hole that [`free_gently`] has left in a file, for a process that has no record of it.
pub fn hole_at_front(path: &Path) -> u64 {
    let first_data = File::open(path).and_then(|file| Ok(seek(file, SeekFrom::Data(0))?));
    first_data.map_or(0, |offset| offset / BLOCK * BLOCK)
}
