//! Look-ups in pg_class. They take no lock on the relation.

use std::ffi::c_int;

use memory::TryCollect;
use pgrx::pg_sys::{self, FormData_pg_class, Oid};

use super::name::{Name, QualifiedName};
use crate::pg::utils::mcxt::OrRaise;
use crate::pg::{Locator, compat};

/// A copy of a row of pg_class.
pub struct Class(pub FormData_pg_class);

impl Class {
    pub fn find(relation: Oid) -> Option<Self> {
        // SAFETY: the caller is in a transaction, and the row is copied before its release.
        unsafe {
            let row = pg_sys::SearchSysCache1(
                pg_sys::SysCacheIdentifier::RELOID as c_int,
                relation.into(),
            );
            (!row.is_null()).then(|| {
                let class =
                    Self(pg_sys::heap_tuple_get_struct::<FormData_pg_class>(row).read_unaligned());
                pg_sys::ReleaseSysCache(row);
                class
            })
        }
    }

    /// The row of a relation that core has just made and still holds open, which no look-up in the
    /// catalog can see yet.
    pub fn of_new(relation: Oid) -> Option<Self> {
        // SAFETY: the caller is in a transaction, and the entry is copied while it is referenced.
        unsafe {
            let entry = pg_sys::RelationIdGetRelation(relation);
            (!entry.is_null()).then(|| {
                // `RelationBuildLocalRelation` leaves the OID out.
                let class = Self(FormData_pg_class { oid: relation, ..(*entry).rd_rel.read() });
                pg_sys::RelationClose(entry);
                class
            })
        }
    }

    pub fn id(&self) -> Oid {
        self.0.oid
    }

    pub fn toast_table(&self) -> Option<Oid> {
        Some(self.0.reltoastrelid).filter(|&oid| oid != Oid::INVALID)
    }

    pub fn is_partition(&self) -> bool {
        self.0.relispartition
    }

    pub fn may_have_indexes(&self) -> bool {
        self.0.relhasindex
    }

    pub fn may_have_triggers(&self) -> bool {
        self.0.relhastriggers
    }

    pub fn row(&self) -> &FormData_pg_class {
        &self.0
    }

    pub fn kind(&self) -> u8 {
        self.0.relkind as u8
    }

    /// Whether this transaction made the relation, which this backend has locked.
    pub fn is_new(&self) -> bool {
        // SAFETY: the caller is in a transaction, and the entry is read while it is referenced.
        unsafe {
            pg_sys::RelationIdGetRelation(self.0.oid).as_mut().is_some_and(|entry| {
                let is_new = entry.rd_createSubid != 0;
                pg_sys::RelationClose(entry);
                is_new
            })
        }
    }

    pub fn is_index(&self) -> bool {
        self.kind() == pg_sys::RELKIND_INDEX
    }

    pub fn is_in_toast_schema(&self) -> bool {
        self.0.relnamespace.to_u32() == pg_sys::PG_TOAST_NAMESPACE
    }

    /// `create_toast_table` and `finish_heap_swap` put the table's OID into this one's name.
    pub fn table_of_toast(&self) -> Option<Oid> {
        let name = self.is_in_toast_schema().then(|| self.name())?;
        let number = str::from_utf8(name.bytes()).ok()?.strip_prefix("pg_toast_")?;
        number.parse::<u32>().ok().map(Oid::from)
    }

    /// The OID that users know. For the transient table of a rewrite, it is that of the original.
    pub fn lasting_id(&self) -> Oid {
        Some(self.0.relrewrite).filter(|&oid| oid != Oid::INVALID).unwrap_or(self.0.oid)
    }

    pub fn is_temporary(&self) -> bool {
        self.0.relpersistence as u8 == pg_sys::RELPERSISTENCE_TEMP
    }

    pub fn is_my_temporary(&self) -> bool {
        // SAFETY: compares with process-local variables.
        self.is_temporary() && unsafe { pg_sys::isTempOrTempToastNamespace(self.0.relnamespace) }
    }

    pub fn name(&self) -> Name {
        Name::from(&self.0.relname)
    }

    /// The name that users know. The old storage of a rewrite is dropped under a transient one.
    pub fn qualified_name(&self) -> QualifiedName {
        let rewritten =
            Some(self.0.relrewrite).filter(|&oid| oid != Oid::INVALID).and_then(Self::find);
        let class = rewritten.as_ref().unwrap_or(self);
        // SAFETY: core returns a new C string or null; it is copied before it is freed.
        unsafe {
            let schema =
                Name::take(pg_sys::get_namespace_name(class.0.relnamespace)).unwrap_or(Name::EMPTY);
            QualifiedName {
                schema,
                relation: class.name(),
                encoding: pg_sys::GetDatabaseEncoding() as u8,
            }
        }
    }

    /// Where the storage is. None for no storage, a temporary relation and a mapped catalog.
    pub fn locator(&self) -> Option<Locator> {
        // SAFETY: both are fixed when the backend connects.
        let (database, default) = unsafe { (pg_sys::MyDatabaseId, pg_sys::MyDatabaseTableSpace) };
        let tablespace =
            Some(self.0.reltablespace).filter(|&oid| oid != Oid::INVALID).unwrap_or(default);
        (self.0.relfilenode != Oid::INVALID && !self.is_temporary()).then_some(Locator {
            tablespace: tablespace.to_u32(),
            database: database.to_u32(),
            number: self.0.relfilenode.to_u32(),
        })
    }

    pub fn user_may_vacuum(&self) -> bool {
        // SAFETY: the caller is in a transaction.
        unsafe {
            compat::may_maintain(self.0.oid)
                || !self.0.relisshared && compat::owns_database(pg_sys::MyDatabaseId)
        }
    }
}

/// The other tables that have a foreign key to one of `tables`. It reads all of pg_constraint.
pub fn referencing(tables: &[Oid]) -> Vec<Oid> {
    // SAFETY: both lists hold OIDs, and live as long as the current memory context.
    unsafe {
        let list =
            tables.iter().fold(std::ptr::null_mut(), |list, &oid| pg_sys::lappend_oid(list, oid));
        crate::pg::utils::list::cells(pg_sys::heap_truncate_find_FKs(list))
            .iter()
            .map(|cell| cell.oid_value)
            .try_collect_vec()
            .or_raise()
    }
}

/// None if the relation is no index.
pub fn table_of_index(index: &Class) -> Option<Oid> {
    let is_index =
        [pg_sys::RELKIND_INDEX, pg_sys::RELKIND_PARTITIONED_INDEX].contains(&index.kind());
    // SAFETY: the caller is in a transaction.
    let table = is_index.then(|| unsafe { pg_sys::IndexGetRelation(index.0.oid, true) });
    table.filter(|&oid| oid != Oid::INVALID)
}
