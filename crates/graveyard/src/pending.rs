//! Disk space that was dropped and is not yet freed.

use crate::Locator;
use crate::grave::Grave;
use crate::room::Load;

/// Graves in more tablespaces than this at once count as a full graveyard.
const MAX_TABLESPACES: usize = 256;

/// The graves of one tablespace on one file system. A database's folder may be a link to another
/// volume, so a tablespace can have several.
#[derive(Clone, Copy, Default)]
pub struct PendingBytes {
    pub tablespace: u32,
    pub device: u64,
    /// That of one of the graves. The room is read in its folder.
    pub database: u32,
    pub bytes: u64,
    pub flow: Flow,
    graves: u32,
}

impl PendingBytes {
    fn for_place_of(grave: &Grave) -> Self {
        let Locator { tablespace, database, .. } = grave.locator;
        Self { tablespace, device: grave.device, database, ..Self::default() }
    }

    fn is_place_of(&self, grave: &Grave) -> bool {
        self.tablespace == grave.locator.tablespace && self.device == grave.device
    }
}

/// What the worker has last found of a file system. Rates are in bytes a second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flow {
    pub free_rate: f64,
    /// `max_delay` sets the pace.
    pub oldest_first: bool,
    pub fill_rate: f64,
}

pub(crate) struct PendingByTablespace {
    entries: [PendingBytes; MAX_TABLESPACES],
    len: usize,
}

impl PendingByTablespace {
    pub fn new() -> Self {
        Self { entries: [PendingBytes::default(); _], len: 0 }
    }

    pub fn all(&self) -> &[PendingBytes] {
        &self.entries[..self.len]
    }

    pub fn have_room_for(&self, tablespaces: usize) -> bool {
        self.len + tablespaces <= MAX_TABLESPACES
    }

    pub fn add(&mut self, grave: &Grave) {
        let index = self.position(grave).unwrap_or_else(|| {
            self.entries[self.len] = PendingBytes::for_place_of(grave);
            self.len += 1;
            self.len - 1
        });
        self.entries[index].database = grave.locator.database;
        self.entries[index].bytes += grave.bytes;
        self.entries[index].graves += 1;
    }

    pub fn remove(&mut self, grave: &Grave) {
        let index = self.position(grave).expect("each grave is counted");
        self.entries[index].bytes -= grave.bytes;
        self.entries[index].graves -= 1;
        if self.entries[index].graves == 0 {
            self.len -= 1;
            self.entries[index] = self.entries[self.len];
        }
    }

    pub fn set_flow(&mut self, device: u64, flow: Flow) {
        let entries = self.entries[..self.len].iter_mut();
        entries.filter(|entry| entry.device == device).for_each(|entry| entry.flow = flow);
    }

    fn position(&self, grave: &Grave) -> Option<usize> {
        self.all().iter().position(|entry| entry.is_place_of(grave))
    }
}

/// The pending bytes of `graves` alone.
pub fn of(graves: &[Grave]) -> Vec<PendingBytes> {
    let mut pending: Vec<PendingBytes> = Vec::new();
    for grave in graves {
        let index =
            pending.iter().position(|entry| entry.is_place_of(grave)).unwrap_or_else(|| {
                pending.push(PendingBytes::for_place_of(grave));
                pending.len() - 1
            });
        pending[index].bytes += grave.bytes;
        pending[index].graves += 1;
    }
    pending
}

/// The load of one file system, which several tablespaces may share.
pub fn load(pending: &[PendingBytes], device: u64) -> Load {
    let add = |load: Load, entry: &PendingBytes| Load {
        pending: load.pending + entry.bytes,
        graves: load.graves + u64::from(entry.graves),
        fill_rate: load.fill_rate.max(entry.flow.fill_rate),
    };
    pending.iter().filter(|entry| entry.device == device).fold(Load::default(), add)
}
