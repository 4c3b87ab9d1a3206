//! The recent drops, a row for each table, and the log's lines about the large ones.
//!
//! Each class of size has a ring of its own, so that a stream of tiny drops pushes out no large one.

use graveyard::grave::Grave;
use rustc_hash::FxHashMap;

use super::label::Label;
use crate::pg::storage::shmem::Arena;
use crate::pg::utils::elog::Report;
use crate::pg::utils::process;
use crate::pg::{GB, MB};

const RING: usize = 1024;
/// The least size in each ring of tables but the first.
const CLASSES: [u64; 2] = [MB, GB];
/// One more ring has the transactions whose end is to be logged.
const LOGGED: usize = CLASSES.len() + 1;
pub const ENTRIES: usize = (LOGGED + 1) * RING;

pub const DEFERRED: &str = "deferred";
/// The outcome of a table whose files a feature has claimed.
const CLAIMED: &str = "kept";

#[derive(Clone, Copy)]
pub struct Entry {
    pub label: Label,
    pub database: u32,
    pub bytes: u64,
    pub outcome: &'static str,
    pub dropped_at: i64,
    pub freed_at: Option<i64>,
    relations: u32,
    graves_left: u32,
    /// Tells it from the entries that have had its place. 0 in an unused place.
    serial: u32,
}

/// Leads from a grave to an entry, unless that has been pushed out.
#[derive(Clone, Copy, Default)]
struct Link {
    place: u16,
    serial: u32,
}

/// Leads from a grave to the entries that count it.
#[derive(Clone, Copy, Default)]
pub struct Ticket {
    table: Link,
    transaction: Link,
}

/// One transaction's drops, summed up outside the lock.
pub struct Drops {
    pub graves: Vec<LabelledGrave>,
    tables: Vec<Table>,
    outcome: &'static str,
}

/// The sums over one table's graves. It holds no label, since those are large, and copying them
/// shows in the commit of many drops.
#[derive(Default)]
struct Table {
    first_grave: usize,
    bytes: u64,
    relations: u32,
    is_claimed: bool,
    link: Link,
}

pub struct LabelledGrave {
    pub grave: Grave,
    pub label: Label,
    /// Its place among the tables of the drop.
    table: usize,
}

impl Entry {
    fn new(grave: &Grave, label: Label, outcome: &'static str) -> Self {
        Self {
            label,
            database: grave.locator.database,
            bytes: 0,
            outcome,
            dropped_at: grave.dropped_at,
            freed_at: (outcome != DEFERRED).then_some(grave.dropped_at),
            relations: 0,
            graves_left: 0,
            serial: 0,
        }
    }

    fn count(&mut self, relations: u32, bytes: u64) {
        self.bytes += bytes;
        self.relations += relations;
        self.graves_left += relations;
    }

    /// Says that the space of a logged transaction is back.
    pub fn log_freed(&self) {
        let seconds = (self.freed_at.unwrap_or_default() - self.dropped_at) as f64 / 1e6;
        let size = size(self.relations as usize, self.bytes);
        let origin = match self.label.xid {
            0 => format!("In database {}.", self.database),
            xid => format!("Transaction {xid}, in database {}.", self.database),
        };
        Report::new(format!("lazy_drop: {size}, freed after {seconds:.3} s")).detail(origin).log();
    }
}

/// As the log gives the size of a drop.
pub fn size(relations: usize, bytes: u64) -> String {
    format!("{relations} {}, {bytes} bytes", if relations == 1 { "relation" } else { "relations" })
}

impl Drops {
    /// Graves whose table is not known share a row.
    pub fn new(
        graves: &[Grave],
        label_of: impl Fn(&Grave) -> Label,
        outcome: &'static str,
    ) -> Self {
        let (mut tables, mut places) = (Vec::new(), FxHashMap::default());
        let add = |(index, &grave): (usize, &Grave)| {
            let label = label_of(&grave);
            let key = (label.names.map(|names| names.table_oid), label.xid);
            // A lone grave is spared the allocation of the map.
            let table =
                if graves.len() == 1 { 0 } else { *places.entry(key).or_insert(tables.len()) };
            if table == tables.len() {
                tables.push(Table { first_grave: index, ..Table::default() });
            }
            let sums = &mut tables[table];
            sums.bytes += grave.bytes;
            sums.relations += 1;
            sums.is_claimed |= grave.claim.is_some();
            LabelledGrave { grave, label, table }
        };
        Self { graves: graves.iter().enumerate().map(add).collect(), tables, outcome }
    }

