//! Undo's answers to the hand-over, to reaping and to the worker.

use std::time::Duration;

use graveyard::fallback::Fallback;
use graveyard::grave::Grave;
use pgrx::pg_sys::ForkNumber::MAIN_FORKNUM;

use super::{describe, folder, giving_up, keeper, put_aside, write_buffer};
use crate::pg::Lsn;
use crate::pg::storage::bufmgr::Tag;
use crate::pg::storage::dropped::Swept;
use crate::storage::claims::{Claimant, Saved};

pub struct Undo;

impl Claimant for Undo {
    fn has_claims(&self) -> bool {
        describe::is_keeping()
    }

    fn mark(&self, graves: &mut [Grave]) {
        describe::mark_kept(graves)
    }

    unsafe fn take_without_worker(
        &self,
        graves: Vec<Grave>,
        record_end: Lsn,
    ) -> Result<(), Fallback> {
        // SAFETY: by the caller's promise.
        unsafe { put_aside::before_core_deletes(graves, record_end) }
    }

    fn after_hand_over(&self, refusal: Option<&str>) {
        describe::after_hand_over(refusal)
    }

    fn save_buffer(&self, grave: &Grave, buffer: usize, tag: Tag) -> Saved {
        if tag.fork != MAIN_FORKNUM || !write_buffer::is_dirty(buffer) {
            return Saved::NothingToDo;
        }
        match write_buffer::write(buffer, tag) {
            Ok(()) => Saved::Written,
            Err(error) => {
                if let Some(claim) = grave.claim {
                    giving_up::give_up(&put_aside::files_of(grave, claim), &error);
                }
                Saved::GivenUp
            }
        }
    }

    fn take_files(&self, swept: &Swept, grave: Grave) -> Grave {
        put_aside::take_main_fork(swept, grave)
    }

    fn bytes_held(&self, tablespace: u32) -> u64 {
        folder::kept_bytes(tablespace)
    }

    fn tick(&self) -> Option<Duration> {
        keeper::tick()
    }
}
