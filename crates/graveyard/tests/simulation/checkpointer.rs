//! The worker's PGPROC, and `CreateCheckPoint` as a machine that takes one step at a time.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use graveyard::Lsn;
use graveyard::checkpoint::{Stage, WorkerProcess};

#[derive(Default)]
pub struct ProcArray {
    flags: [Cell<bool>; 2],
    id: Cell<u64>,
    pub redo: Cell<Lsn>,
    pub is_woken: Cell<bool>,
}

#[derive(Clone, Default)]
pub struct Process(pub Rc<ProcArray>);

impl WorkerProcess for Process {
    fn delays(&self, stage: Stage) -> bool {
        self.0.flags[stage as usize].get()
    }

    fn set_delay(&mut self, stage: Stage, on: bool) {
        self.0.flags[stage as usize].set(on);
    }

    fn redo(&self) -> Lsn {
        self.0.redo.get()
    }

    fn change_id_if(&mut self, may_pass: impl FnOnce(Lsn) -> bool) {
        self.0.id.set(self.0.id.get() + u64::from(may_pass(self.redo())));
    }

    fn wake(&self) {
        self.0.is_woken.set(true);
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Checkpointer {
    #[default]
    Idle,
    /// It is about to note who delays it.
    Before(Stage),
    /// With the id that it has noted, and when.
    Waiting(Stage, Option<u64>, Duration),
}

impl Checkpointer {
    pub fn begin(&mut self, process: &Process, wal: Lsn) {
        if *self == Self::Idle {
            process.0.redo.set(wal);
            *self = Self::Before(Stage::Start);
        }
    }

    /// Returns the stage that it has got past, and since when it had waited there.
    pub fn step(&mut self, process: &Process, now: Duration) -> Option<(Stage, Duration)> {
        let delayer = |stage| process.delays(stage).then_some(process.0.id.get());
        match *self {
            Self::Before(stage) => *self = Self::Waiting(stage, delayer(stage), now),
            Self::Waiting(stage, noted, since) if noted.is_none() || noted != delayer(stage) => {
                *self =
                    if stage == Stage::Start { Self::Before(Stage::Complete) } else { Self::Idle };
                return Some((stage, since));
            }
            _ => {}
        }
        None
    }
}
