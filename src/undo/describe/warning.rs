//! What the client is told of rows that are not kept.

use kept::description::{Name, OtherRows, TableName};
use memory::OutOfMemory;

use crate::pg::utils::elog::Report;
use crate::undo::listing::{quoted, text};

/// Why a table is not kept, in words that follow "because".
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct NotKept(pub &'static str);

impl NotKept {
    pub const INCOMPLETE: Self = Self("the catalogs do not describe it whole");
    pub const OUT_OF_MEMORY: Self = Self("the server is out of memory");
}

impl From<OutOfMemory> for NotKept {
    fn from(_: OutOfMemory) -> Self {
        Self::OUT_OF_MEMORY
    }
}

/// Where a table's other rows lie, in words that follow "the rows that".
pub fn whereabouts(rows: OtherRows) -> &'static str {
    match rows {
        OtherRows::Children => "lay in tables that inherit from it, such as a hypertable's chunks",
        OtherRows::Compressed => "lay in a compressed chunk of TimescaleDB",
    }
}

fn warn(words: &[&[u8]]) {
    Report::new(words.concat()).warn_client();
}

pub fn table_not_kept(table: &TableName, why: &str) {
    warn(&[b"lazy_drop does not keep table ", &quoted(table), b" because ", why.as_bytes()]);
}

pub fn table_kept_in_part(table: &TableName, rows: OtherRows) {
    let whereabouts = whereabouts(rows).as_bytes();
    warn(&[b"lazy_drop keeps table ", &quoted(table), b" without the rows that ", whereabouts]);
}

pub fn column_not_kept(table: &TableName, column: &Name) {
    warn(&[
        b"lazy_drop does not keep column \"",
        &text(column).0,
        b"\" of table ",
        &quoted(table),
        b" because the table got new storage after the column was dropped",
    ]);
}

/// For tables of which not even the names could be remembered.
pub fn unknown_tables_not_kept() {
    warn(&[b"lazy_drop does not keep some tables because ", NotKept::OUT_OF_MEMORY.0.as_bytes()]);
}
