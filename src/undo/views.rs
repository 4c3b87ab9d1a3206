//! The rows behind the views `kept` and `kept_by_database`.

use std::collections::BTreeMap;

use disk::kept::extension;
use graveyard::keeping::table::Table;
use kept::description::Description;
use pgrx::pg_sys::{Datum, Oid};

use super::folder;
use super::listing::{self, quoted, text};
use crate::pg::utils::elog::Report;
use crate::pg::utils::fmgr::{Call, Text, Timestamp, Xid};
use crate::pg::utils::mcxt::OrRaise;
use crate::pg::utils::{miscinit, process};

struct Shown {
    table: Table,
    /// A damaged table has neither, and still shows its id, for `purge`.
    description: Option<Description>,
    kept_until: Option<i64>,
}

/// The tables of one database or of all, oldest first.
fn shown(database: Option<u32>) -> impl Iterator<Item = Shown> {
    let all = folder::find_all().or_raise().into_iter().filter(listing::may_be_restored);
    let wanted = all.filter(move |found| database.is_none_or(|only| found.table.database == only));
    wanted.filter_map(|found| {
        process::check_for_interrupts();
        let files = folder::files_of(found.table);
        let head = match files.read_head() {
            Err(error) if error.kind() == std::io::ErrorKind::OutOfMemory => {
                Err(memory::OutOfMemory).or_raise()
            }
            head => head.ok().filter(listing::has_committed)?,
        };
        let described = head.description.as_ref().map(|description| description.kept_until);
        let kept_until = described.map(|time| extension::kept_until(&files, time).unwrap_or(time));
        Some(Shown { table: found.table, description: head.description, kept_until })
    })
}

pub fn kept_rows(call: Call) -> Result<Datum, Report> {
    let mut rows = call.rows();
    for Shown { table, description, kept_until } in shown(Some(miscinit::database())) {
        let kept = description.as_ref();
        let root = kept.and_then(|kept| kept.partition_root.as_ref());
        rows.add(&[
            ("id", table.id.into()),
            ("schema", kept.map(|kept| text(&kept.table.schema)).into()),
            ("table_name", kept.map(|kept| text(&kept.table.name)).into()),
            ("partition_root", root.map(|root| Text(quoted(root))).into()),
            ("cause", kept.and_then(|kept| kept.cause.as_ref()).map(text).into()),
            ("role", kept.map(|kept| text(&kept.role)).into()),
            ("xid", kept.map(|kept| Xid(kept.xid)).into()),
            ("dropped_at", kept.map(|kept| Timestamp(kept.dropped_at)).into()),
            ("kept_until", kept_until.map(Timestamp).into()),
            ("bytes", kept.map(Description::bytes).into()),
        ]);
    }
    Ok(Datum::null())
}

pub fn kept_by_database_rows(call: Call) -> Result<Datum, Report> {
    #[derive(Default)]
    struct Sum {
        tables: u64,
        bytes: u64,
        first_expires_at: Option<i64>,
    }
    let mut sums = BTreeMap::<u32, Sum>::new();
    for Shown { table, description, kept_until } in shown(None) {
        memory::check().or_raise();
        let sum = sums.entry(table.database).or_default();
        sum.tables += 1;
        sum.bytes = sum.bytes.saturating_add(description.map_or(0, |kept| kept.bytes()));
        sum.first_expires_at = sum.first_expires_at.into_iter().chain(kept_until).min();
    }
    let mut rows = call.rows();
    for (database, sum) in sums {
        rows.add(&[
            ("database", Oid::from(database).into()),
            ("tables", sum.tables.into()),
            ("bytes", sum.bytes.into()),
            ("first_expires_at", sum.first_expires_at.map(Timestamp).into()),
        ]);
    }
    Ok(Datum::null())
}
