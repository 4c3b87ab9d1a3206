//! Making a table's files durable, and only then its description.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::Duration;

use graveyard::{Lsn, MB};
use kept::description::{Proof, Seal, Segment};
use kept::format;

use super::extension;
use super::files::Files;
use super::syncs::Syncs;
use crate::threads::{Task, sealed};

pub const LONGEST_KEEP_FOR: Duration = Duration::from_hours(7 * 24);

/// Reading a larger table only for its checksum would be noticed, and would hold up a shutdown.
const MOST_CHECKSUMMED: u64 = 256 * MB;

pub struct Publication {
    pub tables: Vec<Candidate>,
    /// The timeline, and how far its WAL is flushed.
    pub flushed: (u32, Lsn),
    pub fsync: bool,
}

pub struct Candidate {
    pub files: Files,
    /// Where its segments were before they were put aside.
    pub database_directory: PathBuf,
    /// False if it may lack pages. That does not matter if it is published already.
    pub is_whole: bool,
}

pub enum Outcome {
    Published {
        kept_until: i64,
    },
    /// Nothing is wrong with the table, and a later try may succeed.
    Postponed(io::Error),
    Failed(io::Error),
}

/// A table on its way through the steps, which all tables take together to share their syncs.
struct Progress {
    table: Candidate,
    outcome: Outcome,
    was_published: bool,
}

impl sealed::Sealed for Publication {}

impl Task for Publication {
    type Output = Vec<(Files, Outcome)>;

    fn run(mut self) -> Self::Output {
        let tables = std::mem::take(&mut self.tables);
        let mut all: Vec<_> = tables.into_iter().map(|table| self.begin(table)).collect();

        // Replay truncates whatever the old names point to. The kept folder may be new.
        let mut syncs = Syncs::new(self.fsync);
        take_step(&mut all, |Candidate { files, database_directory, .. }| {
            files.directory.ancestors().take(3).try_for_each(|directory| syncs.sync(directory))?;
            syncs.sync(database_directory)?;
            fs::rename(files.unpublished(), files.published())
        });
        let mut syncs = Syncs::new(self.fsync);
        take_step(&mut all, |table| syncs.sync(&table.files.directory));
        all.into_iter().map(|progress| (progress.table.files, progress.outcome)).collect()
    }
}

/// For each table that is being published now, and has got this far.
fn take_step(all: &mut [Progress], mut step: impl FnMut(&Candidate) -> io::Result<()>) {
    for progress in all {
        if !progress.was_published
            && matches!(progress.outcome, Outcome::Published { .. })
            && let Err(error) = step(&progress.table)
        {
            progress.outcome = outcome_of(error);
        }
    }
}

/// Only a lack of memory or of descriptors is worth another try. A second `fsync` would succeed even if
/// the first has lost the data.
fn outcome_of(error: io::Error) -> Outcome {
    let is_passing = error.kind() == ErrorKind::OutOfMemory
        || matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE));
    if is_passing { Outcome::Postponed(error) } else { Outcome::Failed(error) }
}

impl Publication {
    fn begin(&self, table: Candidate) -> Progress {
        let published = fs::metadata(table.files.published());
        let was_published = published.is_ok();
        let outcome = match published {
            Ok(file) => Outcome::Published { kept_until: as_published(&table.files, &file) },
            Err(error) if error.kind() != ErrorKind::NotFound => Outcome::Postponed(error),
            Err(_) if !table.is_whole => Outcome::Failed(io::Error::other("it may lack pages")),
            Err(_) => match self.seal(&table.files) {
                Ok(kept_until) => Outcome::Published { kept_until },
                Err(error) => outcome_of(error),
            },
        };
        Progress { table, outcome, was_published }
    }

    /// Syncs the segments, and adds their sizes and checksums to the description. Returns `kept_until`.
    fn seal(&self, files: &Files) -> io::Result<i64> {
        let (bytes, _) = files.read_description()?;
        let damaged = |why: kept::Unreadable| io::Error::other(why.to_string());
        let (description, end) = format::head(&bytes).map_err(damaged)?;
        let with_checksum = description.bytes() <= MOST_CHECKSUMMED;
        let seal_heap = |is_toast| {
            let paths = files.segments(is_toast).map(|(path, _)| path);
            paths
                .map(|path| segment(File::open(path)?, with_checksum, self.fsync))
                .collect::<io::Result<_>>()
        };
        let (timeline, lsn) = self.flushed;
        let seal = Seal { timeline, lsn, heap: seal_heap(false)?, toast: seal_heap(true)? };
        if !seal.covers(&description) {
            return Err(io::Error::other(
                "its files do not have the size that they had at the drop",
            ));
        }
        let seal = format::end(&seal).map_err(|_| ErrorKind::OutOfMemory)?;
        let file = File::options().write(true).open(files.unpublished())?;
        // An earlier worker may have got as far as the seal.
        file.set_len(end as u64)?;
        file.write_all_at(&seal, end as u64)?;
        if self.fsync {
            file.sync_all()?;
        }
        _ = fs::remove_file(files.empty());
        Ok(description.kept_until)
    }
}

/// The `kept_until` of a table that was published before. One that this version cannot read may be a
/// later version's, or the error may pass, so it stays for as long as it could have been meant to.
fn as_published(files: &Files, file: &fs::Metadata) -> i64 {
    /// From 1970 to 2000, in microseconds.
    const POSTGRES_EPOCH: i64 = 946_684_800_000_000;
    let latest = modified(file) / 1000 - POSTGRES_EPOCH + LONGEST_KEEP_FOR.as_micros() as i64;
    let description = files.read_head().ok().and_then(|head| head.description);
    let described = description.map_or(latest, |description| description.kept_until);
    // The extensions are read again before the table expires.
    extension::kept_until(files, described).unwrap_or(described)
}

fn segment(mut file: File, with_checksum: bool, fsync: bool) -> io::Result<Segment> {
    const READ_SIZE: usize = 1 << 16;
    if fsync {
        file.sync_all()?;
    }
    let stat = file.metadata()?;
    if !with_checksum {
        return Ok(Segment { bytes: stat.len(), proof: Proof::Modified(modified(&stat)) });
    }
    let (mut hasher, mut buffer) = (crc32fast::Hasher::new(), [0; READ_SIZE]);
    while let read @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..read]);
    }
    Ok(Segment { bytes: stat.len(), proof: Proof::Crc32(hasher.finalize()) })
}

/// In nanoseconds since 1970.
pub fn modified(file: &fs::Metadata) -> i64 {
    file.mtime().saturating_mul(1_000_000_000).saturating_add(file.mtime_nsec())
}
