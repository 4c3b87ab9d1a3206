//! Finding this database's kept tables, for the view `kept` and for the functions.

use disk::kept::files::Files;
use kept::description::{Description, Name, TableName};
use kept::format;
use pgrx::PgSqlErrorCode::{ERRCODE_INSUFFICIENT_PRIVILEGE, ERRCODE_UNDEFINED_OBJECT};
use pgrx::pg_sys::Datum;

use super::folder::{self, Found};
use crate::monitoring::label::{Cause, Label, Names};
use crate::pg::access::{clog, xlog};
use crate::pg::catalog::name::{self, QualifiedName};
use crate::pg::utils::elog::Report;
use crate::pg::utils::fmgr::{Call, Text, Timestamp, Xid, foreign_text};
use crate::pg::utils::{miscinit, process};

/// A name from a file may be in any encoding, and is checked before it is shown.
const ANY_ENCODING: u8 = pgrx::pg_sys::pg_enc::PG_SQL_ASCII as u8;

pub fn text(name: &Name) -> Text {
    foreign_text(&name::Name::new(name.bytes()), ANY_ENCODING)
}

/// As SQL spells it.
pub fn quoted(table: &TableName) -> Vec<u8> {
    let [schema, relation] =
        [&table.schema, &table.name].map(|name| name::Name::new(&text(name).0));
    QualifiedName { schema, relation, encoding: ANY_ENCODING }.quoted()
}

pub fn label(description: Option<&Description>, cause: Cause) -> Label {
    let names = description.map(|Description { table, heap, .. }| {
        let [schema, relation] =
            [&table.schema, &table.name].map(|name| name::Name::new(name.bytes()));
        Names::of_table(QualifiedName { schema, relation, encoding: ANY_ENCODING }, heap.oid)
    });
    Label { cause, names, role: 0, xid: description.map_or(0, |description| description.xid) }
}

/// The tables of this database, as far as their names tell.
pub fn all() -> Vec<Found> {
    let mut all = folder::find_all();
    all.retain(|Found { files, is_published, is_described, .. }| {
        files.database == miscinit::database()
            && (*is_published || *is_described && folder::is_from_this_run(files))
    });
    all.sort_by_key(|found| found.files.id);
    all
}

/// An unpublished description is written before its transaction commits.
pub fn has_committed(description: &Description) -> bool {
    description.xid < clog::next_xid()
        && !clog::is_running(description.xid)
        && clog::did_commit(description.xid) == Some(true)
}

pub fn kept_rows(call: Call) -> Result<Datum, Report> {
    let mut rows = call.rows();
    for Found { files, .. } in all() {
        process::check_for_interrupts();
        let Ok((bytes, is_published)) = files.read_description() else { continue };
        let table = format::description(&bytes).ok();
        if !is_published && !table.as_ref().is_some_and(has_committed) {
            continue;
        }
        // A damaged one still shows its id, for `purge`.
        let table = table.as_ref();
        rows.add(&[
            ("id", files.id.into()),
            ("schema", table.map(|table| text(&table.table.schema)).into()),
            ("table_name", table.map(|table| text(&table.table.name)).into()),
            (
                "partition_root",
                table
                    .and_then(|table| table.partition_root.as_ref())
                    .map(|root| Text(quoted(root)))
                    .into(),
            ),
            ("cause", table.and_then(|table| table.cause.as_ref()).map(text).into()),
            ("role", table.map(|table| text(&table.role)).into()),
            ("xid", table.map(|table| Xid(table.xid)).into()),
            ("dropped_at", table.map(|table| Timestamp(table.dropped_at)).into()),
            ("kept_until", table.map(|table| Timestamp(table.kept_until)).into()),
            ("bytes", table.map(Description::bytes).into()),
        ]);
    }
    Ok(Datum::null())
}

/// A kept table that the user may restore or purge: a superuser, or a member of its former owner.
pub fn find_own(all: &[Found], id: Option<i64>) -> Result<Files, Report> {
    let found = all.iter().find(|found| Some(found.files.id as i64) == id);
    let files = &found.ok_or_else(|| missing(id))?.files;
    let (bytes, is_published) = files.read_description().map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => missing(id),
        _ => Report::for_file("read file", &files.published(), &error),
    })?;
    let description = format::description(&bytes).ok();
    if !is_published && !description.as_ref().is_some_and(has_committed) {
        return Err(missing(id));
    }
    // In another cluster's file, the owner's OID means someone else.
    let is_owner = |table: &Description| {
        table.system_identifier == xlog::system_identifier()
            && miscinit::has_privileges_of(table.owner)
    };
    if !miscinit::is_superuser() && !description.as_ref().is_some_and(is_owner) {
        return Err(Report::new(format!(
            "must be a member of the former owner of kept table {}",
            files.id
        ))
        .code(ERRCODE_INSUFFICIENT_PRIVILEGE));
    }
    Ok(files.clone())
}

pub fn missing(id: Option<i64>) -> Report {
    let id = id.map_or("NULL".to_owned(), |id| id.to_string());
    Report::new(format!("no table with id {id} is kept in this database"))
        .code(ERRCODE_UNDEFINED_OBJECT)
        .hint("The view lazy_drop.kept lists those that are. The server's log names any that were given up early.")
}
