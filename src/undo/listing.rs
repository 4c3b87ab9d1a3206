//! Finding a kept table for the functions that take its id, and naming it.

use std::io::{self, ErrorKind};

use disk::kept::files::{Files, Head};
use disk::kept::listing::Found;
use kept::description::{Description, Name, TableName};
use pgrx::PgSqlErrorCode::{ERRCODE_INSUFFICIENT_PRIVILEGE, ERRCODE_UNDEFINED_OBJECT};

use super::folder;
use crate::monitoring::label::{Cause, Label, Names};
use crate::pg::access::{clog, xlog};
use crate::pg::catalog::name::{self, QualifiedName};
use crate::pg::storage::smgr;
use crate::pg::utils::elog::Report;
use crate::pg::utils::fmgr::{Text, foreign_text};
use crate::pg::utils::miscinit;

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

/// As far as the names of its files tell.
pub fn may_be_restored(found: &Found) -> bool {
    found.is_published || found.is_described && folder::may_be_published(found.table)
}

/// An unpublished description is written before its transaction commits.
pub fn has_committed(head: &Head) -> bool {
    head.is_published
        || head.description.as_ref().is_some_and(|&Description { xid, .. }| {
            xid < clog::next_xid() && !clog::is_running(xid) && clog::did_commit(xid) == Some(true)
        })
}

/// Looks for the table's description in each tablespace, without listing a folder.
fn find(id: u64) -> Result<Option<(Files, Head)>, Report> {
    for tablespace in smgr::tablespaces() {
        let files = folder::files(tablespace, miscinit::database(), id);
        match files.read_head() {
            Ok(head) => {
                let is_whole = head.is_published || folder::may_be_published(files.table());
                return Ok((is_whole && has_committed(&head)).then_some((files, head)));
            }
            // A tablespace that cannot be read must not hide the tables of the others.
            Err(_) if !files.unpublished().exists() && !files.published().exists() => {}
            Err(error) => return Err(unreadable(&files, &error)),
        }
    }
    Ok(None)
}

pub fn unreadable(files: &Files, error: &io::Error) -> Report {
    match error.kind() {
        ErrorKind::NotFound => missing(Some(files.id as i64)),
        _ => Report::for_file("read file", &files.published(), error),
    }
}

/// A kept table of this database that the user may restore or purge: a superuser, or a member of its
/// former owner.
pub fn find_own(id: Option<i64>) -> Result<Files, Report> {
    let number = id.and_then(|id| u64::try_from(id).ok()).ok_or_else(|| missing(id))?;
    let (files, Head { description, .. }) = find(number)?.ok_or_else(|| missing(id))?;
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
    Ok(files)
}

pub fn missing(id: Option<i64>) -> Report {
    let id = id.map_or("NULL".to_owned(), |id| id.to_string());
    Report::new(format!("no table with id {id} is kept in this database"))
        .code(ERRCODE_UNDEFINED_OBJECT)
        .hint("The view lazy_drop.kept lists those that are. The server's log names any that were given up early.")
}
