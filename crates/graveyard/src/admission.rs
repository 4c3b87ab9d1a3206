//! Graves that a process would like to hand over, and whether their disks can wait for them.

use crate::grave::Grave;
use crate::pending::{self, PendingBytes};
use crate::room::{Room, Shortage};
use crate::settings::Settings;

pub struct Offer {
    graves: Vec<Grave>,
    /// With the room beside each.
    pending: Vec<PendingBytes>,
    rooms: Vec<Room>,
}

impl Offer {
    /// Takes measured graves. `room` reads the file system of a tablespace.
    pub fn new<E>(graves: Vec<Grave>, room: impl FnMut(u32) -> Result<Room, E>) -> Result<Self, E> {
        let pending = pending::of(&graves);
        let rooms =
            pending.iter().map(|entry| entry.tablespace).map(room).collect::<Result<_, _>>()?;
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
        self.pending.iter().zip(&self.rooms).find_map(|(new, room)| {
            let mut load = pending::load(earlier, new.device);
            load.pending += pending::load(&self.pending, new.device).pending;
            Some((new.tablespace, room.shortage(load, settings)?))
        })
    }
}
