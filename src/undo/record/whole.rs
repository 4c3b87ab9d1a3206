//! Which object's definition a drop is about to spoil, and whether that is worth recording.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Oid};

use crate::pg::access::genam::{CatalogIndex, Row};
use crate::pg::catalog::as_of::CatalogAsOf;
use crate::pg::catalog::indexing::*;
use crate::pg::catalog::pg_class::{Class, table_of_index};
use crate::pg::storage::lmgr::Object;

pub const PG_PUBLICATION_REL: Oid = Oid::from_u32(6106);
pub const PG_PUBLICATION_NAMESPACE: Oid = Oid::from_u32(6237);

/// `FormData_pg_depend`, which pgrx lacks.
#[repr(C, packed)]
pub struct Dependency {
    _dependent: [Oid; 2],
    pub objsubid: i32,
    pub refclassid: Oid,
    pub refobjid: Oid,
    pub refobjsubid: i32,
    pub deptype: u8,
}

/// None for a catalog whose rows core cannot look up in this way either.
pub fn index_by_oid(catalog: Oid) -> Option<CatalogIndex<1>> {
    let index = match catalog {
        PG_ATTRDEF => ATTRDEF_BY_OID.index,
        PG_PUBLICATION_REL => 6112,
        PG_PUBLICATION_NAMESPACE => 6238,
        // SAFETY: look-ups in a constant table, the second of a catalog that is in it.
        _ => unsafe {
            let is_known = pg_sys::is_objectclass_supported(catalog);
            is_known.then(|| pg_sys::get_object_oid_index(catalog))?.to_u32()
        },
    };
    Some(CatalogIndex { catalog, index, columns: [1] })
}

/// The column that names the relation which an object of this catalog belongs to.
pub fn relation_column(catalog: Oid) -> Option<&'static CStr> {
    Some(match catalog {
        PG_ATTRDEF => c"adrelid",
        PG_CONSTRAINT => c"conrelid",
        PG_POLICY => c"polrelid",
        PG_PUBLICATION_REL => c"prrelid",
        PG_REWRITE => c"ev_class",
        PG_STATISTIC_EXT => c"stxrelid",
        PG_TRIGGER => c"tgrelid",
        _ => return None,
    })
}

/// The object that `part` is an internal part or an extension's member of, or else `part` itself. By a
/// constraint's own drop its index is gone, and by a view's its rule.
///
/// A column's identity sequence and generation expression are objects of their own here.
pub fn whole_of(part: Object) -> Object {
    // Core does not call the index of a TOAST table internal, but makes it by itself all the same.
    let toast = part.as_relation().and_then(Class::find).filter(Class::is_in_toast_schema);
    if let Some(table) = toast.filter(Class::is_index).and_then(|index| table_of_index(&index)) {
        return whole_of(Object::relation(table));
    }
    let mut whole = None;
    DEPEND_BY_DEPENDENT.scan([part.catalog, part.id], |row| {
        // SAFETY: it is a row of pg_depend.
        let row: Dependency = unsafe { row.form() };
        if matches!(row.deptype, b'i' | b'e') && row.objsubid == 0 && row.refobjsubid == 0 {
            whole = Some(Object { catalog: row.refclassid, id: row.refobjid });
        }
        None::<()>
    });
    whole.map_or(part, whole_of)
}

/// False for what is temporary, and for what this transaction has made itself.
pub fn is_lasting(object: Object, column: i32) -> bool {
    if let Some(relation) = object.as_relation() {
        let is_old = |class: Class| !class.is_temporary() && !class.is_new();
        return Class::find(relation).is_some_and(is_old)
            && (column == 0 || had_column(relation, column));
    }
    let Some(index) = index_by_oid(object.catalog) else { return true };
    let mut is_lasting = false;
    CatalogAsOf::START.scan(index, [object.id], |row| {
        is_lasting = !is_temporary(object.catalog, row);
        None::<()>
    });
    is_lasting
}

fn had_column(relation: Oid, column: i32) -> bool {
    // A new column gets the next number.
    CatalogAsOf::START
        .class(relation)
        .is_some_and(|class| column <= i32::from(class.row().relnatts))
}

fn is_temporary(catalog: Oid, row: &Row) -> bool {
    if let Some(column) = relation_column(catalog) {
        return row.oid(column).and_then(Class::find).is_some_and(|class| class.is_temporary());
    }
    let schema = match catalog {
        PG_TYPE => row.oid(c"typnamespace"),
        pg_sys::ProcedureRelationId => row.oid(c"pronamespace"),
        _ => None,
    };
    // SAFETY: a look-up in the catalog cache.
    schema.is_some_and(|schema| unsafe { pg_sys::isAnyTempNamespace(schema) })
}
