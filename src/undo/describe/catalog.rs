//! The rows that define a table's columns and their types, at a point in this transaction.

use std::ffi::CStr;

use kept::data_type::{Identity, Label};
use kept::name::Name;
use memory::{OutOfMemory, TryCollect, TryPush};
use pgrx::pg_sys::{
    self, Datum, FormData_pg_attribute, FormData_pg_enum, FormData_pg_namespace, FormData_pg_type,
    NameData, Oid,
};

use crate::pg::access::genam::{CatalogIndex, Row};
use crate::pg::catalog::as_of::CatalogAsOf;
use crate::pg::catalog::indexing::*;
use crate::pg::catalog::pg_class::Class;

const COLLATION_BY_OID: CatalogIndex<1> =
    CatalogIndex { catalog: pg_sys::CollationRelationId, index: 3085, columns: [1] };
const EXTENSION_BY_OID: CatalogIndex<1> =
    CatalogIndex { catalog: pg_sys::ExtensionRelationId, index: 3080, columns: [1] };
const FUNCTION_BY_OID: CatalogIndex<1> =
    CatalogIndex { catalog: pg_sys::ProcedureRelationId, index: 2690, columns: [1] };
const CONSTRAINT_BY_DOMAIN_INDEX: u32 = 2666;

pub fn name(name: &NameData) -> Name {
    // SAFETY: a name in the catalog ends in a zero byte.
    Name::new(unsafe { CStr::from_ptr(name.data.as_ptr()) }.to_bytes())
}

/// None for NULL, and unless the row has such a column of that type.
pub fn value(row: &Row, column: &CStr, data_type: Oid) -> Option<Datum> {
    let mut is_null = false;
    // SAFETY: the row has this descriptor. None of these functions needs a connection to SPI.
    unsafe {
        let number = pg_sys::SPI_fnumber(row.descriptor, column.as_ptr());
        if number <= 0 || pg_sys::SPI_gettypeid(row.descriptor, number) != data_type {
            return None;
        }
        let value = pg_sys::SPI_getbinval(row.tuple, row.descriptor, number, &mut is_null);
        (!is_null).then_some(value)
    }
}

pub fn name_in(row: &Row, column: &CStr) -> Option<Name> {
    // SAFETY: it is a `name`, which is passed by reference.
    value(row, column, pg_sys::NAMEOID).map(|datum| name(unsafe { &*datum.cast_mut_ptr() }))
}

/// Shows `read` the bytes behind the header of a column whose type is a varlena.
fn read_varlena<T>(
    row: &Row,
    column: &CStr,
    data_type: Oid,
    read: impl FnOnce(&[u8]) -> T,
) -> Option<T> {
    let stored = value(row, column, data_type)?.cast_mut_ptr();
    // SAFETY: callers name only varlena types. Core returns the value itself, or a new copy.
    unsafe {
        let plain = pg_sys::pg_detoast_datum(stored);
        let result = read(pgrx::varlena_to_byte_slice(plain));
        if plain != stored {
            pg_sys::pfree(plain.cast());
        }
        Some(result)
    }
}

pub struct Attribute {
    pub row: FormData_pg_attribute,
    /// The one element of `attmissingval`, with any padding behind it. Empty if there is none.
    pub missing: Vec<u8>,
    /// `pg_attver`, or 0.
    pub version: u64,
    /// For a dropped attribute, the command of this transaction that last wrote its row.
    pub written_by: Option<u32>,
}

/// Only a composite type needs the versions of its attributes, which are slow to read.
#[derive(Clone, Copy, PartialEq)]
pub enum WithVersions {
    No,
    Yes,
}

/// The user's columns in their order, dropped ones included.
pub fn attributes(
    as_of: CatalogAsOf,
    relation: Oid,
    versions: WithVersions,
) -> Result<Vec<Attribute>, OutOfMemory> {
    let mut all = collect(as_of, ATTRIBUTE_BY_TABLE, relation, |found| {
        // SAFETY: it is a row of pg_attribute.
        let row: FormData_pg_attribute = unsafe { found.form() };
        if row.attnum <= 0 {
            return Ok(None);
        }
        Ok(Some(Attribute {
            missing: if row.atthasmissing { missing_value(found)? } else { Vec::new() },
            version: if versions == WithVersions::Yes { version(found) } else { 0 },
            written_by: if row.attisdropped { written_by(found) } else { None },
            row,
        }))
    })?;
    all.sort_unstable_by_key(|attribute| attribute.row.attnum);
    Ok(all)
}

