//! Which table was kept, by whom and until when, and which files hold it. A [`Description`] has a
//! fixed size: the table's columns are in [`crate::row_type`], which only a restore reads.
//!
//! The names of these fields are the format on disk. `tests/sample` holds what has been released.

use serde::{Deserialize, Serialize};

use crate::line;
pub use crate::name::Name;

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
    /// The owner's members could not read the table: its privileges gave no USAGE on the schema, or it
    /// became the owner only in the dropping transaction.
    /// Format 1 has false here for any owner that was a superuser.
    #[serde(default)]
    pub hidden_from_owner: bool,
    pub row_security: bool,
    pub force_row_security: bool,
    pub data_checksums: bool,
    pub horizon: Horizon,
    pub heap: Heap,
    pub toast: Option<Heap>,
    /// Where the rows lay that a query on the table returned, but that are not in its files.
    #[serde(default)]
    pub other_rows: Option<OtherRows>,
    /// The length of the lines that follow with the columns and their types. Format 1 has none.
    #[serde(default)]
    pub row_type_bytes: u32,
    /// The length of the piece of its transaction's [`crate::definitions`] that follows those, if any.
    #[serde(default)]
    pub definitions_bytes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: Name,
    pub name: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OtherRows {
    /// In tables that inherit from it, such as the chunks of a TimescaleDB hypertable.
    Children,
    /// In the table that TimescaleDB has compressed this chunk into.
    Compressed,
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

/// What the worker adds when the files are complete and on disk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seal {
    pub timeline: u32,
    /// WAL was flushed to here, which is at or past the drop's commit.
    pub lsn: u64,
    #[serde(deserialize_with = "line::list")]
    pub heap: Vec<Segment>,
    #[serde(deserialize_with = "line::list")]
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

impl Description {
    pub fn bytes(&self) -> u64 {
        self.heap.bytes.saturating_add(self.toast.map_or(0, |toast| toast.bytes))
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
