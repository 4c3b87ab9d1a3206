//! Making a table's files durable, and only then its description. It all runs in a thread.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use kept::description::{Description, Proof, Seal, Segment};
use kept::format;

use super::folder::{Files, sync_directory};
use crate::pg::{Lsn, MB};

/// Reading a larger table only for its checksum would be noticed, and would hold up a shutdown.
const MOST_CHECKSUMMED: u64 = 256 * MB;

#[derive(Clone)]
pub struct Order {
    /// Each with its database's folder.
    pub tables: Vec<(Files, PathBuf)>,
    pub flushed: (u32, Lsn),
    pub fsync: bool,
}

pub fn all(order: Order) -> Vec<(Files, io::Result<Description>)> {
    let publish = |(files, home): &(Files, PathBuf)| (files.clone(), one(files, home, &order));
    order.tables.iter().map(publish).collect()
}

fn one(files: &Files, home: &Path, order: &Order) -> io::Result<Description> {
    let (bytes, is_published) = files.read_description()?;
    let description =
        format::description(&bytes).map_err(|refusal| io::Error::other(refusal.to_string()))?;
    if is_published {
        return Ok(description);
    }
    let seal_heap = |is_toast| {
        let seal = |(path, _)| {
            segment(File::open(path)?, description.bytes() <= MOST_CHECKSUMMED, order.fsync)
        };
        files.segments(is_toast).map(seal).collect::<io::Result<_>>()
    };
    let (timeline, lsn) = order.flushed;
    let seal = Seal { timeline, lsn, heap: seal_heap(false)?, toast: seal_heap(true)? };
    if !seal.covers(&description) {
        return Err(io::Error::other("its files do not have the size that they had at the drop"));
    }
    // An earlier worker may have got as far as the seal.
    let mut file = File::options().write(true).open(files.unpublished())?;
    let begun = format::begin(&description).unwrap_or_default();
    let whole = [begun, format::end(&seal)].concat();
    file.write_all(&whole)?;
    file.set_len(whole.len() as u64)?;
    if order.fsync {
        file.sync_all()?;
        // Replay truncates whatever the old names point to. The kept folder may be new.
        let above = files.directory.ancestors().take(3);
        above.chain([home]).try_for_each(sync_directory)?;
    }
    fs::rename(files.unpublished(), files.published())?;
    order.fsync.then(|| sync_directory(&files.directory)).transpose()?;
    Ok(description)
}

fn segment(mut file: File, with_checksum: bool, fsync: bool) -> io::Result<Segment> {
    fsync.then(|| file.sync_all()).transpose()?;
    let stat = file.metadata()?;
    if !with_checksum {
        return Ok(Segment { bytes: stat.len(), proof: Proof::Modified(modified(&stat)) });
    }
    let (mut hasher, mut buffer) = (crc32fast::Hasher::new(), vec![0; 1 << 18]);
    while let read @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..read]);
    }
    Ok(Segment { bytes: stat.len(), proof: Proof::Crc32(hasher.finalize()) })
}

pub fn modified(file: &fs::Metadata) -> i64 {
    file.mtime().saturating_mul(1_000_000_000).saturating_add(file.mtime_nsec())
}

/// Removes descriptions for good, so that no power cut brings one back beside shrunken files. Returns
/// what each said.
pub fn withdraw(
    (tables, fsync): (Vec<Files>, bool),
) -> Vec<(Files, io::Result<Option<Description>>)> {
    let remove = |files: Files| {
        let bytes = files.read_description().map_or(Vec::new(), |(bytes, _)| bytes);
        let removed = files.remove_description().map(|_| format::description(&bytes).ok());
        (files, removed)
    };
    let removed: Vec<_> = tables.into_iter().map(remove).collect();
    let directories: std::collections::BTreeSet<_> =
        removed.iter().map(|(files, _)| &files.directory).collect();
    // A description that did come back would only be refused.
    directories.into_iter().filter(|_| fsync).for_each(|directory| _ = sync_directory(directory));
    removed
}
