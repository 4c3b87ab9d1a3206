//! When a round begins, and how fast it goes.

use std::time::Duration;

use super::step::{Activity, Next, Step};
use super::tick::Tick;
use crate::pace::{self, Pacer};
use crate::state::Snapshot;
use crate::unpaced::UnpacedReason;

/// Unpaced work still comes in steps, with a tick between them. These keep that overhead small.
const UNPACED_BATCH: usize = 16384;
const UNPACED_UNLINKS: usize = 128;
/// Paced unlinks give up the core after this many, a few tenths of a millisecond. The scheduler
/// would let the worker keep it for milliseconds, with a woken backend queued behind it.
const PACED_UNLINKS: usize = 16;
const PACED_BYTES: u64 = crate::MB / 2;

const FIRST_RETRY: Duration = Duration::from_millis(5);
const LAST_RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Round {
    last_batch: Option<Duration>,
    swept: bool,
}

#[derive(Default)]
pub(super) struct Reaper {
    round: Option<Round>,
    /// Paces the small files on their own, so that they never wait behind a big one.
    pacer: Pacer,
    /// Whether the last step counts against `shrink_rate`.
    paced: bool,
    pinned_since: Option<Duration>,
    retry_at: Duration,
}

impl Reaper {
    /// None if there is nothing to do, or a pause forbids it.
    pub fn next(&mut self, tick: &Tick) -> Option<(Activity, Next)> {
        let Tick { state, settings, .. } = tick;
        self.follow_pins(state);
        self.paced = self.unpaced_because(tick).is_none();
        if state.paused && self.paced {
            return None;
        }
        // In a graveyard that is filling up, a round neither gathers nor rests.
        let at_leisure = self.paced && !state.crowded;
        let wait_until = |due: Duration| (at_leisure && due > state.now).then(|| due - state.now);
        let Some(round) = &mut self.round else {
            // A hold on completion ends with the sync, which a new round would put off.
            if state.holds_completion && (state.syncing || state.unsynced_since.is_some()) {
                return None;
            }
            // A round begins when the new graves have gathered, or the pinned ones are due for a retry.
            let until_gathered = state.waiting_since.map(|since| {
                wait_until(since + pace::gather_time(settings.buffers)).unwrap_or_default()
            });
            let until_retry = state.has_pinned.then(|| self.retry_at.saturating_sub(state.now));
            let wait = until_gathered.into_iter().chain(until_retry).min()?;
            if !wait.is_zero() {
                return Some((Activity::Gathering, Next::Wait(wait)));
            }
            self.round = Some(Round::default());
            let begin = Step::BeginRound { with_pinned: until_retry == Some(Duration::ZERO) };
            return Some((Activity::Sweeping, Next::Take(begin)));
        };

        if state.lacks_page_writes && !state.holds_completion {
            return Some((Activity::Sweeping, Next::Take(Step::HoldCheckpointCompletion)));
        }
        if !round.swept {
            let evictions = if self.paced { settings.batch_size } else { UNPACED_BATCH };
            let wait = round.last_batch.and_then(|last| wait_until(last + settings.batch_pause));
            let sweep = Next::Take(Step::Sweep { evictions });
            return Some((Activity::Sweeping, wait.map_or(sweep, Next::Wait)));
        }
        let paced_step = settings.shrink_step.min(PACED_BYTES);
        let (rate, bytes) = match self.paced {
            true => (settings.shrink_rate, pace::step(paced_step, settings.shrink_rate)),
            false => (f64::INFINITY, pace::unpaced_step(settings.shrink_step)),
        };
        let graves = if at_leisure { PACED_UNLINKS } else { UNPACED_UNLINKS };
        let next = match self.pacer.wait(state.now, rate) {
            Duration::ZERO => Next::Take(Step::Reap { graves, bytes, then_yield: at_leisure }),
            wait => Next::Wait(wait),
        };
        Some((Activity::Unlinking, next))
    }

    pub fn unpaced_because(&self, tick: &Tick) -> Option<UnpacedReason> {
        // A round that holds back the end of checkpoints is not paced.
        let Snapshot { holds_completion, lacks_page_writes, has_pinned, .. } = *tick.state;
        let holds = holds_completion && has_pinned
            || self.round.is_some() && (holds_completion || lacks_page_writes);
        tick.reap_now.or(holds.then_some(UnpacedReason::PageWrites))
    }

    /// Each retry of pinned graves costs a whole sweep, so they come ever more rarely.
    fn follow_pins(&mut self, state: &Snapshot) {
        match (state.has_pinned, self.pinned_since) {
            (false, _) if self.round.is_none() => self.pinned_since = None,
            (false, _) => self.retry_at = Duration::ZERO,
            (true, since) if since.is_none() || self.retry_at.is_zero() => {
                let so_far = state.now - *self.pinned_since.get_or_insert(state.now);
                self.retry_at = state.now + so_far.clamp(FIRST_RETRY, LAST_RETRY);
            }
            (true, _) => {}
        }
    }

    pub fn swept(&mut self, to_the_end: bool, now: Duration) {
        if let Some(round) = &mut self.round {
            (round.last_batch, round.swept) = (Some(now), to_the_end);
        }
    }

    /// Returns whether the bytes count against `shrink_rate`.
    pub fn reaped(&mut self, bytes: u64, round_ended: bool) -> bool {
        if round_ended {
            self.round = None;
        }
        self.pacer.charge(if self.paced { bytes } else { 0 });
        self.paced
    }
}
