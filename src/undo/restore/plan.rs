//! The columns that a kept table comes back with, and how each is filled from its rows.

use kept::Unreadable;
use kept::format::StoredColumns;
use kept::name::{LONGEST_NAME, Name};
use kept::row_type::{Collation, RowType};
use kept::tuple::{Field, Layout};
use kept::version_1::Column as Version1Column;
use memory::{OutOfMemory, TryCollect, TryPush};
use pgrx::PgSqlErrorCode::*;
use pgrx::pg_sys::{self, Oid};

use super::bytes::Bytes;
use super::conversion::Conversion;
use super::kept_table::KeptTable;
use super::refusal::{refuse, unreadable};
use super::types::{Fates, Problem, Target};
use super::{look_up, version_1};
use crate::pg::Lsn;
use crate::pg::catalog::as_of::CatalogAsOf;
use crate::pg::utils::elog::Report;
use crate::pg::utils::miscinit;
use crate::undo::describe::catalog;
use crate::undo::listing::text;

#[derive(Clone, Copy, PartialEq)]
pub struct NewColumn {
    pub name: Name,
    pub data_type: Oid,
    pub modifier: i32,
    pub collation: Oid,
    pub by_value: bool,
}

pub struct PlannedColumn {
    pub new: NewColumn,
    /// Its place in the kept rows.
    pub index: usize,
    /// Its value in rows that are older than it.
    pub missing: Option<Bytes>,
    pub conversion: Option<Conversion>,
    /// The command by which the dropping transaction dropped it before the table.
    pub dropped_by: Option<u32>,
    has_lost_collation: bool,
}

pub struct Plan {
    pub columns: Vec<PlannedColumn>,
    /// Of all that the kept rows hold, also what does not come back.
    pub layouts: Vec<Layout>,
}

/// A column with values, in whichever format it was described.
struct Stored<'a> {
    index: usize,
    name: Name,
    type_name: Name,
    collation: u32,
    missing: &'a [u8],
    dropped_by: Option<u32>,
    target: Result<Target, Problem>,
}

impl Plan {
    /// Locks the types that it rests on, and leaves out the columns that `omit` names.
    pub fn new(table: &KeptTable, omit: &[Option<Vec<u8>>]) -> Result<Self, Report> {
        let id = table.id();
        let (stored, layouts, collations) = match &table.columns {
            StoredColumns::Version1(columns) => (
                of_version_1(columns, table.seal.lsn),
                columns.iter().map(|column| column.layout).try_collect_vec(),
                &[][..],
            ),
            StoredColumns::Version2(row_type) => (
                of_version_2(row_type),
                row_type.columns.iter().map(|column| column.layout).try_collect_vec(),
                &row_type.collations[..],
            ),
        };
        let mut stored = stored.map_err(|why| unreadable(id, why))?;
        let layouts = layouts.map_err(|why| unreadable(id, why))?;
        rename_clashing(&mut stored);
        leave_out(id, &mut stored, omit)?;
        refuse_lost(id, &stored)?;
        let mut columns = Vec::new();
        for column in stored {
            let layout = layouts[column.index];
            let planned = plan(column, layout, collations).map_err(|why| unreadable(id, why))?;
            columns.try_push(planned).map_err(|why| unreadable(id, why))?;
        }
        Ok(Self { columns, layouts })
    }

    /// None unless it has the same columns as `other`.
    pub fn in_order_of(mut self, other: &Self) -> Option<Self> {
        for (place, wanted) in other.columns.iter().enumerate() {
            let later = self.columns.get(place..)?.iter().position(|own| own.new == wanted.new)?;
            self.columns.swap(place, place + later);
        }
        (self.columns.len() == other.columns.len()).then_some(self)
    }

    /// Tells the client where the new table differs from the one that it last saw.
    pub fn tell_of_changes(&self) {
        for column in &self.columns {
            let tell = |what: &[u8]| {
                Report::new([b"column \"", column.new.name.bytes(), b"\" ", what].concat()).notice()
            };
            if column.dropped_by.is_some() {
                tell(b"comes back too, since the same transaction had dropped it");
            }
            if column.has_lost_collation {
                tell(b"has lost its collation, and comes back with the default one");
            }
            if matches!(column.conversion, Some(Conversion::EnumToText(_))) {
                tell(b"has lost its enum, and comes back as text");
            }
        }
    }
}

fn of_version_1(
    columns: &[Version1Column],
    sealed_at: Lsn,
) -> Result<Vec<Stored<'_>>, OutOfMemory> {
    let mut all = Vec::new();
    for (index, column) in columns.iter().enumerate() {
        let Some(data_type) = &column.data_type else { continue };
        all.try_push(Stored {
            index,
            name: column.name,
            type_name: data_type.name,
            collation: data_type.collation,
            missing: column.missing.as_ref().map_or(&[], |missing| &missing.0),
            dropped_by: None,
            target: version_1::target(data_type, sealed_at)?,
        })?;
    }
    Ok(all)
}

fn of_version_2(row_type: &RowType) -> Result<Vec<Stored<'_>>, OutOfMemory> {
    let (fates, mut all) = (Fates::of(&row_type.types)?, Vec::new());
    for (index, column) in row_type.columns.iter().enumerate() {
        let Some(position) = row_type.type_of(column) else { continue };
        all.try_push(Stored {
            index,
            name: column.name,
            type_name: row_type.types.all()[position].identity.name,
            collation: column.collation,
            missing: &column.missing,
            dropped_by: column.dropped_by,
            target: fates.target(position, column.modifier)?,
        })?;
    }
    Ok(all)
}

