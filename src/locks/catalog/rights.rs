//! The rights that core checks before it locks a relation. Its own checks raise an error if the
//! object has just been dropped.

use std::ffi::c_int;

use pgrx::pg_sys::{self, AclMode, Oid};

use crate::locks::compat;
use crate::pg::catalog::pg_class::Class;

pub fn current_user() -> Oid {
    // SAFETY: the caller is in a transaction.
    unsafe { pg_sys::GetUserId() }
}

fn acts_as(owner: Oid) -> bool {
    // SAFETY: the caller is in a transaction.
    unsafe { pg_sys::has_privs_of_role(current_user(), owner) }
}

pub fn owns(class: &Class) -> bool {
    acts_as(class.row().relowner)
}

pub fn owns_schema(schema: Oid) -> bool {
    // SAFETY: the caller is in a transaction, and the row is read before its release.
    let owner = unsafe {
        let cache = pg_sys::SysCacheIdentifier::NAMESPACEOID as c_int;
        let Some(row) = pg_sys::SearchSysCache1(cache, schema.into()).as_mut() else {
            return false;
        };
        let owner = (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_namespace>(row)).nspowner;
        pg_sys::ReleaseSysCache(row);
        owner
    };
    acts_as(owner)
}

/// Whether `role` has at least one of `rights` on the relation.
pub fn has_any(role: Oid, class: &Class, rights: AclMode) -> bool {
    let mut is_gone = false;
    // SAFETY: the caller is in a transaction.
    let result = unsafe { pg_sys::pg_class_aclcheck_ext(class.id(), role, rights, &mut is_gone) };
    result == pg_sys::AclResult::ACLCHECK_OK
}

/// The right to REFRESH, REINDEX and CLUSTER.
pub fn may_maintain(table: &Class) -> bool {
    match compat::ACL_MAINTAIN {
        Some(right) => has_any(current_user(), table, right),
        None => owns(table),
    }
}
