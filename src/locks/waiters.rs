//! Who waits for which lock, and core's settings for such waits.

use std::ffi::c_int;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use pgrx::pg_sys::{self, LOCKTAG, LockTagType};
use pgrx::{Array, IntoDatum};

use crate::pg::compat;
use crate::pg::storage::proc::{VirtualXid, processes};
use crate::pg::utils::process;

/// A process that stands in a lock's queue.
pub struct Waiter {
    pub pid: i32,
    pub waited: Duration,
    tag: LOCKTAG,
    mode: pg_sys::LOCKMODE,
}

impl Waiter {
    /// Reads without the lock manager's locks, which `pg_locks` takes all at once. A wait that
    /// begins or ends meanwhile is left out.
    pub fn all() -> impl Iterator<Item = Self> {
        let now = process::timestamp();
        // SAFETY: a PGPROC, and an entry of the table of locks, stay in shared memory even when
        // they are free. The tag counts only if the same wait went on before and after its reading.
        processes().filter_map(move |process| unsafe {
            let wait = || {
                fence(Ordering::Acquire);
                let since = (&raw const (*process).waitStart.value).read_volatile() as i64;
                let lock = (&raw const (*process).waitLock).read_volatile();
                fence(Ordering::Acquire);
                (since != 0 && !lock.is_null()).then_some((lock, since))
            };
            let (lock, since) = wait()?;
            let waiter = Self {
                pid: (&raw const (*process).pid).read_volatile(),
                waited: Duration::from_micros((now - since).max(0) as u64),
                tag: (&raw const (*lock).tag).read_volatile(),
                mode: (&raw const (*process).waitLockMode).read_volatile(),
            };
            (wait() == Some((lock, since))).then_some(waiter)
        })
    }

    /// Whether it waits for a lock that this backend has taken: on an object, on a row through a
    /// transaction id, or an advisory one.
    pub fn wants_my_lock(&self) -> bool {
        // SAFETY: both look only at this backend's own tables, and the modes are in range.
        (1..=pg_sys::AccessExclusiveLock as pg_sys::LOCKMODE).any(|held| unsafe {
            pg_sys::DoLockModesConflict(self.mode, held) && compat::lock_held_by_me(&self.tag, held)
        })
    }

    /// Whether it waits for this transaction to end, as CREATE INDEX CONCURRENTLY does.
    pub fn awaits_my_end(&self) -> bool {
        // SAFETY: set once, as the process starts.
        let me = VirtualXid::running_in(unsafe { pg_sys::MyProc });
        u32::from(self.tag.locktag_type) == LockTagType::LOCKTAG_VIRTUALTRANSACTION
            && self.tag.locktag_field1 as c_int == me.backend
            && self.tag.locktag_field2 == me.transaction
    }
}

/// `pg_blocking_pids`.
pub fn blocking_pids(pid: i32) -> Vec<i32> {
    // SAFETY: the function takes an integer, and returns an array of them.
    let pids = unsafe {
        pgrx::direct_function_call::<Array<i32>>(pg_sys::pg_blocking_pids, &[pid.into_datum()])
    };
    pids.map_or(Vec::new(), |pids| pids.iter().flatten().collect())
}

pub fn deadlock_timeout() -> Duration {
    // SAFETY: reads a setting.
    Duration::from_millis(unsafe { pg_sys::DeadlockTimeout } as u64)
}

pub fn lock_timeout() -> Option<Duration> {
    // SAFETY: reads a setting.
    let milliseconds = unsafe { pg_sys::LockTimeout };
    (milliseconds > 0).then(|| Duration::from_millis(milliseconds as u64))
}

pub fn log_lock_waits() -> bool {
    // SAFETY: reads a setting.
    unsafe { pg_sys::log_lock_waits }
}
