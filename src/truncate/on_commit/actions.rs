//! Core's list of ON COMMIT actions.

use pgrx::pg_sys::{self, Oid};

/// Puts a table first on core's list of those to truncate at commit. An abort takes it off again.
pub fn list_for_truncation(table: Oid) {
    // SAFETY: only adds to a process-local list.
    unsafe {
        pg_sys::register_on_commit_action(table, pg_sys::OnCommitAction::ONCOMMIT_DELETE_ROWS)
    }
}

/// Takes a table's first entry off that list, unless the transaction aborts.
pub fn unlist(table: Oid) {
    // SAFETY: only marks an entry of a process-local list.
    unsafe { pg_sys::remove_on_commit_action(table) }
}
