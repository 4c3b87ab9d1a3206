//! The life of a background worker: its start, its signals and its exit.

use std::ffi::{CStr, c_int};
use std::ptr::null;

use pgrx::pg_sys;

use crate::pg::compat;
use crate::pg::storage::{fake_recovery, lwlock};
use crate::pg::utils::process;

unsafe extern "C-unwind" {
    fn SignalHandlerForConfigReload(signal: c_int);
    fn SignalHandlerForShutdownRequest(signal: c_int);
}

pub fn is_our_worker() -> bool {
    // SAFETY: a background worker's entry is set before its code runs, and names it by a C string.
    unsafe {
        let entry = pg_sys::MyBgworkerEntry.as_ref();
        entry.is_some_and(|entry| CStr::from_ptr(entry.bgw_library_name.as_ptr()) == c"lazy_drop")
    }
}

/// The postmaster writes its status into its lock file before it tells its children to stop.
pub fn server_is_stopping() -> bool {
    let lock_file = std::fs::read("postmaster.pid").unwrap_or_default();
    lock_file.split(|&byte| byte == b'\n').nth(7).is_some_and(|line| line.starts_with(b"stopping"))
}

/// Makes a new background worker a backend with no database, whose signals only set flags.
/// pgrx's handlers would leave SIGINT to cancel a query, and keep core's flags unset.
pub fn start_as_worker() {
    /// The worker runs no query that could be cancelled.
    extern "C-unwind" fn ignore(_signal: c_int) {}
    // SAFETY: the usual start of a worker, while its signals are still blocked.
    unsafe {
        compat::pqsignal(pg_sys::SIGHUP as c_int, Some(SignalHandlerForConfigReload));
        compat::pqsignal(pg_sys::SIGTERM as c_int, Some(SignalHandlerForShutdownRequest));
        compat::pqsignal(pg_sys::SIGINT as c_int, Some(ignore));
        pg_sys::BackgroundWorkerUnblockSignals();
        pg_sys::BackgroundWorkerInitializeConnection(null(), null(), 0);
    }
}

/// Acts on the worker's signals. It exits with code 1, since after 0 it is never restarted.
pub fn obey_signals() {
    process::check_for_interrupts();
    // SAFETY: exits and reloads as any worker does. A signal handler sets the flag, hence volatile.
    unsafe {
        if was_asked_to_stop() {
            pg_sys::proc_exit(1);
        }
        if (&raw const pg_sys::ConfigReloadPending).read_volatile() != 0 {
            (&raw mut pg_sys::ConfigReloadPending).write_volatile(0);
            pg_sys::ProcessConfigFile(pg_sys::GucContext::PGC_SIGHUP);
        }
    }
}

pub fn was_asked_to_stop() -> bool {
    // SAFETY: the flag is set by this process's signal handler, hence the volatile read.
    unsafe { (&raw const pg_sys::ShutdownRequestPending).read_volatile() != 0 }
}

/// Runs `callback` as this process exits, before callbacks registered earlier, and while it still
/// has its place in shared memory. An ERROR in it goes on to the next callback.
pub fn on_exit(callback: fn()) {
    unsafe extern "C-unwind" fn call(_code: c_int, callback: pg_sys::Datum) {
        // SAFETY: `on_exit` made the datum from a `fn()`. After a FATAL no guard was dropped, so
        // the locks and the `FakeRecovery` of the frames that were abandoned are given up here.
        unsafe {
            crate::pg::utils::elog::guarded(|| {
                fake_recovery::force_end();
                lwlock::release_all();
                std::mem::transmute::<usize, fn()>(callback.value())();
            });
        }
    }
    // SAFETY: `call` expects exactly this argument.
    unsafe { pg_sys::before_shmem_exit(Some(call), (callback as usize).into()) }
}

/// Shows `activity` in the `query` column of pg_stat_activity.
pub fn show_activity(activity: &CStr, busy: bool) {
    use pg_sys::BackendState::{STATE_IDLE, STATE_RUNNING};
    // SAFETY: the process has a status entry, and core copies the string.
    unsafe {
        pg_sys::SetCurrentStatementStartTimestamp();
        pg_sys::pgstat_report_activity(
            if busy { STATE_RUNNING } else { STATE_IDLE },
            activity.as_ptr(),
        );
    }
}
