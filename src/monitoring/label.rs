//! What a grave was, and who dropped it. It serves the views and the log, and nothing depends on it.

use crate::pg::catalog::name::{Name, QualifiedName};
use crate::pg::utility::Command;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Unknown,
    Statement(Command),
    Replay,
    /// A kept table has been given up.
    Expiry,
    Purge,
    /// An orphan has been given to `reclaim()`.
    Reclaim,
}

impl Cause {
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Unknown => None,
            Self::Statement(command) => Some(command.name()),
            Self::Replay => Some("replay"),
            Self::Expiry => Some("expiry"),
            Self::Purge => Some("purge"),
            Self::Reclaim => Some("reclaim"),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Names {
    /// The table that an index or TOAST relation belongs to, or the relation itself.
    pub table: QualifiedName,
    pub table_oid: u32,
    pub relation: Name,
    pub is_in_toast_schema: bool,
}

impl Names {
    pub fn of_table(table: QualifiedName, table_oid: u32) -> Self {
        Self { table, table_oid, relation: table.relation, is_in_toast_schema: false }
    }

    pub fn of_relation(&self) -> QualifiedName {
        let schema =
            if self.is_in_toast_schema { Name::new(b"pg_toast") } else { self.table.schema };
        QualifiedName { schema, relation: self.relation, ..self.table }
    }
}

#[derive(Clone, Copy)]
pub struct Label {
    pub cause: Cause,
    pub names: Option<Names>,
    /// Each is 0 if it is not known.
    pub role: u32,
    pub xid: u64,
}

impl Label {
    pub const NONE: Self = Self { cause: Cause::Unknown, names: None, role: 0, xid: 0 };
}
