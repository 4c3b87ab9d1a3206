//! What pg_class and the relation map say is live, and whether they can be believed.

use std::ffi::c_int;
use std::fs;

use memory::TryPush;
use pgrx::PgSqlErrorCode::ERRCODE_DATA_CORRUPTED;
use pgrx::pg_sys::{self, FormData_pg_attribute, FormData_pg_class, Oid};

use super::{compat, files};
use crate::pg::Locator;
use crate::pg::storage::{lmgr, smgr};
use crate::pg::utils::elog::Report;
use crate::pg::utils::mcxt::OrRaise;
use crate::pg::utils::process;

/// An MVCC snapshot that sees every transaction that had committed when it was taken, whatever the
/// isolation level. A dirty snapshot would miss a row that is updated while the scan runs.
pub struct FreshSnapshot(pg_sys::Snapshot);

impl FreshSnapshot {
    /// Also brings this backend's copy of the relation map up to date.
    pub fn take() -> Self {
        lmgr::accept_invalidations();
        // SAFETY: the caller is in a transaction, whose resource owner keeps the registered copy.
        unsafe {
            pg_sys::InvalidateCatalogSnapshot();
            Self(pg_sys::RegisterSnapshot(pg_sys::GetCatalogSnapshot(pg_sys::RelationRelationId)))
        }
    }

    /// Reads a catalog's heap, so that a damaged index hides no row. The lock is given up afterwards,
    /// since a transaction that is then waited for may want it.
    ///
    /// # Safety
    /// `Form` must be the catalog's `FormData` struct, or the part of it that every row has.
    unsafe fn scan<Form>(&self, catalog: Oid, mut visit: impl FnMut(&Form)) {
        const LOCK: c_int = pg_sys::AccessShareLock as c_int;
        // SAFETY: an ordinary catalog scan with no keys. The caller vouches for the rows' type.
        unsafe {
            let table = pg_sys::table_open(catalog, LOCK);
            let no_keys = std::ptr::null_mut();
            let scan = pg_sys::systable_beginscan(table, Oid::INVALID, false, self.0, 0, no_keys);
            while let Some(tuple) = pg_sys::systable_getnext(scan).as_mut() {
                process::check_for_interrupts();
                visit(&pg_sys::heap_tuple_get_struct::<Form>(tuple).read_unaligned());
            }
            pg_sys::systable_endscan(scan);
            pg_sys::table_close(table, LOCK);
        }
    }

    pub fn for_each_relation(&self, visit: impl FnMut(&FormData_pg_class)) {
        // SAFETY: that is the type of pg_class's rows.
        unsafe { self.scan(pg_sys::RelationRelationId, visit) }
    }

    fn for_each_column(&self, visit: impl FnMut(&FormData_pg_attribute)) {
        // SAFETY: that is the type of pg_attribute's rows.
        unsafe { self.scan(pg_sys::AttributeRelationId, visit) }
    }
}

impl Drop for FreshSnapshot {
    fn drop(&mut self) {
        // After an ERROR, the abort releases it.
        if !std::thread::panicking() {
            // SAFETY: `take` registered it, and every scan that used it has ended.
            unsafe { pg_sys::UnregisterSnapshot(self.0) }
        }
    }
}

/// None if the relation has no storage.
pub fn file_number(relation: &FormData_pg_class) -> Option<u32> {
    match relation.relfilenode.to_u32() {
        0 => compat::mapped_file_number(relation.oid, relation.relisshared),
        number => Some(number),
    }
}

/// A live table whose row of pg_class has been lost looks just like an orphan. So this fails on the
/// signs of such a loss: columns without their relation, or a row that has gone back to an older
/// version, whose file is no longer there.
pub fn refuse_if_damaged() -> Result<(), Report> {
    let damage = match relation_with_only_columns() {
        Some(relation) => format!(
            "pg_attribute has columns of the relation with OID {}, which pg_class lacks.",
            relation.to_u32()
        ),
        None => match relation_without_file()? {
            Some(ExpectedFile { relation, locator }) => format!(
                "The file \"{}\" of the relation with OID {} is missing.",
                smgr::path(locator).display(),
                relation.to_u32()
            ),
            None => return Ok(()),
        },
    };
    Err(Report::new("cannot tell orphans from live files, because the catalogs look damaged")
        .code(ERRCODE_DATA_CORRUPTED)
        .detail(damage)
        .hint("A file that seems to be an orphan may hold that relation's rows. Remove nothing."))
}

fn relation_with_only_columns() -> Option<Oid> {
    let snapshot = FreshSnapshot::take();
    let mut relations = Vec::new();
    snapshot.for_each_relation(|relation| relations.try_push(relation.oid.to_u32()).or_raise());
    relations.sort_unstable();
    let mut lost = None;
    snapshot.for_each_column(|column| {
        if relations.binary_search(&column.attrelid.to_u32()).is_err() {
            lost = Some(column.attrelid);
        }
    });
    lost
}

#[derive(Clone, Copy, PartialEq)]
struct ExpectedFile {
    relation: Oid,
    locator: Locator,
}

fn relation_without_file() -> Result<Option<ExpectedFile>, Report> {
    let mut missing = Vec::new();
    for file in expected_files() {
        process::check_for_interrupts();
        let path = smgr::path(file.locator);
        if files::unless_missing(fs::metadata(&path), "stat file", &path)?.is_none() {
            missing.try_push(file).or_raise();
        }
    }
    if missing.is_empty() {
        return Ok(None);
    }
    // The storage may have been dropped since the scan. It is lost only if a later scan still has it.
    missing.sort_unstable_by_key(|file| file.relation.to_u32());
    Ok(expected_files().into_iter().find(|file| {
        let found = missing
            .binary_search_by_key(&file.relation.to_u32(), |missing| missing.relation.to_u32());
        found.is_ok_and(|index| missing[index] == *file)
    }))
}

/// The first segments that must be there. A crash removes a temporary table's files and leaves its row,
/// and a table access method other than the heap need not keep its data in files of this kind.
fn expected_files() -> Vec<ExpectedFile> {
    let mut all = Vec::new();
    FreshSnapshot::take().for_each_relation(|relation| {
        let has_file = match relation.relkind as u8 {
            pg_sys::RELKIND_INDEX | pg_sys::RELKIND_SEQUENCE => true,
            pg_sys::RELKIND_RELATION | pg_sys::RELKIND_TOASTVALUE | pg_sys::RELKIND_MATVIEW => {
                relation.relam == pg_sys::HEAP_TABLE_AM_OID
            }
            _ => false,
        };
        let is_temporary = relation.relpersistence as u8 == pg_sys::RELPERSISTENCE_TEMP;
        if let Some(number) = file_number(relation).filter(|_| has_file && !is_temporary) {
            let tablespace = match relation.reltablespace {
                // SAFETY: fixed when the backend connects.
                Oid::INVALID => unsafe { pg_sys::MyDatabaseTableSpace },
                other => other,
            };
            let locator = files::locator(tablespace.to_u32(), number);
            all.try_push(ExpectedFile { relation: relation.oid, locator }).or_raise();
        }
    });
    all
}
