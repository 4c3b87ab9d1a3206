//! Frees the renamed files of reaped graves, a step at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::orders::{Hurry, Orders};
use super::pace::{self, Pacer};
use super::{Activity, Next};
use crate::graveyard::grave::Grave;
use crate::graveyard::queue::SlotId;
use crate::graveyard::state::Urgency;
use crate::graveyard::{self, remains};
use crate::pg::{MB, process};
use crate::{fault, settings};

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
pub struct Shrinker {
    graves: BTreeMap<Key, Grave>,
    /// The same graves, by the bytes that are left of them.
    by_size: BTreeSet<(u64, Key)>,
    pacer: Pacer,
    urgency: Option<Urgency>,
    needed: NeededRate,
}

impl Shrinker {
    /// Counts bytes that were freed elsewhere against `shrink_rate`.
    pub fn charge(&mut self, bytes: u64) {
        self.pacer.charge(bytes);
    }

    pub fn urgency(&self) -> Option<Urgency> {
        self.urgency
    }

    /// Takes one step, if one is due. None if there is nothing to do, or a pause forbids it.
    pub fn advance(&mut self, orders: &Orders) -> Option<Next> {
        let arrivals = graveyard::lock().queue.take_reaped();
        arrivals.into_iter().for_each(|(id, grave)| self.add(id, grave));
        let set_rate = if orders.paused { 0.0 } else { settings::shrink_rate() };
        let rate = set_rate.max(self.rate_for_max_delay(orders));
        let wait = self.pacer.wait(orders.now, rate);
        let next = |after| Some(Next { after, activity: Activity::Shrinking });

        if let Some(hurry) = orders.hurries.iter().find(|&&hurry| self.free_at_once(hurry)) {
            self.urgency = Some(hurry.urgency());
            return next(Duration::ZERO);
        }
        self.urgency = (rate > set_rate).then_some(Urgency::MaxDelay);
        if self.graves.is_empty() || rate == 0.0 {
            return None;
        }
        if !wait.is_zero() {
            return next(wait);
        }
        // Smallest first, so that a huge grave holds up no other; oldest first against the clock.
        let freed =
            self.shrink(pace::step(settings::shrink_step(), rate), |this| match this.urgency {
                None => this.by_size.first().map(|&(_, key)| key),
                Some(_) => this.graves.keys().next().copied(),
            });
        self.pacer.charge(freed);
        next(if self.graves.is_empty() {
            Duration::ZERO
        } else {
            self.pacer.wait(process::now(), rate)
        })
    }

    fn add(&mut self, id: SlotId, grave: Grave) {
        self.by_size.insert((grave.bytes, (grave.born, id)));
        self.graves.insert((grave.born, id), grave);
    }

    fn rate_for_max_delay(&mut self, orders: &Orders) -> f64 {
        let age = |grave: &Grave| orders.now.saturating_sub(grave.born);
        let oldest = self.graves.values().next();
        let is_late = oldest.is_some_and(|grave| pace::is_late(age(grave), settings::max_delay()));
        let Some(max_delay) = settings::max_delay().filter(|_| is_late || !orders.paused) else {
            return 0.0;
        };
        if self.needed.is_stale(orders.now, self.graves.len()) {
            let graves = self.graves.values().map(|grave| (grave.bytes, age(grave)));
            let rate = pace::rate_to_meet(max_delay, graves);
            self.needed = NeededRate { rate, found: orders.now, freed_since: 0 };
        }
        self.needed.rate
    }

    /// Takes a large step for the graves that `hurry` covers. False if there are none.
    fn free_at_once(&mut self, hurry: Hurry) -> bool {
        let mut last = None;
        self.shrink(pace::unpaced_step(settings::shrink_step()), |this| {
            let mut rest = this.graves.range(last.unwrap_or_default()..);
            last = Some(*rest.find(|(_, grave)| hurry.covers(grave))?.0);
            last
        });
        last.is_some()
    }

    /// Frees about `limit` bytes from the graves that `choose` names, and returns how many it did.
    fn shrink(&mut self, limit: u64, mut choose: impl FnMut(&Self) -> Option<Key>) -> u64 {
        let mut freed = 0;
        while freed < limit
            && let Some(key @ (_, id)) = choose(self)
            && let Some(mut grave) = self.graves.remove(&key)
        {
            self.by_size.remove(&(grave.bytes, key));
            freed += remains::shrink(&mut grave, limit - freed);
            fault::point("shrunk");
            if grave.renamed == 0 {
                graveyard::lock().queue.release(id);
            } else {
                graveyard::lock().queue.set_bytes(id, grave.bytes);
                self.add(id, grave);
            }
        }
        self.needed.freed_since += freed;
        freed
    }
}
