//! Which reaped grave shrinks next, and by how much.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::step::{Next, Step};
use super::tick::Tick;
use crate::MB;
use crate::grave::Grave;
use crate::pace::{self, Pacer};
use crate::queue::SlotId;
use crate::unpaced::UnpacedReason;

/// The rate that meets `max_delay`. Finding it reads every grave, so it is kept for a while.
#[derive(Default)]
struct NeededRate {
    rate: f64,
    found: Duration,
    freed_since: u64,
}

impl NeededRate {
    /// The time grows with the graves, so that finding the rate takes the same small share of it for
    /// any number. The bytes keep a very high rate from outliving the grave that needed it.
    fn is_stale(&self, now: Duration, graves: usize) -> bool {
        now >= self.found + Duration::from_micros(2 * graves as u64) || self.freed_since >= 16 * MB
    }
}

/// Sorts graves by when they were born.
type Key = (Duration, SlotId);

#[derive(Default)]
pub(super) struct Shrinker {
    graves: BTreeMap<Key, Grave>,
    /// The same graves, by the bytes that are left of them.
    by_size: BTreeSet<(u64, Key)>,
    pub pacer: Pacer,
    pub unpaced_because: Option<UnpacedReason>,
    needed: NeededRate,
}

impl Shrinker {
    pub fn add(&mut self, graves: &[(SlotId, Grave)]) {
        for &(id, grave) in graves.iter().filter(|(_, grave)| grave.renamed > 0) {
            self.by_size.insert((grave.bytes, (grave.born, id)));
            self.graves.insert((grave.born, id), grave);
        }
    }

    /// None if there is nothing to do, or a pause forbids it.
    pub fn next(&mut self, tick: &Tick) -> Option<Next> {
        let Tick { state, settings, .. } = tick;
        let set_rate = if state.paused { 0.0 } else { settings.shrink_rate };
        let rate = set_rate.max(self.rate_for_max_delay(tick));
        let wait = self.pacer.wait(state.now, rate);

        for &reason in &tick.free_now {
            let bytes = pace::unpaced_step(settings.shrink_step);
            let wanted = self.graves.iter().filter(|(_, grave)| reason.wants_freed(grave));
            let keys = first_to_hold(bytes, wanted.map(|(&key, grave)| (grave.bytes, key)));
            if !keys.is_empty() {
                self.unpaced_because = Some(reason);
                return Some(self.take(keys, bytes));
            }
        }
        self.unpaced_because = (rate > set_rate).then_some(UnpacedReason::MaxDelay);
        if self.graves.is_empty() || rate == 0.0 {
            return None;
        }
        if !wait.is_zero() {
            return Some(Next::Wait(wait));
        }
        // Smallest first, so that a huge grave holds up no other; oldest first against the clock.
        let bytes = pace::step(settings.shrink_step, rate);
        let keys = match self.unpaced_because {
            None => first_to_hold(bytes, self.by_size.iter().copied()),
            Some(_) => first_to_hold(bytes, self.graves.iter().map(|(&key, g)| (g.bytes, key))),
        };
        Some(self.take(keys, bytes))
    }

    pub fn shrunk(&mut self, graves: &[(SlotId, Grave)], bytes: u64) {
        self.add(graves);
        self.needed.freed_since += bytes;
        if matches!(self.unpaced_because, None | Some(UnpacedReason::MaxDelay)) {
            self.pacer.charge(bytes);
        }
    }

    fn take(&mut self, keys: Vec<Key>, bytes: u64) -> Next {
        let remove = |key: Key| {
            let grave = self.graves.remove(&key)?;
            self.by_size.remove(&(grave.bytes, key));
            Some((key.1, grave))
        };
        Next::Take(Step::Shrink { graves: keys.into_iter().filter_map(remove).collect(), bytes })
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
