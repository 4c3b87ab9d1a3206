//! What a folder of kept tables holds, by the names of its files.

use std::collections::HashMap;
use std::fs::{self, DirEntry};
use std::path::Path;

use graveyard::keeping::table::Table;
use memory::{OutOfMemory, TryPush};

use crate::links;

/// Ids are shown as `bigint`.
const MOST_ID: u64 = 1 << 62;

/// What the folder holds of one table.
#[derive(Clone, Copy, Default)]
pub struct Found {
    pub table: Table,
    pub is_published: bool,
    pub is_described: bool,
    /// Its drop has committed, and the moving of its files has begun.
    pub is_put_aside: bool,
    /// All of its segments have lower numbers.
    pub segment_limit: u16,
}

struct FileName {
    database: u32,
    id: u64,
    suffix: String,
}

fn parse(entry: &DirEntry) -> Option<FileName> {
    let name = entry.file_name().into_string().ok()?;
    let (database, rest) = name.split_once('.')?;
    let (id, suffix) = rest.split_once('.')?;
    let id = id.parse().ok().filter(|id| (1..=MOST_ID).contains(id))?;
    Some(FileName { database: database.parse().ok()?, id, suffix: suffix.into() })
}

/// A folder that cannot be read seems empty, so no listing proves that a table is gone.
fn entries(directory: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(directory).into_iter().flatten().map_while(Result::ok)
}

/// Adds the tables in the folder of `tablespace` to `all`.
pub fn find(directory: &Path, tablespace: u32, all: &mut Vec<Found>) -> Result<(), OutOfMemory> {
    let mut tables = HashMap::new();
    // One listing can miss both names of a description that is being published. Two cannot.
    for entry in (0..2).flat_map(|_| entries(directory)) {
        let Some(FileName { database, id, suffix }) = parse(&entry) else { continue };
        let table = Table { id, tablespace, database };
        memory::try_reserve(|| tables.try_reserve(1))?;
        let found = tables.entry((id, database)).or_insert(Found { table, ..Found::default() });
        match suffix.split_once('.').unwrap_or((&suffix, "")) {
            ("table", "") => (found.is_published, found.is_described) = (true, true),
            ("new", "") => found.is_described = true,
            ("empty", "") => found.is_put_aside = true,
            ("heap" | "toast", number) => {
                let limit = number.parse().map_or(0, |number: u16| number.saturating_add(1));
                (found.is_put_aside, found.segment_limit) = (true, found.segment_limit.max(limit));
            }
            _ => {}
        }
    }
    all.try_extend(tables.into_values())
}

/// A backend that crashed while it tried whether it can link a file has left one of these.
pub fn remove_spare_links(directory: &Path) {
    for entry in entries(directory).filter(|entry| links::is_spare_link(&entry.file_name())) {
        _ = fs::remove_file(entry.path());
    }
}

pub fn is_empty(directory: &Path) -> bool {
    entries(directory).next().is_none()
}

pub fn highest_id(directory: &Path) -> Option<u64> {
    entries(directory).filter_map(|entry| parse(&entry)).map(|name| name.id).max()
}

/// The size of all files, descriptions included.
pub fn bytes(directory: &Path) -> u64 {
    entries(directory).filter_map(|entry| entry.metadata().ok()).map(|file| file.len()).sum()
}
