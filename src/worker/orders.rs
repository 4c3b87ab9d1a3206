//! The decision that opens each tick: whether to keep the pace, rest, or hurry, and why.

use std::time::Duration;

use super::pace;
use crate::graveyard::debts::{self, Debt};
use crate::graveyard::demands::Scope;
use crate::graveyard::grave::Grave;
use crate::graveyard::state::{PageWrites, Urgency};
use crate::graveyard::{self, space};
use crate::pg::report::Report;
use crate::pg::{MB, process};
use crate::settings;

/// A reason to reap and free some graves at once, paused or not.
#[derive(Clone, Copy)]
pub enum Hurry {
    Disabled,
    LowDisk { device: u64 },
    Demand(Scope),
}

impl Hurry {
    pub fn covers(self, grave: &Grave) -> bool {
        match self {
            Self::Disabled => true,
            Self::LowDisk { device } => grave.device == device,
            Self::Demand(scope) => scope.waits_for(grave),
        }
    }

    pub fn urgency(self) -> Urgency {
        match self {
            Self::Disabled => Urgency::Disabled,
            Self::LowDisk { .. } => Urgency::LowDisk,
            Self::Demand(Scope::BornBy(_)) => Urgency::Drain,
            Self::Demand(_) => Urgency::Gate,
        }
    }
}

#[derive(Default)]
pub struct Orders {
    pub now: Duration,
    pub paused: bool,
    /// Why all unreaped graves must be reaped at once, paused or not.
    pub reap_now: Option<Urgency>,
    /// When the oldest grave that waits for a round was born.
    pub waiting_since: Option<Duration>,
    /// The graveyard is filling up, so a round should neither gather nor yield its core.
    pub crowded: bool,
    /// A round must hold back the end of checkpoints, and therefore not dawdle.
    pub hold_completion: bool,
    /// The most pressing first.
    pub hurries: Vec<Hurry>,
}

impl Orders {
    /// Also lets a checkpoint pass if it may. None if the graveyard is empty.
    pub fn for_this_tick() -> Option<Self> {
        let hold_completion = follow_page_writes();
        let now = process::now();
        let mut state = graveyard::lock();
        if !state.tick(now) {
            state.unpaced_because = None;
            return None;
        }
        let overdue = state.let_checkpoint_pass();
        let oldest = state.queue.unreaped().map(|backlog| backlog.oldest);
        let debts = state.queue.debts().all().to_vec();
        let demands = state.demands.pressing();
        let mut orders = Self {
            now,
            paused: state.is_paused(),
            reap_now: None,
            waiting_since: state.queue.waiting().map(|backlog| backlog.oldest),
            crowded: state.queue.len() * 4 >= state.queue.capacity(),
            hold_completion,
            hurries: Vec::new(),
        };
        drop(state);

        orders.hurries.extend((!settings::enabled()).then_some(Hurry::Disabled));
        orders.hurries.extend(low_disks(&debts));
        orders.hurries.extend(demands.into_iter().map(Hurry::Demand));
        orders.reap_now = oldest.and_then(|oldest| orders.reason_to_reap(overdue, oldest));
        Some(orders)
    }

    pub fn for_exit() -> Self {
        Self {
            reap_now: Some(Urgency::Shutdown),
            hold_completion: follow_page_writes(),
            ..Self::default()
        }
    }

    /// One urgent grave hurries them all, since they share their sweep.
    fn reason_to_reap(&self, overdue: bool, oldest: Duration) -> Option<Urgency> {
        match self.hurries.first() {
            None | Some(Hurry::Demand(_)) if overdue => Some(Urgency::Checkpoint),
            Some(hurry) => Some(hurry.urgency()),
            None => pace::is_late(self.now.saturating_sub(oldest), settings::max_delay())
                .then_some(Urgency::MaxDelay),
        }
    }
}

/// True while WAL may lack full-page images.
fn follow_page_writes() -> bool {
    let before = graveyard::lock().page_writes;
    let after = before.updated();
    graveyard::lock().page_writes = after;
    !matches!(after, PageWrites::On)
}

/// The file systems with graves that are below their reserve. One that cannot be asked counts too.
fn low_disks(debts: &[Debt]) -> Vec<Hurry> {
    let is_low = |debt: &&Debt| {
        let reserve =
            debts::reserve(debts::on_device(debts, debt.device), settings::min_free_space());
        let free = space::free(debt.tablespace);
        // A standby may have removed the tablespace, files and all.
        if let Ok(free) = free
            && free < reserve
            && graveyard::counters().low_disk_warning.allows()
        {
            Report::new(
                "lazy_drop is freeing space at once because free disk space is below the reserve",
            )
            .detail(format!(
                "The tablespace with OID {} has {} MB free, and its reserve is {} MB.",
                debt.tablespace,
                free / MB,
                reserve / MB
            ))
            .hint("Add disk space, or lower lazy_drop.min_free_space.")
            .warn();
        }
        free.unwrap_or(0) < reserve
    };
    debts.iter().filter(is_low).map(|debt| Hurry::LowDisk { device: debt.device }).collect()
}
