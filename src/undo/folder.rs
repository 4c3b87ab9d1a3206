//! Where kept tables lie: `pgsql_tmp_kept/pgsql_tmp` in their tablespace. Backup tools skip one name
//! or the other, and `RemovePgTempFiles` enters neither.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use disk::kept::files::Files;
use disk::trash::file_name;
use graveyard::grave::Grave;

use crate::events::event::Event;
use crate::monitoring::label::Label;
use crate::monitoring::stats::warn_of_error;
use crate::pg::Locator;
use crate::pg::storage::shmem::Region;
use crate::pg::storage::smgr;
use crate::pg::utils::elog::Report;
use crate::pg::utils::process;
use crate::storage::{files, shared, trash};

pub const NAME: &str = "pgsql_tmp_kept";

struct Counters {
    /// Ids below this were given out before the server's last start or crash.
    first_id: u64,
    next_id: AtomicU64,
    /// Rises when anyone but the worker has removed a table.
    purges: AtomicU64,
}

static COUNTERS: Region<Counters> = Region::new(c"lazy_drop undo", || 0);

#[inline(always)]
pub fn on(event: Event) {
    match event {
        Event::SharedMemoryRequested => COUNTERS.request(),
        Event::SharedMemoryCreated => COUNTERS.create(|_| {
            // The clock keeps the id of a table that is gone from soon meaning another.
            let after_last = find_all().into_iter().map(|found| found.files.id + 1).max();
            let first_id =
                after_last.unwrap_or(1).max(process::timestamp().max(0) as u64 / 1_000_000);
            Counters { first_id, next_id: first_id.into(), purges: 0.into() }
        }),
        _ => {}
    }
}

pub fn new_id() -> u64 {
    COUNTERS.get().next_id.fetch_add(1, SeqCst)
}

pub fn purges() -> &'static AtomicU64 {
    &COUNTERS.get().purges
}

pub fn directory(tablespace: u32) -> PathBuf {
    smgr::temp_directory(tablespace).with_file_name(NAME).join("pgsql_tmp")
}

pub fn files(tablespace: u32, database: u32, id: u64) -> Files {
    Files { tablespace, database, id, directory: directory(tablespace) }
}

/// A crash lost the buffers of an older table that is not published.
pub fn is_from_this_run(files: &Files) -> bool {
    files.id >= COUNTERS.get().first_id
}

/// Leaves the segments of a table whose description is gone to the worker.
pub fn move_to_trash(files: &Files, segments: &[PathBuf], label: Label) {
    let locator = Locator { tablespace: files.tablespace, database: files.database, number: 0 };
    let (mut grave, trash) = (files::grave_of(locator), smgr::temp_directory(files.tablespace));
    // No other process can be at the same microsecond and the same table.
    grave.locator.number = files.id as u32;
    _ = fs::create_dir(&trash);
    for segment in segments {
        let moved = fs::metadata(segment).and_then(|file| {
            fs::rename(segment, trash.join(file_name(&grave, grave.renamed)))?;
            let (bytes, renamed) = (grave.bytes + file.len(), grave.renamed + 1);
            Ok(Grave { bytes, renamed, device: file.dev(), ..grave })
        });
        match moved.or_else(|_| fs::remove_file(segment).map(|()| grave)) {
            Ok(more) => grave = more,
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => warn_of_error(Report::for_file("remove file", segment, &error)),
        }
    }
    if grave.renamed > 0 {
        shared::admit_reaped(&[grave], label).into_iter().for_each(trash::free);
    }
}

/// What the folder holds of one table.
pub struct Found {
    pub files: Files,
    pub is_published: bool,
    pub is_described: bool,
    pub segments: Vec<PathBuf>,
}

pub fn find_in(tablespace: u32) -> Vec<Found> {
    let (mut tables, directory) = (BTreeMap::new(), directory(tablespace));
    // One listing can miss both names of a description that is being published. Two cannot.
    let entries = (0..2).filter_map(|_| fs::read_dir(&directory).ok()).flatten().flatten();
    let names: BTreeSet<_> = entries.filter_map(|one| one.file_name().into_string().ok()).collect();
    for name in names {
        let [database, id, suffix] = name.splitn(3, '.').collect::<Vec<_>>()[..] else { continue };
        let (Ok(database), Ok(id @ 1..=MOST_ID)) = (database.parse(), id.parse()) else { continue };
        let found = tables.entry((id, database)).or_insert_with(|| Found {
            files: Files { tablespace, database, id, directory: directory.clone() },
            is_published: false,
            is_described: false,
            segments: Vec::new(),
        });
        match suffix {
            "table" => (found.is_published, found.is_described) = (true, true),
            "new" => found.is_described = true,
            _ => found.segments.push(directory.join(&name)),
        }
    }
    tables.into_values().collect()
}

/// Ids are shown as `bigint`.
const MOST_ID: u64 = 1 << 62;

pub fn find_all() -> Vec<Found> {
    smgr::tablespaces().into_iter().flat_map(find_in).collect()
}

pub fn kept_bytes(tablespace: u32) -> u64 {
    // pg_global has no kept tables, and shares its folder for temporary files.
    let tables = (tablespace != smgr::GLOBAL_TABLESPACE).then(|| find_in(tablespace));
    let segments = tables.into_iter().flatten().flat_map(|found| found.segments);
    segments.filter_map(|path| fs::metadata(path).ok()).map(|file| file.len()).sum()
}
