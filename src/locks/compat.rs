//! What differs between PostgreSQL's versions, for this feature alone.

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, AclMode, AlterTableType, Oid, PGPROC};

use crate::pg::storage::lmgr::LockMode;

/// From 17 on, REFRESH, REINDEX and CLUSTER take this right. Before, they take ownership.
pub const ACL_MAINTAIN: Option<AclMode> = cfg_select! {
    any(feature = "pg15", feature = "pg16") => { None }
    _ => { Some(pg_sys::ACL_MAINTAIN as AclMode) }
};

pub const AT_SET_EXPRESSION: Option<AlterTableType::Type> = cfg_select! {
    any(feature = "pg15", feature = "pg16") => { None }
    _ => { Some(AlterTableType::AT_SetExpression) }
};

/// From 18 on, ADD CONSTRAINT begins by locking all descendants, whatever the constraint.
pub const ADD_CONSTRAINT_LOCKS_DESCENDANTS: bool =
    !cfg!(any(feature = "pg15", feature = "pg16", feature = "pg17"));

/// The rights of which `LockTableAclCheck` wants one.
pub fn rights_to_lock(mode: LockMode) -> AclMode {
    let to_write = pg_sys::ACL_UPDATE | pg_sys::ACL_DELETE | pg_sys::ACL_TRUNCATE;
    let rights = match mode {
        LockMode::AccessShare if cfg!(feature = "pg15") => pg_sys::ACL_SELECT,
        LockMode::RowShare if cfg!(feature = "pg15") => to_write,
        LockMode::AccessShare => to_write | pg_sys::ACL_INSERT | pg_sys::ACL_SELECT,
        LockMode::RowShare | LockMode::RowExclusive => to_write | pg_sys::ACL_INSERT,
        _ => to_write,
    };
    rights as AclMode | ACL_MAINTAIN.unwrap_or(0)
}

pub fn may_create_in_schema(schema: Oid) -> bool {
    let right = pg_sys::ACL_CREATE as AclMode;
    // SAFETY: the caller is in a transaction.
    let result = unsafe {
        let user = pg_sys::GetUserId();
        cfg_select! {
            feature = "pg15" => { pg_sys::pg_namespace_aclcheck(schema, user, right) }
            _ => { pg_sys::object_aclcheck(pg_sys::NamespaceRelationId, schema, user, right) }
        }
    };
    result == pg_sys::AclResult::ACLCHECK_OK
}

/// Where a process keeps its fast-path locks. Each group has a word of mode bits, and 16 relations.
pub struct FastPath {
    pub groups: usize,
    pub bits: *const u64,
    pub relations: *const Oid,
}

/// # Safety
/// `process` must be a PGPROC.
pub unsafe fn fast_path(process: *mut PGPROC) -> FastPath {
    // SAFETY: by the caller's promise. The pointers of 18 are set once, at the server's start.
    unsafe {
        cfg_select! {
            feature = "pg18" => {
                FastPath {
                    groups: pg_sys::FastPathLockGroupsPerBackend as usize,
                    bits: (*process).fpLockBits,
                    relations: (*process).fpRelId,
                }
            }
            _ => {
                FastPath {
                    groups: 1,
                    bits: &raw const (*process).fpLockBits,
                    relations: (&raw const (*process).fpRelId).cast(),
                }
            }
        }
    }
}

/// Reloads the configuration, absorbs barriers, and exits at a shutdown.
pub fn handle_startup_interrupts() {
    unsafe extern "C-unwind" {
        #[cfg_attr(feature = "pg18", link_name = "ProcessStartupProcInterrupts")]
        fn HandleStartupProcInterrupts();
    }
    // SAFETY: only the startup process calls this, before it has begun to apply a record.
    unsafe { pg_guard_ffi_boundary(|| HandleStartupProcInterrupts()) }
}

/// `Anum_pg_constraint_confrelid`. 18 has one more column before it.
pub const CONFRELID: i16 = if cfg!(feature = "pg18") { 13 } else { 12 };
