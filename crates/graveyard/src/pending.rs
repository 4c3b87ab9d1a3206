//! Disk space that was dropped and is not yet freed.

use crate::grave::Grave;
use crate::room::Load;

/// Graves in more tablespaces than this at once count as a full graveyard.
const MAX_TABLESPACES: usize = 256;

#[derive(Clone, Copy, Default)]
pub struct PendingBytes {
    pub tablespace: u32,
    pub device: u64,
    pub bytes: u64,
    pub flow: Flow,
    graves: u32,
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
        let tablespace = grave.locator.tablespace;
        let index = self.position(tablespace).unwrap_or_else(|| {
            self.entries[self.len] =
                PendingBytes { tablespace, device: grave.device, ..PendingBytes::default() };
            self.len += 1;
            self.len - 1
        });
        self.entries[index].bytes += grave.bytes;
        self.entries[index].graves += 1;
    }

    pub fn remove(&mut self, grave: &Grave) {
        let index = self.position(grave.locator.tablespace).expect("each grave is counted");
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

    fn position(&self, tablespace: u32) -> Option<usize> {
        self.all().iter().position(|entry| entry.tablespace == tablespace)
    }
}

/// The pending bytes of `graves` alone, one for each tablespace.
pub fn of(graves: &[Grave]) -> Vec<PendingBytes> {
    let mut pending: Vec<PendingBytes> = Vec::new();
    for grave in graves {
        let tablespace = grave.locator.tablespace;
        match pending.iter_mut().find(|entry| entry.tablespace == tablespace) {
            Some(entry) => entry.bytes += grave.bytes,
            None => pending.push(PendingBytes {
                tablespace,
                device: grave.device,
                bytes: grave.bytes,
                ..PendingBytes::default()
            }),
        }
    }
    pending
}

/// The load of one file system, which several tablespaces may share.
pub fn load(pending: &[PendingBytes], device: u64) -> Load {
    let add = |load: Load, entry: &PendingBytes| Load {
        pending: load.pending + entry.bytes,
        fill_rate: load.fill_rate.max(entry.flow.fill_rate),
    };
    pending.iter().filter(|entry| entry.device == device).fold(Load::default(), add)
}
