//! Graves that a process would like to hand over, and whether their disks can wait for them.

use std::collections::BTreeMap;

use crate::grave::Grave;
use crate::pending::{self, PendingBytes};
use crate::room::{Room, Shortage};
use crate::settings::Settings;

pub struct Offer {
    graves: Vec<Grave>,
    pending: Vec<PendingBytes>,
    /// By device number.
    rooms: BTreeMap<u64, Room>,
}

impl Offer {
    /// Takes measured graves. `room` reads the file system on which some of them lie.
    pub fn new<E>(
        graves: Vec<Grave>,
        mut room: impl FnMut(&PendingBytes) -> Result<Room, E>,
    ) -> Result<Self, E> {
        let (pending, mut rooms) = (pending::of(&graves), BTreeMap::new());
        for entry in &pending {
            rooms.insert(entry.device, room(entry)?);
        }
        Ok(Self { graves, pending, rooms })
    }

    pub fn graves(&self) -> &[Grave] {
        &self.graves
    }

    pub fn bytes(&self) -> u64 {
        self.pending.iter().map(|entry| entry.bytes).sum()
    }

    pub(crate) fn tablespaces(&self) -> usize {
        self.pending.len()
    }

    /// Invariant 7: a tablespace that would be short of room if this waited beside `earlier`.
    pub fn shortage(
        &self,
        earlier: &[PendingBytes],
        settings: &Settings,
    ) -> Option<(u32, Shortage)> {
        self.pending.iter().find_map(|new| {
            let mut load = pending::load(earlier, new.device);
            let offered = pending::load(&self.pending, new.device);
            load.pending += offered.pending;
            load.graves += offered.graves;
            Some((new.tablespace, self.rooms[&new.device].shortage(load, settings)?))
        })
    }
}
