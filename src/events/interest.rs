//! Whether the running transaction is of interest to any feature.
//!
//! Most only read and write rows, and should cost what they do in stock. A feature keeps something for
//! a transaction only after an event, or in one of our SQL functions. Until either has happened, the
//! hooks leave out the events of function calls, of BEGIN and COMMIT, and of the commit itself.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static IS_OF_INTEREST: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub fn set(is_of_interest: bool) {
    IS_OF_INTEREST.store(is_of_interest, Relaxed);
}

#[inline(always)]
pub fn exists() -> bool {
    IS_OF_INTEREST.load(Relaxed)
}
