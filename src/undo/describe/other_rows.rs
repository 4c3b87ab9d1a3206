//! Tables whose rows lie elsewhere. An extension may have removed its own record of one before core
//! drops it, so each test also looks at the catalogs as they were when the transaction began.

use std::ffi::CStr;

use kept::description::{OtherRows, TableName};
use memory::OutOfMemory;
use pgrx::pg_sys::{self, Oid};
use rustc_hash::FxHashSet;

use super::catalog;
use crate::pg::access::genam::{CatalogIndex, NO_INDEX, Row};
use crate::pg::catalog::as_of::CatalogAsOf;
use crate::pg::catalog::indexing::{INHERITS_BY_CHILD, INHERITS_BY_PARENT};
use crate::pg::catalog::pg_class::Class;

/// The chunks that TimescaleDB has compressed, once its catalog has been read.
#[derive(Default)]
pub struct CompressedChunks(Option<FxHashSet<TableName>>);

pub fn of(
    as_of: CatalogAsOf,
    table: &Class,
    name: &TableName,
    compressed: &mut CompressedChunks,
) -> Result<Option<OtherRows>, OutOfMemory> {
    let has_children = |as_of| catalog::has_row(as_of, INHERITS_BY_PARENT, table.id());
    if table.row().relhassubclass && (has_children(as_of) || has_children(CatalogAsOf::START)) {
        return Ok(Some(OtherRows::Children));
    }
    // The list can be long, and only a table that inherits from another can be on it.
    let has_parent = |as_of| catalog::has_row(as_of, INHERITS_BY_CHILD, table.id());
    let Some(list) = extension_table(c"_timescaledb_catalog", c"chunk")
        .filter(|_| has_parent(as_of) || has_parent(CatalogAsOf::START))
    else {
        return Ok(None);
    };
    let chunks = match &mut compressed.0 {
        Some(chunks) => chunks,
        unread => unread.insert(compressed_chunks(as_of, list)?),
    };
    Ok(chunks.contains(name).then_some(OtherRows::Compressed))
}

/// Citus lists each table that is only a shell for its shards. The shell's own files are empty, or
/// still hold the rows from before it was distributed.
pub fn is_distributed(as_of: CatalogAsOf, table: &Class) -> bool {
    /// `logicalrelid`.
    const COLUMN: i16 = 1;
    let Some(list) = extension_table(c"pg_catalog", c"pg_dist_partition") else { return false };
    let index = relation_named(c"pg_catalog", c"pg_dist_partition_logical_relid_index").to_u32();
    let is_listed = |as_of| {
        let by_table = CatalogIndex { catalog: list, index, columns: [COLUMN] };
        catalog::has_row(as_of, by_table, table.id())
    };
    is_listed(as_of) || is_listed(CatalogAsOf::START)
}

fn compressed_chunks(as_of: CatalogAsOf, list: Oid) -> Result<FxHashSet<TableName>, OutOfMemory> {
    let (mut chunks, mut room) = (FxHashSet::default(), Ok(()));
    for as_of in [CatalogAsOf::START, as_of] {
        as_of.scan(CatalogIndex { catalog: list, index: NO_INDEX, columns: [] }, [], |row| {
            let chunk = compressed_chunk(row)?;
            room = room.and_then(|()| memory::try_reserve(|| chunks.try_reserve(1)));
            if room.is_ok() {
                chunks.insert(chunk);
            }
            None::<()>
        });
    }
    room.map(|()| chunks)
}

fn compressed_chunk(row: &Row) -> Option<TableName> {
    const CHUNK_STATUS_COMPRESSED: usize = 1;
    if catalog::value(row, c"status", pg_sys::INT4OID)?.value() & CHUNK_STATUS_COMPRESSED == 0 {
        return None;
    }
    let schema = catalog::name_in(row, c"schema_name")?;
    Some(TableName { schema, name: catalog::name_in(row, c"table_name")? })
}

/// Anyone may make a table of such a name, and lock it. Only a superuser's is believed.
fn extension_table(schema: &CStr, name: &CStr) -> Option<Oid> {
    let oid = Some(relation_named(schema, name)).filter(|&oid| oid != Oid::INVALID)?;
    let class = Class::find(oid)?;
    (class.kind() == pg_sys::RELKIND_RELATION && catalog::is_superuser(class.row().relowner))
        .then_some(oid)
}

/// `InvalidOid` if there is none.
fn relation_named(schema: &CStr, name: &CStr) -> Oid {
    // SAFETY: look-ups by C string in a transaction, which check no rights and take no locks.
    unsafe {
        let schema = pg_sys::get_namespace_oid(schema.as_ptr(), true);
        pg_sys::get_relname_relid(name.as_ptr(), schema)
    }
}
