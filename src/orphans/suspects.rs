//! The files that may be orphans, and why each of the others is none.

use std::ops::Range;

use memory::TryPush;
use pgrx::pg_sys::Oid;

use super::files::{self, FileName, FileState};
use crate::pg::storage::smgr::GLOBAL_TABLESPACE;
use crate::pg::utils::elog::Report;
use crate::pg::utils::mcxt::OrRaise;

/// Why a file number is no orphan's.
#[derive(Clone, Copy)]
pub enum Alibi {
    Relation(Oid),
    /// The caller's own transaction has created or dropped it.
    OwnTransaction,
    /// `defer_prepared` is going to delete it.
    PreparedDrop,
    Grave,
    /// One of its files has gone, or has another size.
    Changed,
    /// Its files have only been written. That may be a checkpoint's writing of an orphan's buffers, but
    /// it looks the same when a new relation has got the number and has reached the same size.
    Written,
}

pub struct Suspect {
    pub name: FileName,
    /// As it was when the file was listed.
    pub state: FileState,
    pub alibi: Option<Alibi>,
}

/// Sorted by name, and so by number.
pub struct Suspects(Vec<Suspect>);

impl Suspects {
    /// The files in this database's directories and in `global/` whose number is wanted.
    pub fn list(is_wanted: impl Fn(u32) -> bool) -> Result<Self, Report> {
        let mut suspects = Vec::new();
        files::for_each(is_wanted, |name, state| {
            suspects.try_push(Suspect { name, state, alibi: None }).or_raise()
        })?;
        suspects.sort_unstable_by_key(|suspect| suspect.name);
        Ok(Self(suspects))
    }

    /// Clears all files of this number, in whichever tablespace. The first alibi is the one that stays.
    pub fn strike(&mut self, number: u32, alibi: Alibi) {
        let range = self.range_of(number);
        for suspect in &mut self.0[range] {
            suspect.alibi.get_or_insert(alibi);
        }
    }

    fn range_of(&self, number: u32) -> Range<usize> {
        let start = self.0.partition_point(|suspect| suspect.name.number < number);
        let end = self.0.partition_point(|suspect| suspect.name.number <= number);
        start..end
    }

    /// The files of each relation that has not been struck, and that holds anything. An empty file
    /// is what every drop leaves until the next checkpoint.
    pub fn remaining(&self) -> impl Iterator<Item = Storage<'_>> {
        by_relation(&self.0).filter(|storage| storage.alibi().is_none() && storage.bytes() > 0)
    }

    pub fn are_all_struck(&self) -> bool {
        self.remaining().next().is_none()
    }

    /// Whether an orphan may have been struck for no more than having been written.
    pub fn any_was_written(&self) -> bool {
        self.0.iter().any(|file| matches!(file.alibi, Some(Alibi::Written)))
    }

    /// All that was listed under this number, struck or not.
    pub fn with_number(&self, number: u32) -> impl Iterator<Item = Storage<'_>> {
        by_relation(&self.0[self.range_of(number)])
    }
}

fn by_relation(files: &[Suspect]) -> impl Iterator<Item = Storage<'_>> {
    files.chunk_by(|one, next| one.name.first_segment() == next.name.first_segment()).map(Storage)
}

/// One relation's files, in the order of their forks and segments. There is at least one.
#[derive(Clone, Copy)]
pub struct Storage<'a>(&'a [Suspect]);

impl<'a> Storage<'a> {
    pub fn files(self) -> &'a [Suspect] {
        self.0
    }

    /// That of its first file.
    pub fn name(self) -> FileName {
        self.0[0].name
    }

    pub fn alibi(self) -> Option<Alibi> {
        self.0[0].alibi
    }

    pub fn bytes(self) -> u64 {
        self.0.iter().map(|file| file.state.bytes).sum()
    }

    pub fn modified_at(self) -> i64 {
        self.0.iter().map(|file| file.state.modified_at).max().unwrap_or_default()
    }

    /// Why `reclaim()` would leave it alone, even if it is an orphan.
    pub fn obstacle(self) -> Option<&'static str> {
        let first = &self.0[0];
        if first.name.backend.is_some() {
            Some("it is a temporary relation's")
        } else if first.name.tablespace == GLOBAL_TABLESPACE {
            Some("it is in the tablespace pg_global")
        } else if first.name != first.name.first_segment() || first.state.bytes == 0 {
            // Nothing then keeps the number from being reused before the commit deletes its files,
            // since a checkpoint may be about to unlink an empty first segment.
            Some("its first segment is missing or empty")
        } else if self.has_gap() {
            // `mdunlink` would stop at the gap, and leave the rest to the number's next owner.
            Some("one of its segments is missing")
        } else if self.0.iter().any(|file| file.state.links > 1) {
            // `mdunlink` would truncate the file, and with it what the other link holds.
            Some("it has another hard link")
        } else {
            None
        }
    }

    fn has_gap(self) -> bool {
        let mut forks = self.0.chunk_by(|one, next| one.name.fork == next.name.fork);
        forks.any(|fork| fork[fork.len() - 1].name.segment as usize != fork.len() - 1)
    }
}
