//! A round: all the graves that were waiting, reaped with one sweep.

use std::time::Duration;

use graveyard::grave::Grave;
use graveyard::planner::step::Outcome;
use graveyard::queue::SlotId;

use super::sync;
use crate::pg::dropped::{self, Pinned, Swept};
use crate::pg::report::Report;
use crate::pg::{GB, MB, process, smgr};
use crate::stats::{self, Counter, Warning, warn_of_error};
use crate::storage::reaping::Reaping;
use crate::{fault, shared, undo};

pub struct Round {
    reaping: Reaping,
    /// The graves that are not yet reaped, in the order in which `reaping` gives them.
    graves: std::vec::IntoIter<(SlotId, Grave)>,
    began: Duration,
    count: usize,
    bytes: u64,
    buffers: u64,
    in_trash: u64,
}

impl Round {
    pub fn begin(with_pinned: bool) -> Option<Self> {
        let began = process::now();
        let (graves, record_end) =
            shared::as_worker(|graveyard| graveyard.begin_round(with_pinned))?;
        let bytes = graves.iter().map(|(_, grave)| grave.bytes).sum();
        fault::point("round_begun");
        // SAFETY: `shared::admit` was promised this, and no grave is in a round after its unlink.
        let reaping =
            unsafe { Reaping::begin(graves.iter().map(|&(_, grave)| grave).collect(), record_end) };
        fault::point("flushed");
        Some(Self {
            reaping,
            count: graves.len(),
            graves: graves.into_iter(),
            began,
            bytes,
            buffers: 0,
            in_trash: 0,
        })
    }

    pub fn sweep(&mut self, evictions: usize) -> Outcome {
        let evicted = self.reaping.sweep.run_batch(evictions, |locator, error| {
            let mut graves = self.graves.as_slice().iter().map(|(_, grave)| grave);
            graves
                .find(|grave| grave.locator == locator)
                .inspect(|grave| undo::keeper::give_up(grave, &error));
        });
        self.buffers += evicted;
        Counter::BuffersEvicted.add(evicted);
        Counter::Batches.add(1);
        let to_the_end = self.reaping.sweep.is_done();
        fault::point(if to_the_end { "swept" } else { "batch_done" });
        Outcome::Swept { to_the_end }
    }

    /// Reaps `count` graves, or fewer if that frees about `limit` bytes. Returns each one's file
    /// system, and the bytes freed there.
    pub fn reap(&mut self, count: usize, limit: u64) -> Vec<(u64, u64)> {
        let (mut batch, mut freed) = (Vec::new(), 0);
        for (reaped, (id, grave)) in self.reaping.by_ref().take(count).zip(&mut self.graves) {
            match reaped {
                Err(Pinned) => set_aside(id, &grave),
                Ok(reaped) => {
                    freed += reaped.bytes_in_place;
                    batch.push((id, reaped));
                }
            }
            if freed >= limit {
                break;
            }
        }
        fault::point("renamed");

        let by_device =
            batch.iter().map(|(_, one)| (one.trash.device, one.bytes_in_place)).collect();
        let trash: Vec<_> = batch.iter().map(|(id, reaped)| (*id, reaped.trash)).collect();
        let passed: Vec<_> = shared::as_worker(|graveyard| {
            trash.iter().map(|(id, grave)| graveyard.begin_unlink(*id, grave)).collect()
        });
        unlink(batch.into_iter().map(|(_, reaped)| reaped.swept).zip(passed));
        Counter::GravesReaped.add(trash.len() as u64);
        Counter::BytesFreed.add(freed);
        Counter::Rounds.add(self.is_reaped().into());
        fault::point("unlinked");
        self.in_trash += trash.iter().map(|(_, grave)| grave.bytes).sum::<u64>();
        shared::end_graves(|graveyard| graveyard.finish_unlink(&trash));
        by_device
    }

    pub fn is_reaped(&self) -> bool {
        self.graves.len() == 0
    }

    pub fn end(self) {
        shared::as_worker(|graveyard| graveyard.end_round());
        fault::point("round_ended");
        let (Self { count: graves, bytes, buffers, .. }, took) =
            (&self, process::now() - self.began);
        if took >= Duration::from_secs(10) || *bytes >= GB || *graves >= 10_000 {
            let (megabytes, seconds) = (self.in_trash / MB, took.as_secs_f64());
            Report::new(format!(
                "lazy_drop round complete: graves={graves} buffers={buffers} time={seconds:.3} s; {megabytes} MB are still on disk"
            ))
            .log();
        }
    }
}

/// Each storage comes with whether a checkpoint may have passed it.
fn unlink(batch: impl Iterator<Item = (Swept, bool)>) {
    let mut ordinary = Vec::new();
    for (swept, passed) in batch {
        let locator = swept.locator();
        sync::note_unlinked(locator);
        if !passed {
            ordinary.push(swept);
        } else if let Err(error) = dropped::unlink_and_retire_number(swept) {
            warn_of_error(Report::for_file("create file", &smgr::path(locator), &error));
        }
    }
    dropped::unlink(ordinary);
}

fn set_aside(id: SlotId, grave: &Grave) {
    shared::as_worker(|graveyard| graveyard.set_aside(id));
    // Core itself pins a buffer to write it, so only a pin that lasts is news.
    if grave.times_pinned >= 8 && stats::may_warn(Warning::Pinned) {
        let path = smgr::path(grave.locator);
        Report::new(format!(
            "lazy_drop cannot free \"{}\" while one of its buffers is pinned",
            path.display()
        ))
        .detail("It keeps trying. Checkpoints wait for it, up to lazy_drop.max_checkpoint_wait.")
        .warn();
    }
}
