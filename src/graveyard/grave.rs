//! A grave: one relation's storage, all forks, whose deletion is already decided.

use std::time::Duration;

use crate::pg::catalog::QualifiedName;
use crate::pg::utility::Command;
use crate::pg::{Locator, Lsn, process};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Waits for the next round.
    Waiting,
    /// Is in the running round.
    Sweeping,
    /// Core's unlink may have been requested, so it must never be tried again (invariant 4).
    Unlinking,
    /// Only its renamed files are left.
    Shrinking,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Unknown,
    Statement(Command),
    Replay,
}

impl Cause {
    pub fn name(self) -> Option<&'static [u8]> {
        match self {
            Self::Unknown => None,
            Self::Statement(command) => Some(command.name()),
            Self::Replay => Some(b"replay"),
        }
    }
}

/// What a grave was. It serves the views and the log, and nothing depends on it.
#[derive(Clone, Copy)]
pub struct Label {
    pub cause: Cause,
    pub name: Option<QualifiedName>,
}

impl Label {
    pub const NONE: Self = Self { cause: Cause::Unknown, name: None };
}

#[derive(Clone, Copy)]
pub struct Grave {
    pub locator: Locator,
    pub phase: Phase,
    /// Not yet freed.
    pub bytes: u64,
    /// The file system that holds them.
    pub device: u64,
    /// Its first segment is big, or has another link.
    pub worth_renaming: bool,
    /// How many of its segments were renamed into the graveyard.
    pub renamed: u32,
    /// On the wall clock. It also tells apart the files of graves with the same locator.
    pub dropped_at: i64,
    /// On the clock of [`process::now`].
    pub born: Duration,
    pub label: Label,
}

impl Grave {
    /// A grave that is dropped now and not measured yet.
    pub fn new(locator: Locator, label: Label) -> Self {
        let (dropped_at, born) = (process::timestamp(), process::now());
        Self {
            locator,
            phase: Phase::Waiting,
            bytes: 0,
            device: 0,
            worth_renaming: false,
            renamed: 0,
            dropped_at,
            born,
            label,
        }
    }

    pub fn is_reaped(&self) -> bool {
        self.phase == Phase::Shrinking
    }

    #[cfg(test)]
    pub fn example(tablespace: u32, number: u32, bytes: u64) -> Self {
        Self {
            locator: Locator { tablespace, database: 5, number },
            phase: Phase::Waiting,
            bytes,
            device: u64::from(tablespace / 10),
            worth_renaming: false,
            renamed: 0,
            dropped_at: 0,
            born: Duration::from_secs(number.into()),
            label: Label::NONE,
        }
    }
}

/// The commit or abort record that dropped some graves. It is their only ledger.
#[derive(Clone, Copy)]
pub struct Record {
    /// A position inside the record. Replay from a later one does not see it.
    pub inside: Lsn,
    /// A position at or past its end.
    pub end: Lsn,
}

impl Record {
    pub fn is_overdue(self, redo: Lsn) -> bool {
        self.inside < redo
    }
}
