//! Invariant 2: no checkpoint completes past an unreaped grave.
//!
//! `CreateCheckPoint` first fixes its redo pointer. It then notes the virtual transaction ids of the
//! processes that carry a delay flag, and waits until each has lowered its flag or changed its id.
//! The worker carries one while any grave is unreaped, and changes its id when none is overdue.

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
}

impl<W: WorkerProcess> CheckpointDelay<W> {
    pub fn new(process: W) -> Self {
        Self { process, passed: Lsn::MAX }
    }

    pub fn hold_new_checkpoints(&mut self, on: bool) {
        if on != self.process.delays(Stage::Start) {
            self.process.set_delay(Stage::Start, on);
            // The flag rises first. A checkpoint that sets its pointer later will see the flag, and
            // one that set it earlier is seen here.
            if on {
                self.passed = self.process.redo();
            }
        }
    }

    /// Whether a checkpoint has slipped past `record`. One that other graves hold has not, and will
    /// wait for this record's graves too.
    pub fn has_passed(&self, record: Record) -> bool {
        record.is_overdue(self.passed)
    }

    /// Lets a waiting checkpoint go on unless `unreaped` is overdue, which is what it returns.
    pub fn let_checkpoint_pass(&mut self, unreaped: Record) -> bool {
        let (mut overdue, held) = (false, self.process.delays(Stage::Complete));
        self.process.change_id_if(|redo| {
            overdue = unreaped.is_overdue(redo);
            let may_pass = !overdue && !held;
            if may_pass {
                self.passed = redo;
            }
            may_pass
        });
        overdue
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
        match self {
            _ if !on => Self::Off,
            Self::Off => Self::OnSince(end_of_wal()),
            Self::OnSince(since) if completed_redo() >= since => Self::On,
            unchanged => unchanged,
        }
    }
}
