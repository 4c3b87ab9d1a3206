//! lazy_drop: DROP and TRUNCATE that cost the same at any pool size and any table size.
//!
//! `docs/design.md` explains the whole. Comments refer to its invariants by number:
//!
//! 1. No buffer outlives its file.
//! 2. No checkpoint completes past a grave whose reaping is not on disk.
//! 3. WAL is flushed before a file is touched.
//! 4. A file number is not reused while anyone may still delete a file by it.
//! 5. When in doubt, all of a transaction's deletes are left to core.
//! 6. Nothing fails once a transaction has committed or aborted.
//! 7. Work that fits on the disk with stock fits here.
//! 8. Running out of memory is an ERROR or a fallback.
//! 9. A file that may be live is never opened for writing.

// Only `disk::threads` may start a thread. `clippy.toml` lists the ways.
#![deny(clippy::disallowed_methods)]

mod api;
mod drop;
mod events;
mod fault;
mod hooks;
mod locks;
mod monitoring;
mod orphans;
mod pg;
mod settings;
mod storage;
mod truncate;
mod undo;
mod worker;

use pgrx::PgSqlErrorCode::{
    ERRCODE_FEATURE_NOT_SUPPORTED, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
};

use crate::pg::compat;
use crate::pg::utils::elog::{self, Report, reporting};
use crate::pg::utils::{mcxt, process};

pgrx::pg_module_magic!(name, version);

#[unsafe(no_mangle)]
pub extern "C-unwind" fn _PG_init() {
    // SAFETY: core calls this directly, and this frame holds nothing that needs dropping.
    unsafe { reporting(load) }
}

fn load() -> Result<(), Report> {
    mcxt::install();
    // pg_upgrade loads each library only to see that it is there, and starts no workers.
    if process::is_binary_upgrade() {
        return Ok(());
    }
    if !process::is_preloading() {
        return Err(Report::new("lazy_drop must be loaded when the server starts")
            .code(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE)
            .hint(
                "Add \"shared_preload_libraries = 'lazy_drop'\" to postgresql.conf, keeping any \
                 libraries that are listed there already, and restart the server.",
            ));
    }
    let (major, minor) = process::server_version();
    if minor < compat::FIRST_SAFE_MINOR {
        let needed = format!("{major}.{}", compat::FIRST_SAFE_MINOR);
        return Err(Report::new(format!("lazy_drop needs PostgreSQL {needed} or later"))
            .code(ERRCODE_FEATURE_NOT_SUPPORTED)
            .detail(format!(
                "In PostgreSQL {major}.{minor} a checkpoint that waits for lazy_drop can deadlock."
            ))
            .hint("Install the latest minor release."));
    }
    elog::keep_backtraces_for_bugs();
    settings::define();
    hooks::install();
    drop::replay::install();
    truncate::tail::install();
    locks::install();
    undo::install();
    process::reserve_settings_prefix(c"lazy_drop");
    worker::register();
    Ok(())
}
