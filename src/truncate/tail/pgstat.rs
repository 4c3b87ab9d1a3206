//! Keeping a table due for autovacuum while its tail is being truncated.
//!
//! Core reports a VACUUM to the cumulative statistics only after the truncation. One that is cancelled
//! there leaves `n_dead_tup` as it was, and so autovacuum comes back. Our truncation runs after core's
//! report. So we first count those dead tuples again, in this backend's pending statistics, and take
//! them back when the truncation has ended normally. Pending counts are flushed only between
//! transactions, so nobody sees them unless an ERROR or a FATAL comes in between.

use std::ffi::c_int;

use pgrx::pg_sys::{self, Oid};

use crate::pg::access::relation::Relation;

/// The table's `n_dead_tup` at this moment.
pub fn dead_tuples(table: Oid) -> i64 {
    // SAFETY: the caller is in a transaction, whose abort also ends the nest level. The function takes
    // an OID, and returns a bigint that is never NULL.
    unsafe {
        // With any other value the figure would be cached, or come with those of all other tables.
        let nest_level = pg_sys::NewGUCNestLevel();
        pg_sys::set_config_option(
            c"stats_fetch_consistency".as_ptr(),
            c"none".as_ptr(),
            pg_sys::GucContext::PGC_USERSET,
            pg_sys::GucSource::PGC_S_SESSION,
            pg_sys::GucAction::GUC_ACTION_SAVE,
            true,
            0,
            false,
        );
        let count =
            pgrx::direct_function_call(pg_sys::pg_stat_get_dead_tuples, &[Some(table.into())]);
        pg_sys::AtEOXact_GUC(true, nest_level);
        count.unwrap_or(0)
    }
}

/// Dead tuples that stay counted unless [`Self::take_back`] is called.
#[must_use]
pub struct Recounted(c_int);

impl Recounted {
    /// Brings `n_dead_tup` back to what it was before core's part of the VACUUM.
    pub fn new(table: &Relation, dead_before: i64) -> Self {
        let removed = (dead_before - dead_tuples(table.oid())).clamp(0, c_int::MAX.into()) as c_int;
        // SAFETY: the relation is open. Core subtracts the number that it is given.
        unsafe { pg_sys::pgstat_update_heap_dead_tuples(table.0, -removed) };
        Self(removed)
    }

    pub fn take_back(self, table: &Relation) {
        // SAFETY: the relation is open.
        unsafe { pg_sys::pgstat_update_heap_dead_tuples(table.0, self.0) }
    }
}
