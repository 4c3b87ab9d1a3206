//! The window: a single call into core for which this process claims to be in recovery.
//!
//! Core drops a relation's buffers by hash look-up, not by a scan of the pool, if it believes the
//! cached sizes of the forks, and it believes them only while the process-local `InRecovery` is
//! set. That flag also turns off WAL and checks elsewhere, so the window opens around the three
//! calls in this file and nothing else.

use std::ffi::c_int;

use pgrx::pg_sys::{self, BlockNumber, SMgrRelation};

use super::storage::{self, Fork};
use super::{Locator, compat};

struct Window {
    interrupts_held: u32,
}

impl Window {
    fn open() -> Self {
        // SAFETY: process-local variables. With interrupts held, no other code runs in the window.
        unsafe {
            debug_assert!(!pg_sys::InRecovery);
            let interrupts_held = pg_sys::InterruptHoldoffCount;
            pg_sys::InterruptHoldoffCount = interrupts_held + 1;
            pg_sys::InRecovery = true;
            Self { interrupts_held }
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        force_shut();
        // SAFETY: a process-local counter. It is assigned, since an ERROR would have zeroed it.
        unsafe { pg_sys::InterruptHoldoffCount = self.interrupts_held }
    }
}

/// For exit callbacks: a FATAL drops no guard.
pub fn force_shut() {
    // SAFETY: never called in the startup process, the only one that is really in recovery.
    unsafe { pg_sys::InRecovery = false }
}

/// Discards one block's buffer, if there is one, without writing it.
pub fn discard_block(locator: Locator, mut fork: Fork, mut block: BlockNumber) {
    let storage = storage::open(locator);
    // SAFETY: the handle is open. Core reads the one fork and block that it is given, and the
    // invented size is taken back before anyone else can see it.
    unsafe {
        (*storage).smgr_cached_nblocks[fork as usize] = block + 1;
        let _window = Window::open();
        compat::DropRelationBuffers(storage, &mut fork, 1, &mut block);
        (*storage).smgr_cached_nblocks[fork as usize] = pg_sys::InvalidBlockNumber;
    }
}

/// Runs core's deletion of storage that has no buffers left.
pub fn unlink(locators: &[Locator]) {
    let mut handles: Vec<_> =
        locators.iter().map(|&locator| storage::open_as_empty(locator)).collect();
    let _window = Window::open();
    // SAFETY: the handles are open, and there are as many as core is told.
    unsafe { pg_sys::smgrdounlinkall(handles.as_mut_ptr(), handles.len() as c_int, false) }
}

/// Truncates forks and drops the buffers of their tails.
///
/// # Safety
/// The forks' true sizes must be cached in the open handle, and unable to change.
pub unsafe fn truncate(storage: SMgrRelation, forks: &mut [Fork], sizes: &mut [BlockNumber]) {
    let _window = Window::open();
    // SAFETY: by the caller's promise, no buffer lies past the cached sizes.
    unsafe { compat::smgrtruncate(storage, forks, sizes) }
}
