//! Who waits for which lock, and core's settings for such waits.

use std::ffi::c_int;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use pgrx::pg_sys::{self, LOCKTAG, LockTagType, Oid, PGPROC};
use pgrx::{Array, IntoDatum};

use super::fallible;
use crate::pg::compat;
use crate::pg::storage::lmgr::{Lock, LockMode};
use crate::pg::storage::proc::{VirtualXid, processes};
use crate::pg::utils::process;

/// A process that stands in a lock's queue.
pub struct Waiter {
    pub pid: i32,
    pub waited: Duration,
    pub mode: pg_sys::LOCKMODE,
    tag: LOCKTAG,
}

impl Waiter {
    /// Reads without the lock manager's locks, which `pg_locks` takes all at once. A wait that
    /// begins or ends meanwhile is left out.
    pub fn all() -> impl Iterator<Item = Self> {
        let now = process::timestamp();
        processes().filter_map(move |process| Self::read(process, now))
    }

    pub fn this_process() -> Option<Self> {
        Self::all().find(|waiter| waiter.pid == process::pid())
    }

    /// Those behind whom a request for one of `locks` would have to queue.
    pub fn ahead_of(locks: &[Lock]) -> impl Iterator<Item = Self> {
        Self::all().filter(|waiter| {
            locks
                .iter()
                .any(|lock| is_same(&waiter.tag, &lock.tag()) && waiter.conflicts(lock.mode))
        })
    }

    fn read(process: *mut PGPROC, now: i64) -> Option<Self> {
        // SAFETY: a PGPROC, and an entry of the table of locks, stay in shared memory even when
        // they are free. The tag counts only if the same wait went on before and after its reading.
        unsafe {
            let current_wait = || {
                fence(Ordering::Acquire);
                let since = (&raw const (*process).waitStart.value).read_volatile() as i64;
                let lock = (&raw const (*process).waitLock).read_volatile();
                fence(Ordering::Acquire);
                (since != 0 && !lock.is_null()).then_some((lock, since))
            };
            let (lock, since) = current_wait()?;
            let waiter = Self {
                pid: (&raw const (*process).pid).read_volatile(),
                waited: Duration::from_micros((now - since).max(0) as u64),
                mode: (&raw const (*process).waitLockMode).read_volatile(),
                tag: (&raw const (*lock).tag).read_volatile(),
            };
            (current_wait() == Some((lock, since))).then_some(waiter)
        }
    }

    pub fn is_for(&self, kind: LockTagType::Type) -> bool {
        u32::from(self.tag.locktag_type) == kind
    }

    fn conflicts(&self, mode: LockMode) -> bool {
        // SAFETY: both modes are in range.
        unsafe { pg_sys::DoLockModesConflict(self.mode, mode as _) }
    }

    /// Whether it waits for a lock that this process has taken: on an object, on a row through a
    /// transaction id, or an advisory one.
    pub fn wants_my_lock(&self) -> bool {
        // SAFETY: only looks at this process's own table of locks.
        let is_held = |mode| unsafe { compat::lock_held_by_me(&self.tag, mode as _) };
        LockMode::ALL.into_iter().any(|mode| self.conflicts(mode) && is_held(mode))
    }

    /// Whether it only waits for this transaction to end. CREATE INDEX CONCURRENTLY does so on the
    /// virtual transaction id, and a new logical slot on the real one, as a writer of a row would.
    pub fn awaits_my_end(&self) -> bool {
        if self.is_for(LockTagType::LOCKTAG_TRANSACTION) {
            return self.wants_my_lock() && uses_a_logical_slot(self.pid);
        }
        // SAFETY: set once, as the process starts.
        let me = VirtualXid::running_in(unsafe { pg_sys::MyProc });
        self.is_for(LockTagType::LOCKTAG_VIRTUALTRANSACTION)
            && self.tag.locktag_field1 as c_int == me.backend
            && self.tag.locktag_field2 == me.transaction
    }
}

fn is_same(one: &LOCKTAG, other: &LOCKTAG) -> bool {
    one.locktag_type == other.locktag_type
        && one.locktag_field1 == other.locktag_field1
        && one.locktag_field2 == other.locktag_field2
        && one.locktag_field3 == other.locktag_field3
        && one.locktag_field4 == other.locktag_field4
}

fn uses_a_logical_slot(pid: i32) -> bool {
    // SAFETY: the array has `max_replication_slots` entries, for as long as the server lives. Its
    // user does not change a slot while it waits for a lock.
    unsafe {
        (0..pg_sys::max_replication_slots as usize).any(|index| {
            let slots = &raw const (*pg_sys::ReplicationSlotCtl).replication_slots;
            let slot = slots.cast::<pg_sys::ReplicationSlot>().add(index);
            (&raw const (*slot).active_pid).read_volatile() == pid
                && (&raw const (*slot).data.database).read_volatile() != Oid::INVALID
        })
    }
}

/// `pg_blocking_pids`.
pub fn blocking_pids(pid: i32) -> Vec<i32> {
    // SAFETY: the function takes an integer, and returns an array of them.
    let pids = unsafe {
        pgrx::direct_function_call::<Array<i32>>(pg_sys::pg_blocking_pids, &[pid.into_datum()])
    };
    pids.map_or(Vec::new(), |pids| fallible::collect(pids.iter().flatten()))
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
