//! The graveyard: what backends, the startup process and the worker share under one lock.

use std::time::Duration;

use crate::Lsn;
use crate::admission::Offer;
use crate::checkpoint::{CheckpointDelay, PageWrites, Stage, Verdict, WorkerProcess};
use crate::fallback::Fallback;
use crate::grave::{Grave, Record};
use crate::pending::{self, PendingBytes};
use crate::planner::step::TickPlan;
use crate::queue::{Queue, Slot, SlotId};
use crate::requests::{DrainRequest, DrainRequests, Scope};
use crate::settings::Settings;
use crate::unpaced::UnpacedReason;

/// A worker that has graves and has not ticked for this long is given no more.
const STALLED_AFTER: Duration = Duration::from_secs(3);

pub struct Graveyard<W> {
    queue: Queue,
    requests: DrainRequests,
    delay: Option<CheckpointDelay<W>>,
    /// The worker takes new graves. It does not while it starts and while it exits.
    open: bool,
    /// The worker sleeps until it is woken.
    idle: bool,
    last_tick: Duration,
    /// A checkpoint may have passed the graves whose records lie before this.
    released_before: Lsn,
    /// A pause, and whether it was asked for in recovery: a promotion ends it.
    paused_in_recovery: Option<bool>,
    pub unpaced_because: Option<UnpacedReason>,
    pub page_writes: PageWrites,
}

/// What the worker copies out of the graveyard on a tick, to plan without the lock.
pub struct Snapshot {
    pub now: Duration,
    pub pending: Vec<PendingBytes>,
    pub(crate) closed: bool,
    pub(crate) paused: bool,
    /// A checkpoint is waiting for a grave, which is either unreaped or not yet synced.
    pub(crate) overdue: bool,
    /// The grave that it waits for is unreaped.
    pub(crate) unreaped_overdue: bool,
    /// When the oldest unreaped grave was born, and the oldest that waits for a round.
    pub(crate) unreaped_since: Option<Duration>,
    pub(crate) waiting_since: Option<Duration>,
    /// When the oldest grave was born whose reaping is not on disk, and whose sync has not begun.
    pub(crate) unsynced_since: Option<Duration>,
    pub(crate) syncing: bool,
    in_round: bool,
    pub(crate) has_pinned: bool,
    /// The end of checkpoints is held back.
    pub(crate) holds_completion: bool,
    /// The graveyard is filling up.
    pub(crate) crowded: bool,
    /// WAL may lack full-page images.
    pub(crate) lacks_page_writes: bool,
    pub(crate) requests: Vec<Scope>,
    /// The graves that were reaped since the last tick.
    pub(crate) reaped: Vec<(SlotId, Grave)>,
}

impl Snapshot {
    /// Whether a worker that exits would leave nothing that a checkpoint must wait for.
    pub fn is_settled(&self) -> bool {
        self.unreaped_since.is_none() && self.unsynced_since.is_none() && !self.syncing
    }

    /// Whether it would leave only pinned graves, and no hold on completion.
    pub fn only_pins_remain(&self) -> bool {
        let busy = self.waiting_since.or(self.unsynced_since).is_some() || self.syncing;
        self.has_pinned && !busy && !self.in_round && !self.holds_completion
    }
}

/// What any process may do.
impl<W: WorkerProcess> Graveyard<W> {
    /// `requests` has room for every backend.
    pub fn new(slots: &'static mut [Slot], requests: &'static mut [Option<DrainRequest>]) -> Self {
        Self {
            queue: Queue::new(slots),
            requests: DrainRequests::new(requests),
            delay: None,
            open: false,
            idle: false,
            last_tick: Duration::ZERO,
            released_before: 0,
            paused_in_recovery: None,
            unpaced_because: None,
            page_writes: PageWrites::On,
        }
    }

    /// Says why these graves cannot be taken, and must be left to core (invariant 5).
    pub fn check(&self, offer: &Offer, now: Duration, settings: &Settings) -> Result<(), Fallback> {
        if !self.open {
            Err(Fallback::NoWorker)
        } else if self.is_stalled(now) {
            Err(Fallback::Stalled)
        } else if self.requests.keep_out(offer.graves()) {
            Err(Fallback::Gate)
        } else if !self.queue.has_room_for(offer.graves().len(), offer.tablespaces()) {
            Err(Fallback::Full)
        } else if let Some((_, shortage)) = offer.shortage(self.queue.pending(), settings) {
            Err(shortage.into())
        } else {
            Ok(())
        }
    }

    /// Takes all of a transaction's graves, or none.
    pub fn admit(
        &mut self,
        offer: &Offer,
        record: Record,
        now: Duration,
        settings: &Settings,
    ) -> Result<Vec<SlotId>, Fallback> {
        self.check(offer, now, settings)?;
        let delay = self.delay.as_mut().ok_or(Fallback::NoWorker)?;
        delay.hold_new_checkpoints(true, now);
        if delay.has_passed(record) {
            self.match_delay_to_graves(now);
            return Err(Fallback::Overdue);
        }
        self.wake_idle_worker(now);
        Ok(offer.graves().iter().map(|&grave| self.queue.add_waiting(grave, record)).collect())
    }

