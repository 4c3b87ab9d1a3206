//! All that it takes to read a table's files once the catalogs have forgotten it.
//!
//! The names of these fields are the format on disk. `tests/sample` holds what has been released.

use serde::{Deserialize, Serialize};

use crate::{Result, ensure};

/// `NAMEDATALEN` less the final zero, and `MaxHeapAttributeNumber`.
const LONGEST_NAME: usize = 63;
const MOST_COLUMNS: usize = 1600;

/// What the dropping transaction writes before it commits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub id: u64,
    pub system_identifier: u64,
    pub database: u32,
    pub table: TableName,
    pub partition_root: Option<TableName>,
    /// The statement's command tag. None for a drop that no statement made.
    pub cause: Option<Name>,
    /// Who dropped it.
    pub role: Name,
    pub xid: u64,
    /// As `timestamptz` counts: microseconds since 2000.
    pub dropped_at: i64,
    pub kept_until: i64,
    pub owner: u32,
    /// The owner had no USAGE on the schema, and so could not read the table.
    #[serde(default)]
    pub hidden_from_owner: bool,
    pub row_security: bool,
    pub force_row_security: bool,
    pub data_checksums: bool,
    pub horizon: Horizon,
    pub heap: Heap,
    pub toast: Option<Heap>,
    /// In physical order.
    pub columns: Vec<Column>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableName {
    pub schema: Name,
    pub name: Name,
}

/// The range of transaction and multixact ids that can occur in the table's unhinted rows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Horizon {
    pub frozen_xid: u32,
    pub next_xid: u64,
    pub min_multi: u32,
    pub next_multi: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heap {
    pub oid: u32,
    pub relfilenode: u32,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: Name,
    pub layout: Layout,
    /// None for a dropped or virtual column, which is only stepped over.
    pub data_type: Option<DataType>,
    /// The value in rows that are older than the column, as it would lie in a row.
    pub missing: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// As `attlen`: -1 for a varlena, and -2 for a C string.
    pub length: i16,
    /// In bytes.
    pub align: u8,
}

/// A column's type, or the base type of its domain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataType {
    pub oid: u32,
    pub name: Name,
    pub modifier: i32,
    pub collation: u32,
    pub is_enum: bool,
    pub fingerprint: Fingerprint,
}

/// What the meaning of a stored value depends on, in a type and in all that it contains.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub structure: Vec<u32>,
    /// The values of its enums, sorted by OID.
    pub labels: Vec<(u32, Name)>,
}

impl Fingerprint {
    /// Whether values that were stored then still mean the same. An enum may have gained labels.
    pub fn fits(&self, now: &Self) -> bool {
        self.structure == now.structure
            && self.labels.iter().all(|(oid, _)| now.label(*oid).is_some())
    }

    pub fn label(&self, value: u32) -> Option<&Name> {
        let found = self.labels.binary_search_by_key(&value, |(oid, _)| *oid);
        found.ok().map(|index| &self.labels[index].1)
    }
}

/// What the worker adds when the files are complete and on disk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seal {
    pub timeline: u32,
    /// WAL was flushed to here, which is at or past the drop's commit.
    pub lsn: u64,
    pub heap: Vec<Segment>,
    pub toast: Vec<Segment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    pub bytes: u64,
    pub proof: Proof,
}

/// How to tell that a segment is still the one that was kept.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Proof {
    Crc32(u32),
    /// Its time of modification in nanoseconds, for a file that is too large to read in passing.
    Modified(i64),
}

/// An identifier, in the encoding of its database.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Spelling", into = "Spelling")]
pub struct Name(Vec<u8>);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Spelling {
    Utf8(String),
    Other(Vec<u8>),
}

impl Name {
    /// Takes a name from a catalog, which is short enough and holds no zero.
    pub fn new(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl From<Name> for Spelling {
    fn from(name: Name) -> Self {
        String::from_utf8(name.0).map_or_else(|other| Self::Other(other.into_bytes()), Self::Utf8)
    }
}

impl TryFrom<Spelling> for Name {
    type Error = &'static str;

    fn try_from(spelling: Spelling) -> std::result::Result<Self, Self::Error> {
        let bytes = match spelling {
            Spelling::Utf8(text) => text.into_bytes(),
            Spelling::Other(bytes) => bytes,
        };
        (bytes.len() <= LONGEST_NAME && !bytes.contains(&0)).then_some(Self(bytes)).ok_or("name")
    }
}

impl Description {
    pub fn bytes(&self) -> u64 {
        self.heap.bytes.saturating_add(self.toast.map_or(0, |toast| toast.bytes))
    }

    pub(crate) fn check(&self) -> Result<()> {
        let is_possible = |&Column { layout: Layout { length, align }, .. }: &Column| {
            matches!(length, -2 | -1 | 1..) && matches!(align, 1 | 2 | 4 | 8)
        };
        ensure(
            self.columns.len() <= MOST_COLUMNS && self.columns.iter().all(is_possible),
            "the description has an impossible column",
        )
    }
}

impl Seal {
    /// Whether it lists all of the table's bytes.
    pub fn covers(&self, description: &Description) -> bool {
        let sum =
            |all: &[Segment]| all.iter().try_fold(0, |sum: u64, one| sum.checked_add(one.bytes));
        sum(&self.heap) == Some(description.heap.bytes)
            && sum(&self.toast) == Some(description.toast.map_or(0, |toast| toast.bytes))
    }
}
