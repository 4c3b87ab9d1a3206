//! Look-ups in pg_constraint.

use std::ffi::{CStr, c_char};

use pgrx::pg_sys::Oid;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;

use super::dependency::Address;
use crate::locks::compat::CONFRELID;
use crate::locks::fallible;
use crate::pg::access::genam::{CatalogIndex, NO_INDEX, Row};
use crate::pg::catalog::indexing::{CONSTRAINT_BY_OID, PG_CONSTRAINT};
use crate::pg::catalog::pg_class::Class;
use crate::pg::storage::lmgr::Object;

/// No index has `confrelid`, so this reads the whole catalog, in its physical order.
const CONSTRAINT_BY_REFERENCED: CatalogIndex<1> =
    CatalogIndex { catalog: PG_CONSTRAINT, index: NO_INDEX, columns: [CONFRELID] };

pub struct Constraint {
    pub object: Object,
    /// The table that a foreign key refers to.
    pub referenced: Option<Oid>,
    pub is_inherited: bool,
    /// Whether it is a CHECK or NOT NULL constraint that the table's children have too.
    pub is_inheritable: bool,
}

impl Constraint {
    pub fn find(table: Oid, name: &CStr) -> Option<Self> {
        unsafe extern "C-unwind" {
            fn get_relation_constraint_oid(
                table: Oid,
                name: *const c_char,
                missing_ok: bool,
            ) -> Oid;
        }
        // SAFETY: a look-up by C string, in a transaction.
        let id = unsafe {
            pg_guard_ffi_boundary(|| get_relation_constraint_oid(table, name.as_ptr(), true))
        };
        let read = |row: &Row| {
            Some(Self {
                object: Object { catalog: PG_CONSTRAINT, id },
                referenced: row.oid(c"confrelid"),
                is_inherited: row.flag(c"coninhcount"),
                is_inheritable: !row.flag(c"connoinherit") && row.oid(c"conindid").is_none(),
            })
        };
        CONSTRAINT_BY_OID.scan([id], read).pop()
    }
}

pub struct ForeignKey {
    pub constraint: Object,
    /// The foreign key of a partitioned table, at either end, from which this one was made.
    pub parent: Option<Oid>,
    pub from: Oid,
    pub to: Oid,
    /// The unique index of `to`.
    pub index: Oid,
}

impl ForeignKey {
    fn read(row: &Row) -> Option<Self> {
        Some(Self {
            to: row.oid(c"confrelid")?,
            constraint: Object { catalog: PG_CONSTRAINT, id: row.oid(c"oid")? },
            parent: row.oid(c"conparentid"),
            from: row.oid(c"conrelid")?,
            index: row.oid(c"conindid")?,
        })
    }
}

/// The foreign keys from and to a table.
pub fn foreign_keys(table: &Class) -> Vec<ForeignKey> {
    // A foreign key has triggers at both its ends.
    if !table.may_have_triggers() {
        return Vec::new();
    }
    foreign_keys_on(Object::relation(table.id()).into())
}

/// The same for a table or one column. Each foreign key depends on the columns at both its ends.
pub fn foreign_keys_on(address: Address) -> Vec<ForeignKey> {
    let dependents = address.dependents().into_iter().map(|row| row.dependent.object());
    let mut constraints =
        fallible::collect(dependents.filter(|object| object.catalog == PG_CONSTRAINT));
    constraints.sort_unstable_by_key(|constraint| constraint.id.to_u32());
    constraints.dedup();
    let read = |constraint: Object| CONSTRAINT_BY_OID.scan([constraint.id], ForeignKey::read);
    fallible::collect(constraints.into_iter().flat_map(read))
}

/// The foreign keys to a table, in the order in which `GetParentedForeignKeyRefs` finds them.
pub fn foreign_keys_to(table: Oid) -> Vec<ForeignKey> {
    CONSTRAINT_BY_REFERENCED.scan([table], ForeignKey::read)
}
