//! What a TRUNCATE has emptied, and where sequences stood. The highest key cannot tell that: it may have
//! been deleted, or have come from elsewhere.

use std::ffi::c_int;

use pgrx::pg_sys::{self, Oid};

use super::json::Json;
use super::object;
use crate::pg::catalog::as_of::CatalogAsOf;
use crate::pg::catalog::indexing::INDEX_BY_TABLE;
use crate::pg::catalog::pg_class::Class;
use crate::pg::compat;
use crate::pg::storage::lmgr::{self, Lock, LockMode, Object};
use crate::pg::utils::list;
use crate::storage::files;
use crate::undo::describe::catalog;

/// What a TRUNCATE has done with a table's rows.
#[derive(Clone, Copy)]
pub enum Rows {
    InOldStorage,
    /// The storage was emptied in place. If a DROP keeps it afterwards, it must not pass for them.
    Discarded,
}

/// Adds a line for a table that the statement has truncated since `before`.
pub fn add_line(lines: &mut Vec<u8>, oid: Oid, before: CatalogAsOf, rows: Rows) {
    // The name may have led to another table in the end.
    let Some(table) = before.class(oid).filter(|_| lmgr::holds_exclusively(oid)) else { return };
    let mut json = Json::default();
    object::begin(&mut json, Object::relation(oid), 0);
    object::identify(&mut json, Object::relation(oid), 0);
    json.key("truncated").oid(match rows {
        Rows::InOldStorage => table.row().relfilenode,
        Rows::Discarded => Oid::INVALID,
    });
    json.flag("is_partitioned", table.kind() == pg_sys::RELKIND_PARTITIONED_TABLE);
    note_children(&mut json, &table);
    if table.may_have_indexes() {
        note_invalid_indexes(&mut json, oid, before);
    }

    json.key("sequences").raw(b"[");
    // SAFETY: core returns a list of OIDs.
    for cell in unsafe { list::cells(pg_sys::getOwnedSequences(oid)) } {
        // SAFETY: as above.
        let sequence = Object::relation(unsafe { cell.oid_value });
        object::begin(&mut json, sequence, 0);
        object::identify(&mut json, sequence, 0);
        add_position(&mut json, sequence.id, before);
        json.raw(b"}");
    }
    json.raw(b"]}\n");
    let mut all = Json { bytes: std::mem::take(lines), ..Json::default() };
    all.raw(&json.bytes);
    *lines = all.bytes;
}

/// A TRUNCATE builds them anew, which makes those valid that check nothing. The undo cannot take that
/// back, but tells of it.
fn note_invalid_indexes(json: &mut Json, table: Oid, before: CatalogAsOf) {
    let invalid = before.scan(INDEX_BY_TABLE, [table], |row| {
        let is_valid = catalog::value(row, c"indisvalid", pg_sys::BOOLOID)?.value() as u8 != 0;
        row.oid(c"indexrelid").filter(|_| !is_valid)
    });
    if invalid.is_empty() {
        return;
    }
    json.key("invalid_indexes").raw(b"[");
    for index in invalid {
        json.next().oid(index);
    }
    json.raw(b"]");
}

/// A parent by inheritance is not kept if it has no rows of its own, and the undo must not miss it.
pub fn note_children(json: &mut Json, table: &Class) {
    if let Some(heap) = table.locator().filter(|_| table.row().relhassubclass) {
        json.flag("has_children", true);
        json.flag("is_empty", files::main_fork_size(heap) == 0);
    }
}

/// Reads the storage that a sequence had at `as_of`. RESTART gives it new storage, and the old one
/// lasts until the commit.
pub fn add_position(json: &mut Json, sequence: Oid, as_of: CatalogAsOf) {
    Lock { object: Object::relation(sequence), mode: LockMode::AccessShare }.acquire();
    lmgr::accept_invalidations();
    let Some(class) = as_of.class(sequence) else { return };
    if let Some(position) = position_of(&class) {
        json.key("last_value").number(position.last_value).flag("is_called", position.is_called);
    }
}

/// `FormData_pg_sequence_data`.
#[repr(C)]
struct Position {
    last_value: i64,
    _log_cnt: i64,
    is_called: bool,
}

fn position_of(sequence: &Class) -> Option<Position> {
    let locator = compat::to_core(sequence.locator()?);
    let is_permanent = sequence.row().relpersistence as u8 == pg_sys::RELPERSISTENCE_PERMANENT;
    // SAFETY: the sequence is locked and not temporary. Its only row begins at `pd_upper`, and is read
    // under the content lock.
    unsafe {
        let buffer = pg_sys::ReadBufferWithoutRelcache(
            locator,
            pg_sys::ForkNumber::MAIN_FORKNUM,
            0,
            pg_sys::ReadBufferMode::RBM_NORMAL,
            std::ptr::null_mut(),
            is_permanent,
        );
        pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_SHARE as c_int);
        let page = pg_sys::BufferGetPage(buffer);
        let bounds = &*page.cast::<pg_sys::PageHeaderData>();
        let position = (bounds.pd_upper < bounds.pd_special).then(|| {
            let row = page.add(bounds.pd_upper.into());
            let header = (*row.cast::<pg_sys::HeapTupleHeaderData>()).t_hoff;
            row.cast::<u8>().add(header.into()).cast::<Position>().read_unaligned()
        });
        pg_sys::UnlockReleaseBuffer(buffer);
        position
    }
}