pub fn attribute(
    as_of: CatalogAsOf,
    relation: Oid,
    number: i16,
) -> Result<Option<Attribute>, OutOfMemory> {
    let mut all = attributes(as_of, relation, WithVersions::No)?.into_iter();
    Ok(all.find(|attribute| attribute.row.attnum == number))
}

/// A scan that returns a lack of memory, so that it costs the keeping of a table but not its drop.
fn collect<T>(
    as_of: CatalogAsOf,
    index: CatalogIndex<1>,
    key: Oid,
    mut read: impl FnMut(&Row) -> Result<Option<T>, OutOfMemory>,
) -> Result<Vec<T>, OutOfMemory> {
    let mut all = Ok(Vec::new());
    as_of.scan(index, [key], |row| {
        if let Ok(items) = &mut all
            && let Err(error) =
                read(row).and_then(|item| item.map_or(Ok(()), |item| items.try_push(item)))
        {
            all = Err(error);
        }
        None::<()>
    });
    all
}

/// One row by its key. Unlike a scan that collects, it needs no memory.
fn find<T, const KEYS: usize>(
    as_of: CatalogAsOf,
    index: CatalogIndex<KEYS>,
    key: [Oid; KEYS],
    mut read: impl FnMut(&Row) -> Option<T>,
) -> Option<T> {
    let mut found = None;
    as_of.scan(index, key, |row| {
        if found.is_none() {
            found = read(row);
        }
        None::<()>
    });
    found
}

fn missing_value(row: &Row) -> Result<Vec<u8>, OutOfMemory> {
    /// `ARR_OVERHEAD_NONULLS(1)` less `VARHDRSZ`: core stores an array of one value that is not null.
    const ARRAY_HEADER: usize = 20;
    let element = |array: &[u8]| array[ARRAY_HEADER..].iter().copied().try_collect_vec();
    read_varlena(row, c"attmissingval", pg_sys::ANYARRAYOID, element).unwrap_or(Ok(Vec::new()))
}

/// Recent minor releases keep it in `attoptions`, as the text `pg_attver=NUMBER`.
fn version(row: &Row) -> u64 {
    let Some(options) = value(row, c"attoptions", pg_sys::TEXTARRAYOID) else { return 0 };
    // SAFETY: core returns a list of DefElem, each with a string or with nothing.
    unsafe {
        let options = crate::pg::utils::list::cells(pg_sys::untransformRelOptions(options));
        let mut options = options.iter().map(|cell| &*cell.ptr_value.cast::<pg_sys::DefElem>());
        let found = options.find(|option| CStr::from_ptr(option.defname) == c"pg_attver");
        let text = found.and_then(|option| option.arg.cast::<pg_sys::String>().as_ref());
        text.and_then(|text| CStr::from_ptr(text.sval).to_str().ok()?.parse().ok()).unwrap_or(0)
    }
}

/// The command that wrote a row, if it is one of this transaction.
fn written_by(row: &Row) -> Option<u32> {
    // SAFETY: the scan stands on the row, and core asks that its `cmin` be this transaction's.
    unsafe {
        let header = (*row.tuple).t_data;
        pg_sys::TransactionIdIsCurrentTransactionId(pg_sys::HeapTupleHeaderGetXmin(header))
            .then(|| pg_sys::HeapTupleHeaderGetCmin(header))
    }
}

pub fn data_type(as_of: CatalogAsOf, oid: Oid) -> Option<FormData_pg_type> {
    // SAFETY: it is a row of pg_type.
    find(as_of, TYPE_BY_OID, [oid], |row| Some(unsafe { row.form() }))
}

/// Sorted by OID.
pub fn enum_labels(as_of: CatalogAsOf, data_type: Oid) -> Result<Vec<Label>, OutOfMemory> {
    let mut labels = collect(as_of, ENUM_BY_TYPE, data_type, |row| {
        // SAFETY: it is a row of pg_enum.
        let row: FormData_pg_enum = unsafe { row.form() };
        Ok(Some(Label { oid: row.oid.to_u32(), name: name(&row.enumlabel) }))
    })?;
    labels.sort_unstable_by_key(|label| label.oid);
    Ok(labels)
}

