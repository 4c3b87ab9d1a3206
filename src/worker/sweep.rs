//! One pass over the buffer descriptors that evicts all buffers of a round's graves.
//!
//! It is exact (invariant 1): no one can read a grave (see `intercept::readers`), so a tag can
//! change away from a grave's locator but never to it.

use rustc_hash::FxHashSet;

use crate::graveyard::counters::Counter;
use crate::pg::{Locator, pool, storage};

/// Reading this many descriptors takes about as long as one eviction.
const DESCRIPTORS_PER_EVICTION: usize = 64;

pub struct Sweep {
    graves: FxHashSet<Locator>,
    /// A bit for the low half of each grave's file number. Nearly all descriptors fail this test,
    /// which keeps the sweep at the speed of memory.
    filter: Box<[u64; 1024]>,
    next_buffer: usize,
    pub evicted: u64,
}

impl Sweep {
    pub fn new(graves: impl Iterator<Item = Locator>) -> Self {
        let graves: FxHashSet<_> = graves.collect();
        let mut filter = Box::new([0; 1024]);
        for grave in &graves {
            let (word, bit) = filter_position(grave.number);
            filter[word] |= bit;
        }
        Self { graves, filter, next_buffer: 0, evicted: 0 }
    }

    pub fn is_done(&self) -> bool {
        self.next_buffer == pool::size()
    }

    pub fn run_batch(&mut self, batch_size: usize) {
        let limit = pool::size().min(self.next_buffer + batch_size * DESCRIPTORS_PER_EVICTION);
        let range = std::mem::replace(&mut self.next_buffer, limit)..limit;
        let may_be_grave = |number| {
            let (word, bit) = filter_position(number);
            self.filter[word] & bit != 0
        };
        let mut evicted = 0;
        for (buffer, tag) in pool::tags(range, may_be_grave) {
            if let Some(&grave) = self.graves.get(&tag.locator) {
                evicted += u64::from(pool::evict(grave, tag));
                if evicted == batch_size as u64 {
                    self.next_buffer = buffer + 1;
                    break;
                }
            }
        }
        storage::close_all();
        self.evicted += evicted;
        Counter::BuffersEvicted.add(evicted);
        Counter::Batches.add(1);
    }
}

fn filter_position(number: u32) -> (usize, u64) {
    (usize::from(number as u16 >> 6), 1 << (number & 63))
}
