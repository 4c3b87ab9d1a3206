//! A table's description, from the catalogs as they were before its drop began.

use std::time::Duration;

use kept::description::{Description, Heap, Horizon, Name, TableName};
use kept::format;
use memory::OutOfMemory;
use pgrx::pg_sys::{self, Oid};

use super::columns::{Describer, RowType};
use super::other_rows::{self, CompressedChunks};
use super::warning::NotKept;
use super::{catalog, lines};
use crate::pg::Locator;
use crate::pg::access::{clog, xact, xlog};
use crate::pg::catalog::as_of::CatalogAsOf;
use crate::pg::catalog::pg_class::Class;
use crate::pg::utility::Command;
use crate::pg::utils::{miscinit, process};
use crate::storage::files;
use crate::undo::multixact;

/// What the tables of one statement share. To lose it costs only time.
#[derive(Default)]
pub struct Cache {
    describer: Describer,
    compressed_chunks: CompressedChunks,
}

/// A description that still lacks what is known only at the commit.
pub struct Draft {
    pub description: Description,
    pub row_type: RowType,
    pub heap: Locator,
    pub toast: Option<Locator>,
    keep_for: Duration,
}

pub fn name_of(as_of: CatalogAsOf, table: &Class) -> TableName {
    let schema = catalog::schema_name(as_of, table.row().relnamespace);
    TableName { schema, name: catalog::name(&table.row().relname) }
}

impl Draft {
    pub fn new(
        as_of: CatalogAsOf,
        table: &Class,
        cause: Option<Command>,
        keep_for: Duration,
        cache: &mut Cache,
    ) -> Result<Self, NotKept> {
        let (row, name) = (table.row(), name_of(as_of, table));
        if other_rows::is_distributed(as_of, table) {
            return Err(NotKept("Citus holds its rows in shards, which are not kept with it"));
        }
        if row.relam != pg_sys::HEAP_TABLE_AM_OID {
            return Err(NotKept("it does not use the heap access method"));
        }
        let toast = table.toast_table().map(|oid| as_of.class(oid).ok_or(NotKept::INCOMPLETE));
        let toast = toast.transpose()?;
        let row_type = cache.describer.row_type(as_of, table)?;
        let row_type_bytes = lines::length(&row_type.lines);
        if row_type_bytes > format::LONGEST_ROW_TYPE {
            return Err(NotKept("its description is too long"));
        }
        let other_rows = other_rows::of(as_of, table, &name, &mut cache.compressed_chunks)?;
        let role = miscinit::role_name(miscinit::outer_user());
        // No other transaction has seen this one give the table away, move it or lift its security.
        let original = CatalogAsOf::START.class(table.id());
        let original = original.as_ref().map_or(row, Class::row);
        let may_use = |schema| members_may_use(as_of, row.relowner, schema);
        let was_open_to_owner = original.relowner == row.relowner
            && may_use(row.relnamespace)
            && (original.relnamespace == row.relnamespace || may_use(original.relnamespace));
        let description = Description {
            id: 0,
            system_identifier: xlog::system_identifier(),
            database: miscinit::database(),
            table: name,
            partition_root: catalog::partition_root(as_of, table).map(|root| name_of(as_of, &root)),
            cause: cause.map(|cause| Name::new(cause.name().as_bytes())),
            role: Name::new(role.as_ref().map_or(b"", |role| role.bytes())),
            xid: 0,
            dropped_at: 0,
            kept_until: 0,
            owner: row.relowner.to_u32(),
            hidden_from_owner: !was_open_to_owner,
            row_security: row.relrowsecurity || original.relrowsecurity,
            force_row_security: row.relforcerowsecurity || original.relforcerowsecurity,
            data_checksums: xlog::has_data_checksums(),
            horizon: Horizon {
                frozen_xid: row.relfrozenxid.into(),
                next_xid: 0,
                min_multi: row.relminmxid.into(),
                next_multi: 0,
            },
            heap: heap_of(table),
            toast: toast.as_ref().map(heap_of),
            other_rows,
            row_type_bytes: row_type_bytes as u32,
            definitions_bytes: 0,
        };
        Ok(Self {
            description,
            row_type,
            heap: table.locator().ok_or(NotKept::INCOMPLETE)?,
            toast: toast.and_then(|toast| toast.locator()),
            keep_for,
        })
    }

    /// For the commit, when no one can write the storage any more.
    pub fn complete(&mut self, id: u64) {
        let description = &mut self.description;
        description.id = id;
        description.xid = xact::full_xid();
        description.dropped_at = process::timestamp();
        description.kept_until = description.dropped_at + self.keep_for.as_micros() as i64;
        description.horizon.next_xid = clog::next_xid();
        description.horizon.next_multi = multixact::multixact_range().1;
        description.heap.bytes = files::main_fork_size(self.heap);
        if let Some(toast) = &mut description.toast
            && let Some(locator) = self.toast
        {
            toast.bytes = files::main_fork_size(locator);
        }
        if description.other_rows.is_some() {
            // The view `kept` must not show it like a table that is kept whole.
            let cause = description.cause.as_ref().map_or(&b""[..], Name::bytes);
            description.cause = Some(Name::new([cause, b" (in part)"].concat().trim_ascii_start()));
        }
    }

    /// The contents of the description's file.
    pub fn file(&self, definitions: &[u8]) -> Result<Vec<u8>, OutOfMemory> {
        let mut file = format::begin(&Description {
            definitions_bytes: definitions.len() as u32,
            ..self.description.clone()
        })?;
        lines::append_to(&mut file, &self.row_type.lines)?;
        memory::try_reserve(|| file.try_reserve_exact(definitions.len()))?;
        file.extend_from_slice(definitions);
        Ok(file)
    }
}

fn heap_of(class: &Class) -> Heap {
    Heap { oid: class.id().to_u32(), relfilenode: class.row().relfilenode.to_u32(), bytes: 0 }
}

/// Whether a role's privileges give USAGE on a schema. Core says yes to any superuser, but a role's
/// members do not inherit that attribute.
fn members_may_use(as_of: CatalogAsOf, role: Oid, schema: Oid) -> bool {
    /// `ACL_ID_PUBLIC`.
    const PUBLIC: Oid = Oid::INVALID;
    if !catalog::is_superuser(role) {
        return miscinit::may_use_schema(role, schema);
    }
    miscinit::may_use_schema(PUBLIC, schema)
        || catalog::schema(as_of, schema).is_some_and(|schema| schema.nspowner == role)
}
