//! A kept table's columns, and each type that they use, described once.
//!
//! The names of the fields of [`Columns`] and [`Column`] are the format on disk.

use std::collections::HashMap;

use memory::TryPush;
use serde::{Deserialize, Serialize};

use crate::data_type::{DataType, Identity};
use crate::name::Name;
use crate::tuple::Layout;
use crate::{Result, ensure, line};

/// `MaxHeapAttributeNumber`.
const MOST_COLUMNS: usize = 1600;

/// The line that follows those of the types.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Columns {
    /// The command as of which the types of the columns are described. See [`DataType::command`].
    pub command: u32,
    /// In physical order.
    #[serde(deserialize_with = "line::list")]
    pub columns: Vec<Column>,
    /// Those of the columns' collations that `initdb` did not make.
    #[serde(deserialize_with = "line::list")]
    pub collations: Vec<Collation>,
}

/// A field that has its usual value is left out on disk.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: Name,
    pub layout: Layout,
    /// As declared, so it may be a domain. None for a virtual column, and for one whose values went
    /// with an earlier DROP COLUMN. Those are only stepped over.
    #[serde(rename = "type")]
    pub data_type: Option<u32>,
    #[serde(default = "no_modifier", skip_serializing_if = "is_no_modifier")]
    pub modifier: i32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub collation: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_generated: bool,
    /// The value in rows that are older than the column, as it would lie in a row. Empty for NULL.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "line::list")]
    pub missing: Vec<u8>,
    /// The command by which the dropping transaction dropped this column first. Its type is
    /// described as of that command.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dropped_by: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Collation {
    pub oid: u32,
    pub identity: Identity,
}

fn no_modifier() -> i32 {
    -1
}

fn is_no_modifier(modifier: &i32) -> bool {
    *modifier == no_modifier()
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The types of a table, each after its parts, so that none can contain itself.
#[derive(Debug, Default)]
pub struct Types {
    all: Vec<DataType>,
    by_command_and_oid: HashMap<(u32, u32), usize>,
}

impl Types {
    pub(crate) fn add(&mut self, data_type: DataType) -> Result<()> {
        let DataType { command, oid, .. } = data_type;
        ensure(
            data_type.layout.is_possible()
                && self.position(command, oid).is_none()
                && data_type.parts().all(|part| self.position(command, part).is_some()),
            "the description has an impossible type",
        )?;
        memory::try_reserve(|| self.by_command_and_oid.try_reserve(1))?;
        self.by_command_and_oid.insert((command, oid), self.all.len());
        Ok(self.all.try_push(data_type)?)
    }

    fn position(&self, command: u32, oid: u32) -> Option<usize> {
        self.by_command_and_oid.get(&(command, oid)).copied()
    }

    pub fn all(&self) -> &[DataType] {
        &self.all
    }

    /// The position in [`Self::all`] of one of a type's [`DataType::parts`].
    pub fn part_of(&self, whole: &DataType, oid: u32) -> usize {
        self.position(whole.command, oid).expect("`add` has looked for each part")
    }
}

#[derive(Debug)]
pub struct RowType {
    pub columns: Vec<Column>,
    pub collations: Vec<Collation>,
    pub types: Types,
    command: u32,
}

impl RowType {
    pub(crate) fn new(columns: Columns, types: Types) -> Result<Self> {
        let Columns { command, columns, collations } = columns;
        let row_type = Self { columns, collations, types, command };
        let has_its_type = |column: &Column| match row_type.type_of(column) {
            Some(position) => row_type.types.all[position].layout.length == column.layout.length,
            None => column.data_type.is_none(),
        };
        check_layouts(row_type.columns.iter().map(|column| column.layout))?;
        ensure(row_type.columns.iter().all(has_its_type), "the description lacks a type")?;
        Ok(row_type)
    }

    /// The position of a column's type in [`Types::all`]. None if the column has no values.
    pub fn type_of(&self, column: &Column) -> Option<usize> {
        self.types.position(column.dropped_by.unwrap_or(self.command), column.data_type?)
    }
}

pub(crate) fn check_layouts(mut layouts: impl ExactSizeIterator<Item = Layout>) -> Result<()> {
    ensure(
        layouts.len() <= MOST_COLUMNS && layouts.all(Layout::is_possible),
        "the description has an impossible column",
    )
}
