//! Lightweight locks.

use std::ffi::CStr;

use pgrx::pg_sys::{self, LWLock, LWLockMode};

use crate::pg::utils::local::Local;

/// Its place in core's list of named locks, the same in all supported versions.
const PROC_ARRAY_LOCK: usize = 4;

/// A lightweight lock, released on drop.
pub struct Held(*mut LWLock);

static HELD: Local<usize> = Local::new(0);

/// Whether any [`Held`] lives.
pub fn any_held() -> bool {
    HELD.with(|count| *count > 0)
}

/// For exit callbacks: a FATAL drops no guard.
pub fn release_all() {
    HELD.with(|count| *count = 0);
    // SAFETY: the frames that held the locks have been abandoned.
    unsafe { pg_sys::LWLockReleaseAll() }
}

impl Held {
    fn new(lock: *mut LWLock) -> Self {
        HELD.with(|count| *count += 1);
        Self(lock)
    }

    /// # Safety
    /// `lock` must be an initialised lock that this process does not hold.
    pub unsafe fn exclusive(lock: *mut LWLock) -> Self {
        // SAFETY: by the caller's promise.
        unsafe { pg_sys::LWLockAcquire(lock, LWLockMode::LW_EXCLUSIVE) };
        Self::new(lock)
    }

    /// # Safety
    /// As for [`Self::exclusive`].
    pub unsafe fn exclusive_if_free(lock: *mut LWLock) -> Option<Self> {
        // SAFETY: by the caller's promise.
        unsafe { pg_sys::LWLockConditionalAcquire(lock, LWLockMode::LW_EXCLUSIVE) }
            .then(|| Self::new(lock))
    }

    /// # Safety
    /// As for [`Self::exclusive`].
    pub unsafe fn shared(lock: *mut LWLock) -> Self {
        // SAFETY: by the caller's promise.
        unsafe { pg_sys::LWLockAcquire(lock, LWLockMode::LW_SHARED) };
        Self::new(lock)
    }

    pub fn proc_array() -> Self {
        // SAFETY: core's own locks exist in every process, and no caller holds this one.
        unsafe { Self::exclusive(main_lock(PROC_ARRAY_LOCK)) }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        HELD.with(|count| *count -= 1);
        // SAFETY: the lock is held. Its release undoes a hold on interrupts, which an ERROR that is
        // being unwound has already undone.
        unsafe {
            pg_sys::InterruptHoldoffCount = pg_sys::InterruptHoldoffCount.max(1);
            pg_sys::LWLockRelease(self.0);
        }
    }
}

pub fn main_lock(index: usize) -> *mut LWLock {
    // SAFETY: the array is fixed at start; callers pass the index of one of core's locks.
    unsafe { pg_sys::MainLWLockArray.add(index).cast() }
}

/// The first lock that is found by number and is not the one expected, with the name that it has.
pub fn misplaced_lock() -> Option<(&'static str, String)> {
    let first = pg_sys::LOCK_MANAGER_LWLOCK_OFFSET as usize;
    let last = first + pg_sys::NUM_LOCK_PARTITIONS as usize - 1;
    let expected = [(PROC_ARRAY_LOCK, "ProcArray"), (first, "LockManager"), (last, "LockManager")];
    expected.into_iter().find_map(|(index, name)| {
        // SAFETY: core has more locks than that, and returns a C string for any tranche.
        let found = unsafe {
            CStr::from_ptr(pg_sys::GetLWLockIdentifier(
                pg_sys::PG_WAIT_LWLOCK,
                (*main_lock(index)).tranche,
            ))
        };
        (found.to_bytes() != name.as_bytes()).then(|| (name, found.to_string_lossy().into_owned()))
    })
}
