//! This connection's ON COMMIT DELETE ROWS tables: which are on core's list, and which may hold
//! rows.
//!
//! An entry is only a hint. Its table may be gone, and its OID may be somebody else's by now.

use pgrx::pg_sys::Oid;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

/// A table that the next commit must look at.
#[derive(Clone, Copy)]
pub struct Suspect {
    pub table: Oid,
    /// A foreign key to it may have been added, which core must get to check.
    pub altered: bool,
    /// Its truncation may have been cut short, so an empty heap proves nothing.
    pub half_truncated: bool,
}

/// What is decided before a commit, and holds only if it succeeds.
#[derive(Default)]
struct Commit {
    /// Whether `lazy_drop.on_commit_delete_rows` was on.
    selective: bool,
    examined: Vec<Suspect>,
    gone: Vec<Oid>,
    /// Put on core's list for this commit.
    added: Vec<Oid>,
}

pub struct Registry {
    /// Each table's place in the order of creation.
    tables: FxHashMap<Oid, u64>,
    created: u64,
    /// Those that are on core's list between transactions, or were made in this one.
    listed: FxHashSet<Oid>,
    suspects: FxHashMap<Oid, Suspect>,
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

    pub fn len(&self) -> usize {
        self.tables.len()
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

    pub fn listed(&self) -> Vec<Oid> {
        self.listed.iter().copied().collect()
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

    pub fn suspect(&mut self, table: Oid, altered: bool) {
        self.add_suspect(Suspect { table, altered, half_truncated: false });
    }

    pub fn suspect_unless_listed(&mut self, table: Oid) {
        if !self.listed.contains(&table) {
            self.suspect(table, false);
        }
    }

    fn add_suspect(&mut self, new: Suspect) {
        if self.contains(new.table) {
            let suspect = self.suspects.entry(new.table).or_insert(new);
            suspect.altered |= new.altered;
            suspect.half_truncated |= new.half_truncated;
        }
    }

    /// Returns the tables to look at.
    pub fn begin_commit(&mut self, selective: bool) -> Vec<Suspect> {
        let examined = Vec::from_iter(std::mem::take(&mut self.suspects).into_values());
        self.commit = Some(Commit { selective, examined: examined.clone(), ..Commit::default() });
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

    /// Makes final what was decided before the commit, and returns whether it was selective.
    pub fn committed(&mut self) -> bool {
        let Commit { selective, gone, added, .. } = self.commit.take().unwrap_or_default();
        gone.into_iter().for_each(|table| self.forget(table));
        self.listed.extend(added.iter().filter(|table| self.tables.contains_key(table)));
        selective
    }

    /// Notes all tables as off core's list, and returns those that were on it. They come newest
    /// first, the order in which core finds them soonest.
    pub fn take_listed(&mut self) -> Vec<Oid> {
        let mut listed = Vec::from_iter(std::mem::take(&mut self.listed));
        listed.sort_by_key(|table| std::cmp::Reverse(self.tables[table]));
        listed
    }

    /// Core takes the added tables off its list by itself.
    pub fn aborted(&mut self) {
        let Some(Commit { examined, added, .. }) = self.commit.take() else { return };
        for suspect in examined {
            self.add_suspect(Suspect { altered: false, ..suspect });
        }
        for table in added {
            self.add_suspect(Suspect { table, altered: false, half_truncated: true });
        }
    }
}
