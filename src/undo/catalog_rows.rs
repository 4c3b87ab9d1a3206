//! The rows that define a table's columns and their types, at a point in this transaction.

use std::ffi::c_int;

use pgrx::pg_sys::{
    self, Datum, FormData_pg_attribute, FormData_pg_enum, FormData_pg_namespace, FormData_pg_type,
    Oid,
};

use crate::pg::access::genam::CatalogIndex;
use crate::pg::catalog::as_of::CatalogAsOf;
use crate::pg::catalog::indexing::{
    ATTRIBUTE_BY_TABLE, ENUM_BY_TYPE, INHERITS_BY_CHILD, NAMESPACE_BY_OID, PG_CONSTRAINT,
    RANGE_BY_MULTIRANGE, RANGE_BY_TYPE, TYPE_BY_OID,
};
use crate::pg::catalog::name::Name;
use crate::pg::catalog::pg_class::Class;

const CONSTRAINT_BY_DOMAIN_INDEX: u32 = 2666;

pub struct Attribute {
    pub row: FormData_pg_attribute,
    /// The one element of `attmissingval`, with any padding behind it.
    pub missing: Option<Vec<u8>>,
}

impl CatalogAsOf {
    /// The user's columns in their order, dropped ones included.
    pub fn attributes(self, relation: Oid) -> Vec<Attribute> {
        // SAFETY: it is a row of pg_attribute.
        let mut all = self.scan(ATTRIBUTE_BY_TABLE, [relation], |found| unsafe {
            let row: FormData_pg_attribute = found.form();
            let missing = row.atthasmissing.then(|| missing_value(found.tuple, found.descriptor));
            (row.attnum > 0).then(|| Attribute { row, missing: missing.flatten() })
        });
        all.sort_by_key(|attribute| attribute.row.attnum);
        all
    }

    pub fn data_type(self, oid: Oid) -> Option<FormData_pg_type> {
        // SAFETY: it is a row of pg_type.
        self.scan(TYPE_BY_OID, [oid], |row| Some(unsafe { row.form() })).pop()
    }

    pub fn enum_labels(self, data_type: Oid) -> Vec<(Oid, Name)> {
        self.scan(ENUM_BY_TYPE, [data_type], |row| {
            // SAFETY: it is a row of pg_enum.
            let row: FormData_pg_enum = unsafe { row.form() };
            Some((row.oid, Name::from(&row.enumlabel)))
        })
    }

    pub fn subtype_of_range(self, range: Oid) -> Option<Oid> {
        self.scan(RANGE_BY_TYPE, [range], |row| row.oid(c"rngsubtype")).pop()
    }

    pub fn range_of_multirange(self, multirange: Oid) -> Option<Oid> {
        self.scan(RANGE_BY_MULTIRANGE, [multirange], |row| row.oid(c"rngtypid")).pop()
    }

    pub fn domain_constraints(self, domain: Oid) -> Vec<Oid> {
        // SAFETY: a look-up by C string. The column's number differs between versions.
        let columns = [unsafe { pg_sys::get_attnum(PG_CONSTRAINT, c"contypid".as_ptr()) }];
        let index =
            CatalogIndex { catalog: PG_CONSTRAINT, index: CONSTRAINT_BY_DOMAIN_INDEX, columns };
        self.scan(index, [domain], |row| row.oid(c"oid"))
    }

    /// None for a table that is no partition.
    pub fn partition_root(self, table: &Class) -> Option<Class> {
        let oid = table.is_partition().then(|| table.id())?;
        let parent = self.scan(INHERITS_BY_CHILD, [oid], |row| row.oid(c"inhparent")).pop()?;
        let parent = self.class(parent)?;
        Some(self.partition_root(&parent).unwrap_or(parent))
    }

    pub fn schema_name(self, schema: Oid) -> Name {
        // SAFETY: it is a row of pg_namespace.
        let row = self.scan(NAMESPACE_BY_OID, [schema], |row| Some(unsafe { row.form() })).pop();
        row.map_or(Name::EMPTY, |row: FormData_pg_namespace| Name::from(&row.nspname))
    }
}

/// # Safety
/// `tuple` must be a row of pg_attribute, and `columns` that catalog's descriptor.
unsafe fn missing_value(tuple: pg_sys::HeapTuple, columns: pg_sys::TupleDesc) -> Option<Vec<u8>> {
    /// `ARR_OVERHEAD_NONULLS(1)`: `StoreAttrMissingVal` makes an array of one value that is not null.
    const ARRAY_HEADER: usize = 24;
    let column = pg_sys::Anum_pg_attribute_attmissingval as usize - 1;
    // SAFETY: there is room for each column, and the array is read up to its own length.
    unsafe {
        let count = (*columns).natts as usize;
        let (mut values, mut nulls) = (vec![Datum::null(); count], vec![true; count]);
        pg_sys::heap_deform_tuple(tuple, columns, values.as_mut_ptr(), nulls.as_mut_ptr());
        let array =
            pg_sys::pg_detoast_datum((!nulls[column]).then(|| values[column].cast_mut_ptr())?);
        Some(
            std::slice::from_raw_parts(array.cast::<u8>(), pgrx::varsize_4b(array))[ARRAY_HEADER..]
                .to_vec(),
        )
    }
}

/// Keeps a type from being dropped until the transaction ends.
pub fn lock_type(data_type: Oid) {
    let lock = pg_sys::AccessShareLock as c_int;
    // SAFETY: any OID may be locked in a transaction.
    unsafe { pg_sys::LockDatabaseObject(pg_sys::TypeRelationId, data_type, 0, lock) }
}

/// Keeps the attributes of a composite type from being altered until the transaction ends.
pub fn lock_attributes(relation: Oid) {
    // SAFETY: any OID may be locked in a transaction.
    unsafe { pg_sys::LockRelationOid(relation, pg_sys::AccessShareLock as c_int) }
}

pub fn collation_exists(collation: Oid) -> bool {
    // SAFETY: the caller is in a transaction.
    !unsafe { pg_sys::get_collation_name(collation) }.is_null()
}
