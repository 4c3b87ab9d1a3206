//! Lightweight locks, and the relation locks that this backend holds.

use std::ffi::CStr;
use std::mem::offset_of;

use pgrx::pg_sys::{self, LWLock, LWLockMode, Oid, PROCLOCK};

use super::compat;

/// Its place in core's list of named locks, the same in all supported versions.
const PROC_ARRAY_LOCK: usize = 4;

/// A lightweight lock, released on drop.
pub(super) struct Held(*mut LWLock);

impl Held {
    /// # Safety
    /// `lock` must be an initialised lock that this process does not hold.
    pub unsafe fn exclusive(lock: *mut LWLock) -> Self {
        // SAFETY: by the caller's promise.
        unsafe { pg_sys::LWLockAcquire(lock, LWLockMode::LW_EXCLUSIVE) };
        Self(lock)
    }

    /// # Safety
    /// As for [`Self::exclusive`].
    pub unsafe fn exclusive_if_free(lock: *mut LWLock) -> Option<Self> {
        // SAFETY: by the caller's promise.
        unsafe { pg_sys::LWLockConditionalAcquire(lock, LWLockMode::LW_EXCLUSIVE) }
            .then(|| Self(lock))
    }

    /// # Safety
    /// As for [`Self::exclusive`].
    unsafe fn shared(lock: *mut LWLock) -> Self {
        // SAFETY: by the caller's promise.
        unsafe { pg_sys::LWLockAcquire(lock, LWLockMode::LW_SHARED) };
        Self(lock)
    }

    pub fn proc_array() -> Self {
        // SAFETY: core's own locks exist in every process, and no caller holds this one.
        unsafe { Self::exclusive(main_lock(PROC_ARRAY_LOCK)) }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // SAFETY: the lock is held. Its release undoes a hold on interrupts, which an ERROR that is
        // being unwound has already undone.
        unsafe {
            pg_sys::InterruptHoldoffCount = pg_sys::InterruptHoldoffCount.max(1);
            pg_sys::LWLockRelease(self.0);
        }
    }
}

fn main_lock(index: usize) -> *mut LWLock {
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

fn tag_of(relation: Oid) -> pg_sys::LOCKTAG {
    pg_sys::LOCKTAG {
        // SAFETY: fixed when the backend connects.
        locktag_field1: unsafe { pg_sys::MyDatabaseId }.to_u32(),
        locktag_field2: relation.to_u32(),
        locktag_type: pg_sys::LockTagType::LOCKTAG_RELATION as u8,
        locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
        ..Default::default()
    }
}

pub fn holds_exclusively(relation: Oid) -> bool {
    // SAFETY: core only reads the tag.
    unsafe { compat::lock_held_by_me(&tag_of(relation), pg_sys::AccessExclusiveLock as _) }
}

pub fn is_locked_by_others(relation: Oid) -> bool {
    let mut holders = 0;
    // SAFETY: core only reads the tag. Its result lives in the current memory context.
    unsafe {
        pg_sys::GetLockConflicts(&tag_of(relation), pg_sys::AccessExclusiveLock as _, &mut holders)
    };
    holders > 0
}

/// A relation on which this backend holds ROW EXCLUSIVE or more.
pub struct WriteLock {
    pub relation: Oid,
    /// SHARE ROW EXCLUSIVE or more, as it takes to add a foreign key.
    pub allows_ddl: bool,
}

/// The links of core's circular lists, under either of their names.
#[repr(C)]
struct Link {
    previous: *const Link,
    next: *const Link,
}

/// All of this backend's write locks, at a cost that depends only on the locks that it holds. A
/// relation may come twice.
pub fn write_locks() -> Vec<WriteLock> {
    // Another backend may move a lock from the fast path to the main table, never the other way.
    let mut locks = fast_path_write_locks();
    for partition in 0..pg_sys::NUM_LOCK_PARTITIONS as usize {
        add_write_locks_of(partition, &mut locks);
    }
    locks
}

fn fast_path_write_locks() -> Vec<WriteLock> {
    /// A slot has three bits, for the three weakest modes; ROW EXCLUSIVE is the third.
    const ROW_EXCLUSIVE: u64 = 0b100;
    // SAFETY: this backend's own slots, read under the lock that guards them.
    let (_lock, (groups, relations)) = unsafe {
        (
            Held::shared(&raw mut (*pg_sys::MyProc).fpInfoLock),
            compat::fast_path_locks(pg_sys::MyProc),
        )
    };
    let slots = groups.iter().flat_map(|modes| (0..16).map(move |slot| modes >> (3 * slot)));
    (slots.zip(relations))
        .filter(|(modes, _)| modes & ROW_EXCLUSIVE != 0)
        .map(|(_, &relation)| WriteLock { relation, allows_ddl: false })
        .collect()
}

fn add_write_locks_of(partition: usize, locks: &mut Vec<WriteLock>) {
    // SAFETY: the list links this backend's PROCLOCKs through `procLink`, and is walked under its
    // partition's lock. Seeing it empty without the lock is enough, as in core's LockReleaseAll:
    // all that others add comes from the fast path, which has been read already.
    unsafe {
        let head = (&raw const (*pg_sys::MyProc).myProcLocks[partition]).cast::<Link>();
        let first = (&raw const (*head).next).read_volatile();
        if first.is_null() || first == head {
            return;
        }
        let _lock =
            Held::shared(main_lock(pg_sys::LOCK_MANAGER_LWLOCK_OFFSET as usize + partition));
        let mut link = (*head).next;
        while link != head {
            let held = link.byte_sub(offset_of!(PROCLOCK, procLink)).cast::<PROCLOCK>();
            let (tag, modes) = ((*(*held).tag.myLock).tag, (*held).holdMask);
            if u32::from(tag.locktag_type) == pg_sys::LockTagType::LOCKTAG_RELATION
                && modes >> pg_sys::RowExclusiveLock != 0
            {
                let allows_ddl = modes >> pg_sys::ShareRowExclusiveLock != 0;
                locks.push(WriteLock { relation: tag.locktag_field2.into(), allows_ddl });
            }
            link = (*link).next;
        }
    }
}