    /// Takes graves of which only files in the trash are left: all of them, or none.
    pub fn admit_reaped(&mut self, graves: &[Grave], now: Duration) -> Option<Vec<SlotId>> {
        let tablespaces = pending::of(graves).len();
        (self.open && self.queue.has_room_for(graves.len(), tablespaces)).then(|| {
            self.wake_idle_worker(now);
            graves.iter().map(|&grave| self.queue.add_reaped(grave)).collect()
        })
    }

    /// Any process may do this in the place of a worker that is stuck. If it lets a checkpoint pass
    /// overdue graves, it returns those of them that none has passed before.
    pub fn look_after_checkpoint(
        &mut self,
        now: Duration,
        settings: &Settings,
    ) -> Option<Vec<Grave>> {
        let Verdict::Released(redo) = self.let_checkpoint_pass(now, settings.max_checkpoint_wait)
        else {
            return None;
        };
        let passed = std::mem::replace(&mut self.released_before, redo)..redo;
        let graves = self.queue.copy(0, usize::MAX).into_iter().flatten().map(|(_, grave)| grave);
        Some(graves.filter(|grave| !grave.is_reaped() && passed.contains(&grave.record)).collect())
    }

    fn let_checkpoint_pass(&mut self, now: Duration, max_wait: Option<Duration>) -> Verdict {
        match (&mut self.delay, self.queue.unsettled()) {
            (Some(delay), Some(backlog)) => {
                delay.let_checkpoint_pass(backlog.record, now, max_wait)
            }
            _ => Verdict::Clear,
        }
    }

    /// Whether there is a worker, and it has work.
    pub fn is_busy(&self) -> bool {
        self.delay.is_some() && !self.idle
    }

    pub fn is_stalled(&self, now: Duration) -> bool {
        self.is_busy() && now.saturating_sub(self.last_tick) > STALLED_AFTER
    }

    /// When the worker last ran, or was woken.
    pub fn last_tick(&self) -> Duration {
        self.last_tick
    }

    pub fn post(&mut self, request: DrainRequest) {
        self.requests.set(request);
        self.wake_worker();
    }

    pub fn withdraw(&mut self, pid: i32) {
        self.requests.remove(pid);
    }

    pub fn is_paused(&self, in_recovery: bool) -> bool {
        self.paused_in_recovery == Some(in_recovery)
    }

    pub fn set_paused(&mut self, paused: bool, in_recovery: bool) {
        self.paused_in_recovery = paused.then_some(in_recovery);
        self.wake_worker();
    }

    pub fn worker(&self) -> Option<&W> {
        self.delay.as_ref().map(|delay| &delay.process)
    }

    pub fn grave_count(&self) -> usize {
        self.queue.len()
    }

    pub fn pending(&self) -> &[PendingBytes] {
        self.queue.pending()
    }

    /// Copies the graves of `count` slots, or returns None if `first` is past the last grave.
    pub fn copy_graves(&self, first: usize, count: usize) -> Option<Vec<(SlotId, Grave)>> {
        self.queue.copy(first, count)
    }

    fn wake_worker(&self) {
        if let Some(worker) = self.worker() {
            worker.wake();
        }
    }

    /// A busy worker finds new graves on its next tick, so most commits send no signal.
    fn wake_idle_worker(&mut self, now: Duration) {
        if std::mem::take(&mut self.idle) {
            self.last_tick = now;
            self.wake_worker();
        }
    }

    fn match_delay_to_graves(&mut self, now: Duration) {
        if let Some(delay) = &mut self.delay {
            delay.hold_new_checkpoints(self.queue.unsettled().is_some(), now);
        }
    }
}

/// What only the worker does.
impl<W: WorkerProcess> Graveyard<W> {
    /// Registers a new worker, which takes over the unreaped graves that an earlier worker left. After an
    /// interruption only the directories tell what is in the trash, so reaped ones are forgotten.
    pub fn enter(&mut self, process: W, now: Duration) {
        // No one has delayed checkpoints meanwhile.
        self.released_before = process.redo();
        self.delay = Some(CheckpointDelay::new(process));
        self.take_back(now);
        self.forget_reaped_graves();
        (self.open, self.idle, self.last_tick) = (true, false, now);
    }

    /// Notes that the worker is alive, and lets a checkpoint pass if it may. None if there is
    /// nothing to do, in which case the worker will be woken for the next grave.
    pub fn tick(&mut self, now: Duration, in_recovery: bool) -> Option<Snapshot> {
        self.last_tick = now;
        self.idle = self.queue.len() == 0 && self.queue.unsettled().is_none();
        if self.idle {
            self.unpaced_because = None;
            return None;
        }
        Some(Snapshot {
            now,
            pending: self.queue.pending().to_vec(),
            closed: !self.open,
            paused: self.is_paused(in_recovery),
            overdue: self.holds_up_checkpoint(now),
            unreaped_overdue: (self.worker().zip(self.queue.unreaped()))
                .is_some_and(|(worker, backlog)| backlog.record.is_overdue(worker.redo())),
            unsynced_since: self.queue.unsynced.map(|backlog| backlog.oldest),
            syncing: self.queue.syncing.is_some(),
            in_round: self.queue.is_in_round(),
            has_pinned: self.queue.has_pinned(),
            holds_completion: self.worker().is_some_and(|worker| worker.delays(Stage::Complete)),
            unreaped_since: self.queue.unreaped().map(|backlog| backlog.oldest),
            waiting_since: self.queue.waiting().map(|backlog| backlog.oldest),
            crowded: self.queue.len() * 4 >= self.queue.capacity(),
            lacks_page_writes: self.page_writes != PageWrites::On,
            requests: self.requests.pressing(),
            reaped: self.queue.take_reaped(),
        })
    }

