//! Where kept tables lie: `pgsql_tmp_kept/pgsql_tmp` in their tablespace. Backup tools skip one name
//! or the other, and `RemovePgTempFiles` enters neither.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use disk::kept::files::Files;
use disk::kept::listing::{self, Found};
use disk::links;
use disk::trash::file_name;
use graveyard::grave::Grave;
use graveyard::keeping::table::Table;
use memory::OutOfMemory;

use crate::events::event::Event;
use crate::monitoring::label::Label;
use crate::monitoring::stats::warn_of_error;
use crate::pg::Locator;
use crate::pg::storage::shmem::Region;
use crate::pg::storage::smgr;
use crate::pg::utils::elog::Report;
use crate::pg::utils::local::Local;
use crate::pg::utils::process;
use crate::storage::{files, shared, trash};

pub const NAME: &str = "pgsql_tmp_kept";

struct Ids {
    next: AtomicU64,
    /// An unpublished table with a lower id may lack pages. At first these are the tables from before
    /// the server's last start or crash. Tablespaces share the places, by the remainder of their OID.
    first_whole: [AtomicU64; 64],
}

static IDS: Region<Ids> = Region::new(c"lazy_drop undo", || 0);

/// The last tablespace in which this backend found that it can link its database's files.
static LINKABLE: Local<Option<u32>> = Local::new(None);

#[inline(always)]
pub fn on(event: Event) {
    match event {
        Event::SharedMemoryRequested => IDS.request(),
        Event::SharedMemoryCreated => IDS.create(|_| {
            let folders = smgr::tablespaces().into_iter().map(directory);
            let highest = folders.filter_map(|folder| listing::highest_id(&folder)).max();
            // The clock keeps the id of a table that is gone from soon meaning another.
            let seconds = process::timestamp().max(0) as u64 / 1_000_000;
            let first = seconds.max(highest.unwrap_or(0) + 1);
            Ids { next: first.into(), first_whole: std::array::from_fn(|_| first.into()) }
        }),
        _ => {}
    }
}

pub fn new_id() -> u64 {
    IDS.get().next.fetch_add(1, SeqCst)
}

fn first_whole(tablespace: u32) -> &'static AtomicU64 {
    let places = &IDS.get().first_whole;
    &places[tablespace as usize % places.len()]
}

/// False if a crash or a failed write may have cost an unpublished table some of its pages.
pub fn may_be_published(table: Table) -> bool {
    table.id >= first_whole(table.tablespace).load(SeqCst)
}

/// For a table that lacks a page, and whose description cannot be removed. It also bars the older
/// unpublished tables in that folder, whose descriptions could not be renamed either.
pub fn bar_from_publication(table: Table) {
    first_whole(table.tablespace).fetch_max(table.id + 1, SeqCst);
}

pub fn directory(tablespace: u32) -> PathBuf {
    smgr::temp_directory(tablespace).with_file_name(NAME).join("pgsql_tmp")
}

pub fn files(tablespace: u32, database: u32, id: u64) -> Files {
    Files { tablespace, database, id, directory: directory(tablespace) }
}

pub fn files_of(table: Table) -> Files {
    files(table.tablespace, table.database, table.id)
}

/// The file system of a table's folder, or 0 if that is gone.
pub fn device(files: &Files) -> u64 {
    fs::metadata(&files.directory).map_or(0, |directory| directory.dev())
}

/// Tries what the worker will do after the commit, when no one could tell the client any more. Fails
/// with the reason why the table cannot be kept.
pub fn check_linkable(heap: Locator, files: &Files) -> Result<(), String> {
    if LINKABLE.with(|known| *known) == Some(heap.tablespace) {
        return Ok(());
    }
    if !links::can_link(&smgr::path(heap), &files.directory) {
        return Err(format!("its files cannot be linked into \"{}\"", files.directory.display()));
    }
    LINKABLE.with(|known| *known = Some(heap.tablespace));
    Ok(())
}

/// Leaves the segments of a table whose description is gone to the worker. They are looked for by
/// their numbers: up to `segment_limit`, and from there on until one is missing.
pub fn move_to_trash(files: &Files, segment_limit: u16, label: Label) {
    // No other process can be at the same microsecond and the same table.
    let number = files.id as u32;
    let locator = Locator { tablespace: files.tablespace, database: files.database, number };
    let (mut grave, trash) = (files::grave_of(locator), smgr::temp_directory(files.tablespace));
    for is_toast in [false, true] {
        let count = files.segments(is_toast).count().max(segment_limit.into());
        // From the last, so that an interruption leaves no gap.
        for segment in (0..count).rev().map(|number| files.segment(is_toast, number)) {
            let moved = move_segment(&segment, &trash, &mut grave);
            match moved.or_else(|_| fs::remove_file(&segment)) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    warn_of_error(Report::for_file("remove file", &segment, &error))
                }
                _ => {}
            }
        }
    }
    if grave.renamed > 0 {
        shared::admit_reaped(&[grave], label).into_iter().for_each(trash::free);
    }
}

fn move_segment(segment: &Path, trash: &Path, grave: &mut Grave) -> io::Result<()> {
    let file = fs::metadata(segment)?;
    // Only for a segment that is still there: DROP TABLESPACE may just have removed this folder.
    if grave.renamed == 0 {
        _ = fs::create_dir(trash);
    }
    fs::rename(segment, trash.join(file_name(grave, grave.renamed)))?;
    grave.bytes += file.len();
    grave.renamed += 1;
    grave.device = file.dev();
    Ok(())
}

/// In the order of their ids.
pub fn find_in(tablespaces: &[u32]) -> Result<Vec<Found>, OutOfMemory> {
    let mut all = Vec::new();
    for &tablespace in tablespaces {
        listing::find(&directory(tablespace), tablespace, &mut all)?;
    }
    all.sort_unstable_by_key(|found| found.table.id);
    Ok(all)
}

pub fn find_all() -> Result<Vec<Found>, OutOfMemory> {
    find_in(&smgr::tablespaces())
}

pub fn kept_bytes(tablespace: u32) -> u64 {
    // pg_global has no kept tables, and shares its folder for temporary files.
    if tablespace == smgr::GLOBAL_TABLESPACE { 0 } else { listing::bytes(&directory(tablespace)) }
}
