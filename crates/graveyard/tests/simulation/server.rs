//! What is true of the storage and the disks, and the checks of the invariants against it.

use std::collections::BTreeMap;
use std::time::Duration;

use graveyard::admission::Offer;
use graveyard::checkpoint::{Stage, WorkerProcess};
use graveyard::fallback::Fallback;
use graveyard::grave::{Claim, Grave, Record};
use graveyard::keeping::table::Table;
use graveyard::queue::Slot;
use graveyard::room::Room;
use graveyard::settings::Settings;
use graveyard::state::Graveyard;
use graveyard::{Locator, Lsn, MB};

use crate::checkpointer::{Checkpointer, Process};
use crate::folders::Folders;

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

impl Storage {
    fn new(grave: Grave, record: Record, progress: Progress, pinned_until: Duration) -> Self {
        Self {
            grave,
            record,
            progress,
            torn_at: None,
            pinned_until,
            was_passed: false,
            was_named: false,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Disk {
    pub size: u64,
    pub live: u64,
    pub pending: u64,
    pub kept: u64,
    pub commit: Duration,
    pub per_megabyte: Duration,
    pub busy: Duration,
    pub discards_until: Duration,
}

impl Disk {
    pub fn new(size: u64, commit_us: u64, per_megabyte_us: u64) -> Self {
        let [commit, per_megabyte] = [commit_us, per_megabyte_us].map(Duration::from_micros);
        let (busy, discards_until) = (Duration::ZERO, Duration::ZERO);
        Self { size, live: 0, pending: 0, kept: 0, commit, per_megabyte, busy, discards_until }
    }

    pub fn room(&self) -> Room {
        let free = self.size.checked_sub(self.live + self.pending + self.kept);
        Room {
            free: free.expect("invariant 7: the disk is full"),
            size: self.size,
            ..Room::default()
        }
    }
}

/// A transaction between its record and its hand-over.
pub struct Ended {
    /// They are on one disk.
    graves: Vec<Grave>,
    record: Record,
    keep_for: Option<Duration>,
}

impl Ended {
    /// Makes its storage the heap and the TOAST heap of a table that is to be kept.
    pub fn kept_for(self, time: Duration) -> Self {
        let whole = self.graves[0];
        let id = u64::from(whole.locator.number).try_into().unwrap();
        let half = |is_toast: bool| Grave {
            locator: Locator {
                number: whole.locator.number + u32::from(is_toast),
                ..whole.locator
            },
            bytes: (whole.bytes / 2).max(1),
            claim: Some(Claim { id, is_toast }),
            ..whole
        };
        Self { graves: vec![half(false), half(true)], keep_for: Some(time), ..self }
    }
}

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
    pub folders: Folders,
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
            folders: Folders::new(),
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
        let locator = Locator { tablespace, database, number: self.wal as u32 };
        let (device, worth_renaming) = (tablespace.into(), bytes >= MB);
        let grave = Grave { locator, bytes, device, worth_renaming, ..Grave::default() };
        Ended {
            graves: vec![grave],
            record: Record { inside: self.wal - 1, end: self.wal },
            keep_for: None,
        }
    }

    /// A buffer of the last grave stays pinned for `pin`.
    pub fn hand_over(&mut self, ended: Ended, pin: Duration) -> Result<Locator, Fallback> {
        let Ended { graves, record, keep_for } = ended;
        let Grave { locator, claim, .. } = graves[0];
        let offer = self.offer(graves);
        self.graveyard.admit(&offer, record, self.now, &self.settings)?;
        self.disks[locator.tablespace as usize].pending += offer.bytes();
        let has_passed = self.checkpointer != Checkpointer::Before(Stage::Start)
            && !matches!(self.checkpointer, Checkpointer::Waiting(Stage::Start, Some(_), _));
        assert!(
            !has_passed || !record.is_overdue(self.process.redo()),
            "invariant 2: admitted behind a checkpoint"
        );
        for (index, &grave) in offer.graves().iter().enumerate() {
            let pinned_until =
                if index + 1 == offer.graves().len() { self.now + pin } else { self.now };
            self.storage.insert(
                grave.locator.number,
                Storage::new(grave, record, Progress::Whole, pinned_until),
            );
        }
        if let Some((claim, keep_for)) = claim.zip(keep_for) {
            let table = Table {
                id: claim.id.get(),
                tablespace: locator.tablespace,
                database: locator.database,
            };
            self.folders.describe(table, offer.graves().len(), self.now + keep_for);
        }
        Ok(locator)
    }

    /// Their bytes are no longer live, whatever becomes of the offer.
    fn offer(&mut self, graves: Vec<Grave>) -> Offer {
        let disk = &mut self.disks[graves[0].device as usize];
        let graves = graves.into_iter().map(|grave| Grave { born: self.now, ..grave }).collect();
        let offer = Offer::new(graves, |_| Ok::<_, ()>(disk.room())).unwrap();
        disk.live -= offer.bytes();
        offer
    }

    /// Replay reaps storage itself, if the graveyard would take it, and leaves the worker only the
    /// shrinking.
    pub fn replay(&mut self, ended: Ended) -> Result<Locator, Fallback> {
        let offer = self.offer(ended.graves);
        self.graveyard.check(&offer, self.now, &self.settings)?;
        let grave = offer.graves()[0];
        assert!(self.leave_in_trash(grave), "refused after it had passed the check: {grave:?}");
        Ok(grave.locator)
    }

    /// Makes a grave of a kept table's segments.
    pub fn purge(&mut self, id: u64) {
        let Table { tablespace, database, .. } = self.folders.tables[&id].table;
        let bytes = self.folders.purge(id);
        self.disks[tablespace as usize].kept -= bytes;
        self.process.wake();
        if bytes > 0 {
            let grave = self.end_transaction(tablespace, database, bytes).graves[0];
            self.leave_in_trash(Grave { born: self.now, ..grave });
        }
    }

    /// False if the graveyard does not take it, so that it is freed at once.
    fn leave_in_trash(&mut self, grave: Grave) -> bool {
        let grave = Grave { renamed: 1, ..grave };
        let is_taken = self.graveyard.admit_reaped(&[grave], self.now).is_some();
        if is_taken {
            self.disks[grave.device as usize].pending += grave.bytes;
            let storage =
                Storage::new(grave, Record { inside: 0, end: 0 }, Progress::Synced, self.now);
            self.storage.insert(grave.locator.number, storage);
        }
        is_taken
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
        self.folders.crash();
        (self.graveyard, self.process) = (graveyard(self.capacity), Process::default());
        self.checkpointer = Checkpointer::Idle;
        self.wal += 10;
        self.process.0.redo.set(self.wal);
    }
}
