//! The trash: the renamed files of reaped graves, in their tablespace's `pgsql_tmp`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use disk::shrinking::Shrinking;
use disk::trash::{TrashName, file_name, parse_name};
use disk::{freeing, links};
use graveyard::grave::Grave;

use crate::monitoring::stats::{self, Counter};
use crate::pg::Locator;
use crate::pg::storage::smgr;
use crate::pg::utils::process;

/// Frees a grave's renamed files at once.
pub fn free(mut grave: Grave) {
    let mut shrinking = Shrinking::default();
    shrinking.cut(&smgr::temp_directory(grave.locator.tablespace), &mut grave, u64::MAX);
    report(shrinking);
}

pub fn report(shrinking: Shrinking) {
    Counter::BytesFreed.add(shrinking.freed);
    shrinking.failures.into_iter().for_each(stats::warn_of_failure);
}

pub fn is_ours(name: &OsStr) -> bool {
    parse_name(name).is_some() || links::is_spare_link(name)
}

/// Removes all that lazy_drop has in a tablespace's `pgsql_tmp`, at once.
pub fn empty(tablespace: u32) {
    let mut shrinking = Shrinking::default();
    for entry in entries(tablespace) {
        if parse_name(&entry.file_name()).is_some() {
            shrinking.free_file(entry.path());
        }
    }
    report(shrinking);
    remove_spare_links(tablespace);
}

/// A spare link may lead to a live file, so it is unlinked and never truncated (invariant 9). If
/// its DROP DATABASE is still running, core frees that file at once.
pub fn remove_spare_links(tablespace: u32) {
    for entry in entries(tablespace).filter(|entry| links::is_spare_link(&entry.file_name())) {
        _ = fs::remove_file(entry.path());
    }
}

fn entries(tablespace: u32) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(smgr::temp_directory(tablespace)).into_iter().flatten().flatten()
}

/// The graves that the files in one tablespace belong to.
pub fn find_in(tablespace: u32) -> Vec<Grave> {
    let mut graves = BTreeMap::new();
    for entry in entries(tablespace) {
        let Some(TrashName { database, number, dropped_at, file }) = parse_name(&entry.file_name())
        else {
            continue;
        };
        let Ok(stat) = entry.metadata() else { continue };
        let grave = graves.entry((dropped_at, database, number)).or_insert_with(|| {
            let age = process::timestamp().saturating_sub(dropped_at).max(0) as u64;
            let born = process::now().saturating_sub(Duration::from_micros(age));
            let locator = Locator { tablespace, database, number };
            let device = stat.dev();
            Grave { locator, dropped_at, born, device, first_file: file, ..Grave::default() }
        });
        grave.bytes += stat.len();
        grave.first_file = grave.first_file.min(file);
        grave.renamed = grave.renamed.max(file.saturating_add(1));
    }
    for grave in graves.values_mut() {
        let first = smgr::temp_directory(tablespace).join(file_name(grave, grave.first_file));
        grave.hole = freeing::hole_at_front(&first);
        grave.bytes = grave.bytes.saturating_sub(grave.hole);
    }
    graves.into_values().collect()
}
