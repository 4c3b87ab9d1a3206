//! The names of the files in the trash. They begin with `pgsql_tmp`, so backups skip them and the
//! postmaster removes them when it starts. Only the files of dropped storage ever get such a name,
//! and no other file is ever truncated (invariant 9).

use std::ffi::OsStr;

use graveyard::Locator;
use graveyard::grave::Grave;

const PREFIX: &str = "pgsql_tmp_lazy_drop.";

#[derive(Debug, PartialEq)]
pub struct TrashName {
    pub database: u32,
    pub number: u32,
    pub dropped_at: i64,
    /// Counts the files of one grave, from 0.
    pub file: u32,
}

pub fn file_name(grave: &Grave, file: u32) -> String {
    let Locator { database, number, .. } = grave.locator;
    format!("{PREFIX}{database}.{number}.{}.{file}", grave.dropped_at)
}

pub fn parse_name(name: &OsStr) -> Option<TrashName> {
    let parts: Vec<_> = name.to_str()?.strip_prefix(PREFIX)?.split('.').collect();
    let [database, number, dropped_at, file] = parts[..] else { return None };
    Some(TrashName {
        database: database.parse().ok()?,
        number: number.parse().ok()?,
        dropped_at: dropped_at.parse().ok()?,
        file: file.parse().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_names_are_recognised() {
        let locator = Locator { tablespace: 1, database: 5, number: 16384 };
        let grave = Grave { locator, dropped_at: -7, ..Grave::default() };
        assert_eq!(
            parse_name(file_name(&grave, 3).as_ref()),
            Some(TrashName { database: 5, number: 16384, dropped_at: -7, file: 3 })
        );
        for other in ["pgsql_tmp1234.0", "pgsql_tmp_lazy_drop.1.2.3", "pgsql_tmp_lazy_drop.1.2.3.x"]
        {
            assert_eq!(parse_name(other.as_ref()), None);
        }
    }
}
