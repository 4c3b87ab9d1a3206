//! Heavyweight locks on relations and other objects of this database, and who holds them.

use std::ffi::{CStr, c_int};

use memory::TryCollect;
use pgrx::pg_sys::{self, LOCKTAG, LockTagType, Oid};

use super::proc::VirtualXid;
use crate::pg::compat;
use crate::pg::utils::mcxt::OrRaise;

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

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum LockMode {
    AccessShare = pg_sys::AccessShareLock as _,
    RowShare = pg_sys::RowShareLock as _,
    RowExclusive = pg_sys::RowExclusiveLock as _,
    ShareUpdateExclusive = pg_sys::ShareUpdateExclusiveLock as _,
    Share = pg_sys::ShareLock as _,
    ShareRowExclusive = pg_sys::ShareRowExclusiveLock as _,
    Exclusive = pg_sys::ExclusiveLock as _,
    AccessExclusive = pg_sys::AccessExclusiveLock as _,
}

impl LockMode {
    pub const ALL: [Self; 8] = [
        Self::AccessShare,
        Self::RowShare,
        Self::RowExclusive,
        Self::ShareUpdateExclusive,
        Self::Share,
        Self::ShareRowExclusive,
        Self::Exclusive,
        Self::AccessExclusive,
    ];

    pub fn from_core(mode: pg_sys::LOCKMODE) -> Option<Self> {
        Self::ALL.into_iter().find(|&known| known as c_int == mode)
    }

    /// Takes the lock if that needs no wait, and then reads invalidations.
    pub fn try_on(self, relation: Oid) -> bool {
        // SAFETY: any OID may be locked in a transaction.
        unsafe { pg_sys::ConditionalLockRelationOid(relation, self as c_int) }
    }

    pub fn release(self, relation: Oid) {
        // SAFETY: releasing a lock that is not held is only a warning.
        unsafe { pg_sys::UnlockRelationOid(relation, self as c_int) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Lock {
    pub object: Object,
    pub mode: LockMode,
}

impl Lock {
    fn exclusive_on(relation: Oid) -> Self {
        Self { object: Object::relation(relation), mode: LockMode::AccessExclusive }
    }

    /// The tag of `LockRelationOid` or `LockDatabaseObject`.
    pub fn tag(self) -> LOCKTAG {
        // SAFETY: fixed when the backend connects.
        self.tag_in(unsafe { pg_sys::MyDatabaseId })
    }

    fn tag_in(self, database: Oid) -> LOCKTAG {
        let (kind, second, third) = match self.object.as_relation() {
            Some(relation) => (LockTagType::LOCKTAG_RELATION, relation, Oid::INVALID),
            None => (LockTagType::LOCKTAG_OBJECT, self.object.catalog, self.object.id),
        };
        LOCKTAG {
            locktag_field1: database.to_u32(),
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
        let held = |mode: LockMode| unsafe { compat::lock_held_by_me(&self.tag(), mode as _) };
        held(self.mode) || self.mode != LockMode::AccessExclusive && held(LockMode::AccessExclusive)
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
    pub fn holders(self) -> Vec<VirtualXid> {
        let mut count = 0;
        // SAFETY: outside the startup process, `GetLockConflicts` returns a new array of `count`
        // ids, which is copied before it is freed.
        unsafe {
            let ids = pg_sys::GetLockConflicts(&self.tag(), self.mode as _, &mut count);
            let holders = std::slice::from_raw_parts(ids.cast::<VirtualXid>(), count as usize)
                .iter()
                .copied()
                .try_collect_vec()
                .or_raise();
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

/// Processes other transactions' invalidation messages, and returns a number that changes if there were
/// any, as `RangeVarGetRelidExtended` does after it has waited.
pub fn accept_invalidations() -> u64 {
    // SAFETY: the caller is in a transaction, and the counter is process-local.
    unsafe {
        pg_sys::AcceptInvalidationMessages();
        pg_sys::SharedInvalidMessageCounter
    }
}

pub fn holds_exclusively(relation: Oid) -> bool {
    Lock::exclusive_on(relation).is_held()
}

pub fn is_locked_by_others(relation: Oid) -> bool {
    !Lock::exclusive_on(relation).holders().is_empty()
}

/// For the startup process, which holds the locks of all databases.
pub fn holds_exclusively_in(database: Oid, relation: Oid) -> bool {
    let tag = Lock::exclusive_on(relation).tag_in(database);
    // SAFETY: core only reads the tag.
    unsafe { compat::lock_held_by_me(&tag, LockMode::AccessExclusive as _) }
}
