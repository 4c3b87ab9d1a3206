//! A kept table's files are named `DATABASE.ID.` and then `new` for its description until it is published,
//! `table` from then on, and `heap.N` and `toast.N` for its segments.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use kept::format::LONGEST_FILE;

/// The names of one table's files.
#[derive(Clone)]
pub struct Files {
    pub tablespace: u32,
    pub database: u32,
    pub id: u64,
    pub directory: PathBuf,
}

impl Files {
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
