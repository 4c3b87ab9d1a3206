//! Holding back checkpoints on behalf of one process.
//!
//! A checkpoint first fixes its redo pointer. It then notes the virtual transaction ids of the
//! processes that carry a delay flag, and waits until each has lowered its flag or changed its id.

use std::ffi::c_int;
use std::sync::atomic::{Ordering, fence};

use pgrx::pg_sys::{self, PGPROC};

use super::locks::Held;
use super::{compat, wal};
use crate::pg::Lsn;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Before the checkpoint writes any buffer.
    Start = pg_sys::DELAY_CHKPT_START as isize,
    /// Before it writes its record.
    Complete = pg_sys::DELAY_CHKPT_COMPLETE as isize,
}

/// A process that runs no transactions and lends its PGPROC to delay checkpoints. Any process may
/// use the handle, but only under one lock, and only until the lender retires it.
pub struct Delayer {
    proc: *mut PGPROC,
    pub pid: i32,
    /// While the flag of [`Stage::Start`] is up, no checkpoint with a later redo pointer than this
    /// has got past it.
    passed: Lsn,
}

impl Delayer {
    /// Lends this process. A flag counts only beside a valid transaction id, so it gets one.
    pub fn lend_myself() -> Self {
        // SAFETY: this process's own PGPROC, in which core keeps no id outside a transaction.
        unsafe {
            compat::local_transaction_id(pg_sys::MyProc).write_volatile(1);
            Self { proc: pg_sys::MyProc, pid: pg_sys::MyProcPid, passed: Lsn::MAX }
        }
    }

    pub fn retire(mut self) {
        self.set_flags(0);
        // SAFETY: the lender is alive until it has retired.
        unsafe { compat::local_transaction_id(self.proc).write_volatile(0) }
    }

    pub fn delays(&self, stage: Stage) -> bool {
        self.flags() & stage as c_int != 0
    }

    pub fn delay(&mut self, stage: Stage, on: bool) {
        if on != self.delays(stage) {
            self.set_flags(self.flags() ^ stage as c_int);
            // The flag rises first. A checkpoint that sets its pointer later will see the flag, and
            // one that set it earlier is seen here.
            if on && stage == Stage::Start {
                self.passed = wal::redo();
            }
        }
    }

    /// Raises the flag of [`Stage::Start`], and returns the redo pointer of the newest checkpoint
    /// that may have got past it. Any later one is held, though it may have begun already.
    pub fn hold_new_checkpoints(&mut self) -> Lsn {
        self.delay(Stage::Start, true);
        self.passed
    }

    /// Lets a waiting checkpoint go on if `may_pass` accepts its redo pointer.
    ///
    /// The checkpointer notes ids under ProcArrayLock. So it has either noted the old id, and its
    /// redo pointer is seen here, or it will note the new one and wait for the next call.
    pub fn let_checkpoint_pass(&mut self, may_pass: impl FnOnce(Lsn) -> bool) {
        let _lock = Held::proc_array();
        let redo = wal::redo();
        if may_pass(redo) {
            self.passed = redo;
            // SAFETY: the lender is alive, and only the holder of this handle writes the id.
            unsafe {
                let id = compat::local_transaction_id(self.proc);
                id.write_volatile(id.read_volatile().wrapping_add(1).max(1));
            }
        }
    }

    pub fn wake(&self) {
        // SAFETY: a PGPROC's latch may be set by any process at any time.
        unsafe { pg_sys::SetLatch(&raw mut (*self.proc).procLatch) }
    }

    fn flags(&self) -> c_int {
        // SAFETY: the lender is alive until it has retired.
        unsafe { (&raw const (*self.proc).delayChkptFlags).read_volatile() }
    }

    fn set_flags(&mut self, flags: c_int) {
        // The first fence keeps the work that a flag covers from passing the fall of that flag.
        // The second makes a raised flag visible before the caller reads the redo pointer.
        fence(Ordering::SeqCst);
        // SAFETY: the lender is alive, and only the holder of this handle writes its flags.
        unsafe { (&raw mut (*self.proc).delayChkptFlags).write_volatile(flags) };
        fence(Ordering::SeqCst);
    }
}
