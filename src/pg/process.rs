//! This process and its server: what they are, clocks, signals and sleep.

use std::ffi::{CStr, c_int};
use std::ptr::null;
use std::time::Duration;

use pgrx::pg_sys;
use rustix::time::{ClockId, clock_gettime};

use super::{compat, fake_recovery};

unsafe extern "C-unwind" {
    fn PostmasterIsAliveInternal() -> bool;
    fn SignalHandlerForConfigReload(signal: c_int);
    fn SignalHandlerForShutdownRequest(signal: c_int);
}

/// Time on a clock that never jumps and that all of the server's processes share.
pub fn now() -> Duration {
    let time = clock_gettime(ClockId::Monotonic);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The wall clock, as a `timestamptz`.
pub fn timestamp() -> i64 {
    // SAFETY: only reads the clock.
    unsafe { pg_sys::GetCurrentTimestamp() }
}

pub fn pid() -> i32 {
    // SAFETY: set once, as the process starts.
    unsafe { pg_sys::MyProcPid }
}

pub fn is_preloading() -> bool {
    // SAFETY: reads a process-local flag.
    unsafe { pg_sys::process_shared_preload_libraries_in_progress }
}

pub fn is_binary_upgrade() -> bool {
    // SAFETY: reads a process-local flag.
    unsafe { pg_sys::IsBinaryUpgrade }
}

/// False in single-user mode and in a process that is on its way out, as at a shutdown.
pub fn expects_a_worker() -> bool {
    // SAFETY: reads process-local flags.
    unsafe { pg_sys::IsUnderPostmaster && !pg_sys::proc_exit_inprogress }
}

pub fn is_client_backend() -> bool {
    // SAFETY: set once, as the process starts.
    unsafe { pg_sys::MyBackendType == pg_sys::BackendType::B_BACKEND }
}

pub fn is_logical_replication_worker() -> bool {
    unsafe extern "C" {
        fn IsLogicalWorker() -> bool;
    }
    // SAFETY: tests a process-local pointer.
    unsafe { IsLogicalWorker() }
}

pub fn is_our_worker() -> bool {
    // SAFETY: a background worker's entry is set before its code runs, and names it by a C string.
    unsafe {
        let entry = pg_sys::MyBgworkerEntry.as_ref();
        entry.is_some_and(|entry| CStr::from_ptr(entry.bgw_library_name.as_ptr()) == c"lazy_drop")
    }
}

pub fn max_backends() -> usize {
    // SAFETY: fixed before shared memory is requested.
    unsafe { pg_sys::MaxBackends as usize }
}

/// The major and minor version of the running server, which may not be the one built against.
pub fn server_version() -> (u32, u32) {
    // SAFETY: the setting always exists, and its text is parsed before core reuses the buffer.
    let text = unsafe {
        CStr::from_ptr(pg_sys::GetConfigOption(c"server_version_num".as_ptr(), false, false))
    };
    let number: u32 = text.to_string_lossy().parse().expect("server_version_num is a number");
    (number / 10000, number % 10000)
}

pub fn reserve_settings_prefix(prefix: &CStr) {
    // SAFETY: core copies the string.
    unsafe { pg_sys::MarkGUCPrefixReserved(prefix.as_ptr()) }
}

pub fn postmaster_is_alive() -> bool {
    // SAFETY: reads a pipe that every child of the postmaster has.
    unsafe {
        !pg_sys::IsUnderPostmaster
            || pg_sys::ffi::pg_guard_ffi_boundary(|| PostmasterIsAliveInternal())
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
    check_for_interrupts();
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

pub fn check_for_interrupts() {
    pg_sys::check_for_interrupts!();
}

/// Runs `callback` as this process exits, before callbacks registered earlier, and while it still
/// has its place in shared memory. An ERROR in it goes on to the next callback.
pub fn on_exit(callback: fn()) {
    unsafe extern "C-unwind" fn call(_code: c_int, callback: pg_sys::Datum) {
        // SAFETY: `on_exit` made the datum from a `fn()`. After a FATAL no guard was dropped, so
        // the locks and the `FakeRecovery` of the frames that were abandoned are given up here.
        unsafe {
            super::report::guarded(|| {
                fake_recovery::force_end();
                pg_sys::LWLockReleaseAll();
                std::mem::transmute::<usize, fn()>(callback.value())();
            });
        }
    }
    // SAFETY: `call` expects exactly this argument.
    unsafe { pg_sys::before_shmem_exit(Some(call), (callback as usize).into()) }
}

/// For the postmaster: runs `callback` once its children are gone, at a shutdown and after a crash.
pub fn on_end_of_shared_memory(callback: fn()) {
    unsafe extern "C-unwind" fn call(_code: c_int, callback: pg_sys::Datum) {
        // SAFETY: the datum was made from a `fn()`, and `shmem_exit` calls this directly.
        unsafe { super::report::guarded(std::mem::transmute::<usize, fn()>(callback.value())) }
    }
    // SAFETY: `call` expects exactly this argument. A child forgets it, in `on_exit_reset`.
    unsafe { pg_sys::on_shmem_exit(Some(call), (callback as usize).into()) }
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

/// Sleeps until this process is woken or `timeout` has passed. Exits if the postmaster dies.
pub fn sleep(timeout: Option<Duration>, wait_event: &CStr) {
    let timed = if timeout.is_some() { pg_sys::WL_TIMEOUT } else { 0 };
    let events = pg_sys::WL_LATCH_SET | pg_sys::WL_EXIT_ON_PM_DEATH | timed;
    let milliseconds = timeout.map_or(-1, |timeout| timeout.as_micros().div_ceil(1000) as _);
    // SAFETY: waits on this process's own latch.
    unsafe {
        pg_sys::WaitLatch(
            pg_sys::MyLatch,
            events as c_int,
            milliseconds,
            compat::wait_event(wait_event),
        );
        pg_sys::ResetLatch(pg_sys::MyLatch);
    }
}
