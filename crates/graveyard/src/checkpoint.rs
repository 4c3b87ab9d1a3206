//! Invariant 2: no checkpoint completes past an unreaped grave.
//!
//! `CreateCheckPoint` first fixes its redo pointer. It then notes the virtual transaction ids of the
//! processes that carry a delay flag, and waits until each has lowered its flag or changed its id.
//! The worker carries one until every grave is reaped and that is on disk, and changes its id when
//! none is overdue. Past `max_checkpoint_wait`, any process changes it: a leak is the lesser harm.

use std::time::Duration;

use crate::Lsn;
use crate::grave::Record;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// `DELAY_CHKPT_START`: before the checkpoint writes any buffer.
    Start,
    /// `DELAY_CHKPT_COMPLETE`: before it writes its record.
    Complete,
}

/// The worker's process, as the checkpointer and the backends see it.
pub trait WorkerProcess {
    fn delays(&self, stage: Stage) -> bool;
    fn set_delay(&mut self, stage: Stage, on: bool);
    /// The redo pointer of the newest checkpoint that has begun.
    fn redo(&self) -> Lsn;
    /// Changes the id if `may_pass` accepts the redo pointer. No checkpoint notes ids meanwhile.
    fn change_id_if(&mut self, may_pass: impl FnOnce(Lsn) -> bool);
    fn wake(&self);
}

pub(crate) struct CheckpointDelay<W> {
    pub process: W,
    /// While the flag of [`Stage::Start`] is up, no checkpoint with a later redo pointer than this
    /// has got past it.
    passed: Lsn,
    /// When no checkpoint was last known to wait.
    clear_at: Duration,
}

/// What a look at the checkpoint found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Clear,
    Overdue,
    /// It was let through with this redo pointer, though graves are overdue.
    Released(Lsn),
}

impl<W: WorkerProcess> CheckpointDelay<W> {
    pub fn new(process: W) -> Self {
        Self { process, passed: Lsn::MAX, clear_at: Duration::ZERO }
    }

    pub fn hold_new_checkpoints(&mut self, on: bool, now: Duration) {
        if on != self.process.delays(Stage::Start) {
            self.process.set_delay(Stage::Start, on);
            // The flag rises first. A checkpoint that sets its pointer later will see the flag, and
            // one that set it earlier is seen here.
            if on {
                (self.passed, self.clear_at) = (self.process.redo(), now);
            }
        }
    }

    /// Whether a checkpoint that began after `record` is no longer waiting for the worker. One that
    /// other graves still hold back will wait for this record's graves too.
    pub fn has_passed(&self, record: Record) -> bool {
        record.is_overdue(self.passed)
    }

    /// Lets a waiting checkpoint go on unless `unsettled` is overdue and it can wait longer. Under the
    /// flag of [`Stage::Complete`], which protects data and not space, the id never changes.
    pub fn let_checkpoint_pass(
        &mut self,
        unsettled: Record,
        now: Duration,
        max_wait: Option<Duration>,
    ) -> Verdict {
        let held = self.process.delays(Stage::Complete);
        let out_of_time = max_wait.is_some_and(|max| now.saturating_sub(self.clear_at) >= max);
        let mut verdict = Verdict::Clear;
        self.process.change_id_if(|redo| {
            let overdue = unsettled.is_overdue(redo);
            // A checkpoint that was let through may have noted the new id instead of the old. It then
            // needs another change, and has been counted already.
            let is_waiting = redo > self.passed;
            let may_pass = !held && (!overdue || !is_waiting || out_of_time);
            if overdue {
                verdict =
                    if may_pass && is_waiting { Verdict::Released(redo) } else { Verdict::Overdue };
            }
            if may_pass {
                self.passed = redo;
            }
            if may_pass || !is_waiting {
                self.clear_at = now;
            }
            may_pass
        });
        verdict
    }
}

/// Whether a running checkpoint may count on buffers that replay could not rebuild.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PageWrites {
    On,
    Off,
    /// Turned on at this position; a checkpoint that began earlier may still be running.
    OnSince(Lsn),
}

impl PageWrites {
    /// Follows `full_page_writes`.
    pub fn updated(
        self,
        on: bool,
        end_of_wal: impl FnOnce() -> Lsn,
        completed_redo: impl FnOnce() -> Lsn,
    ) -> Self {
        if !on {
            return Self::Off;
        }
        match self {
            Self::Off => Self::OnSince(end_of_wal()),
            Self::OnSince(since) if completed_redo() >= since => Self::On,
            unchanged => unchanged,
        }
    }
}
