//! This process and its server: what they are, clocks and sleep.

use std::ffi::{CStr, c_int};
use std::time::Duration;

use pgrx::pg_sys;

use crate::pg::compat;

unsafe extern "C-unwind" {
    fn PostmasterIsAliveInternal() -> bool;
}

/// Time on a clock that never jumps and that all of the server's processes share.
pub fn now() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: only fills in the struct. rustix would look for the vDSO by itself, and crash under
    // valgrind.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The wall clock, as a `timestamptz`.
pub fn timestamp() -> i64 {
    // SAFETY: only reads the clock.
    unsafe { pg_sys::GetCurrentTimestamp() }
}

/// When the postmaster started, in seconds since 1970.
pub fn server_start_time() -> i64 {
    // SAFETY: set before any child is forked, and only converted here.
    unsafe { pg_sys::timestamptz_to_time_t(pg_sys::PgStartTime) }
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

pub fn check_for_interrupts() {
    pg_sys::check_for_interrupts!();
}

/// For the postmaster: runs `callback` once its children are gone, at a shutdown and after a crash.
pub fn on_end_of_shared_memory(callback: fn()) {
    unsafe extern "C-unwind" fn call(_code: c_int, callback: pg_sys::Datum) {
        // SAFETY: the datum was made from a `fn()`, and `shmem_exit` calls this directly.
        unsafe {
            crate::pg::utils::elog::guarded(std::mem::transmute::<usize, fn()>(callback.value()))
        }
    }
    // SAFETY: `call` expects exactly this argument. A child forgets it, in `on_exit_reset`.
    unsafe { pg_sys::on_shmem_exit(Some(call), (callback as usize).into()) }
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
