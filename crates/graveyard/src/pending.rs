//! Disk space that was dropped and is not yet freed, and the reserve that it calls for (invariant
//! 7).

use crate::GB;
use crate::grave::Grave;

/// Graves in more tablespaces than this at once count as a full graveyard.
const MAX_TABLESPACES: usize = 256;

#[derive(Clone, Copy, Default)]
pub struct PendingBytes {
    pub tablespace: u32,
    pub device: u64,
    pub bytes: u64,
    graves: u32,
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
                PendingBytes { tablespace, device: grave.device, bytes: 0, graves: 0 };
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
                graves: 0,
            }),
        }
    }
    pending
}

/// The pending bytes of one file system, which several tablespaces may share.
pub fn on_device(pending: &[PendingBytes], device: u64) -> u64 {
    pending.iter().filter(|entry| entry.device == device).map(|entry| entry.bytes).sum()
}

/// The free space that a file system with these pending bytes must have for lazy_drop to take its time.
pub fn reserve(bytes: u64, min_free_space: u64) -> u64 {
    min_free_space.min(GB + 2 * bytes)
}

/// A file system with graves that is below its reserve.
pub struct Shortage {
    pub tablespace: u32,
    pub device: u64,
    /// None if it cannot be asked.
    pub free: Option<u64>,
    pub reserve: u64,
}

/// `free` reads the free space of a tablespace.
pub fn shortages(
    pending: &[PendingBytes],
    min_free_space: u64,
    mut free: impl FnMut(u32) -> Option<u64>,
) -> Vec<Shortage> {
    let shortage = |&PendingBytes { tablespace, device, .. }: &PendingBytes| {
        let (free, reserve) =
            (free(tablespace), reserve(on_device(pending, device), min_free_space));
        (free.unwrap_or(0) < reserve).then_some(Shortage { tablespace, device, free, reserve })
    };
    pending.iter().filter_map(shortage).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reserve_grows_with_the_pending_bytes_up_to_the_setting() {
        assert_eq!(reserve(0, 10 * GB), GB);
        assert_eq!(reserve(2 * GB, 10 * GB), 5 * GB);
        assert_eq!(reserve(100 * GB, 10 * GB), 10 * GB);
        assert_eq!(reserve(100 * GB, 0), 0);
    }

    #[test]
    fn tablespaces_on_one_file_system_share_its_pending_bytes() {
        let graves = [(11, 100), (12, 20), (21, 3), (11, 400)]
            .map(|(t, bytes)| crate::grave::example(t, 1, bytes));
        let pending = of(&graves);
        assert_eq!((pending.len(), on_device(&pending, 1), on_device(&pending, 2)), (3, 520, 3));
    }
}
