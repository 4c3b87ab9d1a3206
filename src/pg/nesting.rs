//! What surrounds the running SQL function, and a subtransaction of its own.

use pgrx::pg_sys;

/// Whether a DO block, function, procedure or trigger is running this statement.
///
/// Every language, SQL included, has an entry on `error_context_stack` while its code runs. A
/// client's own statement has at most that of `exec_bind_message` or `exec_execute_message`.
pub fn is_inside_function() -> bool {
    unsafe extern "C" {
        fn ParamsErrorCallback(argument: *mut std::ffi::c_void);
    }
    // SAFETY: the entries lie in frames that are running, and are only read.
    let mut entries = unsafe {
        std::iter::successors(pg_sys::error_context_stack.as_ref(), |entry| entry.previous.as_ref())
    };
    let of_parameters = ParamsErrorCallback as *const ();
    entries.any(|entry| entry.callback.is_some_and(|call| call as *const () != of_parameters))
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
        unsafe {
            if !self.committed {
                pg_sys::RollbackAndReleaseCurrentSubTransaction();
            }
            pg_sys::CurrentMemoryContext = self.memory;
            pg_sys::CurrentResourceOwner = self.owner;
        }
    }
}
