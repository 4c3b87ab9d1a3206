//! Discarding the buffers of dropped storage, and unlinking its files. Its types keep the order:
//! [`Dropped`] storage is flushed (invariant 3), flushed storage is swept in a [`Sweep`], and only
//! [`Swept`] storage can lose its files (invariant 1), once (invariant 4).

use std::ffi::c_int;

use pgrx::pg_sys::InvalidBlockNumber;
use rustc_hash::FxHashSet;

use super::bufmgr::{self, Tag};
use super::fake_recovery;
use super::smgr::{self, FORKS};
use crate::pg::access::xlog;
use crate::pg::{Locator, Lsn, compat};

/// Reading this many descriptors takes about as long as one eviction.
const DESCRIPTORS_PER_EVICTION: usize = 64;

pub struct Dropped {
    storage: FxHashSet<Locator>,
    record_end: Lsn,
}

impl Dropped {
    /// # Safety
    /// Commit or abort records that end by `record_end` must delete all of `storage`. No one may
    /// read it into a buffer again, and its file numbers must not have been given up.
    pub unsafe fn new(storage: FxHashSet<Locator>, record_end: Lsn) -> Self {
        Self { storage, record_end }
    }

    /// From here on no crash can bring the storage back.
    pub fn flush(self) -> Sweep {
        xlog::flush(self.record_end);
        let mut filter = Box::new([0; 1024]);
        for locator in &self.storage {
            let (word, bit) = filter_position(locator.number);
            filter[word] |= bit;
        }
        Sweep { set: self.storage, filter, next_buffer: 0 }
    }
}

/// One pass over the buffer descriptors. It is exact, since a tag can change away from dropped
/// storage but never to it.
pub struct Sweep {
    /// Storage leaves it when it is found pinned, and when it is given out as [`Swept`].
    set: FxHashSet<Locator>,
    /// A bitmap, indexed by the low 16 bits of each dropped file number. Nearly all descriptors
    /// fail this test, which keeps the sweep at the speed of memory.
    filter: Box<[u64; 1024]>,
    next_buffer: usize,
}

fn filter_position(number: u32) -> (usize, u64) {
    (usize::from(number as u16 >> 6), 1 << (number & 63))
}

impl Sweep {
    pub fn is_done(&self) -> bool {
        self.next_buffer == bufmgr::size()
    }

    /// Evicts up to `batch_size` buffers, and returns how many. `before_discard` sees each of them
    /// first, and returns the time that it took, counted in evictions.
    pub fn run_batch(
        &mut self,
        batch_size: usize,
        mut before_discard: impl FnMut(usize, Tag) -> usize,
    ) -> u64 {
        let limit = bufmgr::size().min(self.next_buffer + batch_size * DESCRIPTORS_PER_EVICTION);
        let range = self.next_buffer..limit;
        self.next_buffer = limit;
        let may_be_dropped = |number| {
            let (word, bit) = filter_position(number);
            self.filter[word] & bit != 0
        };
        let (mut evicted, mut effort) = (0, 0);
        for (buffer, tag) in bufmgr::tags(range, may_be_dropped) {
            let is_a_block = FORKS.contains(&tag.fork) && tag.block != InvalidBlockNumber;
            if is_a_block && self.set.contains(&tag.locator) {
                // `InvalidateBuffer` would spin on the pin, with interrupts held.
                if bufmgr::stays_pinned(buffer, tag) {
                    self.set.remove(&tag.locator);
                    continue;
                }
                effort += before_discard(buffer, tag);
                // SAFETY: even if the tag is torn, this copy of it names a block of dropped storage.
                unsafe { fake_recovery::discard_block(tag.locator, tag.fork, tag.block) };
                (evicted, effort) = (evicted + 1, effort + 1);
                if effort >= batch_size {
                    self.next_buffer = buffer + 1;
                    break;
                }
            }
        }
        smgr::close_all();
        evicted
    }

    /// The startup process's whole sweep: `DropRelationsAllBuffers`, which replay then need not repeat.
    pub fn run_in_recovery(&mut self) {
        let storage = self.set.iter().copied();
        let mut handles: Vec<_> = storage.clone().map(smgr::open).collect();
        // SAFETY: the handles are open, of dropped storage, and as many as core is told.
        unsafe { compat::DropRelationsAllBuffers(handles.as_mut_ptr(), handles.len() as c_int) };
        storage.for_each(|locator| _ = smgr::open_as_empty(locator));
        self.next_buffer = bufmgr::size();
    }

    /// None unless the sweep is done and has left this storage no buffer. Each is given out only once.
    pub fn take_swept(&mut self, locator: Locator) -> Option<Swept> {
        (self.is_done() && self.set.remove(&locator)).then_some(Swept(locator))
    }
}

/// Dropped storage that has no buffers.
pub struct Swept(Locator);

impl Swept {
    pub fn locator(&self) -> Locator {
        self.0
    }

    /// Takes the memory that [`unlink`] needs for this storage. An unlink that fails is never tried again.
    pub fn prepare_unlink(&self) {
        smgr::open(self.0);
    }
}

/// Leaves the files to `mdunlink`, which keeps the first segment's name until the next checkpoint.
pub fn unlink(swept: Vec<Swept>) {
    // SAFETY: by the type.
    unsafe { fake_recovery::unlink(swept.iter().map(Swept::locator), false) };
    smgr::close_all();
}

/// As [`unlink`], but an empty first segment keeps the file number taken for good.
pub fn unlink_and_retire_number(swept: Swept) -> std::io::Result<()> {
    // SAFETY: by the type.
    unsafe { fake_recovery::unlink([swept.0].into_iter(), true) };
    smgr::close_all();
    std::fs::File::create_new(smgr::path(swept.0)).map(drop)
}
