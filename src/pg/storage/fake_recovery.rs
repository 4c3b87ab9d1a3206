//! Single calls into core for which this process claims to be in recovery.
//!
//! `DropRelationBuffers` finds buffers by hash look-up, not by a scan of the pool, if
//! `smgrnblocks_cached` knows the forks' sizes, which it does only while the process-local
//! `InRecovery` is set. That flag also turns off WAL and checks elsewhere, so it is set around the
//! three calls in this file and nothing else.

use std::ffi::c_int;

use pgrx::pg_sys::{self, BlockNumber, SMgrRelation};

use super::smgr::{self, Fork};
use crate::pg::{Locator, compat};

struct FakeRecovery {
    interrupts_held: u32,
}

impl FakeRecovery {
    fn begin() -> Self {
        // SAFETY: process-local variables. With interrupts held, no other code runs meanwhile.
        unsafe {
            assert!(
                !pg_sys::InRecovery,
                "only the startup process is in recovery, and it fakes none"
            );
            let interrupts_held = pg_sys::InterruptHoldoffCount;
            pg_sys::InterruptHoldoffCount = interrupts_held + 1;
            pg_sys::InRecovery = true;
            Self { interrupts_held }
        }
    }
}

impl Drop for FakeRecovery {
    fn drop(&mut self) {
        // SAFETY: process-local variables. The counter is assigned, since an ERROR zeroes it.
        unsafe {
            pg_sys::InRecovery = false;
            pg_sys::InterruptHoldoffCount = self.interrupts_held;
        }
    }
}

/// For exit callbacks: a FATAL drops no guard.
pub fn force_end() {
    // SAFETY: never called in the startup process, the only one that is really in recovery.
    unsafe { pg_sys::InRecovery = false }
}

/// Discards one block's buffer, if there is one, without writing it.
///
/// # Safety
/// No one may need the block again, and `fork` must be a fork.
pub unsafe fn discard_block(locator: Locator, mut fork: Fork, mut block: BlockNumber) {
    let storage = smgr::open(locator);
    // SAFETY: the handle is open. Core reads the one fork and block that it is given, and the
    // invented size is taken back before anyone else can see it.
    unsafe {
        (*storage).smgr_cached_nblocks[fork as usize] = block + 1;
        let _recovery = FakeRecovery::begin();
        compat::DropRelationBuffers(storage, &mut fork, 1, &mut block);
        (*storage).smgr_cached_nblocks[fork as usize] = pg_sys::InvalidBlockNumber;
    }
}

/// Runs `smgrdounlinkall`. With `is_redo` it removes the first segment at once, not at the next
/// checkpoint.
///
/// # Safety
/// The storage must be dropped, and have no buffers left.
pub unsafe fn unlink(locators: impl Iterator<Item = Locator>, is_redo: bool) {
    let mut handles: Vec<_> = locators.map(smgr::open_as_empty).collect();
    let _recovery = FakeRecovery::begin();
    // SAFETY: the handles are open, and there are as many as core is told.
    unsafe { pg_sys::smgrdounlinkall(handles.as_mut_ptr(), handles.len() as c_int, is_redo) }
}

/// Truncates forks and drops the buffers of their tails.
///
/// # Safety
/// The forks' true sizes must be cached in the open handle, and unable to change.
pub unsafe fn truncate(storage: SMgrRelation, forks: &mut [Fork], sizes: &mut [BlockNumber]) {
    let _recovery = FakeRecovery::begin();
    // SAFETY: by the caller's promise, no buffer lies past the cached sizes.
    unsafe { compat::smgrtruncate(storage, forks, sizes) }
}
