//! One type as the catalogs have it: at the drop to record it, and at a restore to compare.

use kept::data_type::{Attribute, DataType, Identity, Implementation, Kind};
use kept::tuple::Layout;
use memory::{OutOfMemory, TryCollect};
use pgrx::pg_sys::{self, FormData_pg_type, Oid};

use super::catalog::{self, WithVersions};
use crate::pg::catalog::as_of::CatalogAsOf;

/// None if there is no such type.
pub fn of(as_of: CatalogAsOf, oid: Oid) -> Result<Option<DataType>, OutOfMemory> {
    let Some(row) = catalog::data_type(as_of, oid) else { return Ok(None) };
    let Some(kind) = kind(as_of, &row)? else { return Ok(None) };
    Ok(Some(DataType {
        oid: oid.to_u32(),
        command: as_of.command(),
        identity: Identity {
            schema: catalog::schema_name(as_of, row.typnamespace),
            name: catalog::name(&row.typname),
            owner: row.typowner.to_u32(),
        },
        layout: layout(row.typlen, row.typalign as u8),
        by_value: row.typbyval,
        input: row.typinput.to_u32(),
        kind,
    }))
}

pub fn layout(length: i16, align: u8) -> Layout {
    let align = match align {
        pg_sys::TYPALIGN_CHAR => 1,
        pg_sys::TYPALIGN_SHORT => 2,
        pg_sys::TYPALIGN_INT => 4,
        _ => 8,
    };
    Layout { length, align }
}

/// Whether `initdb` made an object, which then cannot be dropped and made again.
pub fn is_built_in(oid: Oid) -> bool {
    oid.to_u32() < pg_sys::FirstNormalObjectId
}

fn kind(as_of: CatalogAsOf, row: &FormData_pg_type) -> Result<Option<Kind>, OutOfMemory> {
    let is_array = row.typsubscript.to_u32() == pg_sys::F_ARRAY_SUBSCRIPT_HANDLER;
    Ok(match row.typtype as u8 {
        pg_sys::TYPTYPE_DOMAIN => Some(Kind::Domain {
            base: row.typbasetype.to_u32(),
            modifier: row.typtypmod,
            not_null: row.typnotnull,
            constraints: catalog::domain_constraints(as_of, row.oid)?,
        }),
        pg_sys::TYPTYPE_ENUM => Some(Kind::Enum { labels: catalog::enum_labels(as_of, row.oid)? }),
        pg_sys::TYPTYPE_RANGE => catalog::subtype_of_range(as_of, row.oid)
            .map(|subtype| Kind::Range { subtype: subtype.to_u32() }),
        pg_sys::TYPTYPE_MULTIRANGE => catalog::range_of_multirange(as_of, row.oid)
            .map(|range| Kind::Multirange { range: range.to_u32() }),
        pg_sys::TYPTYPE_COMPOSITE => {
            Some(Kind::Composite { attributes: attributes(as_of, row.typrelid)? })
        }
        _ if is_array => Some(Kind::Array { element: row.typelem.to_u32() }),
        _ if is_built_in(row.oid) => Some(Kind::Base { implementation: None }),
        _ => Some(Kind::Base { implementation: implementation(as_of, row) }),
    })
}

fn attributes(as_of: CatalogAsOf, relation: Oid) -> Result<Vec<Attribute>, OutOfMemory> {
    let rows = catalog::attributes(as_of, relation, WithVersions::Yes)?;
    let attribute = |catalog::Attribute { row, version, .. }| Attribute {
        data_type: (!row.attisdropped).then_some(row.atttypid.to_u32()),
        length: row.attlen,
        modifier: row.atttypmod,
        version,
    };
    rows.into_iter().map(attribute).try_collect_vec()
}

/// A base type and its input function depend on each other, so a CASCADE may take the function even
/// before a column of the type.
fn implementation(as_of: CatalogAsOf, row: &FormData_pg_type) -> Option<Implementation> {
    let function = catalog::function(as_of, row.typinput)
        .or_else(|| catalog::function(CatalogAsOf::START, row.typinput))?;
    Some(Implementation {
        extension: catalog::extension_of_type(as_of, row.oid),
        function: function.name,
        library: function.library,
        symbol: function.symbol,
    })
}
