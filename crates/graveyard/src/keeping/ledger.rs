//! The worker's list of kept tables: which to publish next, and which must go.
//!
//! Only [`Ledger::note`] allocates in proportion to the tables, and it can fail. Each decision makes a
//! few passes over the list, and deals with up to [`BATCH`] tables.

use std::collections::{BTreeMap, BinaryHeap, HashMap, TryReserveError};
use std::time::Duration;

use super::holds::Holds;
use super::pressure::{AtStake, Reading, Watch};
use super::table::{BATCH, Size, Table};
use crate::room::Shortage;
use crate::settings::Settings;

/// Each look at the view `kept` reads all of their descriptions.
pub const MOST_TABLES: usize = 10_000;

/// Why a table is no longer kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Expired,
    /// Its description is gone. Some of its segments may have been put aside after that.
    Purged,
    /// Some of its pages were lost, in a crash or because they could not be written or synced.
    Incomplete,
    TooMany,
    Shortage(Shortage),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Unpublished,
    Publishing,
    Published {
        kept_until: i64,
    },
    /// It cannot be restored, so no pin keeps it.
    Lost(Reason),
}

struct Entry {
    table: Table,
    device: u64,
    size: Size,
    state: State,
    /// Both are found anew for each decision.
    is_pinned: bool,
    awaits_a_grave: bool,
}

/// A file system that holds kept tables.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Volume {
    pub device: u64,
    /// One of its tablespaces.
    pub tablespace: u32,
    pub kept: Size,
}

#[derive(Clone, Copy, Debug)]
pub struct Leaving {
    pub table: Table,
    pub reason: Reason,
    device: u64,
    size: Size,
}

#[derive(Default)]
pub struct Decision {
    /// These are off the list, and can get no pin until [`Holds::end_leaving`].
    pub leaving: Vec<Leaving>,
    /// The backends whose restores are to be cancelled.
    pub cancel: Vec<i32>,
}

#[derive(Clone, Copy)]
pub struct Clocks {
    pub monotonic: Duration,
    /// As `kept_until` counts.
    pub wall: i64,
}

pub struct Ledger {
    entries: HashMap<u64, Entry>,
    watches: BTreeMap<u64, Watch>,
    limit: usize,
}

impl Default for Ledger {
    fn default() -> Self {
        Self::with_limit(MOST_TABLES)
    }
}

impl Ledger {
    pub fn with_limit(limit: usize) -> Self {
        Self { entries: HashMap::new(), watches: BTreeMap::new(), limit }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn contains(&self, id: u64) -> bool {
        self.entries.contains_key(&id)
    }

    /// Enters a table with the files that it has now. Its publication tells how long it is kept, also
    /// if it has been published before.
    pub fn note(&mut self, table: Table, device: u64, size: Size) -> Result<(), TryReserveError> {
        self.entries.try_reserve(1)?;
        let state = State::Unpublished;
        let new = Entry { table, device, size, state, is_pinned: false, awaits_a_grave: false };
        self.entries.entry(table.id).or_insert(new).size = size;
        Ok(())
    }

    pub fn forget(&mut self, id: u64) {
        self.entries.remove(&id);
    }

    pub fn note_published(&mut self, id: u64, kept_until: i64) {
        if let Some(entry) = self.entries.get_mut(&id)
            && entry.state == State::Publishing
        {
            entry.state = State::Published { kept_until };
        }
    }

    /// The next decision gives the table up.
    pub fn note_lost(&mut self, id: u64, reason: Reason) {
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.lose(reason);
        }
    }

    /// For when the news has overflowed.
    pub fn find_purged(&mut self, is_purged: impl Fn(Table) -> bool) {
        for entry in self.entries.values_mut().filter(|entry| is_purged(entry.table)) {
            entry.lose(Reason::Purged);
        }
    }

    pub fn has_unpublished(&self) -> bool {
        self.entries.values().any(|entry| entry.state == State::Unpublished)
    }

    /// The oldest tables that have all of their files. `unreaped` has the id in each kept grave that
    /// is not yet reaped: a table's heap and its TOAST heap need not be reaped in the same round.
    pub fn begin_publishing(&mut self, unreaped: impl Iterator<Item = u64>) -> Vec<Table> {
        self.entries.values_mut().for_each(|entry| entry.awaits_a_grave = false);
        for id in unreaped {
            if let Some(entry) = self.entries.get_mut(&id) {
                entry.awaits_a_grave = true;
            }
        }
        let is_ready = |entry: &Entry| entry.state == State::Unpublished && !entry.awaits_a_grave;
        let mut tables = Vec::new();
        for id in self.least(BATCH, |entry| is_ready(entry).then_some(())) {
            let entry = self.entries.get_mut(&id).expect("it was just found");
            entry.state = State::Publishing;
            tables.push(entry.table);
        }
        tables
    }

    /// Lets the tables that were chosen for publication be chosen again.
    pub fn abandon_publishing(&mut self) {
        for entry in self.entries.values_mut().filter(|entry| entry.state == State::Publishing) {
            entry.state = State::Unpublished;
        }
    }

