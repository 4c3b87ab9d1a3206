//! A grave: one relation's storage, all forks, whose deletion is already decided.

use std::num::NonZeroU64;
use std::time::Duration;

use crate::{Locator, Lsn};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// Waits for a round.
    #[default]
    Waiting,
    /// Is in the running round.
    Sweeping,
    /// `smgrdounlinkall` may have run, so it must never be tried again (invariant 4).
    Unlinking,
    /// Only its files in the trash are left.
    Shrinking,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Grave {
    pub locator: Locator,
    pub phase: Phase,
    /// Not yet freed.
    pub bytes: u64,
    /// The file system that holds them.
    pub device: u64,
    /// Its first segment is big, or has another link.
    pub worth_renaming: bool,
    /// How many of its segments were renamed into the trash. It is 0 again once they are all gone.
    pub renamed: u32,
    /// The first of those files that is still there.
    pub first_file: u32,
    /// How many bytes at the front of that file have been freed, by punching a hole.
    pub hole: u64,
    /// How many sweeps have had to pass it over.
    pub times_pinned: u8,
    /// On the wall clock. It also tells apart the files of graves with the same locator.
    pub dropped_at: i64,
    /// On the monotonic clock.
    pub born: Duration,
    /// A position inside the record that dropped it.
    pub record: Lsn,
    /// A feature wants its main fork, which is then not freed.
    pub claim: Option<Claim>,
}

/// Tells the feature which of its tables a grave belongs to, and which of that table's heaps it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub id: NonZeroU64,
    pub is_toast: bool,
}

impl Grave {
    pub fn is_reaped(&self) -> bool {
        self.phase == Phase::Shrinking
    }
}

/// The commit or abort record that dropped some graves. Nothing else on disk says that they must be
/// deleted.
#[derive(Clone, Copy, Debug)]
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

#[cfg(test)]
pub fn example(tablespace: u32, number: u32, bytes: u64) -> Grave {
    let locator = Locator { tablespace, database: 5, number };
    let (device, born) = (u64::from(tablespace / 10), Duration::from_secs(number.into()));
    Grave { locator, bytes, device, born, ..Grave::default() }
}
