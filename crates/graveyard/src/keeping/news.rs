//! The tables that backends have purged or put aside, in a ring in shared memory. With it the worker
//! need not list the folders to learn of each.

use super::table::Table;

const RING: usize = 1024;

pub struct News {
    ring: [Table; RING],
    posted: u64,
    taken: u64,
}

impl Default for News {
    fn default() -> Self {
        Self { ring: [Table::default(); RING], posted: 0, taken: 0 }
    }
}

impl News {
    pub fn post(&mut self, table: Table) {
        self.ring[self.posted as usize % RING] = table;
        self.posted += 1;
    }

    /// What was posted since the last call. None if the ring has overflowed, so that any table may
    /// have changed.
    pub fn take(&mut self) -> Option<Vec<Table>> {
        let unread = std::mem::replace(&mut self.taken, self.posted)..self.posted;
        let fits = unread.end - unread.start <= RING as u64;
        fits.then(|| unread.map(|number| self.ring[number as usize % RING]).collect())
    }
}
