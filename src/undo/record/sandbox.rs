//! Reading definitions in the middle of a DROP, which must not fail, wait or change because of it.

use std::panic::AssertUnwindSafe;

use pgrx::pg_sys::{self, panic::CaughtError};
use pgrx::{PgSqlErrorCode, PgTryBuilder};

use super::settings::{self, Setting};
use crate::events::statements;
use crate::fault;
use crate::pg::access::xact::Subtransaction;
use crate::pg::utils::local::Local;
use crate::pg::utils::process;

static IS_RUNNING: Local<bool> = Local::new(false);

/// The end of its subtransaction is nothing to the features: it has changed nothing.
#[inline(always)]
pub fn is_running() -> bool {
    IS_RUNNING.with(|is_running| *is_running)
}

/// Runs `body` in a subtransaction that is rolled back, and with it all locks, settings and memory.
/// Returns the message of its error. Only a cancel goes on to the statement, for which it was meant.
pub fn run<T>(body: impl FnOnce() -> T) -> Result<T, String> {
    // Core does not expect a subtransaction to be rolled back once COMMIT has begun.
    if statements::is_ending_block() {
        return Err("its transaction was ending".into());
    }
    // SAFETY: reads process-local variables, which raising an ERROR clears.
    let held = unsafe { (pg_sys::InterruptHoldoffCount, pg_sys::QueryCancelHoldoffCount) };
    IS_RUNNING.with(|is_running| *is_running = true);
    PgTryBuilder::new(AssertUnwindSafe(|| Ok(in_subtransaction(body))))
        .catch_others(|error| {
            let (CaughtError::PostgresError(report)
            | CaughtError::ErrorReport(report)
            | CaughtError::RustPanic { ereport: report, .. }) = &error;
            if report.sql_error_code() == PgSqlErrorCode::ERRCODE_QUERY_CANCELED {
                error.rethrow();
            }
            // SAFETY: puts back what the caller had.
            unsafe { (pg_sys::InterruptHoldoffCount, pg_sys::QueryCancelHoldoffCount) = held };
            Err(report.message().to_owned())
        })
        .finally(|| IS_RUNNING.with(|is_running| *is_running = false))
        .execute()
}

fn in_subtransaction<T>(body: impl FnOnce() -> T) -> T {
    let _rolled_back = Subtransaction::begin();
    // SAFETY: the subtransaction's end switches back, and pops the snapshot. Core reads a view's rule
    // by the active snapshot, and the statement's own may be older than its locks.
    unsafe {
        pg_sys::CurrentMemoryContext = pg_sys::CurTransactionContext;
        pg_sys::PushActiveSnapshot(pg_sys::GetLatestSnapshot());
    }
    // Deparsing locks the relations and composite types that a text names, which the DROP does not.
    settings::pin(&[Setting(c"lock_timeout", c"1")]);
    fault::point("undo_recording");
    let result = body();
    // A timeout that came just as its lock was granted must not hit the DROP.
    process::check_for_interrupts();
    result
}
