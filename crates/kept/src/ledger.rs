//! The worker's list of kept tables, and which of them must go.

use std::collections::BTreeMap;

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
pub struct Ledger(BTreeMap<u64, Entry>);

impl Ledger {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.0.values()
    }

    pub fn insert(&mut self, entry: Entry) {
        self.0.insert(entry.id, entry);
    }

    pub fn remove(&mut self, id: u64) -> Option<Entry> {
        self.0.remove(&id)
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
        let Some(last) = self.0.len().checked_sub(limit + 1) else { return Vec::new() };
        let mut order: Vec<_> = self.entries().map(|entry| (entry.bytes, entry.id)).collect();
        let (_, &mut largest, _) = order.select_nth_unstable(last);
        self.take(|entry| (entry.bytes, entry.id) <= largest)
    }

    /// Takes the oldest tables of a file system until `has_room(bytes taken, bytes still kept)`.
    pub fn take_for_room(
        &mut self,
        volume: &Volume,
        has_room: impl Fn(u64, u64) -> bool,
    ) -> Vec<Entry> {
        let mut taken = 0;
        if has_room(taken, volume.bytes) {
            return Vec::new();
        }
        self.take(|entry| {
            let goes = entry.device == volume.device
                && entry.bytes > 0
                && !has_room(taken, volume.bytes - taken);
            taken += if goes { entry.bytes } else { 0 };
            goes
        })
    }

    fn take(&mut self, mut goes: impl FnMut(&Entry) -> bool) -> Vec<Entry> {
        self.0.extract_if(.., |_, entry| goes(entry)).map(|(_, entry)| entry).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes the device and the bytes of each table. Table N is kept until N.
    fn ledger(tables: &[(u64, u64)]) -> Ledger {
        let mut ledger = Ledger::new();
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
        assert_eq!(ids(ledger.take_for_room(&volume, |_, _| true)), [0u64; 0]);
        assert_eq!(ids(ledger.take_for_room(&volume, |taken, kept| 60 + taken >= kept)), [2, 4]);
    }

    #[test]
    fn beyond_the_limit_the_smallest_go() {
        let mut ledger = ledger(&[(7, 500), (7, 8), (7, 8), (7, 0), (7, 8)]);
        assert_eq!(ids(ledger.take_beyond(5)), [0u64; 0]);
        assert_eq!(ids(ledger.take_beyond(3)), [2, 4]);
        assert_eq!(ids(ledger.take_expired(3)), [1, 3]);
    }
}
