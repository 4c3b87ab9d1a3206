//! A round: all the graves that were waiting, reaped with one sweep.

use std::time::Duration;

use graveyard::grave::Grave;
use graveyard::planner::step::Outcome;
use graveyard::queue::SlotId;

use super::sync;
use crate::fault;
use crate::monitoring::stats::{self, Counter, Warning, warn_of_error};
use crate::pg::storage::dropped::{self, Swept};
use crate::pg::storage::smgr;
use crate::pg::utils::elog::Report;
use crate::pg::utils::process;
use crate::pg::{GB, MB};
use crate::storage::reaping::{Reaped, Reaping};
use crate::storage::shared;

pub struct Round {
    reaping: Reaping,
    /// The graves that are not yet reaped.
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
        // SAFETY: the callers of `shared::admit` guarantee the conditions of `Dropped::new`, and a
        // grave that was unlinked never enters another round.
        let reaping = unsafe { Reaping::begin(graves.iter().map(|(_, grave)| grave), record_end) };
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
        let evicted = self.reaping.sweep_batch(evictions);
        self.buffers += evicted;
        Counter::BuffersEvicted.add(evicted);
        Counter::Batches.add(1);
        let to_the_end = self.reaping.is_swept();
        fault::point(if to_the_end { "swept" } else { "batch_done" });
        Outcome::Swept { to_the_end }
    }

    /// Reaps `count` graves, or fewer if that frees about `limit` bytes. Returns each one's file
    /// system, and the bytes freed there.
    pub fn reap(&mut self, count: usize, limit: u64) -> Vec<(u64, u64)> {
        let (mut batch, mut freed) = (Vec::new(), 0);
        for (id, grave) in self.graves.by_ref().take(count) {
            match self.reaping.rename(grave) {
                None => postpone_pinned(id, &grave),
                Some(reaped) => {
                    reaped.swept.prepare_unlink();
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
            batch.iter().map(|(_, reaped)| (reaped.trash.device, reaped.bytes_in_place)).collect();
        let trash: Vec<_> = batch.iter().map(|(id, reaped)| (*id, reaped.trash)).collect();
        unlink(shared::as_worker(|graveyard| {
            let begin = |(id, reaped): (SlotId, Reaped)| {
                (reaped.swept, graveyard.begin_unlink(id, &reaped.trash))
            };
            batch.into_iter().map(begin).collect()
        }));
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
        let Self { count: graves, bytes, buffers, .. } = self;
        let took = process::now() - self.began;
        if took >= Duration::from_secs(10) || bytes >= GB || graves >= 10_000 {
            let (megabytes, seconds) = (self.in_trash / MB, took.as_secs_f64());
            Report::new(format!(
                "lazy_drop round complete: graves={graves} buffers={buffers} time={seconds:.3} s; {megabytes} MB are still on disk"
            ))
            .log();
        }
    }
}

/// Each storage comes with whether a checkpoint may have passed it.
fn unlink(batch: Vec<(Swept, bool)>) {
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

fn postpone_pinned(id: SlotId, grave: &Grave) {
    shared::as_worker(|graveyard| graveyard.postpone_pinned(id));
    // Core itself pins a buffer to write it, so only a pin that lasts is worth a warning.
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