/// A migration may drop a column and give its name to another. The dropped one then gets a suffix.
fn rename_clashing(columns: &mut [Stored]) {
    for place in 0..columns.len() {
        let (original, mut attempt) = (columns[place].name, 0);
        let has_clash = |columns: &[Stored]| {
            columns.iter().filter(|other| other.name == columns[place].name).count() > 1
        };
        while columns[place].dropped_by.is_some() && has_clash(columns) {
            attempt += 1;
            let suffix =
                if attempt == 1 { "_dropped".into() } else { format!("_dropped{attempt}") };
            columns[place].name = with_suffix(&original, &suffix);
        }
    }
}

fn with_suffix(name: &Name, suffix: &str) -> Name {
    let (name, room) = (name.bytes(), (LONGEST_NAME - suffix.len()) as i32);
    // SAFETY: core reads no more than the given bytes.
    let length = unsafe { pg_sys::pg_mbcliplen(name.as_ptr().cast(), name.len() as i32, room) };
    Name::new(&[&name[..length as usize], suffix.as_bytes()].concat())
}

fn leave_out(id: u64, columns: &mut Vec<Stored>, omit: &[Option<Vec<u8>>]) -> Result<(), Report> {
    let names = || omit.iter().flatten();
    if let Some(unknown) = names().find(|name| columns.iter().all(|one| one.name.bytes() != *name))
    {
        let why = [b"it has no column \"", &*text(&Name::new(unknown)).0, b"\" to omit"].concat();
        return Err(refuse(id, ERRCODE_UNDEFINED_COLUMN, why));
    }
    columns.retain(|column| !names().any(|name| name == column.name.bytes()));
    Ok(())
}

/// Names all the columns that cannot come back in one error.
fn refuse_lost(id: u64, columns: &[Stored]) -> Result<(), Report> {
    let (mut why, mut names) = (Vec::new(), Vec::new());
    for column in columns {
        let Err(problem) = column.target else { continue };
        let (name, data_type) = (text(&column.name).0, text(&column.type_name).0);
        let (and, comma): (&[u8], &[u8]) = if why.is_empty() { (b"", b"") } else { (b"; ", b", ") };
        let words =
            [and, b"column \"", &name, b"\" of type \"", &data_type, b"\" ", problem.as_bytes()];
        why.try_extend(words.concat())
            .and_then(|()| names.try_extend([comma, &look_up::literal(&name)].concat()))
            .map_err(|why| unreadable(id, why))?;
    }
    if why.is_empty() {
        return Ok(());
    }
    let hint: [&[u8]; 3] = [
        b"Create each missing type or extension again, with its old schema, name and owner. Or restore \
          the other columns alone, with omit => ARRAY[",
        &names,
        b"].",
    ];
    let _room =
        memory::set_aside(2 * (why.len() + names.len())).map_err(|why| unreadable(id, why))?;
    Err(refuse(id, ERRCODE_DATATYPE_MISMATCH, why).hint(hint.concat()))
}

fn plan(stored: Stored, layout: Layout, collations: &[Collation]) -> kept::Result<PlannedColumn> {
    let Target { oid, modifier, conversion } = stored.target.expect("lost columns were refused");
    let row = catalog::data_type(CatalogAsOf::now(), oid).expect("the type is locked");
    let (labels, length) = match &conversion {
        Some(Conversion::EnumToText(labels)) => (&labels[..], size_of::<Oid>() as i16),
        _ => (&[][..], row.typlen),
    };
    let is_valid = |name: &Name| miscinit::is_valid_text(name.bytes());
    if !is_valid(&stored.name) || !labels.iter().all(|label| is_valid(&label.name)) {
        return Err(Unreadable::Damaged("a name is not in this database's encoding"));
    } else if length != layout.length {
        return Err(Unreadable::Damaged("a column does not have the length of its type"));
    }
    let collation = collation_now(stored.collation.into(), collations);
    let new = NewColumn {
        name: stored.name,
        data_type: oid,
        modifier,
        collation: collation.unwrap_or(row.typcollation),
        by_value: row.typbyval,
    };
    Ok(PlannedColumn {
        new,
        index: stored.index,
        missing: missing_value(stored.missing, layout)?,
        conversion,
        dropped_by: stored.dropped_by,
        has_lost_collation: stored.collation != 0 && collation.is_none(),
    })
}

/// The same collation, or one that was made again. No stored value depends on it.
fn collation_now(stored: Oid, known: &[Collation]) -> Option<Oid> {
    if stored == Oid::INVALID {
        return None;
    } else if look_up::has_collation(stored) {
        return Some(stored);
    }
    let old = known.iter().find(|collation| collation.oid == stored.to_u32())?;
    look_up::collation_made_again(&old.identity)
}

fn missing_value(stored: &[u8], layout: Layout) -> kept::Result<Option<Bytes>> {
    if stored.is_empty() {
        return Ok(None);
    }
    match Field::read(stored, &mut 0, layout) {
        Ok(Field::Inline(value)) => Ok(Some(Bytes::copy_of(value)?)),
        _ => Err(Unreadable::Damaged("a column's default value is damaged")),
    }
}
