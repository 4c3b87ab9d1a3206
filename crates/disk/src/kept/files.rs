//! A kept table's files. Their names are `DATABASE.ID.` and then:
//!
//! - `new` for its description until it is published, and `table` from then on;
//! - `heap.N` and `toast.N` for its segments;
//! - `until` for the times that `keep_longer` has set;
//! - `undone` for the id of the last transaction that has tried to undo its drop;
//! - `empty` for a short while, as it is put aside.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use graveyard::keeping::table::{Size, Table};
use kept::description::Description;
use kept::format::{self, LONGEST_FILE};

/// So much of a description's file holds all but its columns.
const USUALLY_ENOUGH: usize = 8192;

/// The names of one table's files.
#[derive(Clone)]
pub struct Files {
    pub tablespace: u32,
    pub database: u32,
    pub id: u64,
    pub directory: PathBuf,
}

/// What the start of a description's file says.
pub struct Head {
    /// None if it is damaged, or in a later version's format.
    pub description: Option<Description>,
    pub is_published: bool,
}

impl Files {
    pub fn table(&self) -> Table {
        Table { id: self.id, tablespace: self.tablespace, database: self.database }
    }

    fn path(&self, suffix: &str) -> PathBuf {
        self.directory.join(format!("{}.{}.{suffix}", self.database, self.id))
    }

    pub fn unpublished(&self) -> PathBuf {
        self.path("new")
    }

    pub fn published(&self) -> PathBuf {
        self.path("table")
    }

    pub fn extensions(&self) -> PathBuf {
        self.path("until")
    }

    pub fn undone(&self) -> PathBuf {
        self.path("undone")
    }

    /// The empty file that is about to replace a segment under its old name. It also shows that a
    /// table without segments has been put aside.
    pub fn empty(&self) -> PathBuf {
        self.path("empty")
    }

    pub fn segment(&self, is_toast: bool, number: usize) -> PathBuf {
        self.path(&format!("{}.{number}", if is_toast { "toast" } else { "heap" }))
    }

    pub fn segments(&self, is_toast: bool) -> impl Iterator<Item = (PathBuf, fs::Metadata)> {
        let paths = (0..).map(move |number| self.segment(is_toast, number));
        paths.map_while(|path| fs::metadata(&path).ok().map(|file| (path, file)))
    }

    /// That of the segments and the description.
    pub fn size(&self) -> Size {
        let description =
            fs::metadata(self.unpublished()).or_else(|_| fs::metadata(self.published()));
        let segments = self.segments(false).chain(self.segments(true)).map(|(_, file)| file);
        let sizes = segments.chain(description).map(|file| Size { bytes: file.len(), files: 1 });
        sizes.fold(Size::default(), |sum, size| sum + size)
    }

    /// Whether it is certain that the table has no description. Like the next, it looks in the order in
    /// which the file is renamed, so that it cannot miss it.
    pub fn is_withdrawn(&self) -> bool {
        let is_missing = |path| fs::exists(path).is_ok_and(|exists| !exists);
        is_missing(self.unpublished()) && is_missing(self.published())
    }

    /// The description's whole file, and whether it is published.
    pub fn read_description(&self) -> io::Result<(Vec<u8>, bool)> {
        self.read_start(LONGEST_FILE + 1)
    }

    /// Reads no more of the file than it must: the columns can take megabytes.
    pub fn read_head(&self) -> io::Result<Head> {
        let (mut bytes, mut is_published) = self.read_start(USUALLY_ENOUGH)?;
        let mut description = format::description(&bytes).ok();
        if description.is_none() && bytes.len() == USUALLY_ENOUGH {
            (bytes, is_published) = self.read_description()?;
            description = format::description(&bytes).ok();
        }
        Ok(Head { description, is_published })
    }

    fn read_start(&self, limit: usize) -> io::Result<(Vec<u8>, bool)> {
        match read(&self.unpublished(), limit) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Ok((read(&self.published(), limit)?, true))
            }
            result => Ok((result?, false)),
        }
    }

    /// Ends the keeping. Returns whether there was a description.
    pub fn remove_description(&self) -> io::Result<bool> {
        Ok(remove(&self.unpublished())? | remove(&self.published())?)
    }

    /// All that is neither a description nor a segment. The next worker tries again if it fails.
    pub fn remove_side_files(&self) {
        for path in [self.extensions(), self.undone(), self.empty()] {
            _ = fs::remove_file(path);
        }
    }
}

fn remove(path: &Path) -> io::Result<bool> {
    match fs::remove_file(path) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error),
    }
}

fn read(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let (file, mut bytes) = (open_regular(path)?, Vec::new());
    let length = file.metadata()?.len().min(limit as u64);
    if length > USUALLY_ENOUGH as u64 {
        memory::try_reserve(|| bytes.try_reserve_exact(length as usize))
            .map_err(|_| ErrorKind::OutOfMemory)?;
    }
    bytes.reserve_exact(length as usize);
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Opening a pipe would never end.
pub fn open_regular(path: &Path) -> io::Result<File> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(path)
}
