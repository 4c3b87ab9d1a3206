//! This connection's ON COMMIT DELETE ROWS tables: which are on core's list, and which may hold
//! rows.
//!
//! An entry is only a hint. Its table may be gone, and its OID may be somebody else's by now.
//!
//! The callbacks after a commit or an abort must not fail, and so must not allocate (invariant 8). All
//! the room that they need for a table is reserved when the table is created.

use memory::{OutOfMemory, TryCollect};
use pgrx::pg_sys::Oid;
use rustc_hash::{FxBuildHasher, FxHashMap};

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

struct Entry {
    /// The table's place in the order of creation.
    serial: u64,
    /// Whether it is in [`Registry::listed`].
    is_listed: bool,
    /// Its index in [`Registry::suspects`], if it is there.
    suspect: Option<usize>,
}

pub struct Registry {
    tables: FxHashMap<Oid, Entry>,
    last_serial: u64,
    /// The tables that are on core's list between transactions, or were made in this one.
    listed: Vec<Oid>,
    suspects: Vec<Suspect>,
    commit: Option<Commit>,
}

impl Registry {
    pub const fn new() -> Self {
        Self {
            tables: FxHashMap::with_hasher(FxBuildHasher),
            last_serial: 0,
            listed: Vec::new(),
            suspects: Vec::new(),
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

    pub fn all(&self) -> Result<Vec<Oid>, OutOfMemory> {
        self.tables.keys().copied().try_collect_vec()
    }

    pub fn listed(&self) -> Result<Vec<Oid>, OutOfMemory> {
        self.listed.iter().copied().try_collect_vec()
    }

    pub fn created(&mut self, relation: Oid, deletes_rows: bool) -> Result<(), OutOfMemory> {
        self.forget(&[relation]);
        if !deletes_rows {
            return Ok(());
        }
        let count = self.tables.len() + 1;
        memory::try_reserve(|| {
            self.tables.try_reserve(1)?;
            self.listed.try_reserve(count - self.listed.len())?;
            self.suspects.try_reserve(count - self.suspects.len())
        })?;
        self.last_serial += 1;
        let entry = Entry { serial: self.last_serial, is_listed: true, suspect: None };
        self.tables.insert(relation, entry);
        self.listed.push(relation);
        // Its creation may yet be rolled back.
        self.suspect(relation, false);
        Ok(())
    }

    fn forget(&mut self, tables: &[Oid]) {
        let count = self.tables.len();
        for table in tables {
            self.tables.remove(table);
        }
        if self.tables.len() == count {
            return;
        }
        self.listed.retain(|table| self.tables.contains_key(table));
        self.suspects.retain(|suspect| self.tables.contains_key(&suspect.table));
        for (index, suspect) in self.suspects.iter().enumerate() {
            entry_of(&mut self.tables, suspect.table).suspect = Some(index);
        }
    }

    pub fn suspect(&mut self, table: Oid, altered: bool) {
        self.add_suspect(Suspect { table, altered, half_truncated: false });
    }

    pub fn suspect_unless_listed(&mut self, table: Oid) {
        if self.tables.get(&table).is_some_and(|entry| !entry.is_listed) {
            self.suspect(table, false);
        }
    }

    fn add_suspect(&mut self, new: Suspect) {
        let Some(entry) = self.tables.get_mut(&new.table) else { return };
        if let Some(index) = entry.suspect {
            self.suspects[index].altered |= new.altered;
            self.suspects[index].half_truncated |= new.half_truncated;
        } else {
            entry.suspect = Some(self.suspects.len());
            self.suspects.push(new);
        }
    }

    /// Returns the tables to look at.
    pub fn begin_commit(&mut self, selective: bool) -> Result<Vec<Suspect>, OutOfMemory> {
        let examined = self.suspects.iter().copied().try_collect_vec()?;
        let for_caller = self.suspects.iter().copied().try_collect_vec()?;
        self.commit = Some(Commit { selective, examined, ..Commit::default() });
        for suspect in self.suspects.drain(..) {
            entry_of(&mut self.tables, suspect.table).suspect = None;
        }
        Ok(for_caller)
    }

    pub fn forget_at_commit(&mut self, gone: Vec<Oid>) {
        if let Some(commit) = &mut self.commit {
            commit.gone = gone;
        }
    }

    /// Notes tables as added to core's list, and sorts them oldest first.
    pub fn list_for_this_commit(&mut self, tables: &mut [Oid]) -> Result<(), OutOfMemory> {
        tables.sort_unstable_by_key(|table| self.tables.get(table).map(|entry| entry.serial));
        if let Some(commit) = &mut self.commit {
            commit.added = tables.iter().copied().try_collect_vec()?;
        }
        Ok(())
    }

    /// Makes final what was decided before the commit, and returns whether it was selective.
    pub fn committed(&mut self) -> bool {
        let Commit { selective, gone, added, .. } = self.commit.take().unwrap_or_default();
        self.forget(&gone);
        for table in added {
            if let Some(entry) = self.tables.get_mut(&table)
                && !entry.is_listed
            {
                entry.is_listed = true;
                self.listed.push(table);
            }
        }
        if selective {
            self.listed.sort_unstable_by_key(|table| self.tables[table].serial);
        }
        selective
    }

    /// Notes one table as off core's list, and returns it. After a selective commit the newest comes
    /// first, which is the order in which core finds them soonest.
    pub fn pop_listed(&mut self) -> Option<Oid> {
        let table = self.listed.pop()?;
        entry_of(&mut self.tables, table).is_listed = false;
        Some(table)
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

fn entry_of(tables: &mut FxHashMap<Oid, Entry>, table: Oid) -> &mut Entry {
    tables.get_mut(&table).expect("only registered tables are listed or suspect")
}