    pub fn bytes(&self) -> u64 {
        self.graves.iter().map(|labelled| labelled.grave.bytes).sum()
    }
}

pub struct History {
    entries: &'static mut [Entry],
    next: [usize; LOGGED + 1],
    serial: u32,
}

impl History {
    pub fn new(arena: &mut Arena) -> Self {
        let entries = arena.slice(ENTRIES, || Entry::new(&Grave::default(), Label::NONE, ""));
        Self { entries, next: [0; _], serial: 0 }
    }

    /// With `is_logged`, [`Self::note_freed`] will tell of the end of the whole transaction. Returns a
    /// ticket for each grave. A claimed grave gets an empty one, since its space is not back when it ends.
    pub fn add<'a>(
        &mut self,
        drops: &'a mut Drops,
        is_logged: bool,
    ) -> impl Iterator<Item = (Label, Ticket)> + use<'a> {
        for table in &mut drops.tables {
            let first = &drops.graves[table.first_grave];
            let mut entry = Entry::new(&first.grave, first.label, drops.outcome);
            entry.count(table.relations, table.bytes);
            if table.is_claimed && drops.outcome == DEFERRED {
                entry.outcome = CLAIMED;
            }
            let ring = CLASSES.iter().filter(|&&least| entry.bytes >= least).count();
            table.link = self.push(ring, entry);
        }
        let mut transaction = Link::default();
        if let Some(first) = drops.graves.first().filter(|_| is_logged) {
            let mut whole = Entry::new(&first.grave, first.label, DEFERRED);
            let graves = drops.graves.iter().map(|labelled| &labelled.grave);
            graves
                .filter(|grave| grave.claim.is_none())
                .for_each(|grave| whole.count(1, grave.bytes));
            transaction = self.push(LOGGED, whole);
        }
        let Drops { graves, tables, .. } = &*drops;
        graves.iter().map(move |labelled| {
            let table = tables[labelled.table].link;
            let is_freed = labelled.grave.claim.is_none();
            (
                labelled.label,
                if is_freed { Ticket { table, transaction } } else { Ticket::default() },
            )
        })
    }

    fn push(&mut self, ring: usize, entry: Entry) -> Link {
        let place = ring * RING + self.next[ring];
        self.next[ring] = (self.next[ring] + 1) % RING;
        self.serial = self.serial.wrapping_add(1).max(1);
        self.entries[place] = Entry { serial: self.serial, ..entry };
        Link { place: place as u16, serial: self.serial }
    }

    /// Returns the grave's transaction, if this was its last grave and it is to be logged.
    pub fn note_freed(&mut self, ticket: Ticket) -> Option<Entry> {
        self.count_down(ticket.table);
        self.count_down(ticket.transaction).copied()
    }

    /// Returns the entry, if it now has no grave left.
    fn count_down(&mut self, link: Link) -> Option<&Entry> {
        let entry = &mut self.entries[usize::from(link.place)];
        if link.serial == 0 || entry.serial != link.serial {
            return None;
        }
        entry.graves_left -= 1;
        entry.freed_at = (entry.graves_left == 0).then(process::timestamp);
        entry.freed_at.is_some().then_some(entry)
    }

    /// The tables in `count` places, or None if `first` is past the last.
    pub fn copy(&self, first: usize, count: usize) -> Option<Vec<Entry>> {
        let entries = self.entries[..LOGGED * RING].get(first..).filter(|rest| !rest.is_empty())?;
        Some(entries.iter().take(count).filter(|entry| entry.serial != 0).copied().collect())
    }
}
