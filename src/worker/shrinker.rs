//! Frees the renamed files of reaped graves, a step at a time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use super::orders::Orders;
use super::pace::{self, Pacer};
use super::{Activity, Next};
use crate::graveyard::grave::Grave;
use crate::graveyard::queue::SlotId;
use crate::graveyard::state::Urgency;
use crate::graveyard::{self, remains};
use crate::pg::process;
use crate::{fault, settings};

#[derive(Default)]
pub struct Shrinker {
    /// Oldest first.
    graves: Vec<(SlotId, Grave)>,
    pacer: Pacer,
    urgency: Option<Urgency>,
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
        if !arrivals.is_empty() {
            self.graves.extend(arrivals);
            self.graves.sort_by_key(|(_, grave)| grave.born);
        }
        let set_rate = if orders.paused { 0.0 } else { settings::shrink_rate() };
        let rate = set_rate.max(self.rate_for_max_delay(orders));
        let wait = self.pacer.wait(orders.now, rate);
        let next = |after| Some(Next { after, activity: Activity::Shrinking });

        let reason = |index: usize| orders.reason_to_free(&self.graves[index].1);
        let suspects = if orders.may_hurry_freeing() { self.graves.len() } else { 0 };
        let urgent: Vec<_> = (0..suspects).filter(|&index| reason(index).is_some()).collect();
        if let Some(&first) = urgent.first() {
            self.urgency = reason(first);
            self.shrink(urgent.into_iter(), pace::unpaced_step(settings::shrink_step()));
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
        // A step needs only the first few, so they are not sorted.
        let rank = |grave: &Grave| if self.urgency.is_none() { grave.bytes } else { 0 };
        let ranks = self.graves.iter().map(|(_, grave)| rank(grave));
        let mut heap: BinaryHeap<_> = ranks.zip(0..).map(Reverse).collect();
        let order = std::iter::from_fn(|| heap.pop()).map(|Reverse((_, index))| index);
        let freed = self.shrink(order, pace::step(settings::shrink_step(), rate));
        self.pacer.charge(freed);
        next(if self.graves.is_empty() {
            Duration::ZERO
        } else {
            self.pacer.wait(process::now(), rate)
        })
    }

    fn rate_for_max_delay(&self, orders: &Orders) -> f64 {
        let ages = || {
            self.graves
                .iter()
                .map(|(_, grave)| (grave.bytes, orders.now.saturating_sub(grave.born)))
        };
        let is_late =
            ages().next().is_some_and(|(_, age)| pace::is_late(age, settings::max_delay()));
        let max_delay = settings::max_delay().filter(|_| is_late || !orders.paused);
        max_delay.map_or(0.0, |max_delay| pace::rate_to_meet(max_delay, ages()))
    }

    /// Frees about `limit` bytes from the graves at the given indexes, and returns how many it did.
    fn shrink(&mut self, order: impl Iterator<Item = usize>, limit: u64) -> u64 {
        let mut freed = 0;
        for index in order {
            let (id, grave) = &mut self.graves[index];
            freed += remains::shrink(grave, limit - freed);
            fault::point("shrunk");
            match grave.renamed {
                0 => graveyard::lock().queue.release(*id),
                _ => graveyard::lock().queue.set_bytes(*id, grave.bytes),
            }
            if freed >= limit {
                break;
            }
        }
        self.graves.retain(|(_, grave)| grave.renamed > 0);
        freed
    }
}
