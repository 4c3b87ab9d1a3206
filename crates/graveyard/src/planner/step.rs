//! What the planner asks of the worker, and what the worker answers.

use std::time::Duration;

use crate::grave::Grave;
use crate::queue::SlotId;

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
    /// Free about `bytes` of these graves, in their order.
    Shrink {
        graves: Vec<(SlotId, Grave)>,
        bytes: u64,
    },
}

pub enum Outcome {
    Done,
    Swept {
        to_the_end: bool,
    },
    Reaped {
        bytes: u64,
        round_ended: bool,
    },
    /// The graves of the step, as they are now.
    Shrunk {
        graves: Vec<(SlotId, Grave)>,
        bytes: u64,
    },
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
