//! Rounds: flush WAL, sweep the pool, rename the big files, and have core unlink the rest.

use std::time::Duration;

use super::orders::Orders;
use super::pace::{self, Pacer};
use super::sweep::Sweep;
use super::{Activity, Next};
use crate::graveyard::counters::Counter;
use crate::graveyard::grave::Grave;
use crate::graveyard::queue::SlotId;
use crate::graveyard::state::Urgency;
use crate::graveyard::{self, files};
use crate::pg::report::Report;
use crate::pg::{GB, MB, pool, process, storage, wal};
use crate::{fault, settings};

/// Unpaced work still comes in steps, with a tick between them. These keep that overhead small.
const UNPACED_BATCH: usize = 16384;
const UNPACED_UNLINKS: usize = 128;
/// Paced unlinks give up the core after this many, a few tenths of a millisecond. The scheduler
/// would let the worker keep it for milliseconds, with a woken backend queued behind it.
const PACED_UNLINKS: usize = 16;

struct Round {
    graves: Vec<(SlotId, Grave)>,
    sweep: Sweep,
    /// The graves before this one are reaped.
    next_grave: usize,
    began: Duration,
    last_batch: Option<Duration>,
    holds_completion: bool,
}

#[derive(Default)]
pub struct Reaper {
    round: Option<Round>,
    /// Paces the small files on their own, so that they never wait behind a big one.
    pacer: Pacer,
    bytes_freed: u64,
}

impl Reaper {
    /// Takes one step, if one is due. None if there is nothing to do, or a pause forbids it.
    pub fn advance(&mut self, orders: &Orders) -> Option<Next> {
        let next = |after, activity| Some(Next { after, activity });
        let unpaced = self.urgency(orders).is_some();
        if orders.paused && !unpaced {
            return None;
        }
        let Some(round) = &mut self.round else {
            if !unpaced && !orders.crowded {
                let due = orders.waiting_since? + pace::gather_time(pool::size());
                if due > orders.now {
                    return next(due - orders.now, Activity::Gathering);
                }
            }
            self.round = Some(Round::begin()?);
            return next(Duration::ZERO, Activity::Sweeping);
        };

        if orders.hold_completion && !std::mem::replace(&mut round.holds_completion, true) {
            graveyard::lock().hold_checkpoint_completion();
        }
        if !round.sweep.is_done() {
            return next(round.sweep_if_due(orders.now, unpaced), Activity::Sweeping);
        }
        let rate = if unpaced { f64::INFINITY } else { settings::shrink_rate() };
        let wait = self.pacer.wait(orders.now, rate);
        if wait.is_zero() {
            let gently = !unpaced && !orders.crowded;
            let count = if gently { PACED_UNLINKS } else { UNPACED_UNLINKS };
            let step = settings::shrink_step();
            let limit = if unpaced { pace::unpaced_step(step) } else { pace::step(step, rate) };
            let freed = round.unlink_some(count, limit);
            if !unpaced {
                self.pacer.charge(freed);
                self.bytes_freed += freed;
            }
            if round.next_grave == round.graves.len() {
                self.round.take()?.end();
            } else if gently {
                std::thread::yield_now();
            }
        }
        next(wait, Activity::Unlinking)
    }

    pub fn urgency(&self, orders: &Orders) -> Option<Urgency> {
        let holding = self
            .round
            .as_ref()
            .is_some_and(|round| round.holds_completion || orders.hold_completion);
        orders.reap_now.or(holding.then_some(Urgency::PageWrites))
    }

    /// The small files that were freed at the set pace since the last call.
    pub fn take_bytes_freed(&mut self) -> u64 {
        std::mem::take(&mut self.bytes_freed)
    }
}

impl Round {
    fn begin() -> Option<Self> {
        let began = process::now();
        let (backlog, graves) = graveyard::lock().queue.begin_round()?;
        fault::point("round_begun");
        // Invariant 3.
        wal::flush(backlog.record.end);
        fault::point("flushed");
        let sweep = Sweep::new(graves.iter().map(|(_, grave)| grave.locator));
        Some(Self {
            graves,
            sweep,
            next_grave: 0,
            began,
            last_batch: None,
            holds_completion: false,
        })
    }

    /// Returns the time until it should be called again.
    fn sweep_if_due(&mut self, now: Duration, unpaced: bool) -> Duration {
        let due = self.last_batch.filter(|_| !unpaced).map(|last| last + settings::batch_pause());
        if let Some(due) = due.filter(|&due| due > now) {
            return due - now;
        }
        self.sweep.run_batch(if unpaced { UNPACED_BATCH } else { settings::batch_size() });
        self.last_batch = Some(process::now());
        fault::point(if self.sweep.is_done() { "swept" } else { "batch_done" });
        if unpaced || self.sweep.is_done() { Duration::ZERO } else { settings::batch_pause() }
    }

    /// Reaps `count` graves, or fewer if that frees about `limit` bytes. Returns the bytes freed.
    fn unlink_some(&mut self, count: usize, limit: u64) -> u64 {
        let (mut renamed, mut freed) = (Vec::new(), 0);
        for (id, grave) in self.graves[self.next_grave..].iter().take(count) {
            let files = files::rename(grave);
            freed += files.left;
            renamed.push((*id, grave.locator, files));
            if freed >= limit {
                break;
            }
        }
        fault::point("renamed");

        let locators: Vec<_> = renamed.iter().map(|&(_, locator, _)| locator).collect();
        let mut state = graveyard::lock();
        renamed.iter().for_each(|&(id, ..)| state.queue.begin_unlink(id));
        drop(state);
        storage::unlink(&locators);
        storage::close_all();
        Counter::GravesReaped.add(renamed.len() as u64);
        Counter::BytesFreed.add(freed);
        self.next_grave += renamed.len();
        Counter::Rounds.add((self.next_grave == self.graves.len()).into());
        fault::point("unlinked");

        let mut state = graveyard::lock();
        renamed
            .iter()
            .for_each(|(id, _, files)| state.queue.finish_unlink(*id, files.files, files.bytes));
        freed
    }

    fn end(self) {
        graveyard::lock().end_round();
        fault::point("round_ended");
        let took = process::now() - self.began;
        let bytes: u64 = self.graves.iter().map(|(_, grave)| grave.bytes).sum();
        if took >= Duration::from_secs(10) || bytes >= GB || self.graves.len() >= 10_000 {
            let (graves, buffers) = (self.graves.len(), self.sweep.evicted);
            let (megabytes, seconds) = (bytes / MB, took.as_secs_f64());
            Report::new(format!(
                "lazy_drop round complete: graves={graves} buffers={buffers} size={megabytes} MB time={seconds:.3} s"
            ))
            .log();
        }
    }
}
