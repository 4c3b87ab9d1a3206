//! An open relation, its locks, and what the relation cache remembers of its age.

use std::ffi::{CStr, c_int};

use pgrx::pg_sys::{self, Oid};

use super::xact;
use crate::pg::compat;
use crate::pg::storage::lmgr::{self, LockMode};

/// Closed on drop; its lock stays until the transaction ends.
pub struct Relation(pub pg_sys::Relation);

impl Relation {
    /// None if there is no such relation.
    pub fn open(relation: Oid, lock: LockMode) -> Option<Self> {
        // SAFETY: any OID may be tried in a transaction.
        let entry = unsafe { pg_sys::try_relation_open(relation, lock as c_int) };
        (!entry.is_null()).then_some(Self(entry))
    }

    /// None unless this backend holds ACCESS EXCLUSIVE already. Reads no invalidations.
    pub fn open_if_exclusively_locked(relation: Oid) -> Option<Self> {
        lmgr::holds_exclusively(relation)
            .then(|| Self::open(relation, LockMode::AccessExclusive))?
    }

    /// None unless the relation has storage, and this backend holds ACCESS EXCLUSIVE on it.
    pub fn exclusive(&self) -> Option<Exclusive<'_>> {
        let lock = LockMode::AccessExclusive as c_int;
        // SAFETY: the relation is open.
        let (held, storage) = unsafe {
            (pg_sys::CheckRelationLockedByMe(self.0, lock, false), compat::locator_of(&*self.0))
        };
        (held && storage.number != 0).then_some(Exclusive(self))
    }

    fn class(&self) -> pg_sys::FormData_pg_class {
        // SAFETY: an open relation has its row of pg_class.
        unsafe { (*self.0).rd_rel.read() }
    }

    pub fn oid(&self) -> Oid {
        self.class().oid
    }

    pub fn is_my_temporary(&self) -> bool {
        // SAFETY: the relation is open.
        unsafe { (*self.0).rd_islocaltemp }
    }

    pub fn is_partitioned(&self) -> bool {
        self.class().relkind as u8 == pg_sys::RELKIND_PARTITIONED_TABLE
    }

    pub fn is_heap(&self) -> bool {
        // SAFETY: compares two addresses.
        unsafe { (*self.0).rd_tableam == pg_sys::GetHeapamTableAmRoutine() }
    }

    /// False if no foreign key can point at this table. The test is the one that core makes.
    pub fn may_be_referenced(&self) -> bool {
        self.class().relhastriggers || self.is_partitioned()
    }

    pub fn is_toast(&self) -> bool {
        self.class().relkind as u8 == pg_sys::RELKIND_TOASTVALUE
    }

    pub fn toast_oid(&self) -> Option<Oid> {
        Some(self.class().reltoastrelid).filter(|&oid| oid != Oid::INVALID)
    }

    pub fn toast(&self, lock: LockMode) -> Option<Self> {
        Self::open(self.toast_oid()?, lock)
    }

    /// Whether this transaction made the relation's storage.
    pub fn has_new_storage(&self) -> bool {
        // SAFETY: the relation is open, and core is not called while the reference lives.
        let entry = unsafe { &*self.0 };
        entry.rd_createSubid != 0 || compat::first_storage_subid(entry) != 0
    }

    /// Whether the current subtransaction made the storage, which TRUNCATE then empties in place.
    /// The test is core's.
    pub fn is_truncated_in_place(&self) -> bool {
        // SAFETY: the relation is open, and core is not called while the reference lives.
        let entry = unsafe { &*self.0 };
        let made_in = [entry.rd_createSubid, compat::new_storage_subid(entry)];
        made_in.contains(&xact::current_subid())
    }

    /// Whether the table and its TOAST table are known to have no blocks.
    pub fn is_empty(&self) -> bool {
        let toast_is_empty =
            || self.toast(LockMode::AccessShare).is_none_or(|toast| toast.is_empty());
        self.is_partitioned() || self.is_heap() && self.blocks() == 0 && toast_is_empty()
    }

    /// The size of a relation that has storage.
    pub fn blocks(&self) -> u32 {
        // SAFETY: the relation is open.
        unsafe { pg_sys::RelationGetNumberOfBlocksInFork(self.0, pg_sys::ForkNumber::MAIN_FORKNUM) }
    }

    /// Whether someone waits for the given lock, which this backend holds.
    pub fn has_waiters(&self, lock: LockMode) -> bool {
        // SAFETY: the relation is open.
        unsafe { pg_sys::LockHasWaitersRelation(self.0, lock as c_int) }
    }

    /// Raises core's error if a query of this backend is using the table.
    pub fn check_not_in_use(&self, by: &CStr) {
        // SAFETY: the relation is open.
        unsafe { pg_sys::CheckTableNotInUse(self.0, by.as_ptr()) }
    }
}

/// Proof that no other backend can use a relation's storage.
pub struct Exclusive<'a>(&'a Relation);

impl Exclusive<'_> {
    pub fn relation(&self) -> &Relation {
        self.0
    }

    pub fn unlock(self) {
        // SAFETY: the lock is held.
        unsafe { pg_sys::UnlockRelationOid(self.0.oid(), LockMode::AccessExclusive as c_int) }
    }
}

impl Drop for Relation {
    fn drop(&mut self) {
        // After an ERROR, the abort closes it.
        if !std::thread::panicking() {
            // SAFETY: the relation is open, and this was the only use of that reference.
            unsafe { pg_sys::relation_close(self.0, pg_sys::NoLock as c_int) }
        }
    }
}
