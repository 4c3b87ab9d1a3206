//! The one sequence by which the worker and replay reap graves: flush WAL, sweep, rename.

use graveyard::grave::Grave;
use rustc_hash::FxHashMap;

use super::claims::{self, Saved};
use super::files;
use crate::pg::storage::dropped::{Dropped, Sweep, Swept};
use crate::pg::{Locator, Lsn};

/// Writing a buffer takes about as long as this many evictions.
const EVICTIONS_PER_WRITE: usize = 4;

pub struct Reaping {
    sweep: Sweep,
    /// The graves whose buffers a feature still wants to see.
    claimed: FxHashMap<Locator, Grave>,
}

pub struct Reaped {
    /// What is left for core's unlink, and its size.
    pub swept: Swept,
    pub bytes_in_place: u64,
    /// The grave, with the files and bytes that are in the trash.
    pub trash: Grave,
}

impl Reaping {
    /// # Safety
    /// As for [`Dropped::new`].
    pub unsafe fn begin<'a>(
        graves: impl Iterator<Item = &'a Grave> + Clone,
        record_end: Lsn,
    ) -> Self {
        let storage = graves.clone().map(|grave| grave.locator).collect();
        let claimed = graves.filter(|grave| grave.claim.is_some());
        let claimed = claimed.map(|grave| (grave.locator, *grave)).collect();
        // SAFETY: by the caller's promise.
        Self { sweep: unsafe { Dropped::new(storage, record_end) }.flush(), claimed }
    }

    /// Evicts up to `batch_size` buffers, and returns how many.
    pub fn sweep_batch(&mut self, batch_size: usize) -> u64 {
        self.sweep.run_batch(batch_size, |buffer, tag| {
            let Some(grave) = self.claimed.get(&tag.locator) else { return 0 };
            match claims::claimant().save_buffer(grave, buffer, tag) {
                Saved::NothingToDo => return 0,
                Saved::Written => {}
                Saved::GivenUp => _ = self.claimed.remove(&tag.locator),
            }
            EVICTIONS_PER_WRITE
        })
    }

    pub fn sweep_in_recovery(&mut self) {
        self.sweep.run_in_recovery();
    }

    pub fn is_swept(&self) -> bool {
        self.sweep.is_done()
    }

    /// Renames a grave's big files, once the sweep is done. None if a buffer of it was pinned, so that
    /// it needs a whole new sweep.
    pub fn rename(&mut self, mut grave: Grave) -> Option<Reaped> {
        let swept = self.sweep.take_swept(grave.locator)?;
        if grave.claim.is_some() {
            grave = claims::claimant().take_files(&swept, grave);
        }
        let (trash, bytes_in_place) = files::rename(&swept, &grave);
        Some(Reaped { swept, bytes_in_place, trash })
    }
}
