//! The columns of the new table, and how each is filled from a kept table's.

use kept::description::{Column, DataType, Description, Fingerprint};
use kept::tuple::Field;
use pgrx::PgSqlErrorCode::*;
use pgrx::pg_sys::{self, Oid};

use super::bytes::Bytes;
use super::listing::{refuse, text};
use super::new_table::NewColumn;
use super::{catalog_rows, fingerprint};
use crate::pg::catalog::as_of::CatalogAsOf;
use crate::pg::utils::elog::Report;
use crate::pg::utils::miscinit;

/// Where one column of the new table comes from.
pub struct Source {
    /// Its place in the kept rows.
    pub index: usize,
    /// Its value in rows that are older than it.
    pub missing: Option<Bytes>,
    /// For an enum that is gone: each of its values, as a `text`.
    labels: Option<Vec<(u32, Bytes)>>,
}

impl Source {
    /// The value for the new table.
    #[inline]
    pub fn translate<'a>(&'a self, value: &'a [u8]) -> kept::Result<&'a [u8]> {
        let Some(labels) = &self.labels else { return Ok(value) };
        let oid = value.try_into().map(u32::from_ne_bytes).ok();
        let found = oid.and_then(|oid| labels.binary_search_by_key(&oid, |(oid, _)| *oid).ok());
        found
            .map(|index| &*labels[index].1)
            .ok_or(kept::Unreadable::Damaged("a value is none of its enum's"))
    }
}

/// Checks each column's type under a lock, and leaves out those that `omit` names.
pub fn plan(table: &Description, omit: &[Vec<u8>]) -> Result<Vec<(NewColumn, Source)>, Report> {
    let stored = || {
        (table.columns.iter().enumerate())
            .filter_map(|(index, one)| Some((index, one, one.data_type.as_ref()?)))
    };
    if let Some(unknown) =
        omit.iter().find(|name| stored().all(|(_, one, _)| one.name.bytes() != *name))
    {
        return Err(refuse(
            table.id,
            ERRCODE_UNDEFINED_COLUMN,
            [b"it has no column \"", &**unknown, b"\" to omit"].concat(),
        ));
    }
    (stored().filter(|(_, one, _)| !omit.iter().any(|name| name == one.name.bytes())))
        .map(|(index, column, data_type)| plan_one(table.id, index, column, data_type))
        .collect()
}

fn plan_one(
    id: u64,
    index: usize,
    column: &Column,
    stored: &DataType,
) -> Result<(NewColumn, Source), Report> {
    let damaged = |what: &str| refuse(id, ERRCODE_DATA_CORRUPTED, what);
    let mismatch = |what: &[u8]| {
        let [column, data_type] = [&column.name, &stored.name].map(|name| text(name).0);
        refuse(
            id,
            ERRCODE_DATATYPE_MISMATCH,
            [b"column \"", &*column, b"\" of type \"", &data_type, b"\" ", what].concat(),
        )
        .hint("Name that column in the argument \"omit\" to restore the others.")
    };
    let names = stored.fingerprint.labels.iter().map(|(_, label)| label).chain([&column.name]);
    if !names.into_iter().all(|name| miscinit::is_valid_text(name.bytes())) {
        return Err(damaged("a name is not in this database's encoding"));
    }
    let missing =
        column.missing.as_ref().map(|bytes| match Field::read(bytes, &mut 0, column.layout) {
            Ok(Field::Inline(value)) => Ok(Bytes::copy_of(value)),
            _ => Err(damaged("a column's default value is damaged")),
        });
    let mut source = Source { index, missing: missing.transpose()?, labels: None };
    let (oid, collation, name) =
        (Oid::from(stored.oid), Oid::from(stored.collation), column.name.bytes().to_vec());

    let now = fingerprint::of(CatalogAsOf::now(), oid, true);
    let Some(row) = CatalogAsOf::now().data_type(oid) else {
        if !stored.is_enum {
            return Err(mismatch(b"has lost its type"));
        }
        source.labels = Some(labels_as_text(&stored.fingerprint));
        let (data_type, collation) = (pg_sys::TEXTOID, pg_sys::DEFAULT_COLLATION_OID);
        let new = NewColumn { name, data_type, modifier: -1, collation, by_value: false };
        return Ok((new, source));
    };
    if !now.is_some_and(|now| stored.fingerprint.fits(&now)) || row.typlen != column.layout.length {
        return Err(mismatch(b"was written before its type was changed"));
    } else if collation != Oid::INVALID && !catalog_rows::collation_exists(collation) {
        return Err(mismatch(b"has lost its collation"));
    }
    let (modifier, by_value) = (stored.modifier, row.typbyval);
    Ok((NewColumn { name, data_type: oid, modifier, collation, by_value }, source))
}

fn labels_as_text(fingerprint: &Fingerprint) -> Vec<(u32, Bytes)> {
    let as_text = |label: &[u8]| {
        let header = ((label.len() as u32 + 4) << 2).to_le_bytes();
        Bytes::copy_of(&[&header, label].concat())
    };
    fingerprint.labels.iter().map(|(oid, label)| (*oid, as_text(label.bytes()))).collect()
}
