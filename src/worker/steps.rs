//! One tick: show the planner how things stand, and carry out its steps.

use graveyard::pending::{self, Shortage};
use graveyard::planner::step::{Outcome, Step};
use graveyard::planner::{Planner, TickPlan};
use graveyard::state::Snapshot;

use super::round::Round;
use super::sync::Sync;
use crate::pg::report::Report;
use crate::pg::{MB, process, wal};
use crate::stats::{self, Warning};
use crate::storage::{space, trash};
use crate::{fault, settings, shared, watchdog};

#[derive(Default)]
pub struct Worker {
    planner: Planner,
    round: Option<Round>,
    sync: Option<Sync>,
}

impl Worker {
    /// Returns what it found and the plan that it has carried out, or None if there is nothing to do.
    pub fn tick(&mut self) -> Option<(Snapshot, TickPlan)> {
        stats::note_worker_seen();
        self.sync.take_if(Sync::poll);
        let page_writes = shared::read(|graveyard| graveyard.page_writes);
        let page_writes =
            page_writes.updated(wal::full_page_writes(), wal::end, wal::completed_redo);
        let (settings, in_recovery) = (settings::current(), wal::in_recovery());
        let state = shared::as_worker(|graveyard| {
            graveyard.page_writes = page_writes;
            graveyard.tick(process::now(), in_recovery)
        });
        watchdog::look();
        let state = state?;
        let free = |tablespace| space::free(tablespace).ok();
        let shortages = pending::shortages(&state.pending, settings.min_free_space, free);
        shortages.iter().for_each(warn_of_low_disk);

        let plan = self.planner.plan(&state, &shortages, &settings);
        shared::as_worker(|graveyard| graveyard.unpaced_because = plan.unpaced_because);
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
                let bytes = self.round.as_mut().expect(BEGUN).reap(graves, bytes);
                let round_ended =
                    self.round.take_if(|round| round.is_reaped()).map(Round::end).is_some();
                if then_yield && !round_ended {
                    std::thread::yield_now();
                }
                return Outcome::Reaped { bytes, round_ended };
            }
            Step::Shrink { ref graves, bytes: limit } => {
                let (mut graves, mut bytes) = (graves.clone(), 0);
                for (id, grave) in &mut graves {
                    bytes += trash::shrink(grave, limit.saturating_sub(bytes));
                    fault::point("shrunk");
                    shared::as_worker(|graveyard| graveyard.note_shrunk(*id, grave));
                }
                return Outcome::Shrunk { graves, bytes };
            }
        }
        Outcome::Done
    }
}

/// A standby may have removed the tablespace, files and all. That calls for no warning.
fn warn_of_low_disk(low: &Shortage) {
    if let Some(free) = low.free.filter(|_| stats::may_warn(Warning::LowDisk)) {
        let (tablespace, free, reserve) = (low.tablespace, free / MB, low.reserve / MB);
        Report::new("lazy_drop is freeing space at once because free disk space is below the reserve")
            .detail(format!(
                "The tablespace with OID {tablespace} has {free} MB free, and its reserve is {reserve} MB."
            ))
            .hint("Add disk space, or lower lazy_drop.min_free_space.")
            .warn();
    }
}
