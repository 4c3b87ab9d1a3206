//! What the planner asks of the worker, and what the worker answers.

use std::time::Duration;

use crate::cost::Probe;
use crate::grave::Grave;
use crate::pending::Flow;
use crate::queue::SlotId;
use crate::room::Shortage;
use crate::unpaced::UnpacedReason;

#[derive(Debug)]
pub enum Step {
    /// Take the waiting graves, and flush WAL past their records.
    BeginRound {
        /// Take those too that an earlier sweep found pinned.
        with_pinned: bool,
    },
    HoldCheckpointCompletion,
    /// Sweep on until this many buffers are evicted, or as much time is spent on descriptors.
    Sweep {
        evictions: usize,
    },
    /// Reap this many graves, or fewer if that frees about `bytes`. The last one ends the round.
    Reap {
        graves: usize,
        bytes: u64,
        then_yield: bool,
    },
    /// Begin to make the reaping of all ended rounds durable.
    Sync,
    /// Begin to free these graves of one file system, in their order. The outcome may come on a
    /// later tick, and until then that file system gets no other such step.
    Shrink {
        device: u64,
        graves: Vec<(SlotId, Grave)>,
        cut: Cut,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Cut {
    /// Only the tails of their files that have not reached the disk. The kernel would write those
    /// while they waited, and XFS would write them to cut them by steps.
    Unwritten,
    /// About `bytes`, timed together with the sync that commits them. With `probe`, two more syncs
    /// are timed after it.
    Timed {
        bytes: u64,
        probe: bool,
    },
    Unpaced {
        bytes: u64,
    },
}

pub struct Shrunk {
    pub device: u64,
    /// The graves of the step, as they are now.
    pub graves: Vec<(SlotId, Grave)>,
    pub bytes: u64,
    pub took: Duration,
    pub probe: Option<Probe>,
}

pub struct TickPlan {
    /// The outcome of each goes to `Planner::record`.
    pub steps: Vec<Step>,
    /// Until the next tick.
    pub sleep: Duration,
    pub activity: Activity,
    pub unpaced_because: Option<UnpacedReason>,
    /// By tablespace.
    pub shortages: Vec<(u32, Shortage)>,
    /// By file system.
    pub flows: Vec<(u64, Flow)>,
}

pub enum Outcome {
    Done,
    Swept {
        to_the_end: bool,
    },
    Reaped {
        /// The file system and the bytes that were freed in place, for each grave.
        freed: Vec<(u64, u64)>,
        round_ended: bool,
    },
    Shrunk(Shrunk),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Idle,
    Paused,
    Gathering,
    Sweeping,
    Unlinking,
    Shrinking,
}

/// What one part of the worker does next.
pub(super) enum Next {
    Take(Step),
    Wait(Duration),
}
