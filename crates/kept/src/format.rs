//! A description's file. After a heading with the format's version, each line holds:
//!
//! 1. the [`Description`];
//! 2. one [`DataType`], for each type that the table uses;
//! 3. the [`Columns`];
//! 4. in some files, a piece of the [`crate::definitions`], which takes many lines;
//! 5. the [`Seal`], once the table is published.
//!
//! Format 1 has only the first and the last, and its columns are in the first.

use memory::OutOfMemory;

use crate::data_type::DataType;
use crate::description::{Description, Seal};
use crate::row_type::{self, Columns, RowType, Types};
use crate::{Result, Unreadable, ensure, line, version_1};

const HEADING: &str = "lazy_drop kept table, format ";
const VERSION: u32 = 2;
/// No longer file is written or parsed, which bounds the parser's time and memory.
pub const LONGEST_FILE: usize = 16 << 20;
/// The most that the types and columns may take. The rest is for the description, the definitions, and
/// a seal of 32 TB of heap and as much of TOAST, in segments of 1 GB.
pub const LONGEST_ROW_TYPE: usize = LONGEST_FILE - (5 << 20) - crate::definitions::LONGEST_SECTION;

/// The beginning of the file. The dropping transaction adds [`Description::row_type_bytes`] to it.
pub fn begin(description: &Description) -> std::result::Result<Vec<u8>, OutOfMemory> {
    let mut file = format!("{HEADING}{VERSION}\n").into_bytes();
    line::append(&mut file, description)?;
    Ok(file)
}

pub fn append_type(lines: &mut Vec<u8>, one: &DataType) -> std::result::Result<(), OutOfMemory> {
    line::append(lines, one)
}

pub fn append_columns(lines: &mut Vec<u8>, all: &Columns) -> std::result::Result<(), OutOfMemory> {
    line::append(lines, all)
}

/// What is appended to the file before it is published.
pub fn end(seal: &Seal) -> std::result::Result<Vec<u8>, OutOfMemory> {
    let mut end = Vec::new();
    line::append(&mut end, seal)?;
    Ok(end)
}

/// Needs only the first two lines of a file, and allocates nothing that grows with it.
pub fn description(file: &[u8]) -> Result<Description> {
    Parts::of(file).map(|parts| parts.description)
}

/// The description, and the length of the file before its seal.
pub fn head(file: &[u8]) -> Result<(Description, usize)> {
    let parts = Parts::of(file)?;
    let (_, seal) = parts.contents_and_seal()?;
    Ok((parts.description, file.len() - seal.len()))
}

/// Empty if the file has no piece of them.
pub fn definitions(file: &[u8]) -> Result<&[u8]> {
    let parts = Parts::of(file)?;
    let (before, _) = parts.contents_and_seal()?;
    Ok(&before[parts.description.row_type_bytes as usize..])
}

/// All that a restore needs of a published file.
#[derive(Debug)]
pub struct Published {
    pub description: Description,
    pub columns: StoredColumns,
    pub seal: Seal,
}

#[derive(Debug)]
pub enum StoredColumns {
    Version1(Vec<version_1::Column>),
    Version2(RowType),
}

pub fn published(file: &[u8]) -> Result<Published> {
    let parts = Parts::of(file)?;
    let (contents, mut rest) = parts.contents_and_seal()?;
    let row_type = &contents[..parts.description.row_type_bytes as usize];
    let Parts { version, description, first_line, .. } = parts;
    let seal: Seal = line::parse(line::take(&mut rest)?)?;
    ensure(rest.is_empty(), "the description goes on past its end")?;
    ensure(seal.covers(&description), "the description's sizes disagree")?;
    let columns = if version == 1 {
        let version_1::Columns { columns } = line::parse(first_line)?;
        row_type::check_layouts(columns.iter().map(|column| column.layout))?;
        StoredColumns::Version1(columns)
    } else {
        StoredColumns::Version2(parse_row_type(row_type)?)
    };
    Ok(Published { description, columns, seal })
}

fn parse_row_type(mut rest: &[u8]) -> Result<RowType> {
    let mut types = Types::default();
    loop {
        let next = line::take(&mut rest)?;
        if rest.is_empty() {
            return RowType::new(line::parse(next)?, types);
        }
        types.add(line::parse(next)?)?;
    }
}

struct Parts<'a> {
    version: u32,
    description: Description,
    first_line: &'a [u8],
    rest: &'a [u8],
}

impl<'a> Parts<'a> {
    fn of(mut rest: &'a [u8]) -> Result<Self> {
        ensure(rest.len() <= LONGEST_FILE, "the description is too long")?;
        let heading = str::from_utf8(line::take(&mut rest)?).ok();
        let version = match heading.and_then(|line| line.strip_prefix(HEADING)?.parse().ok()) {
            Some(known @ 1..=VERSION) => known,
            Some(newer) if newer > VERSION => return Err(Unreadable::NewerFormat(newer)),
            _ => return Err(Unreadable::Damaged("the file is not a description")),
        };
        let first_line = line::take(&mut rest)?;
        Ok(Self { version, description: line::parse(first_line)?, first_line, rest })
    }

    fn contents_and_seal(&self) -> Result<(&'a [u8], &'a [u8])> {
        let parts = self.rest.split_at_checked(
            self.description.row_type_bytes as usize + self.description.definitions_bytes as usize,
        );
        parts.ok_or(Unreadable::Damaged("the description is cut short"))
    }
}
