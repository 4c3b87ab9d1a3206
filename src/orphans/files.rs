//! The relation files in this database's directories and in `global/`.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::pg::Locator;
use crate::pg::storage::smgr::{self, FORK_SUFFIXES, GLOBAL_TABLESPACE};
use crate::pg::utils::elog::Report;
use crate::pg::utils::{miscinit, process};

/// A name as `GetRelationPath` and md.c make it: `[t<backend>_]<number>[_<fork>][.<segment>]`.
/// Sorting by these fields, in this order, puts each relation's files together, its first in front.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileName {
    pub number: u32,
    pub tablespace: u32,
    /// The backend that owns it, if it is a temporary relation's.
    pub backend: Option<u32>,
    /// An index into `FORK_SUFFIXES`.
    pub fork: usize,
    pub segment: u32,
}

impl FileName {
    /// None for any name that PostgreSQL would not have written in just this way, such as `16384.bak`
    /// or `016384`.
    fn parse(tablespace: u32, text: &str) -> Option<Self> {
        let (backend, rest) = match text.strip_prefix('t') {
            Some(rest) => {
                let (backend, rest) = rest.split_once('_')?;
                (Some(backend.parse().ok()?), rest)
            }
            None => (None, text),
        };
        let (rest, segment) = rest.split_once('.').unwrap_or((rest, "0"));
        let (number, suffix) = rest.split_at(rest.find('_').unwrap_or(rest.len()));
        let name = Self {
            number: number.parse().ok()?,
            tablespace,
            backend,
            fork: FORK_SUFFIXES.iter().position(|known| *known == suffix)?,
            segment: segment.parse().ok()?,
        };
        (name.number != 0 && name.text() == text).then_some(name)
    }

    fn text(self) -> String {
        let prefix = self.backend.map_or(String::new(), |backend| format!("t{backend}_"));
        let segment = if self.segment == 0 { String::new() } else { format!(".{}", self.segment) };
        format!("{prefix}{}{}{segment}", self.number, FORK_SUFFIXES[self.fork])
    }

    /// Relative to the data directory.
    pub fn path(self) -> PathBuf {
        smgr::directory(self.locator()).join(self.text())
    }

    pub fn locator(self) -> Locator {
        locator(self.tablespace, self.number)
    }

    /// The first segment of the same relation's main fork.
    pub fn first_segment(self) -> Self {
        Self { fork: 0, segment: 0, ..self }
    }
}

/// Storage of this database, or shared storage if the tablespace is `pg_global`.
pub fn locator(tablespace: u32, number: u32) -> Locator {
    let database = if tablespace == GLOBAL_TABLESPACE { 0 } else { miscinit::database() };
    Locator { tablespace, database, number }
}

/// What `stat` says of a file. It differs once the file has been written, truncated or replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileState {
    pub bytes: u64,
    pub links: u64,
    /// As a `timestamptz`.
    pub modified_at: i64,
    inode: u64,
    ctime_seconds: i64,
    ctime_nanoseconds: i64,
}

impl FileState {
    /// None if there is no regular file of that name.
    pub fn read(path: &Path) -> Result<Option<Self>, Report> {
        let found = unless_missing(fs::symlink_metadata(path), "stat file", path)?;
        Ok(found.filter(Metadata::is_file).map(|file| Self {
            bytes: file.len(),
            links: file.nlink(),
            modified_at: modified_at(&file),
            inode: file.ino(),
            ctime_seconds: file.ctime(),
            ctime_nanoseconds: file.ctime_nsec(),
        }))
    }
}

fn modified_at(file: &Metadata) -> i64 {
    // SAFETY: the function only does arithmetic.
    let whole_seconds = unsafe { pgrx::pg_sys::time_t_to_timestamptz(file.mtime()) };
    whole_seconds + file.mtime_nsec() / 1000
}

/// Visits the files whose number is wanted.
pub fn for_each(
    is_wanted: impl Fn(u32) -> bool,
    mut visit: impl FnMut(FileName, FileState),
) -> Result<(), Report> {
    for tablespace in smgr::tablespaces().into_iter().chain([GLOBAL_TABLESPACE]) {
        let directory = smgr::directory(locator(tablespace, 0));
        let entries = unless_missing(fs::read_dir(&directory), "open directory", &directory)?;
        for entry in entries.into_iter().flatten() {
            process::check_for_interrupts();
            let entry =
                entry.map_err(|error| Report::for_file("read directory", &directory, &error))?;
            let name =
                entry.file_name().to_str().and_then(|text| FileName::parse(tablespace, text));
            if let Some(name) = name.filter(|name| is_wanted(name.number))
                && let Some(state) = FileState::read(&entry.path())?
            {
                visit(name, state);
            }
        }
    }
    Ok(())
}

/// Files come and go while they are listed, and a database has no directory in most tablespaces.
pub fn unless_missing<T>(
    result: io::Result<T>,
    action: &str,
    path: &Path,
) -> Result<Option<T>, Report> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Report::for_file(action, path, &error)),
    }
}
