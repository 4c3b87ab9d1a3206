//! The server's processes, and the transactions that they run.

use std::ffi::c_int;

use pgrx::pg_sys::{self, PGPROC};

use crate::pg::compat;

/// A transaction. Laid out as core's `VirtualTransactionId`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct VirtualXid {
    pub backend: c_int,
    pub transaction: u32,
}

impl VirtualXid {
    pub fn running_in(process: *mut PGPROC) -> Self {
        // SAFETY: every PGPROC lives as long as the server. Its owner writes both words.
        unsafe {
            Self {
                backend: compat::backend_number(process).read_volatile(),
                transaction: compat::local_transaction_id(process).read_volatile(),
            }
        }
    }

    fn process(self) -> Option<*mut PGPROC> {
        processes().find(|&process| Self::running_in(process) == self)
    }

    /// None for a prepared transaction, and for one that has ended.
    pub fn pid(self) -> Option<i32> {
        // SAFETY: every PGPROC lives as long as the server.
        self.process().map(|process| unsafe { (&raw const (*process).pid).read_volatile() })
    }

    /// Whether `ProcSleep` would cancel it for one who has waited for `deadlock_timeout`.
    pub fn is_yielding_autovacuum(self) -> bool {
        let both = pg_sys::PROC_IS_AUTOVACUUM | pg_sys::PROC_VACUUM_FOR_WRAPAROUND;
        self.process().is_some_and(|process| {
            // SAFETY: every PGPROC lives as long as the server.
            let flags = unsafe { (&raw const (*process).statusFlags).read_volatile() };
            u32::from(flags) & both == pg_sys::PROC_IS_AUTOVACUUM
        })
    }

    /// Waits on the transaction's own lock, as `WaitForLockers` does. No query queues behind that.
    pub fn wait_until_ended(self) {
        // SAFETY: the two types have one layout, and core copes with a transaction that has ended.
        unsafe {
            let id = std::mem::transmute::<Self, pg_sys::VirtualTransactionId>(self);
            pg_sys::VirtualXactLock(id, true);
        }
    }
}

/// The PGPROC of every process, and of no prepared transaction.
pub fn processes() -> impl Iterator<Item = *mut PGPROC> {
    // SAFETY: the array and its length are fixed at start.
    unsafe {
        let (first, count) = ((*pg_sys::ProcGlobal).allProcs, (*pg_sys::ProcGlobal).allProcCount);
        (0..count as usize).map(move |index| first.add(index))
    }
}