    pub fn volumes(&self) -> Vec<Volume> {
        let mut volumes: Vec<Volume> = Vec::new();
        for &Entry { table, device, size, .. } in self.entries.values() {
            match volumes.iter_mut().find(|volume| volume.device == device) {
                Some(volume) => volume.kept = volume.kept + size,
                None => volumes.push(Volume { device, tablespace: table.tablespace, kept: size }),
            }
        }
        volumes
    }

    /// Chooses the tables to give up. Those of the last decision must be in the graveyard by now, or
    /// their space would count neither as kept nor as coming back.
    pub fn decide(
        &mut self,
        holds: &mut Holds,
        readings: &[Reading],
        clocks: Clocks,
        settings: &Settings,
    ) -> Decision {
        self.mark_pinned(holds);
        let mut decision = Decision::default();
        let is_over = |entry: &Entry| match entry.state {
            State::Lost(_) => true,
            State::Published { kept_until } => kept_until <= clocks.wall && !entry.is_pinned,
            State::Unpublished | State::Publishing => false,
        };
        for id in self.least(BATCH, |entry| is_over(entry).then_some(())) {
            let reason = match self.entries[&id].state {
                State::Lost(reason) => reason,
                _ => Reason::Expired,
            };
            self.give_up(id, reason, &mut decision);
        }
        for &reading in readings {
            self.make_room(reading, holds, clocks.monotonic, settings, &mut decision);
        }
        // The smallest go, so that a stream of tiny drops pushes out no large table.
        let excess = self.entries.len().saturating_sub(self.limit);
        let count = excess.min(BATCH - decision.leaving.len());
        for id in self.least(count, |entry| (!entry.is_pinned).then_some(entry.size.bytes)) {
            self.give_up(id, Reason::TooMany, &mut decision);
        }
        holds.begin_leaving(decision.leaving.iter().map(|leaving| leaving.table.id));
        decision
    }

    fn mark_pinned(&mut self, holds: &Holds) {
        self.entries.values_mut().for_each(|entry| entry.is_pinned = false);
        for id in holds.pinned() {
            if let Some(entry) = self.entries.get_mut(&id) {
                entry.is_pinned = true;
            }
        }
    }

    /// Cancels the restores that fill a file system which is short. If there are none, or that does
    /// not help, it gives up the oldest tables there, and the pinned ones last.
    fn make_room(
        &mut self,
        reading: Reading,
        holds: &mut Holds,
        now: Duration,
        settings: &Settings,
        decision: &mut Decision,
    ) {
        let device = reading.device;
        let staying = self.entries.values().filter(|entry| entry.device == device);
        let mut kept = staying.fold(Size::default(), |sum, entry| sum + entry.size);
        let leaving = decision.leaving.iter().filter(|leaving| leaving.device == device);
        let mut given_up = leaving.fold(Size::default(), |sum, leaving| sum + leaving.size);

        let watch = self.watches.entry(device).or_default();
        let gauge = watch.look(reading, holds, now, settings);
        let Some(shortage) = gauge.shortage(kept, given_up) else {
            return watch.note_enough_room();
        };
        let at_stake = watch.note_shortage(now);
        // The copy of a restore does not count towards `max_pending_size`.
        if !matches!(shortage, Shortage::OverLimit { .. }) {
            holds.cancel_writers_on(device, &mut decision.cancel);
        }
        let may_go = |entry: &Entry| match at_stake {
            AtStake::None => false,
            AtStake::Unpinned => entry.device == device && !entry.is_pinned,
            AtStake::All => entry.device == device,
        };
        let count = BATCH - decision.leaving.len();
        for id in self.least(count, |entry| may_go(entry).then_some(entry.is_pinned)) {
            let Some(shortage) = gauge.shortage(kept, given_up) else { break };
            let size = self.entries[&id].size;
            (kept, given_up) = (kept - size, given_up + size);
            self.give_up(id, Reason::Shortage(shortage), decision);
        }
    }

    fn give_up(&mut self, id: u64, reason: Reason, decision: &mut Decision) {
        let Entry { table, device, size, .. } =
            self.entries.remove(&id).expect("it was just found");
        decision.leaving.push(Leaving { table, reason, device, size });
    }

    /// The ids of the `count` entries with the least keys, in order; among equals, the oldest.
    fn least<K: Ord>(&self, count: usize, key: impl Fn(&Entry) -> Option<K>) -> Vec<u64> {
        if count == 0 {
            return Vec::new();
        }
        let mut least = BinaryHeap::new();
        for (&id, entry) in &self.entries {
            let Some(candidate) = key(entry).map(|key| (key, id)) else { continue };
            if least.len() < count {
                least.push(candidate);
            } else if let Some(mut greatest) = least.peek_mut()
                && candidate < *greatest
            {
                *greatest = candidate;
            }
        }
        least.into_sorted_vec().into_iter().map(|(_, id)| id).collect()
    }
}

impl Entry {
    fn lose(&mut self, reason: Reason) {
        self.state = State::Lost(reason);
        // Whoever purged it has made a grave of its files, which must not count twice.
        if reason == Reason::Purged {
            self.size = Size::default();
        }
    }
}
