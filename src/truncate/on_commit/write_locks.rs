//! The relations that this backend has locked for writing.

use std::mem::offset_of;

use pgrx::pg_sys::{self, Oid, PROCLOCK};

use crate::pg::storage::lwlock::{Held, main_lock};
use crate::truncate::compat;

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

/// Visits all of this backend's write locks, at a cost that depends only on the locks that it holds. A
/// relation may come twice. `visit` runs under a lightweight lock, and must not call into core.
pub fn for_each(mut visit: impl FnMut(WriteLock)) {
    // Another backend may move a lock from the fast path to the main table, never the other way.
    visit_fast_path(&mut visit);
    for partition in 0..pg_sys::NUM_LOCK_PARTITIONS as usize {
        visit_partition(partition, &mut visit);
    }
}

fn visit_fast_path(visit: &mut impl FnMut(WriteLock)) {
    /// A group has 16 slots of three bits, for the three weakest modes. ROW EXCLUSIVE is the third.
    const ROW_EXCLUSIVE: u64 = 0b100;
    // SAFETY: this backend's own slots, read under the lock that guards them.
    unsafe {
        let _lock = Held::shared(&raw mut (*pg_sys::MyProc).fpInfoLock);
        let (groups, relations) = compat::fast_path_locks(pg_sys::MyProc);
        for (slot, &relation) in relations.iter().enumerate() {
            if (groups[slot / 16] >> (3 * (slot % 16))) & ROW_EXCLUSIVE != 0 {
                visit(WriteLock { relation, allows_ddl: false });
            }
        }
    }
}

fn visit_partition(partition: usize, visit: &mut impl FnMut(WriteLock)) {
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
                visit(WriteLock { relation: tag.locktag_field2.into(), allows_ddl });
            }
            link = (*link).next;
        }
    }
}
