//! Scans of a system catalog by one of its indexes.

use std::ffi::{CStr, c_int};

use memory::TryPush;
use pgrx::pg_sys::{self, CommandId, Datum, Oid};

use crate::pg::utils::mcxt::OrRaise;

/// Use it as `index` to scan the catalog sequentially.
pub const NO_INDEX: u32 = 0;

/// An index of a catalog, whose first columns are OIDs.
pub struct CatalogIndex<const KEYS: usize> {
    pub catalog: Oid,
    pub index: u32,
    /// The numbers that those columns have in the catalog.
    pub columns: [i16; KEYS],
}

/// A row of a catalog. It is valid only while its scan stands on it.
pub struct Row {
    pub tuple: pg_sys::HeapTuple,
    pub descriptor: pg_sys::TupleDesc,
}

impl Row {
    fn get(&self, column: &CStr) -> Datum {
        let mut is_null = false;
        // SAFETY: the row has this descriptor. Neither function needs a connection to SPI.
        unsafe {
            let number = pg_sys::SPI_fnumber(self.descriptor, column.as_ptr());
            pg_sys::SPI_getbinval(self.tuple, self.descriptor, number, &mut is_null)
        }
    }

    /// None for the invalid OID.
    pub fn oid(&self, column: &CStr) -> Option<Oid> {
        Some(Oid::from(self.get(column).value() as u32)).filter(|&oid| oid != Oid::INVALID)
    }

    pub fn flag(&self, column: &CStr) -> bool {
        self.get(column).value() != 0
    }

    /// A copy of the row's columns of fixed length.
    ///
    /// # Safety
    /// `Form` must be the catalog's `FormData` struct.
    pub unsafe fn form<Form>(&self) -> Form {
        // SAFETY: by the caller's promise.
        unsafe { pg_sys::heap_tuple_get_struct::<Form>(self.tuple).read_unaligned() }
    }
}

impl<const KEYS: usize> CatalogIndex<KEYS> {
    /// Gives `read` each row that has these values, and collects what it returns.
    pub fn scan<T>(&self, values: [Oid; KEYS], read: impl FnMut(&Row) -> Option<T>) -> Vec<T> {
        self.scan_as_of(None, values, read)
    }

    /// The same, but of this transaction's changes it sees only those made before `command`.
    pub fn scan_as_of<T>(
        &self,
        command: Option<CommandId>,
        values: [Oid; KEYS],
        mut read: impl FnMut(&Row) -> Option<T>,
    ) -> Vec<T> {
        const LOCK: c_int = pg_sys::AccessShareLock as c_int;
        let mut keys = [pg_sys::ScanKeyData::default(); KEYS];
        let mut found = Vec::new();
        // SAFETY: an ordinary catalog scan, whose keys outlive it. Registering the catalog snapshot
        // makes a copy of it, so the change to that reaches no other reader.
        unsafe {
            for ((key, column), value) in keys.iter_mut().zip(self.columns).zip(values) {
                let equal = pg_sys::BTEqualStrategyNumber as _;
                pg_sys::ScanKeyInit(key, column, equal, pg_sys::F_OIDEQ.into(), value.into());
            }
            let catalog = pg_sys::table_open(self.catalog, LOCK);
            let snapshot = pg_sys::RegisterSnapshot(pg_sys::GetCatalogSnapshot(self.catalog));
            if let Some(command) = command {
                (*snapshot).curcid = command;
            }
            let (index, keys) = (self.index.into(), keys.as_mut_ptr());
            let scan = pg_sys::systable_beginscan(
                catalog,
                index,
                self.index != NO_INDEX,
                snapshot,
                KEYS as _,
                keys,
            );
            while let Some(tuple) = pg_sys::systable_getnext(scan).as_mut() {
                if let Some(item) = read(&Row { tuple, descriptor: (*catalog).rd_att }) {
                    found.try_push(item).or_raise();
                }
            }
            pg_sys::systable_endscan(scan);
            pg_sys::UnregisterSnapshot(snapshot);
            pg_sys::table_close(catalog, LOCK);
        }
        found
    }
}
