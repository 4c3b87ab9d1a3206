//! A table's description, from the catalogs as they were before its drop began.

use std::time::Duration;

use kept::description::{Column, DataType, Description, Heap, Horizon, Layout, Name, TableName};
use pgrx::pg_sys::{self, Oid};

use super::catalog_rows::Attribute;
use super::{fingerprint, multixact};
use crate::pg::Locator;
use crate::pg::access::{clog, xact, xlog};
use crate::pg::catalog::as_of::CatalogAsOf;
use crate::pg::catalog::pg_class::Class;
use crate::pg::utility::Command;
use crate::pg::utils::{miscinit, process};
use crate::storage::files;

/// A description that still lacks what is known only at the commit.
pub struct Draft {
    pub description: Description,
    pub heap: Locator,
    pub toast: Option<Locator>,
    keep_for: Duration,
}

pub fn name_of(catalog: CatalogAsOf, table: &Class) -> TableName {
    let schema = catalog.schema_name(table.row().relnamespace);
    TableName { schema: Name::new(schema.bytes()), name: Name::new(table.name().bytes()) }
}

impl Draft {
    /// Fails with the reason why the table cannot be kept.
    pub fn new(
        catalog: CatalogAsOf,
        table: &Class,
        cause: Option<Command>,
        keep_for: Duration,
    ) -> Result<Self, &'static str> {
        const UNREADABLE: &str = "the catalogs do not describe it whole";
        let row = table.row();
        if row.relam != pg_sys::HEAP_TABLE_AM_OID {
            return Err("it does not use the heap access method");
        }
        let toast =
            table.toast_table().map(|toast| catalog.class(toast).ok_or(UNREADABLE)).transpose()?;
        let heap_of = |class: &Class| Heap {
            oid: class.id().to_u32(),
            relfilenode: class.row().relfilenode.to_u32(),
            bytes: 0,
        };
        let columns = catalog.attributes(table.id()).into_iter().map(|one| column(catalog, one));
        let role = miscinit::role_name(miscinit::outer_user());
        let description = Description {
            id: 0,
            system_identifier: xlog::system_identifier(),
            database: miscinit::database(),
            table: name_of(catalog, table),
            partition_root: catalog.partition_root(table).map(|root| name_of(catalog, &root)),
            cause: cause.map(|cause| Name::new(cause.name().as_bytes())),
            role: Name::new(role.as_ref().map_or(b"", |role| role.bytes())),
            xid: 0,
            dropped_at: 0,
            kept_until: 0,
            owner: row.relowner.to_u32(),
            hidden_from_owner: !miscinit::may_use_schema(row.relowner, row.relnamespace),
            row_security: row.relrowsecurity,
            force_row_security: row.relforcerowsecurity,
            data_checksums: xlog::has_data_checksums(),
            horizon: Horizon {
                frozen_xid: row.relfrozenxid.into(),
                next_xid: 0,
                min_multi: row.relminmxid.into(),
                next_multi: 0,
            },
            heap: heap_of(table),
            toast: toast.as_ref().map(heap_of),
            columns: columns.collect::<Option<_>>().ok_or(UNREADABLE)?,
        };
        Ok(Self {
            description,
            heap: table.locator().ok_or(UNREADABLE)?,
            toast: toast.and_then(|toast| toast.locator()),
            keep_for,
        })
    }

    /// For the commit, when no one can write the storage any more.
    pub fn complete(&mut self, id: u64) {
        let description = &mut self.description;
        (description.id, description.xid) = (id, xact::full_xid());
        description.dropped_at = process::timestamp();
        description.kept_until = description.dropped_at + self.keep_for.as_micros() as i64;
        description.horizon.next_xid = clog::next_xid();
        description.horizon.next_multi = multixact::multixact_range().1;
        description.heap.bytes = files::main_fork_size(self.heap);
        if let Some((toast, locator)) = description.toast.as_mut().zip(self.toast) {
            toast.bytes = files::main_fork_size(locator);
        }
    }
}

fn column(catalog: CatalogAsOf, Attribute { row, missing }: Attribute) -> Option<Column> {
    /// `ATTRIBUTE_GENERATED_VIRTUAL`, from 18 on.
    const VIRTUAL: u8 = b'v';
    let align = match row.attalign as u8 {
        pg_sys::TYPALIGN_CHAR => 1,
        pg_sys::TYPALIGN_SHORT => 2,
        pg_sys::TYPALIGN_INT => 4,
        _ => 8,
    };
    let has_values = !row.attisdropped && row.attgenerated as u8 != VIRTUAL;
    let data_type = || data_type(catalog, row.atttypid, row.atttypmod, row.attcollation);
    Some(Column {
        name: Name::new(crate::pg::catalog::name::Name::from(&row.attname).bytes()),
        layout: Layout { length: row.attlen, align },
        data_type: if has_values { Some(data_type()?) } else { None },
        missing: missing.filter(|_| has_values),
    })
}

fn data_type(catalog: CatalogAsOf, oid: Oid, modifier: i32, collation: Oid) -> Option<DataType> {
    let (row, modifier) = fingerprint::base_type(catalog, oid, modifier)?;
    Some(DataType {
        oid: row.oid.to_u32(),
        name: Name::new(crate::pg::catalog::name::Name::from(&row.typname).bytes()),
        modifier,
        collation: collation.to_u32(),
        is_enum: row.typtype as u8 == pg_sys::TYPTYPE_ENUM,
        fingerprint: fingerprint::of(catalog, row.oid, false)?,
    })
}
