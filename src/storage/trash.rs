//! The trash: the renamed files of reaped graves.
//!
//! They lie in their tablespace's `pgsql_tmp` under names that begin with `pgsql_tmp`, so backups
//! skip them and the postmaster removes them when it starts. No one depends on them or their names.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use graveyard::grave::Grave;

use super::shrinking::{PREFIX, Shrinking};
use crate::pg::{Locator, process, smgr};

/// The database, the file number, `dropped_at`, and the number of the file.
fn parse_name(name: &str) -> Option<(u32, u32, i64, u32)> {
    let parts: Vec<_> = name.strip_prefix(PREFIX)?.split('.').collect();
    let [database, number, dropped_at, file] = parts[..] else { return None };
    Some((
        database.parse().ok()?,
        number.parse().ok()?,
        dropped_at.parse().ok()?,
        file.parse().ok()?,
    ))
}

pub fn is_ours(name: &OsStr) -> bool {
    name.to_str().and_then(parse_name).is_some()
}

/// Frees a grave's renamed files at once.
pub fn free(mut grave: Grave) {
    let mut shrinking = Shrinking::default();
    shrinking.cut(&smgr::temp_directory(grave.locator.tablespace), &mut grave, u64::MAX);
    shrinking.report();
}

/// The graves that the files in one tablespace belong to.
pub fn find_in(tablespace: u32) -> Vec<Grave> {
    let mut graves = BTreeMap::new();
    for entry in fs::read_dir(smgr::temp_directory(tablespace)).into_iter().flatten().flatten() {
        let Some((database, number, dropped_at, file)) =
            parse_name(&entry.file_name().to_string_lossy())
        else {
            continue;
        };
        let Ok(stat) = entry.metadata() else { continue };
        let grave = graves.entry((dropped_at, database, number)).or_insert_with(|| {
            let age = process::timestamp().saturating_sub(dropped_at).max(0) as u64;
            let born = process::now().saturating_sub(Duration::from_micros(age));
            let locator = Locator { tablespace, database, number };
            Grave { locator, dropped_at, born, device: stat.dev(), ..Grave::default() }
        });
        grave.bytes += stat.len();
        grave.renamed = grave.renamed.max(file.saturating_add(1));
    }
    graves.into_values().collect()
}

/// The same for all tablespaces.
pub fn find_all() -> Vec<Grave> {
    smgr::tablespaces().into_iter().flat_map(find_in).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::shrinking::file_name;

    #[test]
    fn only_our_own_names_are_recognised() {
        let locator = Locator { tablespace: 1, database: 5, number: 16384 };
        let grave = Grave { locator, dropped_at: -7, ..Grave::default() };
        assert_eq!(parse_name(&file_name(&grave, 3)), Some((5, 16384, -7, 3)));
        for other in ["pgsql_tmp1234.0", "pgsql_tmp_lazy_drop.1.2.3", "pgsql_tmp_lazy_drop.1.2.3.x"]
        {
            assert_eq!(parse_name(other), None);
        }
    }
}
