//! One tick: show the planner how things stand, and carry out its steps.

use graveyard::fallback::Fallback;
use graveyard::planner::Planner;
use graveyard::planner::step::{Outcome, Step, TickPlan};
use graveyard::room::Shortage;
use graveyard::state::Snapshot;

use super::round::Round;
use super::shrink::Shrink;
use super::sync::Sync;
use crate::monitoring::stats::{self, Warning};
use crate::pg::access::xlog;
use crate::pg::utils::elog::Report;
use crate::pg::utils::process;
use crate::settings;
use crate::storage::{shared, space, watchdog};

#[derive(Default)]
pub struct Worker {
    planner: Planner,
    round: Option<Round>,
    sync: Option<Sync>,
    shrinks: Vec<Shrink>,
}

impl Worker {
    /// Returns what it found and the plan that it has carried out, or None if there is nothing to do.
    pub fn tick(&mut self) -> Option<(Snapshot, TickPlan)> {
        stats::note_worker_seen();
        if self.sync.as_ref().is_some_and(Sync::poll) {
            self.sync = None;
        }
        self.shrinks.retain(|shrink| {
            let Some(shrunk) = shrink.poll() else { return true };
            self.planner.record(Outcome::Shrunk(shrunk), process::now());
            false
        });
        let page_writes = shared::read(|graveyard| graveyard.page_writes);
        let page_writes =
            page_writes.updated(xlog::full_page_writes(), xlog::end, xlog::completed_redo);
        let (settings, in_recovery) = (settings::current(), xlog::in_recovery());
        let state = shared::as_worker(|graveyard| {
            graveyard.page_writes = page_writes;
            graveyard.tick(process::now(), in_recovery)
        });
        watchdog::enforce_checkpoint_wait();
        let state = state?;
        let plan = self.planner.plan(&state, |graves| space::room_beside(graves).ok(), &settings);
        shared::as_worker(|graveyard| graveyard.note_plan(&plan));
        plan.shortages.iter().copied().for_each(warn_of_shortage);
        for step in &plan.steps {
            let outcome = self.carry_out(step);
            self.planner.record(outcome, process::now());
        }
        Some((state, plan))
    }

    fn carry_out(&mut self, step: &Step) -> Outcome {
        const BEGUN: &str = "the planner has begun a round";
        match *step {
            Step::BeginRound { with_pinned } => self.round = Round::begin(with_pinned),
            Step::Sync => self.sync = Sync::begin(),
            Step::HoldCheckpointCompletion => {
                shared::as_worker(|graveyard| graveyard.hold_checkpoint_completion())
            }
            Step::Sweep { evictions } => return self.round.as_mut().expect(BEGUN).sweep(evictions),
            Step::Reap { graves, bytes, then_yield } => {
                let round = self.round.as_mut().expect(BEGUN);
                let freed = round.reap(graves, bytes);
                let round_ended = round.is_reaped();
                if let Some(round) = self.round.take_if(|_| round_ended) {
                    round.end();
                }
                if then_yield && !round_ended {
                    std::thread::yield_now();
                }
                return Outcome::Reaped { freed, round_ended };
            }
            Step::Shrink { device, ref graves, cut } => {
                self.shrinks.push(Shrink::begin(device, graves, cut))
            }
        }
        Outcome::Done
    }
}

fn warn_of_shortage(shortage: (u32, Shortage)) {
    if stats::may_warn(Warning::LowDisk) {
        let reason = Fallback::from(shortage.1);
        Report::new(format!("lazy_drop is freeing space at once because {}", reason.reason()))
            .detail(space::describe(shortage))
            .hint(reason.hint().unwrap_or_default())
            .warn();
    }
}
