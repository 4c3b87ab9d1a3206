//! A round: all the graves that were waiting, reaped with one sweep.

use std::time::Duration;

use graveyard::planner::step::Outcome;
use graveyard::queue::SlotId;

use crate::pg::report::Report;
use crate::pg::{GB, MB, dropped, process};
use crate::stats::Counter;
use crate::storage::reaping::Reaping;
use crate::{fault, shared};

pub struct Round {
    reaping: Reaping,
    /// The graves that are not yet reaped, in the order in which `reaping` gives them.
    ids: std::vec::IntoIter<SlotId>,
    began: Duration,
    graves: usize,
    bytes: u64,
    buffers: u64,
}

impl Round {
    pub fn begin() -> Option<Self> {
        let began = process::now();
        let (graves, record_end) = shared::as_worker(|graveyard| graveyard.begin_round())?;
        let (ids, graves): (Vec<_>, Vec<_>) = graves.into_iter().unzip();
        let bytes = graves.iter().map(|grave| grave.bytes).sum();
        fault::point("round_begun");
        // SAFETY: `shared::admit` was promised this, and no grave is in a round after its unlink.
        let reaping = unsafe { Reaping::begin(graves, record_end) };
        fault::point("flushed");
        Some(Self { reaping, graves: ids.len(), ids: ids.into_iter(), began, bytes, buffers: 0 })
    }

    pub fn sweep(&mut self, evictions: usize) -> Outcome {
        let evicted = self.reaping.sweep.run_batch(evictions);
        self.buffers += evicted;
        Counter::BuffersEvicted.add(evicted);
        Counter::Batches.add(1);
        let to_the_end = self.reaping.sweep.is_done();
        fault::point(if to_the_end { "swept" } else { "batch_done" });
        Outcome::Swept { to_the_end }
    }

    /// Reaps `count` graves, or fewer if that frees about `limit` bytes. Returns the bytes freed.
    pub fn reap(&mut self, count: usize, limit: u64) -> u64 {
        let (mut swept, mut trash, mut freed) = (Vec::new(), Vec::new(), 0);
        for (reaped, id) in self.reaping.by_ref().take(count).zip(&mut self.ids) {
            freed += reaped.bytes_in_place;
            swept.push(reaped.swept);
            trash.push((id, reaped.trash));
            if freed >= limit {
                break;
            }
        }
        fault::point("renamed");

        shared::as_worker(|graveyard| trash.iter().for_each(|&(id, _)| graveyard.begin_unlink(id)));
        dropped::unlink(swept);
        Counter::GravesReaped.add(trash.len() as u64);
        Counter::BytesFreed.add(freed);
        Counter::Rounds.add(self.is_reaped().into());
        fault::point("unlinked");
        shared::as_worker(|graveyard| {
            trash.iter().for_each(|(id, trash)| graveyard.finish_unlink(*id, trash))
        });
        freed
    }

    pub fn is_reaped(&self) -> bool {
        self.ids.len() == 0
    }

    pub fn end(self) {
        shared::as_worker(|graveyard| graveyard.end_round());
        fault::point("round_ended");
        let (Self { graves, bytes, buffers, .. }, took) = (&self, process::now() - self.began);
        if took >= Duration::from_secs(10) || *bytes >= GB || *graves >= 10_000 {
            let (megabytes, seconds) = (bytes / MB, took.as_secs_f64());
            Report::new(format!(
                "lazy_drop round complete: graves={graves} buffers={buffers} size={megabytes} MB time={seconds:.3} s"
            ))
            .log();
        }
    }
}
