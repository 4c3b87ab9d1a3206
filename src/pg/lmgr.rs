//! Heavyweight locks on relations and other objects of this database, and who holds or awaits them.

use std::ffi::{CStr, c_int};
use std::time::Duration;

use pgrx::pg_sys::{self, LOCKTAG, LockTagType, Oid, PGPROC};
use pgrx::{Array, IntoDatum};

use super::{compat, process};

/// A row of a catalog, as pg_depend names it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Object {
    pub catalog: Oid,
    pub id: Oid,
}

impl Object {
    pub fn relation(id: Oid) -> Self {
        Self { catalog: pg_sys::RelationRelationId, id }
    }

    pub fn as_relation(self) -> Option<Oid> {
        (self.catalog == pg_sys::RelationRelationId).then_some(self.id)
    }
}

/// From weak to strong.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    AccessShare = pg_sys::AccessShareLock as _,
    ShareUpdateExclusive = pg_sys::ShareUpdateExclusiveLock as _,
    ShareRowExclusive = pg_sys::ShareRowExclusiveLock as _,
    AccessExclusive = pg_sys::AccessExclusiveLock as _,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Lock {
    pub object: Object,
    pub mode: Mode,
}

impl Lock {
    /// The tag of `LockRelationOid` or `LockDatabaseObject`.
    fn tag(self) -> LOCKTAG {
        let (kind, second, third) = match self.object.as_relation() {
            Some(relation) => (LockTagType::LOCKTAG_RELATION, relation, Oid::INVALID),
            None => (LockTagType::LOCKTAG_OBJECT, self.object.catalog, self.object.id),
        };
        LOCKTAG {
            // SAFETY: fixed when the backend connects.
            locktag_field1: unsafe { pg_sys::MyDatabaseId }.to_u32(),
            locktag_field2: second.to_u32(),
            locktag_field3: third.to_u32(),
            locktag_field4: 0,
            locktag_type: kind as u8,
            locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
        }
    }

    /// Whether this backend has it already, in this mode or in the strongest.
    pub fn is_held(self) -> bool {
        // SAFETY: core only reads the tag.
        let held = |mode: Mode| unsafe { compat::lock_held_by_me(&self.tag(), mode as _) };
        held(self.mode) || self.mode != Mode::AccessExclusive && held(Mode::AccessExclusive)
    }

    /// Takes the lock for the current resource owner, if that needs no wait.
    pub fn try_acquire(self) -> bool {
        // SAFETY: the caller is in a transaction, and core copies the tag.
        let result = unsafe { pg_sys::LockAcquire(&self.tag(), self.mode as _, false, true) };
        result != pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL
    }

    pub fn acquire(self) {
        // SAFETY: the caller is in a transaction, and core copies the tag.
        unsafe { pg_sys::LockAcquire(&self.tag(), self.mode as _, false, false) };
    }

    pub fn release(self) {
        // SAFETY: core only warns of a lock that the current resource owner does not have.
        unsafe { pg_sys::LockRelease(&self.tag(), self.mode as _, false) };
    }

    /// The other transactions that hold it in a conflicting mode. Asking keeps no one waiting.
    pub fn holders(self) -> Vec<Holder> {
        let mut count = 0;
        // SAFETY: outside the startup process, `GetLockConflicts` returns a new array of `count`
        // ids, which is copied before it is freed.
        unsafe {
            let ids = pg_sys::GetLockConflicts(&self.tag(), self.mode as _, &mut count);
            let holders = std::slice::from_raw_parts(ids.cast::<Holder>(), count as usize).to_vec();
            pg_sys::pfree(ids.cast());
            holders
        }
    }

    /// As in core's log: "AccessExclusiveLock on relation 16384 of database 5".
    pub fn describe(self) -> Vec<u8> {
        let tag = self.tag();
        // SAFETY: the mode's name is static, and the new string is copied before it is freed.
        unsafe {
            let mode = pg_sys::GetLockmodeName(tag.locktag_lockmethodid.into(), self.mode as _);
            let mut object = pg_sys::StringInfoData::default();
            pg_sys::initStringInfo(&mut object);
            pg_sys::DescribeLockTag(&mut object, &tag);
            let words = [mode, object.data].map(|text| CStr::from_ptr(text).to_bytes());
            let description = words.join(&b" on "[..]);
            pg_sys::pfree(object.data.cast());
            description
        }
    }
}

/// Reads the news of other transactions' commits, and returns a number that changes if there were
/// any, as `RangeVarGetRelidExtended` does after it has waited.
pub fn accept_invalidations() -> u64 {
    // SAFETY: the caller is in a transaction, and the counter is process-local.
    unsafe {
        pg_sys::AcceptInvalidationMessages();
        pg_sys::SharedInvalidMessageCounter
    }
}

/// A transaction. Laid out as core's `VirtualTransactionId`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Holder {
    backend: c_int,
    transaction: u32,
}

impl Holder {
    fn running_in(process: *mut PGPROC) -> Self {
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
fn processes() -> impl Iterator<Item = *mut PGPROC> {
    // SAFETY: the array and its length are fixed at start.
    unsafe {
        let (first, count) = ((*pg_sys::ProcGlobal).allProcs, (*pg_sys::ProcGlobal).allProcCount);
        (0..count as usize).map(move |index| first.add(index))
    }
}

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
        use std::sync::atomic::{Ordering, fence};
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
        let me = Holder::running_in(unsafe { pg_sys::MyProc });
        u32::from(self.tag.locktag_type) == LockTagType::LOCKTAG_VIRTUALTRANSACTION
            && (self.tag.locktag_field1 as c_int, self.tag.locktag_field2)
                == (me.backend, me.transaction)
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
    Some(Duration::from_millis(unsafe { pg_sys::LockTimeout } as u64))
        .filter(|limit| !limit.is_zero())
}

pub fn log_lock_waits() -> bool {
    // SAFETY: reads a setting.
    unsafe { pg_sys::log_lock_waits }
}
