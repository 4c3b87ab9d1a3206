//! The worker's list of kept tables, and which of them must go.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::room::{FillMeter, Load, Room, Shortage};
use crate::settings::Settings;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub id: u64,
    pub tablespace: u32,
    pub database: u32,
    pub device: u64,
    pub bytes: u64,
    /// None until it is published.
    pub kept_until: Option<i64>,
}

/// The kept bytes of one file system.
#[derive(Debug, PartialEq)]
pub struct Volume {
    pub device: u64,
    /// One of its tablespaces.
    pub tablespace: u32,
    pub bytes: u64,
}

/// Ids rise with time, so the first entry is the oldest.
#[derive(Default)]
pub struct Ledger {
    entries: BTreeMap<u64, Entry>,
    unpublished: BTreeSet<u64>,
    filling: BTreeMap<u64, FillMeter>,
}

impl Ledger {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub fn insert(&mut self, entry: Entry) {
        if entry.kept_until.is_none() {
            self.unpublished.insert(entry.id);
        }
        self.entries.insert(entry.id, entry);
    }

    pub fn has_unpublished(&self) -> bool {
        !self.unpublished.is_empty()
    }

    /// The tables that have all of their files. `unreaped` has the id in each kept grave that is not
    /// yet reaped: a table's heap and its TOAST heap need not be reaped in the same round.
    pub fn ready_to_publish(&self, unreaped: BTreeSet<u64>) -> Vec<Entry> {
        self.unpublished.difference(&unreaped).map(|id| self.entries[id]).collect()
    }

    pub fn note_publishing(&mut self, id: u64) {
        self.unpublished.remove(&id);
    }

    pub fn remove(&mut self, id: u64) -> Option<Entry> {
        self.unpublished.remove(&id);
        self.entries.remove(&id)
    }

    pub fn volumes(&self) -> Vec<Volume> {
        let mut volumes: Vec<Volume> = Vec::new();
        for &Entry { device, tablespace, bytes, .. } in self.entries() {
            match volumes.iter_mut().find(|volume| volume.device == device) {
                Some(volume) => volume.bytes += bytes,
                None => volumes.push(Volume { device, tablespace, bytes }),
            }
        }
        volumes
    }

    pub fn take_expired(&mut self, now: i64) -> Vec<Entry> {
        self.take(|entry| entry.kept_until.is_some_and(|until| until <= now))
    }

    /// Leaves `limit` entries. The smallest go, so that a stream of tiny drops pushes out no large
    /// table; among equals, the oldest.
    pub fn take_beyond(&mut self, limit: usize) -> Vec<Entry> {
        let Some(last) = self.entries.len().checked_sub(limit + 1) else { return Vec::new() };
        let mut order: Vec<_> = self.entries().map(|entry| (entry.bytes, entry.id)).collect();
        let (_, &mut largest, _) = order.select_nth_unstable(last);
        self.take(|entry| (entry.bytes, entry.id) <= largest)
    }

    /// Takes the oldest tables of a file system until it is no longer short (invariant 7). Its graves
    /// give way first, so the bytes `in_graves` are as good as back.
    pub fn take_for_room(
        &mut self,
        volume: &Volume,
        room: Room,
        in_graves: u64,
        now: Duration,
        settings: &Settings,
    ) -> Option<(Shortage, Vec<Entry>)> {
        let filling = self.filling.entry(volume.device).or_default();
        filling.note(now, room.free);
        let fill_rate = filling.rate;
        let shortage = |taken: u64| {
            let room = Room { free: room.free + in_graves + taken, ..room };
            room.shortage(Load { pending: volume.bytes - taken, fill_rate }, settings)
        };
        let (found, mut taken) = (shortage(0)?, 0);
        let given_up = self.take(|entry| {
            let goes =
                entry.device == volume.device && entry.bytes > 0 && shortage(taken).is_some();
            taken += if goes { entry.bytes } else { 0 };
            goes
        });
        Some((found, given_up))
    }

    fn take(&mut self, mut goes: impl FnMut(&Entry) -> bool) -> Vec<Entry> {
        let ids: Vec<_> =
            self.entries().filter(|entry| goes(entry)).map(|entry| entry.id).collect();
        ids.into_iter().filter_map(|id| self.remove(id)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes the device and the bytes of each table. Table N is kept until N.
    fn ledger(tables: &[(u64, u64)]) -> Ledger {
        let mut ledger = Ledger::default();
        for (id, &(device, bytes)) in (1..).zip(tables) {
            let kept_until = Some(id as i64);
            ledger.insert(Entry { id, tablespace: 1, database: 5, device, bytes, kept_until });
        }
        ledger
    }

    fn ids(entries: Vec<Entry>) -> Vec<u64> {
        entries.iter().map(|entry| entry.id).collect()
    }

    #[test]
    fn room_is_made_from_the_oldest_tables_of_that_file_system_and_no_more() {
        let mut ledger = ledger(&[(8, 500), (7, 10), (7, 0), (7, 30), (7, 100)]);
        let volume = ledger.volumes().pop().unwrap();
        assert_eq!(volume, Volume { device: 7, tablespace: 1, bytes: 140 });
        let settings = Settings { min_free_space: 100, ..Settings::defaults(16384) };
        let mut take = |free| {
            let room = Room { free, ..Room::default() };
            ledger
                .take_for_room(&volume, room, 0, Duration::ZERO, &settings)
                .map(|(_, all)| ids(all))
        };
        assert_eq!((take(100), take(60)), (None, Some(vec![2, 4])));
    }

    #[test]
    fn beyond_the_limit_the_smallest_go() {
        let mut ledger = ledger(&[(7, 500), (7, 8), (7, 8), (7, 0), (7, 8)]);
        assert_eq!(ids(ledger.take_beyond(5)), [0u64; 0]);
        assert_eq!(ids(ledger.take_beyond(3)), [2, 4]);
        assert_eq!(ids(ledger.take_expired(3)), [1, 3]);
    }
}
