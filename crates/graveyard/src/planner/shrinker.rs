//! Which reaped grave of one file system shrinks next, when, and by how much.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::step::{Cut, Next, Shrunk, Step};
use super::tick::Tick;
use crate::MB;
use crate::cost::CostMeter;
use crate::grave::Grave;
use crate::pace::{self, Pacer};
use crate::pending::Flow;
use crate::queue::SlotId;
use crate::unpaced::UnpacedReason;

/// The most graves that lose their unwritten tails in one step.
const TAILS_PER_STEP: usize = 64;

/// The rate that meets `max_delay`. Finding it reads every grave, so it is kept for a while.
#[derive(Default)]
struct NeededRate {
    rate: f64,
    found: Duration,
    freed_since: u64,
}

impl NeededRate {
    /// The more graves there are, the longer the rate is kept, so that finding it always takes a small
    /// share of the time. It is also found anew once some bytes are freed, since a very high rate may
    /// have been needed for one late grave alone.
    fn is_stale(&self, now: Duration, graves: usize) -> bool {
        now >= self.found + Duration::from_micros(2 * graves as u64) || self.freed_since >= 16 * MB
    }
}

/// Sorts graves by when they were born.
type Key = (Duration, SlotId);

enum Choice {
    Shrink(Vec<Key>, Cut),
    Wait(Duration),
    Nothing,
}

#[derive(Default)]
pub(super) struct Shrinker {
    /// Graves that may have unwritten tails, oldest first.
    fresh: VecDeque<(SlotId, Grave)>,
    graves: BTreeMap<Key, Grave>,
    /// The same graves, by the bytes that are left of them.
    by_size: BTreeSet<(u64, Key)>,
    running: Option<Cut>,
    /// The last step cut unwritten tails. Such steps alternate with the others, so that a stream of
    /// new graves does not starve the old ones.
    cut_tails: bool,
    /// Keeps `shrink_rate`.
    pub rate_pacer: Pacer,
    /// Keeps `max_disk_share`, in nanoseconds.
    disk_time_pacer: Pacer,
    share: f64,
    cost: CostMeter,
    needed: NeededRate,
    pub unpaced_because: Option<UnpacedReason>,
    pub flow: Flow,
}

impl Shrinker {
    pub fn add_reaped(&mut self, id: SlotId, grave: Grave) {
        self.fresh.push_back((id, grave));
    }

    /// None if there is nothing to do, or a pause forbids it.
    pub fn next(&mut self, device: u64, tick: &Tick) -> Option<Next> {
        if self.running.is_some() {
            return Some(Next::Wait(Duration::MAX));
        }
        let mut next = self.choose(tick);
        let leaves_a_turn = self.cut_tails && matches!(next, Choice::Shrink(..));
        self.cut_tails = !self.fresh.is_empty() && !leaves_a_turn;
        if self.cut_tails {
            next = Choice::Shrink(Vec::new(), Cut::Unwritten);
        }
        let (keys, cut) = match next {
            Choice::Shrink(keys, cut) => (keys, cut),
            Choice::Wait(wait) => return Some(Next::Wait(wait)),
            Choice::Nothing => return None,
        };
        let graves: Vec<_> = match cut {
            Cut::Unwritten => self.fresh.drain(..self.fresh.len().min(TAILS_PER_STEP)).collect(),
            _ => keys.into_iter().filter_map(|key| self.remove(key)).collect(),
        };
        if let Cut::Timed { bytes, .. } = cut {
            self.rate_pacer.charge(bytes.min(graves.iter().map(|(_, grave)| grave.bytes).sum()));
        }
        self.running = Some(cut);
        Some(Next::Take(Step::Shrink { device, graves, cut }))
    }

