//! The planner: from the graveyard's state, the settings and the time to the worker's next steps.
//!
//! On each tick it allows one step of the running round and one of shrinking on each file system,
//! or else a sleep.

mod reaper;
mod shrinker;
pub mod step;
mod tick;

use std::collections::BTreeMap;
use std::time::Duration;

use self::reaper::Reaper;
use self::shrinker::Shrinker;
use self::step::{Activity, Next, Outcome, Step, TickPlan};
use self::tick::Tick;
use crate::pending::{self, Flow, PendingBytes};
use crate::room::{FillMeter, Load, Room, Shortage};
use crate::settings::Settings;
use crate::state::Snapshot;

/// While there are graves, the worker looks at checkpoints and the disk at least this often.
pub const TICK: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Device {
    shrinker: Shrinker,
    filling: FillMeter,
}

#[derive(Default)]
pub struct Planner {
    reaper: Reaper,
    devices: BTreeMap<u64, Device>,
}

impl Planner {
    /// `room` reads the file system on which some graves lie.
    pub fn plan(
        &mut self,
        state: &Snapshot,
        room: impl FnMut(&PendingBytes) -> Option<Room>,
        settings: &Settings,
    ) -> TickPlan {
        let (short_devices, shortages) = self.shortages(state, room, settings);
        let tick = Tick::new(state, &short_devices, settings);
        for &(id, grave) in &state.reaped {
            self.devices.entry(grave.device).or_default().shrinker.add_reaped(id, grave);
        }
        let mut parts = Vec::from_iter(self.reaper.next(&tick));
        let mut plan = TickPlan {
            steps: Vec::new(),
            sleep: TICK,
            activity: match (state.pending.is_empty(), state.paused) {
                (true, _) => Activity::Idle,
                (false, true) => Activity::Paused,
                (false, false) => Activity::Gathering,
            },
            unpaced_because: self.reaper.unpaced_because(&tick),
            shortages,
            flows: Vec::new(),
        };
        // A worker that exits only reaps.
        for (&number, device) in self.devices.iter_mut().filter(|_| !state.closed) {
            let next = device.shrinker.next(number, &tick);
            parts.extend(next.map(|next| (Activity::Shrinking, next)));
            plan.unpaced_because = plan.unpaced_because.or(device.shrinker.unpaced_because);
            let flow = Flow { fill_rate: device.filling.rate, ..device.shrinker.flow };
            plan.flows.push((number, flow));
        }
        if tick.sync_is_due() {
            (plan.steps, plan.sleep) = (vec![Step::Sync], Duration::ZERO);
        }
        let mut busy = None;
        for (activity, next) in parts {
            if activity != Activity::Gathering {
                busy.get_or_insert(activity);
            }
            match next {
                Next::Wait(wait) => plan.sleep = plan.sleep.min(wait),
                // Its end wakes the worker.
                Next::Take(step @ Step::Shrink { .. }) => plan.steps.push(step),
                Next::Take(step) => {
                    plan.steps.push(step);
                    plan.sleep = Duration::ZERO;
                }
            }
        }
        TickPlan { activity: busy.unwrap_or(plan.activity), ..plan }
    }

    /// The file systems on which nothing may wait, and why, for each tablespace that can be read.
    fn shortages(
        &mut self,
        state: &Snapshot,
        mut room: impl FnMut(&PendingBytes) -> Option<Room>,
        settings: &Settings,
    ) -> (Vec<u64>, Vec<(u32, Shortage)>) {
        let (mut devices, mut shortages) = (Vec::new(), Vec::new());
        for entry in &state.pending {
            let filling = &mut self.devices.entry(entry.device).or_default().filling;
            // A standby may have removed the tablespace, files and all.
            let Some(room) = room(entry) else {
                devices.push(entry.device);
                continue;
            };
            filling.note(state.now, room.free);
            let load =
                Load { fill_rate: filling.rate, ..pending::load(&state.pending, entry.device) };
            if let Some(shortage) = room.shortage(load, settings) {
                devices.push(entry.device);
                shortages.push((entry.tablespace, shortage));
            }
        }
        (devices, shortages)
    }

    pub fn record(&mut self, outcome: Outcome, now: Duration) {
        match outcome {
            Outcome::Done => {}
            Outcome::Swept { to_the_end } => self.reaper.swept(to_the_end, now),
            Outcome::Reaped { freed, round_ended } => {
                let paced =
                    self.reaper.reaped(freed.iter().map(|&(_, bytes)| bytes).sum(), round_ended);
                for (device, bytes) in freed.into_iter().filter(|_| paced) {
                    self.devices.entry(device).or_default().shrinker.rate_pacer.charge(bytes);
                }
            }
            Outcome::Shrunk(shrunk) => {
                self.devices.entry(shrunk.device).or_default().shrinker.shrunk(&shrunk, now)
            }
        }
    }
}
