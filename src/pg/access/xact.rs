//! The state of the current transaction, and subtransactions of our own.

use std::ffi::CStr;

use pgrx::pg_sys;

use crate::pg::utils::elog;

pub type SubId = pg_sys::SubTransactionId;

// Every transaction calls these. They raise no error, and so are spared the cost of pgrx's guard.
unsafe extern "C" {
    fn GetCurrentSubTransactionId() -> SubId;
    fn GetCurrentTransactionIdIfAny() -> pg_sys::TransactionId;
    fn IsTransactionState() -> bool;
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
    unsafe { IsTransactionState() }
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

/// The subtransaction in which the running portal runs, if it was made outside that one.
#[inline(always)]
pub fn subtransaction_running_older_portal() -> Option<SubId> {
    // SAFETY: a process-local pointer, to a portal that lives while it is the active one.
    let portal = unsafe { pg_sys::ActivePortal.as_ref() }?;
    (portal.activeSubid > portal.createSubid).then_some(portal.activeSubid)
}

/// Whether any cursor is open and could still be fetched from.
pub fn has_ready_portals() -> bool {
    // SAFETY: reads a process-local table.
    !unsafe { pg_sys::ThereAreNoReadyPortals() }
}

/// The id of the top transaction, or 0 if it has none.
pub fn full_xid() -> u64 {
    // SAFETY: reads a process-local variable.
    unsafe { pg_sys::GetTopFullTransactionIdIfAny() }.value
}

/// Raises core's error in a read-only transaction, which a standby's all are, or in a parallel query.
pub fn require_writing(command: &CStr) {
    // SAFETY: core only reads the string.
    unsafe {
        pg_sys::PreventCommandIfReadOnly(command.as_ptr());
        pg_sys::PreventCommandIfParallelMode(command.as_ptr());
    }
}

/// A subtransaction, which is rolled back unless it is committed. Its end, and nothing else, clears
/// up after a wait that was cut short, and tells a standby to let go of the locks taken in it.
pub struct Subtransaction {
    memory: pg_sys::MemoryContext,
    owner: pg_sys::ResourceOwner,
    committed: bool,
}

impl Subtransaction {
    pub fn begin() -> Self {
        // SAFETY: the caller is in a transaction. `drop` puts back what core changes here.
        unsafe {
            let (memory, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
            pg_sys::BeginInternalSubTransaction(std::ptr::null());
            pg_sys::CurrentMemoryContext = memory;
            Self { memory, owner, committed: false }
        }
    }

    /// Hands its locks to the transaction around it.
    pub fn commit(mut self) {
        // SAFETY: this is the current subtransaction.
        unsafe { pg_sys::ReleaseCurrentSubTransaction() };
        self.committed = true;
    }
}

impl Drop for Subtransaction {
    fn drop(&mut self) {
        // SAFETY: the sequence of PL/pgSQL's `exec_stmt_block`. pgrx has flushed any ERROR that is
        // being unwound.
        let roll_back = || unsafe { pg_sys::RollbackAndReleaseCurrentSubTransaction() };
        if !self.committed && std::thread::panicking() {
            // A second error must not leave this function, or Rust would abort the process. The first
            // goes on to core, whose own abort ends the subtransaction.
            _ = elog::contain(roll_back);
        } else if !self.committed {
            roll_back();
        }
        // SAFETY: both outlive the subtransaction.
        unsafe {
            pg_sys::CurrentMemoryContext = self.memory;
            pg_sys::CurrentResourceOwner = self.owner;
        }
    }
}
