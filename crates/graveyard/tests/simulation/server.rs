//! What is true of the storage and the disks, and the checks of the invariants against it.

use std::collections::BTreeMap;
use std::time::Duration;

use graveyard::admission::Offer;
use graveyard::checkpoint::{Stage, WorkerProcess};
use graveyard::fallback::Fallback;
use graveyard::grave::{Grave, Record};
use graveyard::queue::Slot;
use graveyard::room::Room;
use graveyard::settings::Settings;
use graveyard::state::Graveyard;
use graveyard::{Locator, Lsn, MB};

use crate::checkpointer::{Checkpointer, Process};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Progress {
    Whole,
    Swept,
    Unlinked,
    Synced,
}

#[derive(Debug)]
pub struct Storage {
    pub grave: Grave,
    pub record: Record,
    pub progress: Progress,
    /// When it first lost a buffer, if WAL had no full-page images then.
    pub torn_at: Option<Duration>,
    pub pinned_until: Duration,
    pub was_passed: bool,
    pub was_named: bool,
}

#[derive(Clone, Copy)]
pub struct Disk {
    pub size: u64,
    pub live: u64,
    pub pending: u64,
    pub commit: Duration,
    pub per_megabyte: Duration,
    pub busy: Duration,
}

impl Disk {
    pub fn new(size: u64, commit_us: u64, per_megabyte_us: u64) -> Self {
        let [commit, per_megabyte] = [commit_us, per_megabyte_us].map(Duration::from_micros);
        Self { size, live: 0, pending: 0, commit, per_megabyte, busy: Duration::ZERO }
    }

    pub fn room(&self) -> Room {
        let free = self.size.checked_sub(self.live + self.pending);
        Room {
            free: free.expect("invariant 7: the disk is full"),
            size: self.size,
            ..Room::default()
        }
    }
}

/// A transaction between its record and its hand-over.
pub struct Ended(Grave, Record);

pub struct Server {
    pub now: Duration,
    pub settings: Settings,
    pub has_page_writes: bool,
    pub graveyard: Graveyard<Process>,
    pub process: Process,
    pub checkpointer: Checkpointer,
    /// Tablespace N is on device N.
    pub disks: Vec<Disk>,
    /// By file number, until it is freed and that is on disk.
    pub storage: BTreeMap<u32, Storage>,
    pub flushed: Lsn,
    pub longest_life: Duration,
    pub longest_wait: Duration,
    wal: Lsn,
    /// The redo pointers of the last checkpoint that was let through, and that completed.
    released: Lsn,
    completed: Lsn,
    capacity: usize,
}

fn graveyard(capacity: usize) -> Graveyard<Process> {
    Graveyard::new(
        Vec::from_iter((0..capacity).map(|_| Slot::default())).leak(),
        vec![None; 4].leak(),
    )
}

impl Server {
    pub fn new(settings: Settings, capacity: usize, disks: Vec<Disk>) -> Self {
        Self {
            now: Duration::from_secs(1000),
            settings,
            has_page_writes: true,
            graveyard: graveyard(capacity),
            process: Process::default(),
            checkpointer: Checkpointer::Idle,
            disks,
            storage: BTreeMap::new(),
            flushed: 0,
            longest_life: Duration::ZERO,
            longest_wait: Duration::ZERO,
            wal: 100,
            released: 0,
            completed: 0,
            capacity,
        }
    }

    /// Writes the record that drops so many of a disk's live bytes.
    pub fn end_transaction(&mut self, tablespace: u32, database: u32, bytes: u64) -> Ended {
        self.wal += 10;
        let locator = Locator { tablespace, database, number: (self.wal / 10) as u32 };
        let (device, worth_renaming) = (tablespace.into(), bytes >= MB);
        let grave = Grave { locator, bytes, device, worth_renaming, ..Grave::default() };
        Ended(grave, Record { inside: self.wal - 1, end: self.wal })
    }

    pub fn hand_over(
        &mut self,
        Ended(grave, record): Ended,
        pin: Duration,
    ) -> Result<Locator, Fallback> {
        let (grave, disk) =
            (Grave { born: self.now, ..grave }, &mut self.disks[grave.device as usize]);
        let offer = Offer::new(vec![grave], |_| Ok::<_, ()>(disk.room())).unwrap();
        disk.live -= grave.bytes;
        self.graveyard.admit(&offer, record, self.now, &self.settings)?;
        disk.pending += grave.bytes;
        let has_passed = self.checkpointer != Checkpointer::Before(Stage::Start)
            && !matches!(self.checkpointer, Checkpointer::Waiting(Stage::Start, Some(_), _));
        assert!(
            !has_passed || !record.is_overdue(self.process.redo()),
            "invariant 2: admitted behind a checkpoint"
        );
        let (pinned_until, progress) = (self.now + pin, Progress::Whole);
        let storage = Storage {
            grave,
            record,
            progress,
            torn_at: None,
            pinned_until,
            was_passed: false,
            was_named: false,
        };
        self.storage.insert(grave.locator.number, storage);
        Ok(grave.locator)
    }

    pub fn free(&mut self, number: u32, bytes: u64) {
        let storage = self.storage.get_mut(&number).expect("invariant 4: freed twice");
        assert!(storage.progress >= Progress::Unlinked, "invariant 1: freed before its sweep");
        storage.grave.bytes -= bytes;
        self.disks[storage.grave.device as usize].pending -= bytes;
        if storage.grave.bytes == 0 {
            self.longest_life = self.longest_life.max(self.now - storage.grave.born);
            if storage.progress == Progress::Synced {
                self.storage.remove(&number);
            }
        }
    }

    pub fn begin_checkpoint(&mut self) {
        self.wal += 10;
        self.checkpointer.begin(&self.process, self.wal);
    }

    /// What any backend does as its transaction ends.
    pub fn look_after_checkpoint(&mut self) {
        if let Some(named) = self.graveyard.look_after_checkpoint(self.now, &self.settings) {
            self.released = self.process.redo();
            named.iter().for_each(|grave| {
                self.storage.get_mut(&grave.locator.number).unwrap().was_named = true
            });
        }
    }

    pub fn step_checkpoint(&mut self) {
        let Some((stage, since)) = self.checkpointer.step(&self.process, self.now) else { return };
        let redo = self.process.redo();
        self.longest_wait = self.longest_wait.max(self.now - since);
        for storage in self.storage.values_mut().filter(|one| one.progress != Progress::Synced) {
            if stage == Stage::Complete {
                assert!(
                    storage.torn_at.is_none_or(|time| time >= since),
                    "a checkpoint counted on {storage:?}"
                );
            } else if storage.record.is_overdue(redo) {
                let is_told = storage.was_named || storage.progress == Progress::Unlinked;
                assert!(self.released == redo && is_told, "invariant 2: passed {storage:?}");
                storage.was_passed = true;
            }
        }
        if stage == Stage::Complete {
            self.completed = redo;
        }
    }

    /// Replay deletes what it finds a record of, and the postmaster the trash.
    pub fn crash(&mut self) {
        for storage in std::mem::take(&mut self.storage).into_values() {
            let is_replayed = !storage.record.is_overdue(self.completed);
            assert!(
                is_replayed || storage.progress == Progress::Synced || storage.was_passed,
                "leaked {storage:?}"
            );
        }
        self.disks.iter_mut().for_each(|disk| disk.pending = 0);
        (self.graveyard, self.process) = (graveyard(self.capacity), Process::default());
        self.checkpointer = Checkpointer::Idle;
        self.wal += 10;
        self.process.0.redo.set(self.wal);
    }
}