pub fn subtype_of_range(as_of: CatalogAsOf, range: Oid) -> Option<Oid> {
    find(as_of, RANGE_BY_TYPE, [range], |row| row.oid(c"rngsubtype"))
}

pub fn range_of_multirange(as_of: CatalogAsOf, multirange: Oid) -> Option<Oid> {
    find(as_of, RANGE_BY_MULTIRANGE, [multirange], |row| row.oid(c"rngtypid"))
}

/// Their OIDs, sorted.
pub fn domain_constraints(as_of: CatalogAsOf, domain: Oid) -> Result<Vec<u32>, OutOfMemory> {
    // SAFETY: a look-up by C string. The column's number differs between versions.
    let columns = [unsafe { pg_sys::get_attnum(PG_CONSTRAINT, c"contypid".as_ptr()) }];
    let index = CatalogIndex { catalog: PG_CONSTRAINT, index: CONSTRAINT_BY_DOMAIN_INDEX, columns };
    let mut all = collect(as_of, index, domain, |row| Ok(row.oid(c"oid").map(Oid::to_u32)))?;
    all.sort_unstable();
    Ok(all)
}

/// Its schema, name and owner.
pub fn collation(as_of: CatalogAsOf, oid: Oid) -> Option<Identity> {
    find(as_of, COLLATION_BY_OID, [oid], |row| {
        Some(Identity {
            schema: schema_name(as_of, row.oid(c"collnamespace")?),
            name: name_in(row, c"collname")?,
            owner: row.oid(c"collowner")?.to_u32(),
        })
    })
}

/// A function's name, and the beginnings of its `probin` and `prosrc`.
pub struct Function {
    pub name: Name,
    pub library: Name,
    pub symbol: Name,
}

pub fn function(as_of: CatalogAsOf, oid: Oid) -> Option<Function> {
    find(as_of, FUNCTION_BY_OID, [oid], |row| {
        let text = |column| read_varlena(row, column, pg_sys::TEXTOID, Name::new);
        Some(Function {
            name: name_in(row, c"proname")?,
            library: text(c"probin").unwrap_or(Name::new(b"")),
            symbol: text(c"prosrc")?,
        })
    })
}

pub fn extension_of_type(as_of: CatalogAsOf, data_type: Oid) -> Option<Name> {
    /// `DEPENDENCY_EXTENSION`.
    const MEMBERSHIP: u8 = b'e';
    let extension = find(as_of, DEPEND_BY_DEPENDENT, [PG_TYPE, data_type], |row| {
        let kind = value(row, c"deptype", pg_sys::CHAROID)?.value() as u8;
        row.oid(c"refobjid").filter(|_| kind == MEMBERSHIP)
    })?;
    find(as_of, EXTENSION_BY_OID, [extension], |row| name_in(row, c"extname"))
}

/// None for a table that is no partition.
pub fn partition_root(as_of: CatalogAsOf, table: &Class) -> Option<Class> {
    let oid = table.is_partition().then(|| table.id())?;
    let parent =
        as_of.class(find(as_of, INHERITS_BY_CHILD, [oid], |row| row.oid(c"inhparent"))?)?;
    Some(partition_root(as_of, &parent).unwrap_or(parent))
}

pub fn has_row(as_of: CatalogAsOf, index: CatalogIndex<1>, key: Oid) -> bool {
    find(as_of, index, [key], |_| Some(())).is_some()
}

pub fn schema(as_of: CatalogAsOf, oid: Oid) -> Option<FormData_pg_namespace> {
    // SAFETY: it is a row of pg_namespace.
    find(as_of, NAMESPACE_BY_OID, [oid], |row| Some(unsafe { row.form() }))
}

/// Empty if there is no such schema.
pub fn schema_name(as_of: CatalogAsOf, oid: Oid) -> Name {
    schema(as_of, oid).map_or(Name::new(b""), |schema| name(&schema.nspname))
}

pub fn is_superuser(role: Oid) -> bool {
    // SAFETY: the caller is in a transaction. A role that is gone is none.
    unsafe { pg_sys::superuser_arg(role) }
}
