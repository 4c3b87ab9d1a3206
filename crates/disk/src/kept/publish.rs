//! Making a table's files durable, and only then its description. It all runs in a thread.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use graveyard::{Lsn, MB};
use kept::description::{Description, Proof, Seal, Segment};
use kept::format;

use super::files::Files;
use crate::threads::{Task, sealed};

pub const LONGEST_KEEP_FOR: Duration = Duration::from_hours(7 * 24);

/// Reading a larger table only for its checksum would be noticed, and would hold up a shutdown.
const MOST_CHECKSUMMED: u64 = 256 * MB;

pub struct Order {
    /// Each with its database's folder.
    pub tables: Vec<(Files, PathBuf)>,
    pub flushed: (u32, Lsn),
    pub fsync: bool,
}

/// Until when each table is kept.
pub type Published = Vec<(Files, io::Result<i64>)>;

impl sealed::Sealed for Order {}

impl Task for Order {
    type Output = Published;

    fn run(self) -> Published {
        all(self)
    }
}

/// All share the syncs of their directories.
fn all(order: Order) -> Published {
    let sealed: Vec<_> = order.tables.iter().map(|(files, _)| seal(files, &order)).collect();
    // Replay truncates whatever the old names point to. The kept folder may be new.
    let mut before = Syncs::new(order.fsync);
    let rename = |((files, home), sealed): (&(Files, PathBuf), io::Result<Sealed>)| {
        let sealed = sealed?;
        if !sealed.is_published {
            files
                .directory
                .ancestors()
                .take(3)
                .chain([&**home])
                .try_for_each(|one| before.sync(one))?;
            fs::rename(files.unpublished(), files.published())?;
        }
        Ok(sealed)
    };
    let renamed: Vec<io::Result<_>> = order.tables.iter().zip(sealed).map(rename).collect();
    let mut after = Syncs::new(order.fsync);
    let finish = |((files, _), renamed): ((Files, PathBuf), io::Result<Sealed>)| {
        let kept_until = renamed.and_then(|sealed| {
            (!sealed.is_published).then(|| after.sync(&files.directory)).transpose()?;
            Ok(sealed.kept_until)
        });
        (files, kept_until)
    };
    order.tables.into_iter().zip(renamed).map(finish).collect()
}

/// Syncs each directory once.
struct Syncs {
    fsync: bool,
    done: BTreeSet<PathBuf>,
}

impl Syncs {
    fn new(fsync: bool) -> Self {
        Self { fsync, done: BTreeSet::new() }
    }

    /// A database's folder is gone once it has moved to another tablespace.
    fn sync(&mut self, directory: &Path) -> io::Result<()> {
        if self.fsync && !self.done.contains(directory) {
            match File::open(directory).and_then(|directory| directory.sync_all()) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => self.done.insert(directory.into()),
            };
        }
        Ok(())
    }
}

struct Sealed {
    is_published: bool,
    kept_until: i64,
}

/// A published table that this version cannot read may be a later one's, or the error may pass. It
/// stays for as long as it could have been meant to.
fn as_published(files: &Files, file: &fs::Metadata) -> Sealed {
    /// From 1970 to 2000, in microseconds.
    const POSTGRES_EPOCH: i64 = 946_684_800_000_000;
    let latest = modified(file) / 1000 - POSTGRES_EPOCH + LONGEST_KEEP_FOR.as_micros() as i64;
    let kept_until = read(files).map_or(latest, |description| description.kept_until);
    Sealed { is_published: true, kept_until }
}

fn read(files: &Files) -> io::Result<Description> {
    let (bytes, _) = files.read_description()?;
    format::description(&bytes).map_err(|refusal| io::Error::other(refusal.to_string()))
}

fn seal(files: &Files, order: &Order) -> io::Result<Sealed> {
    if let Ok(file) = fs::metadata(files.published()) {
        return Ok(as_published(files, &file));
    }
    let head = format::head(&files.read_description()?.0);
    let (description, unsealed) = head.map_err(|why| io::Error::other(why.to_string()))?;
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
    let end = format::end(&seal).map_err(|_| ErrorKind::OutOfMemory)?;
    file.seek(io::SeekFrom::Start(unsealed as u64))?;
    file.write_all(&end)?;
    file.set_len((unsealed + end.len()) as u64)?;
    order.fsync.then(|| file.sync_all()).transpose()?;
    Ok(Sealed { is_published: false, kept_until: description.kept_until })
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

pub enum Removed {
    Nothing,
    Unreadable,
    Table(Box<Description>),
}

impl Removed {
    pub fn description(&self) -> Option<&Description> {
        if let Self::Table(description) = self { Some(description) } else { None }
    }
}

pub type Withdrawn = Vec<(Files, io::Result<Removed>)>;

pub struct Withdrawal {
    pub tables: Vec<Files>,
    pub fsync: bool,
}

impl sealed::Sealed for Withdrawal {}

impl Task for Withdrawal {
    type Output = Withdrawn;

    fn run(self) -> Withdrawn {
        withdraw(self.tables, self.fsync)
    }
}

/// Removes descriptions for good, so that no power cut brings one back beside shrunken files.
pub fn withdraw(tables: Vec<Files>, fsync: bool) -> Withdrawn {
    let remove = |files: Files| {
        let found = read(&files).map_or(Removed::Unreadable, |table| Removed::Table(table.into()));
        let removed = files.remove_description();
        (files, removed.map(|existed| if existed { found } else { Removed::Nothing }))
    };
    let (removed, mut syncs) = (Vec::from_iter(tables.into_iter().map(remove)), Syncs::new(fsync));
    // A description that did come back would only be refused.
    removed.iter().for_each(|(files, _)| _ = syncs.sync(&files.directory));
    removed
}
