//! Delaying checkpoints with the PGPROC of a process that runs no transactions, through `GetVirtualXIDsDelayingChkpt`.

use std::ffi::c_int;
use std::sync::atomic::{Ordering, fence};

use graveyard::checkpoint::{Stage, WorkerProcess};
use pgrx::pg_sys::{self, PGPROC};

use crate::pg::access::xlog;
use crate::pg::storage::lwlock::Held;
use crate::pg::{Lsn, compat};

/// A handle on that PGPROC. Any process may use it, but only under the graveyard's lock, and only until
/// the PGPROC's owner retires it.
pub struct Delayer {
    proc: *mut PGPROC,
    pub pid: i32,
}

fn flag(stage: Stage) -> c_int {
    match stage {
        Stage::Start => pg_sys::DELAY_CHKPT_START as c_int,
        Stage::Complete => pg_sys::DELAY_CHKPT_COMPLETE as c_int,
    }
}

impl Delayer {
    /// Makes a handle on this process. A flag counts only beside a valid transaction id, so it gets one.
    pub fn for_this_process() -> Self {
        // SAFETY: this process's own PGPROC, in which core keeps no id outside a transaction.
        unsafe {
            compat::local_transaction_id(pg_sys::MyProc).write_volatile(1);
            Self { proc: pg_sys::MyProc, pid: pg_sys::MyProcPid }
        }
    }

    pub fn retire(mut self) {
        self.set_flags(0);
        // SAFETY: the owner is alive until it has retired.
        unsafe { compat::local_transaction_id(self.proc).write_volatile(0) }
    }

    fn flags(&self) -> c_int {
        // SAFETY: the owner is alive until it has retired.
        unsafe { (&raw const (*self.proc).delayChkptFlags).read_volatile() }
    }

    fn set_flags(&mut self, flags: c_int) {
        // The first fence makes earlier work visible before a flag is cleared. The second makes a
        // raised flag visible before the caller reads the redo pointer.
        fence(Ordering::SeqCst);
        // SAFETY: the owner is alive, and only the holder of this handle writes its flags.
        unsafe { (&raw mut (*self.proc).delayChkptFlags).write_volatile(flags) };
        fence(Ordering::SeqCst);
    }
}

impl WorkerProcess for Delayer {
    fn delays(&self, stage: Stage) -> bool {
        self.flags() & flag(stage) != 0
    }

    fn set_delay(&mut self, stage: Stage, on: bool) {
        self.set_flags(if on { self.flags() | flag(stage) } else { self.flags() & !flag(stage) });
    }

    fn redo(&self) -> Lsn {
        xlog::redo()
    }

    /// The checkpointer notes ids under ProcArrayLock. So it has either noted the old id, and its
    /// redo pointer is seen here, or it will note the new one and wait for the next call.
    fn change_id_if(&mut self, may_pass: impl FnOnce(Lsn) -> bool) {
        let _lock = Held::proc_array();
        if may_pass(xlog::redo()) {
            // SAFETY: the owner is alive, and only the holder of this handle writes the id.
            unsafe {
                let id = compat::local_transaction_id(self.proc);
                id.write_volatile(id.read_volatile().wrapping_add(1).max(1));
            }
        }
    }

    fn wake(&self) {
        // SAFETY: a PGPROC's latch may be set by any process at any time.
        unsafe { pg_sys::SetLatch(&raw mut (*self.proc).procLatch) }
    }
}
