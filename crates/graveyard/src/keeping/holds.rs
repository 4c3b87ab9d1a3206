//! What running transactions need of kept tables and their disks. It lies in shared memory.
//!
//! A backend takes a hold, and the worker chooses the tables to give up, under the same lock. So
//! either the worker sees the hold, or the backend sees that the table is on its way out.

use super::table::BATCH;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// The table must stay, although its time is over or its disk is below the reserve.
    Pin { id: u64, device: u64 },
    /// A restore writes its copy or its WAL to this file system.
    Writing { device: u64 },
    /// The backend is putting tables aside itself, so some may have only a part of their files.
    PuttingAside,
}

#[derive(Clone, Copy)]
pub struct Held {
    pid: i32,
    hold: Hold,
    was_cancelled: bool,
}

impl Held {
    pub const UNUSED: Self = Self { pid: 0, hold: Hold::PuttingAside, was_cancelled: false };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HoldRefused {
    /// The worker is giving the table up.
    Leaving,
    TooMany,
}

pub struct Holds {
    held: &'static mut [Held],
    len: usize,
    /// The ids that the worker is giving up. No table has the id 0.
    leaving: [u64; BATCH],
}

impl Holds {
    pub fn new(room: &'static mut [Held]) -> Self {
        Self { held: room, len: 0, leaving: [0; BATCH] }
    }

    fn all(&self) -> &[Held] {
        &self.held[..self.len]
    }

    pub fn take(&mut self, pid: i32, hold: Hold) -> Result<(), HoldRefused> {
        if matches!(hold, Hold::Pin { id, .. } if self.leaving.contains(&id)) {
            return Err(HoldRefused::Leaving);
        }
        if !self.all().iter().any(|held| held.hold == hold && held.pid == pid) {
            let place = self.held.get_mut(self.len).ok_or(HoldRefused::TooMany)?;
            *place = Held { pid, hold, was_cancelled: false };
            self.len += 1;
        }
        Ok(())
    }

    /// Ends all of a backend's holds.
    pub fn release(&mut self, pid: i32) {
        for index in (0..self.len).rev() {
            if self.held[index].pid == pid {
                self.len -= 1;
                self.held[index] = self.held[self.len];
            }
        }
    }

    /// Whether the worker has cancelled this backend's restore.
    pub fn was_cancelled(&self, pid: i32) -> bool {
        self.all().iter().any(|held| held.pid == pid && held.was_cancelled)
    }

    /// A backend other than `me` that has pinned the table.
    pub fn other_pinner(&self, table: u64, me: i32) -> Option<i32> {
        let is_pin = |held: &&Held| matches!(held.hold, Hold::Pin { id, .. } if id == table);
        self.all().iter().filter(is_pin).map(|held| held.pid).find(|&pid| pid != me)
    }

    pub fn is_anyone_putting_aside(&self) -> bool {
        self.all().iter().any(|held| held.hold == Hold::PuttingAside)
    }

    /// One of the tables that the worker is giving up. It is done with all of them at once.
    pub fn first_leaving(&self) -> Option<u64> {
        Some(self.leaving[0]).filter(|&id| id != 0)
    }

    /// For the worker, once the files of the tables that it chose are out of their folders.
    pub fn end_leaving(&mut self) {
        self.leaving.fill(0);
    }

    pub(super) fn begin_leaving(&mut self, ids: impl Iterator<Item = u64>) {
        self.end_leaving();
        for (index, id) in ids.enumerate() {
            self.leaving[index] = id;
        }
    }

    pub(super) fn pinned(&self) -> impl Iterator<Item = u64> {
        self.all().iter().filter_map(|held| match held.hold {
            Hold::Pin { id, .. } => Some(id),
            _ => None,
        })
    }

    pub(super) fn has_pin_on(&self, volume: u64) -> bool {
        let is_there =
            |held: &Held| matches!(held.hold, Hold::Pin { device, .. } if device == volume);
        self.all().iter().any(is_there)
    }

    pub(super) fn has_writer_on(&self, device: u64) -> bool {
        self.all().iter().any(|held| held.hold == Hold::Writing { device })
    }

    /// Adds to `pids` the backends that restore onto a file system, unless they were cancelled before.
    pub(super) fn cancel_writers_on(&mut self, device: u64, pids: &mut Vec<i32>) {
        for held in &mut self.held[..self.len] {
            if held.hold == (Hold::Writing { device }) && !held.was_cancelled {
                held.was_cancelled = true;
                pids.push(held.pid);
            }
        }
    }
}
