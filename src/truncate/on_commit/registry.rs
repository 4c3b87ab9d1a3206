//! This connection's ON COMMIT DELETE ROWS tables: which are on core's list, and which may hold
//! rows.
//!
//! An entry is only a hint. Its table may be gone, and its OID may be somebody else's by now.

use pgrx::pg_sys::Oid;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

/// A table that the next commit must look at.
#[derive(Clone, Copy, Default)]
pub struct Suspicion {
    /// A foreign key to it may have been added, which core must get to check.
    pub altered: bool,
    /// Its truncation may have been cut short, so an empty heap proves nothing.
    pub half_truncated: bool,
}

/// What is decided before a commit, and holds only if it succeeds.
#[derive(Default)]
struct Commit {
    selective: bool,
    examined: Vec<(Oid, Suspicion)>,
    gone: Vec<Oid>,
    /// Put on core's list for this commit.
    added: Vec<Oid>,
}

pub struct Outcome {
    /// The tables that core has truncated, and that now come off its list.
    pub unlist: Vec<Oid>,
    pub skipped: usize,
}

pub struct Registry {
    /// Each table's place in the order of creation.
    tables: FxHashMap<Oid, u64>,
    created: u64,
    /// Those that are on core's list between transactions, or were made in this one.
    listed: FxHashSet<Oid>,
    suspects: FxHashMap<Oid, Suspicion>,
    commit: Option<Commit>,
}

impl Registry {
    pub const fn new() -> Self {
        Self {
            tables: FxHashMap::with_hasher(FxBuildHasher),
            created: 0,
            listed: FxHashSet::with_hasher(FxBuildHasher),
            suspects: FxHashMap::with_hasher(FxBuildHasher),
            commit: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    pub fn contains(&self, table: Oid) -> bool {
        self.tables.contains_key(&table)
    }

    pub fn has_unlisted(&self) -> bool {
        self.tables.len() > self.listed.len()
    }

    pub fn all(&self) -> Vec<Oid> {
        self.tables.keys().copied().collect()
    }

    /// Only wanted while some tables are unlisted; otherwise it would cost every commit a copy.
    pub fn listed(&self) -> Vec<Oid> {
        if self.has_unlisted() { self.listed.iter().copied().collect() } else { Vec::new() }
    }

    pub fn created(&mut self, relation: Oid, deletes_rows: bool) {
        self.forget(relation);
        if deletes_rows {
            self.created += 1;
            self.tables.insert(relation, self.created);
            self.listed.insert(relation);
            // Its creation may yet be rolled back.
            self.suspect(relation, false);
        }
    }

    fn forget(&mut self, table: Oid) {
        if self.tables.remove(&table).is_some() {
            self.listed.remove(&table);
            self.suspects.remove(&table);
        }
    }

    pub fn suspect(&mut self, relation: Oid, altered: bool) {
        if self.contains(relation) {
            self.suspects.entry(relation).or_default().altered |= altered;
        }
    }

    /// Returns the tables to look at.
    pub fn begin_commit(&mut self, selective: bool) -> Vec<(Oid, Suspicion)> {
        let examined: Vec<_> = std::mem::take(&mut self.suspects).into_iter().collect();
        self.commit = Some(Commit {
            selective,
            examined: examined.clone(),
            gone: Vec::new(),
            added: Vec::new(),
        });
        examined
    }

    pub fn forget_at_commit(&mut self, gone: Vec<Oid>) {
        if let Some(commit) = &mut self.commit {
            commit.gone = gone;
        }
    }

    /// Notes tables as added to core's list, and returns them oldest first.
    pub fn list_for_this_commit(&mut self, mut tables: Vec<Oid>) -> Vec<Oid> {
        tables.sort_by_key(|table| self.tables.get(table));
        if let Some(commit) = &mut self.commit {
            commit.added.clone_from(&tables);
        }
        tables
    }

    /// Of the `locked` tables, those that core has not just truncated stay suspect. None if nothing
    /// comes off core's list.
    pub fn committed(&mut self, locked: impl Iterator<Item = Oid>) -> Option<Outcome> {
        let Commit { selective, gone, added, .. } = self.commit.take().unwrap_or_default();
        gone.into_iter().for_each(|table| self.forget(table));
        self.listed.extend(added.iter().filter(|table| self.tables.contains_key(table)));
        for table in locked {
            if !self.listed.contains(&table) {
                self.suspect(table, false);
            }
        }
        if !selective {
            return None;
        }
        let mut unlist: Vec<_> = std::mem::take(&mut self.listed).into_iter().collect();
        // Newest first is the order in which core finds them soonest.
        unlist.sort_by_key(|table| std::cmp::Reverse(self.tables[table]));
        Some(Outcome { skipped: self.tables.len() - unlist.len(), unlist })
    }

    /// Core takes the added tables off its list by itself.
    pub fn aborted(&mut self) {
        let Some(Commit { examined, added, .. }) = self.commit.take() else { return };
        let cut_short = added
            .into_iter()
            .map(|table| (table, Suspicion { half_truncated: true, altered: false }));
        for (table, earlier) in examined.into_iter().chain(cut_short) {
            if self.contains(table) {
                self.suspects.entry(table).or_default().half_truncated |= earlier.half_truncated;
            }
        }
    }
}
