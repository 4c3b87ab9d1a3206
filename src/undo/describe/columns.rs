//! The columns of the tables that one statement removes. It may remove thousands of partitions with the
//! same columns and large enums, so each type is described once.

use kept::name::Name;
use kept::row_type::{Collation, Column, Columns};
use memory::{TryCollect, TryPush};
use pgrx::pg_sys::{self, Oid};
use rustc_hash::FxHashMap;

use super::catalog::{self, Attribute, WithVersions};
use super::data_type;
use super::lines::Line;
use super::warning::NotKept;
use crate::pg::Locator;
use crate::pg::catalog::as_of::CatalogAsOf;
use crate::pg::catalog::pg_class::Class;

/// `ATTRIBUTE_GENERATED_VIRTUAL`, from 18 on.
const VIRTUAL: u8 = b'v';

pub struct RowType {
    /// One for each type, after those of its parts, and then one for the columns.
    pub lines: Vec<Line>,
    pub lost_columns: Vec<LostColumn>,
}

/// A column that this transaction dropped before it rewrote the table.
pub struct LostColumn {
    pub name: Name,
    /// The storage that had its values.
    pub storage: Option<Locator>,
}

#[derive(Default)]
pub struct Describer {
    /// By command and OID.
    types: FxHashMap<(u32, u32), DescribedType>,
    /// Counts the tables whose types have been looked for.
    table: u64,
    previous: Option<PreviousTable>,
}

struct DescribedType {
    line: Line,
    parts: Vec<u32>,
    /// The last table that got its line.
    used_by: u64,
}

struct PreviousTable {
    columns: Columns,
    lines: Vec<Line>,
}

impl Describer {
    pub fn row_type(&mut self, as_of: CatalogAsOf, table: &Class) -> Result<RowType, NotKept> {
        let mut lost_columns = Vec::new();
        let columns = columns_of(as_of, table, &mut lost_columns)?;
        let described = match self.previous.take() {
            Some(previous) if previous.columns == columns => previous,
            _ => PreviousTable { lines: self.lines_of(&columns)?, columns },
        };
        let lines = described.lines.iter().cloned().try_collect_vec()?;
        self.previous = Some(described);
        Ok(RowType { lines, lost_columns })
    }

    fn lines_of(&mut self, columns: &Columns) -> Result<Vec<Line>, NotKept> {
        self.table += 1;
        let mut lines = Vec::new();
        for column in &columns.columns {
            if let Some(oid) = column.data_type {
                self.add_type(column.dropped_by.unwrap_or(columns.command), oid, &mut lines)?;
            }
        }
        lines.try_push(Line::of_columns(columns)?)?;
        Ok(lines)
    }

    /// Adds the lines of a type and of its parts, unless this table has them already.
    fn add_type(&mut self, command: u32, oid: u32, lines: &mut Vec<Line>) -> Result<(), NotKept> {
        // SAFETY: compares two addresses.
        if unsafe { pg_sys::stack_is_too_deep() } {
            return Err(NotKept("its types are nested too deeply"));
        }
        let mut described = match self.types.remove(&(command, oid)) {
            Some(described) => described,
            None => describe_type(CatalogAsOf::before(command), oid.into())?,
        };
        if described.used_by != self.table {
            described.used_by = self.table;
            for &part in &described.parts {
                self.add_type(command, part, lines)?;
            }
            lines.try_push(described.line.clone())?;
        }
        memory::try_reserve(|| self.types.try_reserve(1))?;
        self.types.insert((command, oid), described);
        Ok(())
    }
}

fn describe_type(as_of: CatalogAsOf, oid: Oid) -> Result<DescribedType, NotKept> {
    let data_type = data_type::of(as_of, oid)?.ok_or(NotKept::INCOMPLETE)?;
    let parts = data_type.parts().try_collect_vec()?;
    Ok(DescribedType { line: Line::of_type(&data_type)?, parts, used_by: 0 })
}

fn columns_of(
    as_of: CatalogAsOf,
    table: &Class,
    lost: &mut Vec<LostColumn>,
) -> Result<Columns, NotKept> {
    let attributes = catalog::attributes(as_of, table.id(), WithVersions::No)?;
    let mut all = Columns { command: as_of.command(), columns: Vec::new(), collations: Vec::new() };
    memory::try_reserve(|| all.columns.try_reserve_exact(attributes.len()))?;
    for attribute in attributes {
        let column = match before_its_drop(table, &attribute)? {
            Dropped::Not => column(attribute, None),
            Dropped::WithValuesLeft { attribute, command } => column(attribute, Some(command)),
            Dropped::WithValuesLost(lost_column) => {
                lost.try_push(lost_column)?;
                column(attribute, None)
            }
        };
        let as_of = column.dropped_by.map_or(as_of, CatalogAsOf::before);
        add_collation(as_of, column.collation.into(), &mut all.collations)?;
        all.columns.push(column);
    }
    Ok(all)
}

/// What this transaction has done to a column that other transactions knew.
enum Dropped {
    Not,
    WithValuesLeft { attribute: Attribute, command: u32 },
    WithValuesLost(LostColumn),
}

/// DROP COLUMN changes no row, but a later rewrite leaves the column's values behind.
fn before_its_drop(table: &Class, attribute: &Attribute) -> Result<Dropped, NotKept> {
    let Some(mut command) = attribute.written_by else { return Ok(Dropped::Not) };
    let find = |as_of| catalog::attribute(as_of, table.id(), attribute.row.attnum);
    if find(CatalogAsOf::START)?.is_none_or(|original| original.row.attisdropped) {
        return Ok(Dropped::Not);
    }
    // A change of an earlier column's type writes the dropped row again, with a new `pg_attver`.
    let attribute = loop {
        let earlier = find(CatalogAsOf::before(command))?.ok_or(NotKept::INCOMPLETE)?;
        match earlier.written_by {
            Some(earlier_command) => command = earlier_command,
            None => break earlier,
        }
    };
    let storage = CatalogAsOf::before(command).class(table.id()).and_then(|class| class.locator());
    Ok(if storage == table.locator() {
        Dropped::WithValuesLeft { attribute, command }
    } else {
        Dropped::WithValuesLost(LostColumn { name: catalog::name(&attribute.row.attname), storage })
    })
}

fn column(Attribute { row, missing, .. }: Attribute, dropped_by: Option<u32>) -> Column {
    let has_values = !row.attisdropped && row.attgenerated as u8 != VIRTUAL;
    Column {
        name: catalog::name(&row.attname),
        layout: data_type::layout(row.attlen, row.attalign as u8),
        data_type: has_values.then_some(row.atttypid.to_u32()),
        modifier: row.atttypmod,
        collation: row.attcollation.to_u32(),
        is_generated: row.attgenerated != 0,
        missing: if has_values { missing } else { Vec::new() },
        dropped_by,
    }
}

fn add_collation(as_of: CatalogAsOf, oid: Oid, all: &mut Vec<Collation>) -> Result<(), NotKept> {
    if !data_type::is_built_in(oid)
        && all.iter().all(|known| known.oid != oid.to_u32())
        && let Some(identity) = catalog::collation(as_of, oid)
    {
        all.try_push(Collation { oid: oid.to_u32(), identity })?;
    }
    Ok(())
}