    fn choose(&mut self, tick: &Tick) -> Choice {
        let Tick { state, settings, .. } = tick;
        let set_rate = if state.paused { 0.0 } else { settings.shrink_rate };
        let (full_rate, needed) = (self.cost.full_rate(), self.rate_for_max_delay(tick));
        self.share = settings.disk_share;
        let allowed = set_rate.min(full_rate * self.share);
        let is_hurried = needed > allowed;
        let rate = if is_hurried { needed } else { set_rate };
        let share = if is_hurried { f64::INFINITY } else { self.share * 1e9 };
        let wait =
            self.rate_pacer.wait(state.now, rate).max(self.disk_time_pacer.wait(state.now, share));
        let free_rate = if is_hurried { rate.min(full_rate) } else { allowed };
        self.flow = Flow { free_rate, oldest_first: is_hurried, ..self.flow };

        for &reason in &tick.free_now {
            let bytes = pace::unpaced_step(settings.shrink_step);
            let wanted = self.graves.iter().filter(|(_, grave)| reason.wants_freed(grave));
            let keys = first_to_hold(bytes, wanted.map(|(&key, grave)| (grave.bytes, key)));
            if !keys.is_empty() {
                (self.unpaced_because, self.flow.free_rate) = (Some(reason), full_rate);
                return Choice::Shrink(keys, Cut::Unpaced { bytes });
            }
        }
        self.unpaced_because = is_hurried.then_some(UnpacedReason::MaxDelay);
        if self.graves.is_empty() || rate == 0.0 {
            return Choice::Nothing;
        } else if !wait.is_zero() {
            return Choice::Wait(wait);
        }
        let mut bytes = pace::step(self.cost.step().min(settings.shrink_step), rate);
        if is_hurried && !self.cost.wants_one_block() {
            bytes = bytes.max(pace::step_for_rate(needed, self.cost.seconds_per_step()));
        }
        // Smallest first, so that a huge grave holds up no other; oldest first against the clock.
        let keys = if is_hurried {
            first_to_hold(bytes, self.graves.iter().map(|(&key, grave)| (grave.bytes, key)))
        } else {
            first_to_hold(bytes, self.by_size.iter().copied())
        };
        Choice::Shrink(keys, Cut::Timed { bytes, probe: settings.fsync && self.cost.wants_probe() })
    }

    pub fn shrunk(&mut self, shrunk: &Shrunk, now: Duration) {
        for &(id, grave) in shrunk.graves.iter().filter(|(_, grave)| grave.renamed > 0) {
            self.by_size.insert((grave.bytes, (grave.born, id)));
            self.graves.insert((grave.born, id), grave);
        }
        self.needed.freed_since += shrunk.bytes;
        if let Some(Cut::Timed { .. }) = self.running.take() {
            let (mut elapsed, mut still_busy) = (shrunk.took, Duration::ZERO);
            match shrunk.probe {
                Some(probe) => {
                    self.cost.note_probe(shrunk.bytes, probe);
                    elapsed += probe.with_discards + probe.alone;
                }
                None => still_busy = self.cost.discard_time(shrunk.bytes),
            }
            self.cost.note_step(shrunk.bytes, shrunk.took);
            // The disk now rests for long enough to keep its share. The step's own time counts towards that.
            let owed = elapsed.mul_f64(1.0 - self.share) + still_busy;
            self.disk_time_pacer.skip_to(now);
            self.disk_time_pacer.charge(owed.as_nanos() as u64);
        }
    }

    fn remove(&mut self, key: Key) -> Option<(SlotId, Grave)> {
        let grave = self.graves.remove(&key)?;
        self.by_size.remove(&(grave.bytes, key));
        Some((key.1, grave))
    }

    fn rate_for_max_delay(&mut self, tick: &Tick) -> f64 {
        let Tick { state, settings, .. } = tick;
        let age = |grave: &Grave| state.now.saturating_sub(grave.born);
        let oldest = self.graves.values().next();
        let is_late = oldest.is_some_and(|grave| pace::is_late(age(grave), settings.max_delay));
        let Some(max_delay) = settings.max_delay.filter(|_| is_late || !state.paused) else {
            return 0.0;
        };
        if self.needed.is_stale(state.now, self.graves.len()) {
            let graves = self.graves.values().map(|grave| (grave.bytes, age(grave)));
            let rate = pace::rate_to_meet(max_delay, graves);
            self.needed = NeededRate { rate, found: state.now, freed_since: 0 };
        }
        self.needed.rate
    }
}

/// As few of the graves, which come with their sizes, as hold `bytes` between them.
fn first_to_hold(bytes: u64, graves: impl Iterator<Item = (u64, Key)>) -> Vec<Key> {
    let mut held = 0;
    let take = |(size, key): (u64, Key)| {
        let needed = held < bytes;
        held += size;
        needed.then_some(key)
    };
    graves.map_while(take).collect()
}
