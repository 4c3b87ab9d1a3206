//! Invariant 2: no checkpoint completes past an unreaped grave.
//!
//! The worker's PGPROC delays checkpoints for as long as any grave is unreaped, and lets through
//! those that no grave is overdue for.

use super::grave::Record;
use super::state::State;
use crate::pg::checkpoint::{Delayer, Stage};
use crate::pg::{Lsn, wal};

/// Whether a running checkpoint may count on buffers that replay could not rebuild.
#[derive(Clone, Copy)]
pub enum PageWrites {
    On,
    Off,
    /// Turned on at this position; a checkpoint that began earlier may still be running.
    OnSince(Lsn),
}

impl PageWrites {
    /// Follows the setting. It takes locks, so the caller must not hold the graveyard's.
    pub fn updated(self) -> Self {
        match self {
            _ if !wal::full_page_writes() => Self::Off,
            Self::Off => Self::OnSince(wal::end()),
            Self::OnSince(since) if wal::completed_redo() >= since => Self::On,
            unchanged => unchanged,
        }
    }
}

impl State {
    /// Delays checkpoints for the graves of `record`, or returns false if one has slipped past.
    /// They may be overdue for a checkpoint that other graves hold, which then waits for them too.
    pub(super) fn delay_checkpoints_for(&mut self, record: Record) -> bool {
        let passed = self.worker.as_mut().map(Delayer::hold_new_checkpoints);
        let in_time = passed.is_some_and(|redo| !record.is_overdue(redo));
        if !in_time {
            self.match_delay_to_graves();
        }
        in_time
    }

    pub(super) fn match_delay_to_graves(&mut self) {
        self.delay(Stage::Start, self.queue.unreaped().is_some());
    }

    /// Lets a waiting checkpoint go on unless a grave is overdue, which is what it returns.
    pub fn let_checkpoint_pass(&mut self) -> bool {
        let (Some(backlog), Some(worker)) = (self.queue.unreaped(), &mut self.worker) else {
            return false;
        };
        let (mut overdue, held) = (false, worker.delays(Stage::Complete));
        worker.let_checkpoint_pass(|redo| {
            overdue = backlog.record.is_overdue(redo);
            !overdue && !held
        });
        overdue
    }

    /// Keeps a running checkpoint from completing until [`Self::end_round`]. Without full-page
    /// writes, replay cannot cope with a file that lacks a buffer which the checkpoint counted on.
    pub fn hold_checkpoint_completion(&mut self) {
        self.delay(Stage::Complete, true);
    }

    pub fn end_round(&mut self) {
        self.queue.end_round();
        self.delay(Stage::Complete, false);
        self.match_delay_to_graves();
        self.let_checkpoint_pass();
    }

    fn delay(&mut self, stage: Stage, on: bool) {
        if let Some(worker) = &mut self.worker {
            worker.delay(stage, on);
        }
    }
}
