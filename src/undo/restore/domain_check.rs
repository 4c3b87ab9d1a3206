//! The constraints of a domain that was made again. They are new objects, and may say anything, so each
//! stored value has to pass them.

use std::cell::Cell;
use std::ffi::{c_int, c_void};

use pgrx::pg_sys::{self, Datum, Oid};

use crate::pg::utils::miscinit;

/// It must not outlive the call of the SQL function that made it.
pub struct DomainCheck {
    domain: Oid,
    runs_as: Option<Oid>,
    /// What core remembers from one value to the next, and the memory that it does so in.
    state: Cell<*mut c_void>,
    memory: pg_sys::MemoryContext,
}

impl DomainCheck {
    /// The constraints are code of `author`'s. A user who has all of that role's privileges, as a
    /// superuser does, runs them with those alone. Anyone else runs them as an INSERT would.
    pub fn new(domain: Oid, author: Oid) -> Self {
        let runs_as = miscinit::has_privileges_of(author.to_u32()).then_some(author);
        // SAFETY: reads a process-local pointer.
        let memory = unsafe { pg_sys::CurrentMemoryContext };
        Self { domain, runs_as, state: Cell::default(), memory }
    }

    /// Raises core's error for a value that fails.
    ///
    /// # Safety
    /// `value` must be one of the domain's base type.
    pub unsafe fn run(&self, value: Datum) {
        let (mut user, mut context) = (Oid::INVALID, 0);
        // SAFETY: by the caller's promise. After an error, the abort puts the user and the settings
        // back, as it does for core's own maintenance commands.
        unsafe {
            pg_sys::GetUserIdAndSecContext(&mut user, &mut context);
            let restricted = context | pg_sys::SECURITY_RESTRICTED_OPERATION as c_int;
            pg_sys::SetUserIdAndSecContext(self.runs_as.unwrap_or(user), restricted);
            let settings = pg_sys::NewGUCNestLevel();
            pg_sys::domain_check(value, false, self.domain, self.state.as_ptr(), self.memory);
            pg_sys::AtEOXact_GUC(false, settings);
            pg_sys::SetUserIdAndSecContext(user, context);
        }
    }
}
