//! What the graveyard's lock guards, and the rules for letting graves in.

use std::time::Duration;

use super::debts::{self, Debt};
pub use super::delay::PageWrites;
use super::demands::Demands;
use super::fallback::Fallback;
use super::grave::{Grave, Record};
use super::queue::Queue;
use super::{files, space};
use crate::pg::checkpoint::Delayer;
use crate::pg::{process, wal};
use crate::settings;

/// A worker that has graves and has not ticked for this long is given no more.
const STALLED_AFTER: Duration = Duration::from_secs(3);

/// Why the worker is going faster than its settings say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Shutdown,
    Disabled,
    LowDisk,
    Checkpoint,
    Gate,
    Drain,
    MaxDelay,
    PageWrites,
}

impl Urgency {
    pub fn name(self) -> &'static str {
        match self {
            Self::Shutdown => "shutdown",
            Self::Disabled => "disabled",
            Self::LowDisk => "low disk",
            Self::Checkpoint => "checkpoint",
            Self::Gate => "gate",
            Self::Drain => "drain",
            Self::MaxDelay => "max_delay",
            Self::PageWrites => "full_page_writes",
        }
    }
}

/// Graves that a process would like to hand over, and the free space where they lie.
pub struct Offer {
    pub graves: Vec<Grave>,
    debts: Vec<Debt>,
    free: Vec<u64>,
}

impl Offer {
    /// Measures the graves and their file systems. It does I/O, and so comes before the lock.
    pub fn measure(mut graves: Vec<Grave>) -> std::io::Result<Self> {
        graves.iter_mut().try_for_each(files::measure)?;
        let debts = debts::of(&graves);
        let free = debts
            .iter()
            .map(|debt| space::recently_free(debt.tablespace))
            .collect::<Result<_, _>>()?;
        Ok(Self { graves, debts, free })
    }

    pub fn bytes(&self) -> u64 {
        self.debts.iter().map(|debt| debt.bytes).sum()
    }
}

pub struct State {
    pub queue: Queue,
    pub demands: Demands,
    pub unpaced_because: Option<Urgency>,
    pub page_writes: PageWrites,
    pub(super) worker: Option<Delayer>,
    /// The worker takes new graves. It does not while it starts and while it exits.
    open: bool,
    /// The worker sleeps until it is woken.
    idle: bool,
    last_tick: Duration,
    /// A pause, and whether it was asked for in recovery: a promotion ends it.
    paused_in_recovery: Option<bool>,
}

impl State {
    pub(super) fn new(queue: Queue, demands: Demands) -> Self {
        Self {
            queue,
            demands,
            unpaced_because: None,
            page_writes: PageWrites::On,
            worker: None,
            open: false,
            idle: false,
            last_tick: Duration::ZERO,
            paused_in_recovery: None,
        }
    }

    pub fn check(&self, offer: &Offer) -> Result<(), Fallback> {
        if !self.open {
            Err(Fallback::NoWorker)
        } else if !self.idle && process::now().saturating_sub(self.last_tick) > STALLED_AFTER {
            Err(Fallback::Stalled)
        } else if self.demands.keep_out(&offer.graves) {
            Err(Fallback::Gate)
        } else if !self.queue.has_room_for(offer.graves.len(), offer.debts.len()) {
            Err(Fallback::Full)
        } else if !self.disk_has_room_for(offer) {
            Err(Fallback::LowDisk)
        } else {
            Ok(())
        }
    }

    /// Whether each file system keeps its reserve if the offer is freed late.
    fn disk_has_room_for(&self, offer: &Offer) -> bool {
        offer.debts.iter().zip(&offer.free).all(|(new, &free)| {
            let debt = |debts| debts::on_device(debts, new.device);
            let debt = debt(self.queue.debts().all()) + debt(&offer.debts);
            free >= debts::reserve(debt, settings::min_free_space())
        })
    }

    /// Takes all of a transaction's graves, or none.
    pub fn admit(&mut self, offer: &Offer, record: Record) -> Result<(), Fallback> {
        self.check(offer)?;
        if !self.delay_checkpoints_for(record) {
            return Err(Fallback::Overdue);
        }
        offer.graves.iter().for_each(|&grave| self.queue.add_waiting(grave, record));
        self.wake_idle_worker();
        Ok(())
    }

    /// Takes a grave of which only renamed files are left, if it can.
    pub fn admit_reaped(&mut self, grave: Grave) -> bool {
        let admitted = self.open && self.queue.has_room_for(1, 1);
        if admitted {
            self.queue.add_reaped(grave);
            self.wake_idle_worker();
        }
        admitted
    }

    pub fn wake_worker(&self) {
        if let Some(worker) = &self.worker {
            worker.wake();
        }
    }

    /// A busy worker finds new graves on its next tick, so most commits send no signal.
    fn wake_idle_worker(&mut self) {
        if std::mem::take(&mut self.idle) {
            self.last_tick = process::now();
            self.wake_worker();
        }
    }

    pub fn is_paused(&self) -> bool {
        self.paused_in_recovery.is_some_and(|in_recovery| in_recovery == wal::in_recovery())
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.paused_in_recovery = paused.then(wal::in_recovery);
        self.wake_worker();
    }

    pub fn worker_pid(&self) -> Option<i32> {
        self.worker.as_ref().map(|worker| worker.pid)
    }

    /// Makes the calling process the worker.
    pub fn enter(&mut self) {
        self.worker = Some(Delayer::lend_myself());
        self.queue.take_back();
        self.match_delay_to_graves();
        (self.open, self.idle, self.last_tick) = (true, false, process::now());
    }

    /// Notes that the worker is alive. Returns false if there is nothing for it to do, in which
    /// case it will be woken for the next grave.
    pub fn tick(&mut self, now: Duration) -> bool {
        (self.last_tick, self.idle) = (now, self.queue.len() == 0);
        !self.idle
    }

    /// Takes no more graves, and takes back from the worker what it had begun.
    pub fn close(&mut self) {
        (self.open, self.unpaced_because) = (false, Some(Urgency::Shutdown));
        self.queue.take_back();
    }

    /// The worker gives up its PGPROC.
    pub fn leave(&mut self) {
        (self.open, self.unpaced_because) = (false, None);
        if let Some(worker) = self.worker.take() {
            worker.retire();
        }
    }
}
