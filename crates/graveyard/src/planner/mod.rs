//! The planner: from the graveyard's state, the settings and the time to the worker's next steps.
//!
//! On each tick it allows one step of the running round and one of shrinking, or else a sleep.

mod reaper;
mod shrinker;
pub mod step;
mod tick;

use std::time::Duration;

use self::reaper::Reaper;
use self::shrinker::Shrinker;
use self::step::{Activity, Next, Outcome, Step};
use self::tick::Tick;
use crate::pending::Shortage;
use crate::settings::Settings;
use crate::state::Snapshot;
use crate::unpaced::UnpacedReason;

/// While there are graves, the worker looks at checkpoints and the disk at least this often.
pub const TICK: Duration = Duration::from_millis(50);

pub struct TickPlan {
    /// The outcome of each goes to [`Planner::record`].
    pub steps: Vec<Step>,
    /// Until the next tick.
    pub sleep: Duration,
    pub activity: Activity,
    pub unpaced_because: Option<UnpacedReason>,
}

#[derive(Default)]
pub struct Planner {
    reaper: Reaper,
    shrinker: Shrinker,
}

impl Planner {
    pub fn plan(
        &mut self,
        state: &Snapshot,
        shortages: &[Shortage],
        settings: &Settings,
    ) -> TickPlan {
        let tick = Tick::new(state, shortages, settings);
        self.shrinker.add(&state.reaped);
        let reaping = self.reaper.next(&tick);
        // A worker that exits only reaps.
        let shrinking = (!state.closed).then(|| self.shrinker.next(&tick)).flatten();
        let mut plan = TickPlan {
            steps: Vec::new(),
            sleep: TICK,
            activity: match state.paused {
                _ if state.pending.is_empty() => Activity::Idle,
                true => Activity::Paused,
                false => Activity::Gathering,
            },
            unpaced_because: self.reaper.unpaced_because(&tick).or(self.shrinker.unpaced_because),
        };
        if tick.sync_is_due() {
            (plan.steps, plan.sleep) = (vec![Step::Sync], Duration::ZERO);
        }
        let mut busy = None;
        for (activity, next) in
            reaping.into_iter().chain(shrinking.map(|next| (Activity::Shrinking, next)))
        {
            busy = busy.or(Some(activity).filter(|&activity| activity != Activity::Gathering));
            match next {
                Next::Wait(wait) => plan.sleep = plan.sleep.min(wait),
                Next::Take(step) => {
                    plan.steps.push(step);
                    plan.sleep = Duration::ZERO;
                }
            }
        }
        TickPlan { activity: busy.unwrap_or(plan.activity), ..plan }
    }

    pub fn record(&mut self, outcome: Outcome, now: Duration) {
        match outcome {
            Outcome::Done => {}
            Outcome::Swept { to_the_end } => self.reaper.swept(to_the_end, now),
            Outcome::Reaped { bytes, round_ended } => {
                self.shrinker.pacer.charge(self.reaper.reaped(bytes, round_ended))
            }
            Outcome::Shrunk { graves, bytes } => self.shrinker.shrunk(&graves, bytes),
        }
    }
}
