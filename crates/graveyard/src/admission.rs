//! Graves that a process would like to hand over, and whether their disks can wait for them.

use crate::grave::Grave;
use crate::pending::{self, PendingBytes};

pub struct Offer {
    graves: Vec<Grave>,
    /// With the free space beside each.
    pending: Vec<PendingBytes>,
    free: Vec<u64>,
}

impl Offer {
    /// Takes measured graves. `free` reads the free space of a tablespace.
    pub fn new<E>(graves: Vec<Grave>, free: impl FnMut(u32) -> Result<u64, E>) -> Result<Self, E> {
        let pending = pending::of(&graves);
        let free =
            pending.iter().map(|entry| entry.tablespace).map(free).collect::<Result<_, _>>()?;
        Ok(Self { graves, pending, free })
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

    /// Invariant 7: whether each file system keeps its reserve if this waits beside `earlier`.
    pub(crate) fn fits_beside(&self, earlier: &[PendingBytes], min_free_space: u64) -> bool {
        self.pending.iter().zip(&self.free).all(|(new, &free)| {
            let bytes = |pending| pending::on_device(pending, new.device);
            free >= pending::reserve(bytes(earlier) + bytes(&self.pending), min_free_space)
        })
    }
}
