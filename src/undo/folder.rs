//! Where kept tables lie: `pgsql_tmp_kept/pgsql_tmp` in their tablespace. Backup tools skip one name
//! or the other, and `RemovePgTempFiles` enters neither.
//!
//! A table's files are named `DATABASE.ID.` and then `new` for its description until it is published,
//! `table` from then on, and `heap.N` and `toast.N` for its segments.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use graveyard::grave::Grave;
use kept::format::LONGEST_FILE;

use crate::event::Event;
use crate::label::Label;
use crate::pg::report::Report;
use crate::pg::shmem::Region;
use crate::pg::{Locator, process, smgr};
use crate::shared;
use crate::stats::warn_of_error;
use crate::storage::shrinking::file_name;
use crate::storage::{files, trash};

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

/// The names of one table's files. A thread may use all of its methods that do not say otherwise.
#[derive(Clone)]
pub struct Files {
    pub tablespace: u32,
    pub database: u32,
    pub id: u64,
    pub directory: PathBuf,
}

impl Files {
    /// Calls into core.
    pub fn new(tablespace: u32, database: u32, id: u64) -> Self {
        Self { tablespace, database, id, directory: directory(tablespace) }
    }

    pub fn path(&self, suffix: &str) -> PathBuf {
        self.directory.join(format!("{}.{}.{suffix}", self.database, self.id))
    }

    pub fn unpublished(&self) -> PathBuf {
        self.path("new")
    }

    pub fn published(&self) -> PathBuf {
        self.path("table")
    }

    pub fn segment(&self, is_toast: bool, number: usize) -> PathBuf {
        self.path(&format!("{}.{number}", if is_toast { "toast" } else { "heap" }))
    }

    pub fn segments(&self, is_toast: bool) -> impl Iterator<Item = (PathBuf, fs::Metadata)> {
        let paths = (0..).map(move |number| self.segment(is_toast, number));
        paths.map_while(|path| fs::metadata(&path).ok().map(|file| (path, file)))
    }

    /// The description's file, and whether it is published. It is looked for in the order in which
    /// it is renamed, so that it cannot be missed.
    pub fn read_description(&self) -> io::Result<(Vec<u8>, bool)> {
        match read(&self.unpublished()) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Ok((read(&self.published())?, true))
            }
            result => Ok((result?, false)),
        }
    }

    /// Ends the keeping. Returns whether there was a description.
    pub fn remove_description(&self) -> io::Result<bool> {
        let remove = |path| match fs::remove_file(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            result => result.map(|()| true),
        };
        Ok(remove(self.unpublished())? | remove(self.published())?)
    }

    /// Calls into core. A crash lost the buffers of an older table that is not published.
    pub fn is_from_this_run(&self) -> bool {
        self.id >= COUNTERS.get().first_id
    }

    /// Calls into core. Leaves the segments of a table whose description is gone to the worker.
    pub fn move_to_trash(&self, segments: &[PathBuf], label: Label) {
        let locator = Locator { tablespace: self.tablespace, database: self.database, number: 0 };
        let (mut grave, trash) = (files::grave_of(locator), smgr::temp_directory(self.tablespace));
        // No other process can be at the same microsecond and the same table.
        grave.locator.number = self.id as u32;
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
            shared::admit_reaped(&[grave], &[label]).into_iter().for_each(trash::free);
        }
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open_regular(path)?.take(LONGEST_FILE as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Opening a pipe would never end.
pub fn open_regular(path: &Path) -> io::Result<File> {
    match fs::metadata(path)?.is_file() {
        true => File::open(path),
        false => Err(io::Error::other("it is not a regular file")),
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
