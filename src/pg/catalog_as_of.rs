//! The catalogs as they were before this transaction's latest commands changed them.

use std::ffi::c_int;

use pgrx::pg_sys::{self, CommandId, FormData_pg_class, FormData_pg_index, Oid};

use super::Locator;
use super::catalog::Class;

/// A point in the current transaction.
#[derive(Clone, Copy)]
pub struct CatalogAsOf(CommandId);

/// A column of OIDs in a catalog, and the index on it.
pub(super) struct Key {
    pub catalog: Oid,
    pub column: u32,
    pub index: u32,
}

const CLASS_BY_OID: Key = Key {
    catalog: pg_sys::RelationRelationId,
    column: pg_sys::Anum_pg_class_oid,
    index: pg_sys::ClassOidIndexId,
};

const INDEX_BY_TABLE: Key = Key {
    catalog: pg_sys::IndexRelationId,
    column: pg_sys::Anum_pg_index_indrelid,
    index: pg_sys::IndexIndrelidIndexId,
};

const INDEX_BY_OID: Key = Key {
    catalog: pg_sys::IndexRelationId,
    column: pg_sys::Anum_pg_index_indexrelid,
    index: pg_sys::IndexRelidIndexId,
};

impl CatalogAsOf {
    pub fn now() -> Self {
        // SAFETY: reads a process-local variable.
        Self(unsafe { pg_sys::GetCurrentCommandId(false) })
    }

    /// Also sees what the running command has written.
    pub fn next() -> Self {
        Self(Self::now().0 + 1)
    }

    /// Sees nothing that this transaction has done.
    pub const START: Self = Self(0);

    /// The relation that had this storage, in this database.
    pub fn owner_of(self, locator: Locator) -> Option<Class> {
        let key = Key { index: pg_sys::ClassTblspcRelfilenodeIndexId, ..CLASS_BY_OID };
        // SAFETY: fixed when the backend connects.
        let is_default = locator.tablespace == unsafe { pg_sys::MyDatabaseTableSpace }.to_u32();
        let tablespace = if is_default { 0 } else { locator.tablespace };
        let tests = [
            (pg_sys::Anum_pg_class_reltablespace, tablespace.into()),
            (pg_sys::Anum_pg_class_relfilenode, locator.number.into()),
        ];
        // SAFETY: that is the type of pg_class's rows.
        let read = |row, _| unsafe {
            Class(pg_sys::heap_tuple_get_struct::<FormData_pg_class>(row).read_unaligned())
        };
        self.scan_by(&key, tests, read).into_iter().find(|class| class.locator() == Some(locator))
    }

    pub fn table_of_index(self, index: Oid) -> Option<Oid> {
        // SAFETY: that is the type of pg_index's rows.
        unsafe { self.rows::<FormData_pg_index>(INDEX_BY_OID, index) }.pop().map(|row| row.indrelid)
    }

    /// A table, its indexes, its TOAST table and that one's index. Other transactions' changes show
    /// whenever they were committed.
    pub fn table_with_dependents(self, table: Oid) -> Vec<Class> {
        let Some(class) = self.class(table) else { return Vec::new() };
        let (has_indexes, toast) = (class.0.relhasindex, class.0.reltoastrelid);
        let mut all = vec![class];
        if has_indexes {
            // SAFETY: that is the type of pg_index's rows.
            let indexes = unsafe { self.rows::<FormData_pg_index>(INDEX_BY_TABLE, table) };
            all.extend(indexes.iter().filter_map(|index| self.class(index.indexrelid)));
        }
        if toast != Oid::INVALID {
            all.extend(self.table_with_dependents(toast));
        }
        all
    }

    pub fn class(self, relation: Oid) -> Option<Class> {
        // SAFETY: that is the type of pg_class's rows.
        unsafe { self.rows::<FormData_pg_class>(CLASS_BY_OID, relation) }.pop().map(Class)
    }

    /// # Safety
    /// Each row of the key's catalog must begin with a `Row`.
    pub(super) unsafe fn rows<Row>(self, key: Key, value: Oid) -> Vec<Row> {
        // SAFETY: by the caller's promise.
        self.scan(key, value, |row, _| unsafe {
            pg_sys::heap_tuple_get_struct::<Row>(row).read_unaligned()
        })
    }

    pub(super) fn scan<Row>(
        self,
        key: Key,
        value: Oid,
        read: impl FnMut(pg_sys::HeapTuple, pg_sys::TupleDesc) -> Row,
    ) -> Vec<Row> {
        self.scan_by(&key, [(key.column, value)], read)
    }

    /// `tests` gives the first columns of the key's index, and their values.
    fn scan_by<Row, const N: usize>(
        self,
        key: &Key,
        tests: [(u32, Oid); N],
        mut read: impl FnMut(pg_sys::HeapTuple, pg_sys::TupleDesc) -> Row,
    ) -> Vec<Row> {
        const LOCK: c_int = pg_sys::AccessShareLock as c_int;
        let mut keys = [pg_sys::ScanKeyData::default(); N];
        let mut rows = Vec::new();
        // SAFETY: an ordinary catalog scan, whose test outlives it. Registering the catalog
        // snapshot makes a copy of it, so the change to that reaches no other reader.
        unsafe {
            for (test, (column, value)) in keys.iter_mut().zip(tests) {
                let equal = pg_sys::BTEqualStrategyNumber as _;
                pg_sys::ScanKeyInit(test, column as _, equal, pg_sys::F_OIDEQ.into(), value.into());
            }
            let catalog = pg_sys::table_open(key.catalog, LOCK);
            let snapshot = pg_sys::RegisterSnapshot(pg_sys::GetCatalogSnapshot(key.catalog));
            (*snapshot).curcid = self.0;
            let scan = pg_sys::systable_beginscan(
                catalog,
                key.index.into(),
                true,
                snapshot,
                N as c_int,
                keys.as_mut_ptr(),
            );
            while let Some(row) = pg_sys::systable_getnext(scan).as_mut() {
                rows.push(read(row, (*catalog).rd_att));
            }
            pg_sys::systable_endscan(scan);
            pg_sys::UnregisterSnapshot(snapshot);
            pg_sys::table_close(catalog, LOCK);
        }
        rows
    }
}
