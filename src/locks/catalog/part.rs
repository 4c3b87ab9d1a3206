//! Finding a table's triggers, rules and policies by name.

use std::ffi::{CStr, c_char};

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{ObjectType, Oid};

use crate::pg::catalog::indexing::{PG_POLICY, PG_REWRITE, PG_TRIGGER};
use crate::pg::storage::lmgr::Object;

unsafe extern "C-unwind" {
    fn get_trigger_oid(table: Oid, name: *const c_char, missing_ok: bool) -> Oid;
    fn get_rewrite_oid(table: Oid, name: *const c_char, missing_ok: bool) -> Oid;
    fn get_relation_policy_oid(table: Oid, name: *const c_char, missing_ok: bool) -> Oid;
}

pub const KINDS: [ObjectType::Type; 3] =
    [ObjectType::OBJECT_TRIGGER, ObjectType::OBJECT_RULE, ObjectType::OBJECT_POLICY];

pub fn find(kind: ObjectType::Type, table: Oid, name: &CStr) -> Option<Object> {
    let name = name.as_ptr();
    // SAFETY: look-ups by C string, in a transaction. None of them opens the table.
    let (catalog, id) = unsafe {
        pg_guard_ffi_boundary(|| match kind {
            ObjectType::OBJECT_TRIGGER => (PG_TRIGGER, get_trigger_oid(table, name, true)),
            ObjectType::OBJECT_RULE => (PG_REWRITE, get_rewrite_oid(table, name, true)),
            _ => (PG_POLICY, get_relation_policy_oid(table, name, true)),
        })
    };
    (id != Oid::INVALID).then_some(Object { catalog, id })
}
