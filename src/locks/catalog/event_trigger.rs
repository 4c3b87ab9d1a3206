//! Event triggers that run before a statement.

use std::ffi::{CStr, c_int};

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Node, Oid};

use crate::pg::utils::list::cells;

#[repr(C)]
struct EventTriggerCacheItem {
    function: Oid,
    enabled: u8,
    tags: *mut pg_sys::Bitmapset,
}

/// Its place in core's `EventTriggerEvent`.
const DDL_COMMAND_START: c_int = 0;

unsafe extern "C-unwind" {
    fn EventCacheLookup(event: c_int) -> *mut pg_sys::List;
}

/// Whether `EventTriggerDDLCommandStart` would call a function for this statement.
///
/// # Safety
/// `node` must be a utility statement's parse tree.
pub unsafe fn fires_at_start(node: *mut Node) -> bool {
    // SAFETY: the cache's list is read before anything can invalidate it, and so is the setting's
    // text, which is null before 17.
    unsafe {
        let tag = pg_sys::CreateCommandTag(node);
        if !pg_sys::command_tag_event_trigger_ok(tag) {
            return false;
        }
        let triggers = pg_guard_ffi_boundary(|| EventCacheLookup(DDL_COMMAND_START));
        let not_firing = match pg_sys::SessionReplicationRole as u32 {
            pg_sys::SESSION_REPLICATION_ROLE_REPLICA => pg_sys::TRIGGER_FIRES_ON_ORIGIN,
            _ => pg_sys::TRIGGER_FIRES_ON_REPLICA,
        };
        let matches = cells(triggers).iter().any(|cell| {
            let trigger = &*cell.ptr_value.cast::<EventTriggerCacheItem>();
            trigger.enabled != not_firing
                && (trigger.tags.is_null() || pg_sys::bms_is_member(tag as _, trigger.tags))
        });
        if !matches {
            return false;
        }
        let switch = pg_sys::GetConfigOption(c"event_triggers".as_ptr(), true, false);
        switch.is_null() || CStr::from_ptr(switch) != c"off"
    }
}
