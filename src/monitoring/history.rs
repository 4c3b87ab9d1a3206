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
const KEPT: &str = "kept";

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

/// A grave's links to its table and its transaction.
#[derive(Clone, Copy, Default)]
pub struct Ticket([Link; 2]);

/// One transaction's drops, summed up outside the lock.
pub struct Drops {
    tables: Vec<Entry>,
    /// For each grave.
    table_of: Vec<(usize, bool)>,
    is_logged: bool,
}

impl Entry {
    fn new(grave: &Grave, label: Label, outcome: &'static str) -> Self {
        let (database, dropped_at) = (grave.locator.database, grave.dropped_at);
        let freed_at = (outcome != DEFERRED).then_some(dropped_at);
        let (bytes, relations, graves_left, serial) = (0, 0, 0, 0);
        Self {
            label,
            database,
            bytes,
            outcome,
            dropped_at,
            freed_at,
            relations,
            graves_left,
            serial,
        }
    }

    /// Says that the space of a logged transaction is back.
    pub fn log_freed(&self) {
        let seconds = (self.freed_at.unwrap_or_default() - self.dropped_at) as f64 / 1e6;
        let size = size(self.relations as usize, self.bytes);
        let xid = if self.label.xid == 0 {
            String::new()
        } else {
            format!("Transaction {}, in database", self.label.xid)
        };
        let origin = if xid.is_empty() { "In database" } else { &xid };
        Report::new(format!("lazy_drop: {size}, freed after {seconds:.3} s"))
            .detail(format!("{origin} {}.", self.database))
            .log();
    }
}

/// As the log gives the size of a drop.
pub fn size(relations: usize, bytes: u64) -> String {
    format!("{relations} {}, {bytes} bytes", if relations == 1 { "relation" } else { "relations" })
}

impl Drops {
    /// Graves whose table is not known share a row.
    pub fn new(graves: &[Grave], labels: &[Label], outcome: &'static str, is_logged: bool) -> Self {
        let (mut tables, mut places) = (Vec::new(), FxHashMap::default());
        let add = |(grave, label): (&Grave, &Label)| {
            let key = (label.names.map(|names| names.table_oid), label.xid);
            let place = match graves.len() {
                1 => 0,
                _ => *places.entry(key).or_insert(tables.len()),
            };
            if place == tables.len() {
                tables.push(Entry::new(grave, *label, outcome));
            }
            let table = &mut tables[place];
            (table.bytes, table.graves_left) = (table.bytes + grave.bytes, table.graves_left + 1);
            let is_kept = grave.claim.is_some() && outcome == DEFERRED;
            if is_kept {
                table.outcome = KEPT;
            }
            (place, is_kept)
        };
        let table_of = graves.iter().zip(labels).map(add).collect();
        Self { tables, table_of, is_logged: is_logged && outcome == DEFERRED }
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

    /// Returns a ticket for each grave. A kept grave gets an empty one, since its space is not back
    /// when it ends.
    pub fn add(&mut self, drops: &Drops, graves: &[Grave]) -> impl Iterator<Item = Ticket> + use<> {
        let ring_of = |table: &Entry| CLASSES.iter().filter(|&&least| table.bytes >= least).count();
        let links: Vec<_> =
            drops.tables.iter().map(|table| self.push(ring_of(table), *table)).collect();
        let freed = || graves.iter().filter(|grave| grave.claim.is_none());
        let whole = drops.tables.first().filter(|_| drops.is_logged).map(|first| {
            let (relations, bytes) =
                (freed().count() as u32, freed().map(|grave| grave.bytes).sum());
            self.push(LOGGED, Entry { relations, graves_left: relations, bytes, ..*first })
        });
        let ticket = |&(table, is_kept): &(usize, bool)| match is_kept {
            true => Ticket::default(),
            false => Ticket([links[table], whole.unwrap_or_default()]),
        };
        drops.table_of.iter().map(ticket).collect::<Vec<_>>().into_iter()
    }

    fn push(&mut self, ring: usize, entry: Entry) -> Link {
        let place = ring * RING + self.next[ring];
        self.next[ring] = (self.next[ring] + 1) % RING;
        self.serial = self.serial.wrapping_add(1).max(1);
        self.entries[place] = Entry { serial: self.serial, ..entry };
        Link { place: place as u16, serial: self.serial }
    }

    /// Returns the grave's transaction, if this was its last grave and it is to be logged.
    pub fn note_freed(&mut self, Ticket(links): Ticket) -> Option<Entry> {
        let [_, whole] = links.map(|link| {
            let entry = &mut self.entries[usize::from(link.place)];
            (link.serial != 0 && entry.serial == link.serial).then_some(())?;
            entry.graves_left -= 1;
            entry.freed_at = (entry.graves_left == 0).then(process::timestamp);
            entry.freed_at.map(|_| usize::from(link.place))
        });
        whole.map(|place| self.entries[place])
    }

    /// The tables in `count` places, or None if `first` is past the last.
    pub fn copy(&self, first: usize, count: usize) -> Option<Vec<Entry>> {
        let entries = self.entries[..LOGGED * RING].get(first..).filter(|rest| !rest.is_empty())?;
        Some(entries.iter().take(count).filter(|entry| entry.serial != 0).copied().collect())
    }
}
