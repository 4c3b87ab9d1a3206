//! How a feature claims the storage of a grave, which is otherwise discarded and freed.

use std::time::Duration;

use graveyard::fallback::Fallback;
use graveyard::grave::Grave;

use crate::pg::Lsn;
use crate::pg::storage::bufmgr::Tag;
use crate::pg::storage::dropped::Swept;
use crate::pg::utils::local::Local;

/// The defaults are what happens if no feature has registered.
pub trait Claimant {
    /// Whether it wants some of the storage that the committing transaction drops.
    fn has_claims(&self) -> bool {
        false
    }

    /// Sets `claim` in the graves of that storage, before they are handed over.
    fn mark(&self, _graves: &mut [Grave]) {}

    /// Takes what it has marked in `graves` at once, in the committing backend, since they cannot be
    /// handed over. Core deletes the rest.
    ///
    /// # Safety
    /// As for `Dropped::new`.
    unsafe fn take_without_worker(
        &self,
        _graves: Vec<Grave>,
        _record_end: Lsn,
    ) -> Result<(), Fallback> {
        Ok(())
    }

    /// `refusal` says why core is about to free the storage after all.
    fn after_hand_over(&self, _refusal: Option<&str>) {}

    /// The sweep is about to discard this buffer of a claimed grave.
    fn save_buffer(&self, _grave: &Grave, _buffer: usize, _tag: Tag) -> Saved {
        Saved::NothingToDo
    }

    /// Takes the files that it wants of a claimed grave. Returns the grave with what is left to free.
    fn take_files(&self, _swept: &Swept, grave: Grave) -> Grave {
        grave
    }

    /// The bytes of the files that it has taken in a tablespace, and still holds.
    fn bytes_held(&self, _tablespace: u32) -> u64 {
        0
    }

    /// Its turn in the worker's loop. Returns how long the worker may sleep, if it must come back.
    fn tick(&self) -> Option<Duration> {
        None
    }
}

pub enum Saved {
    NothingToDo,
    Written,
    /// It needs no more of this grave's buffers.
    GivenUp,
}

struct Nobody;

impl Claimant for Nobody {}

static CLAIMANT: Local<&dyn Claimant> = Local::new(&Nobody);

/// Call it in the postmaster, whose children inherit it.
pub fn register(claimant: &'static dyn Claimant) {
    CLAIMANT.with(|slot| *slot = claimant);
}

pub fn claimant() -> &'static dyn Claimant {
    CLAIMANT.with(|claimant| *claimant)
}
