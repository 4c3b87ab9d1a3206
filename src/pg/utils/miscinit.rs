//! This backend's user and database.

use std::ffi::c_int;

use pgrx::pg_sys;

use crate::pg::catalog::name::Name;
use crate::pg::compat;

pub fn database() -> u32 {
    // SAFETY: fixed when the backend connects.
    unsafe { pg_sys::MyDatabaseId }.to_u32()
}

pub fn is_valid_text(bytes: &[u8]) -> bool {
    // SAFETY: core reads the given bytes, and is told to raise no error.
    unsafe { pg_sys::pg_verifymbstr(bytes.as_ptr().cast(), bytes.len() as c_int, true) }
}

/// The role of SET ROLE or of the login, whichever function is running.
pub fn outer_user() -> u32 {
    // SAFETY: reads a process-local variable, which is set in any process that runs transactions.
    unsafe { pg_sys::GetOuterUserId() }.to_u32()
}

/// None if there is no such role.
pub fn role_name(role: u32) -> Option<Name> {
    // SAFETY: core returns a new C string or null; it is copied before it is freed.
    unsafe { Name::take(pg_sys::GetUserNameFromId(role.into(), true)) }
}

pub fn is_superuser() -> bool {
    // SAFETY: the caller is in a transaction.
    unsafe { pg_sys::superuser() }
}

/// The test that core makes of an object's owner.
pub fn has_privileges_of(role: u32) -> bool {
    // SAFETY: the caller is in a transaction.
    unsafe { pg_sys::has_privs_of_role(pg_sys::GetUserId(), role.into()) }
}

/// False for a schema that is gone, on which core's check would raise an error.
pub fn may_use_schema(role: pg_sys::Oid, schema: pg_sys::Oid) -> bool {
    // SAFETY: the caller is in a transaction.
    unsafe { !pg_sys::get_namespace_name(schema).is_null() && compat::may_use_schema(role, schema) }
}
