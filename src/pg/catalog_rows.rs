//! The rows that define a table's columns and their types, at a point in this transaction.

use std::ffi::c_int;

use pgrx::pg_sys::{
    self, Datum, FormData_pg_attribute, FormData_pg_class, FormData_pg_enum, FormData_pg_namespace,
    FormData_pg_type, NameData, Oid,
};

use super::catalog::{Class, Name};
use super::catalog_as_of::{CatalogAsOf, Key};

/// pgrx has no bindings for these catalogs. Their OIDs never change.
const PG_CONSTRAINT: Oid = Oid::from_u32(2606);
const PG_INHERITS: Oid = Oid::from_u32(2611);
const PG_RANGE: Oid = Oid::from_u32(3541);
const CONSTRAINT_BY_DOMAIN_INDEX: u32 = 2666;
const PARENT_BY_CHILD: Key = Key { catalog: PG_INHERITS, column: 1, index: 2680 };
const RANGE_BY_TYPE: Key = Key { catalog: PG_RANGE, column: 1, index: 3542 };
const RANGE_BY_MULTIRANGE: Key = Key { catalog: PG_RANGE, column: 3, index: 2228 };

const ATTRIBUTE_BY_TABLE: Key = Key {
    catalog: pg_sys::AttributeRelationId,
    column: pg_sys::Anum_pg_attribute_attrelid,
    index: pg_sys::AttributeRelidNumIndexId,
};
const TYPE_BY_OID: Key = Key {
    catalog: pg_sys::TypeRelationId,
    column: pg_sys::Anum_pg_type_oid,
    index: pg_sys::TypeOidIndexId,
};
const LABEL_BY_ENUM: Key = Key {
    catalog: pg_sys::EnumRelationId,
    column: pg_sys::Anum_pg_enum_enumtypid,
    index: pg_sys::EnumTypIdLabelIndexId,
};
const SCHEMA_BY_OID: Key = Key {
    catalog: pg_sys::NamespaceRelationId,
    column: pg_sys::Anum_pg_namespace_oid,
    index: pg_sys::NamespaceOidIndexId,
};

pub struct Attribute {
    pub row: FormData_pg_attribute,
    /// The one element of `attmissingval`, with any padding behind it.
    pub missing: Option<Vec<u8>>,
}

impl From<&NameData> for Name {
    fn from(name: &NameData) -> Self {
        // SAFETY: a name in the catalog ends in a zero byte.
        unsafe { Self::copy(name.data.as_ptr()) }
    }
}

impl Class {
    pub fn row(&self) -> &FormData_pg_class {
        &self.0
    }
}

impl CatalogAsOf {
    /// The user's columns in their order, dropped ones included.
    pub fn attributes(self, relation: Oid) -> Vec<Attribute> {
        let mut all = self.scan(ATTRIBUTE_BY_TABLE, relation, |tuple, columns| {
            // SAFETY: it is a row of pg_attribute, and `columns` describes that catalog.
            unsafe {
                let row =
                    pg_sys::heap_tuple_get_struct::<FormData_pg_attribute>(tuple).read_unaligned();
                Attribute {
                    row,
                    missing: row.atthasmissing.then(|| missing_value(tuple, columns)).flatten(),
                }
            }
        });
        all.retain(|attribute| attribute.row.attnum > 0);
        all.sort_by_key(|attribute| attribute.row.attnum);
        all
    }

    pub fn data_type(self, oid: Oid) -> Option<FormData_pg_type> {
        // SAFETY: that is the type of pg_type's rows.
        unsafe { self.rows(TYPE_BY_OID, oid) }.pop()
    }

    pub fn enum_labels(self, data_type: Oid) -> Vec<(Oid, Name)> {
        // SAFETY: that is the type of pg_enum's rows.
        let rows = unsafe { self.rows::<FormData_pg_enum>(LABEL_BY_ENUM, data_type) };
        rows.iter().map(|row| (row.oid, Name::from(&row.enumlabel))).collect()
    }

    pub fn subtype_of_range(self, range: Oid) -> Option<Oid> {
        // SAFETY: pg_range begins with `rngtypid` and `rngsubtype`.
        unsafe { self.rows::<[Oid; 2]>(RANGE_BY_TYPE, range) }.pop().map(|[_, subtype]| subtype)
    }

    pub fn range_of_multirange(self, multirange: Oid) -> Option<Oid> {
        // SAFETY: pg_range begins with `rngtypid`.
        unsafe { self.rows(RANGE_BY_MULTIRANGE, multirange) }.pop()
    }

    pub fn domain_constraints(self, domain: Oid) -> Vec<Oid> {
        // SAFETY: a look-up by C string, and pg_constraint begins with `oid`.
        unsafe {
            let column = pg_sys::get_attnum(PG_CONSTRAINT, c"contypid".as_ptr()) as u32;
            self.rows(
                Key { catalog: PG_CONSTRAINT, column, index: CONSTRAINT_BY_DOMAIN_INDEX },
                domain,
            )
        }
    }

    /// None for a table that is no partition.
    pub fn partition_root(self, table: &Class) -> Option<Class> {
        let oid = Some(table.0.oid).filter(|_| table.0.relispartition)?;
        // SAFETY: pg_inherits begins with `inhrelid` and `inhparent`.
        let [_, parent] = unsafe { self.rows::<[Oid; 2]>(PARENT_BY_CHILD, oid) }.pop()?;
        let parent = self.class(parent)?;
        Some(self.partition_root(&parent).unwrap_or(parent))
    }

    pub fn schema_name(self, schema: Oid) -> Name {
        // SAFETY: that is the type of pg_namespace's rows.
        let row = unsafe { self.rows::<FormData_pg_namespace>(SCHEMA_BY_OID, schema) }.pop();
        row.map_or(Name::EMPTY, |row| Name::from(&row.nspname))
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