    /// Returns whether a grave is overdue. If none is, it lets a waiting checkpoint go on.
    pub fn holds_up_checkpoint(&mut self, now: Duration) -> bool {
        self.let_checkpoint_pass(now, None) != Verdict::Clear
    }

    /// Returns the waiting graves, and a position past all of their records.
    pub fn begin_round(&mut self, with_pinned: bool) -> Option<(Vec<(SlotId, Grave)>, Lsn)> {
        if with_pinned {
            self.queue.retry_pinned();
        }
        self.queue.begin_round().map(|(backlog, graves)| (graves, backlog.record.end))
    }

    /// Keeps a running checkpoint from completing until every grave that loses a buffer from now on
    /// is reaped and synced. Without full-page writes, replay cannot cope with a file that lacks a
    /// buffer which the checkpoint counted on.
    pub fn hold_checkpoint_completion(&mut self) {
        if let Some(delay) = &mut self.delay {
            delay.process.set_delay(Stage::Complete, true);
        }
    }

    /// For a grave of the round with a pinned buffer.
    pub fn postpone_pinned(&mut self, id: SlotId) {
        self.queue.postpone_pinned(id);
    }

    /// Returns whether a checkpoint may have passed the grave. A base backup may then have copied it
    /// without its record, so its file number must never be used again.
    pub fn begin_unlink(&mut self, id: SlotId, grave: &Grave) -> bool {
        self.queue.begin_unlink(id);
        grave.record < self.released_before
    }

    /// Each grave comes with the files and bytes that it has in the trash. Returns the slots of those
    /// that have none, and so have ended.
    pub fn finish_unlink(&mut self, trash: &[(SlotId, Grave)]) -> Vec<SlotId> {
        trash.iter().for_each(|(id, left)| self.queue.finish_unlink(*id, left.renamed, left.bytes));
        ended(trash)
    }

    pub fn end_round(&mut self) {
        self.queue.end_round();
    }

    pub fn begin_sync(&mut self) {
        self.queue.syncing = self.queue.unsynced.take();
    }

    pub fn end_sync(&mut self, now: Duration) {
        self.queue.syncing = None;
        let all_settled = !self.queue.may_have_lost_buffers() && self.queue.unsynced.is_none();
        if let Some(delay) = self.delay.as_mut().filter(|_| all_settled) {
            delay.process.set_delay(Stage::Complete, false);
        }
        self.match_delay_to_graves(now);
        self.let_checkpoint_pass(now, None);
    }

    /// Publishes what the planner has found.
    pub fn note_plan(&mut self, plan: &TickPlan) {
        self.unpaced_because = plan.unpaced_because;
        plan.flows.iter().for_each(|&(device, flow)| self.queue.pending.set_flow(device, flow));
    }

    /// Records what a step of shrinking has left. Returns the slots of the graves that have ended.
    pub fn note_shrunk(&mut self, graves: &[(SlotId, Grave)]) -> Vec<SlotId> {
        for (id, grave) in graves {
            match grave.renamed {
                0 => self.queue.release(*id),
                _ => self.queue.set_bytes(*id, grave.bytes),
            }
        }
        ended(graves)
    }

    /// Takes no more graves, and takes back from the worker what it had begun.
    pub fn close(&mut self, now: Duration) {
        (self.open, self.unpaced_because) = (false, Some(UnpacedReason::Shutdown));
        self.take_back(now);
    }

    /// Unregisters the worker, and returns its process, which may still be delaying checkpoints.
    pub fn leave(&mut self) -> Option<W> {
        (self.open, self.unpaced_because) = (false, None);
        self.delay.take().map(|delay| delay.process)
    }

    /// For when the trash has been emptied, or is about to be listed anew. Returns the slots that are free now.
    pub fn forget_reaped_graves(&mut self) -> Vec<SlotId> {
        self.queue.take_back();
        let ids: Vec<_> = self.queue.take_reaped().into_iter().map(|(id, _)| id).collect();
        ids.iter().for_each(|&id| self.queue.release(id));
        ids
    }

    fn take_back(&mut self, now: Duration) {
        self.queue.take_back();
        self.match_delay_to_graves(now);
    }
}

fn ended(graves: &[(SlotId, Grave)]) -> Vec<SlotId> {
    graves.iter().filter(|(_, grave)| grave.renamed == 0).map(|&(id, _)| id).collect()
}
