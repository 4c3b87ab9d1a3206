//! Disk space that was dropped and is not yet freed, and the reserve that it calls for (invariant
//! 7).

use super::grave::Grave;
use crate::pg::GB;

/// Graves in more tablespaces than this at once count as a full graveyard.
const MAX_TABLESPACES: usize = 256;

#[derive(Clone, Copy, Default)]
pub struct Debt {
    pub tablespace: u32,
    pub device: u64,
    pub bytes: u64,
    graves: u32,
}

pub struct Debts {
    entries: [Debt; MAX_TABLESPACES],
    len: usize,
}

impl Debts {
    pub fn new() -> Self {
        Self { entries: [Debt::default(); _], len: 0 }
    }

    pub fn all(&self) -> &[Debt] {
        &self.entries[..self.len]
    }

    pub fn have_room_for(&self, tablespaces: usize) -> bool {
        self.len + tablespaces <= MAX_TABLESPACES
    }

    pub fn add(&mut self, grave: &Grave) {
        let tablespace = grave.locator.tablespace;
        let index = self.position(tablespace).unwrap_or_else(|| {
            self.entries[self.len] = Debt { tablespace, device: grave.device, bytes: 0, graves: 0 };
            self.len += 1;
            self.len - 1
        });
        self.entries[index].bytes += grave.bytes;
        self.entries[index].graves += 1;
    }

    pub fn remove(&mut self, grave: &Grave) {
        let index = self.position(grave.locator.tablespace).expect("each grave has a debt");
        self.entries[index].bytes -= grave.bytes;
        self.entries[index].graves -= 1;
        if self.entries[index].graves == 0 {
            self.len -= 1;
            self.entries[index] = self.entries[self.len];
        }
    }

    fn position(&self, tablespace: u32) -> Option<usize> {
        self.all().iter().position(|debt| debt.tablespace == tablespace)
    }
}

/// The debts of `graves` alone, one for each tablespace.
pub fn of(graves: &[Grave]) -> Vec<Debt> {
    let mut debts: Vec<Debt> = Vec::new();
    for grave in graves {
        let tablespace = grave.locator.tablespace;
        match debts.iter_mut().find(|debt| debt.tablespace == tablespace) {
            Some(debt) => debt.bytes += grave.bytes,
            None => {
                debts.push(Debt { tablespace, device: grave.device, bytes: grave.bytes, graves: 0 })
            }
        }
    }
    debts
}

/// The debt of one file system, which several tablespaces may share.
pub fn on_device(debts: &[Debt], device: u64) -> u64 {
    debts.iter().filter(|debt| debt.device == device).map(|debt| debt.bytes).sum()
}

/// The free space that a file system with this debt must have for lazy_drop to take its time.
pub fn reserve(debt: u64, min_free_space: u64) -> u64 {
    min_free_space.min(GB + 2 * debt)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reserve_grows_with_the_debt_up_to_the_setting() {
        assert_eq!(reserve(0, 10 * GB), GB);
        assert_eq!(reserve(2 * GB, 10 * GB), 5 * GB);
        assert_eq!(reserve(100 * GB, 10 * GB), 10 * GB);
        assert_eq!(reserve(100 * GB, 0), 0);
    }

    #[test]
    fn tablespaces_on_one_file_system_share_its_debt() {
        let graves =
            [(11, 100), (12, 20), (21, 3), (11, 400)].map(|(t, bytes)| Grave::example(t, 1, bytes));
        let debts = of(&graves);
        assert_eq!((debts.len(), on_device(&debts, 1), on_device(&debts, 2)), (3, 520, 3));
    }
}
