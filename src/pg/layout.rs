//! What can be checked, as the server starts, of the layout of core that is compiled in.

use pgrx::PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED;

use super::storage::{bufmgr, lwlock};
use super::utils::elog::Report;

pub fn check() {
    if let Some(mismatch) = mismatch() {
        Report::new("lazy_drop was built for a PostgreSQL whose shared memory is laid out differently")
            .code(ERRCODE_FEATURE_NOT_SUPPORTED)
            .detail(mismatch)
            .hint("Build lazy_drop against this server's headers, or take it out of shared_preload_libraries.")
            .raise();
    }
}

fn mismatch() -> Option<String> {
    let lock = lwlock::misplaced_lock();
    lock.map(|(ours, theirs)| format!("The lock {theirs} lies where {ours} was expected."))
        .or((!bufmgr::layout_matches()).then(|| "Buffer descriptors have another size.".into()))
}
