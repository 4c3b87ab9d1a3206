//! The state of the current transaction, and core's list of ON COMMIT actions.

use pgrx::pg_sys::{self, Oid};

pub type SubId = pg_sys::SubTransactionId;

// Every transaction calls these. They raise no error, and so are spared the cost of pgrx's guard.
unsafe extern "C" {
    fn GetCurrentSubTransactionId() -> SubId;
    fn GetCurrentTransactionIdIfAny() -> pg_sys::TransactionId;
}

pub fn current_subid() -> SubId {
    // SAFETY: reads process-local state, which exists outside a transaction too.
    unsafe { GetCurrentSubTransactionId() }
}

/// Whether the current (sub)transaction has an id, without which its abort writes no record.
pub fn has_xid() -> bool {
    // SAFETY: reads process-local state.
    unsafe { GetCurrentTransactionIdIfAny() != pg_sys::InvalidTransactionId }
}

pub fn assign_xid() {
    // SAFETY: the caller is in a transaction.
    unsafe { pg_sys::GetCurrentTransactionId() };
}

pub fn can_be_prepared() -> bool {
    unsafe extern "C" {
        static max_prepared_xacts: std::ffi::c_int;
    }
    // SAFETY: reads a setting.
    unsafe { max_prepared_xacts > 0 }
}

pub fn is_block() -> bool {
    // SAFETY: reads process-local state.
    unsafe { pg_sys::IsTransactionBlock() || pg_sys::IsSubTransaction() }
}

pub fn is_in_progress() -> bool {
    // SAFETY: reads process-local state.
    unsafe { pg_sys::IsTransactionState() }
}

/// Keeps this transaction's commit from waiting for a synchronous standby.
pub fn commit_locally() {
    // SAFETY: the same call as that of SET LOCAL, with constant strings.
    unsafe {
        pg_sys::set_config_option(
            c"synchronous_commit".as_ptr(),
            c"local".as_ptr(),
            pg_sys::GucContext::PGC_USERSET,
            pg_sys::GucSource::PGC_S_SESSION,
            pg_sys::GucAction::GUC_ACTION_LOCAL,
            true,
            0,
            false,
        )
    };
}

pub fn is_read_only() -> bool {
    // SAFETY: reads a setting.
    unsafe { pg_sys::XactReadOnly }
}

/// Whether the transaction has made, opened or dropped any temporary object.
pub fn touched_temp_objects() -> bool {
    // SAFETY: reads a process-local variable.
    unsafe { pg_sys::MyXactFlags as u32 & pg_sys::XACT_FLAGS_ACCESSEDTEMPNAMESPACE != 0 }
}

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

/// The subtransaction in which the running portal runs, if it was made outside that one.
#[inline(always)]
pub fn borrower_of_portal() -> Option<SubId> {
    // SAFETY: a process-local pointer, to a portal that lives while it is the active one.
    let portal = unsafe { pg_sys::ActivePortal.as_ref() }?;
    (portal.activeSubid > portal.createSubid).then_some(portal.activeSubid)
}

/// Whether any cursor could be run on.
pub fn has_ready_portals() -> bool {
    // SAFETY: reads a process-local table.
    !unsafe { pg_sys::ThereAreNoReadyPortals() }
}
