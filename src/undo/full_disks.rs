//! The file systems on which a write has lately failed with ENOSPC or EDQUOT. Only such a failure on
//! its own file system may cost a kept table.
//!
//! Core's report has no field for the file, but nearly every such message names it, in any language.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pgrx::pg_sys::ErrorData;

use super::pins;
use crate::events::event::Event;
use crate::pg::storage::shmem::Region;
use crate::pg::utils::process;

const FULL_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Failure {
    /// 0 until the place is used. It never changes after that, so no lock is needed.
    device: AtomicU64,
    /// In seconds of the monotonic clock.
    counts_until: AtomicU64,
}

/// Any further file system is judged by its free space alone.
static FAILURES: Region<[Failure; 32]> = Region::new(c"lazy_drop full disks", || 0);

#[inline(always)]
pub fn on(event: Event) {
    match event {
        Event::SharedMemoryRequested => FAILURES.request(),
        Event::SharedMemoryCreated => FAILURES.create(|_| Default::default()),
        _ => {}
    }
}

/// For `emit_log_hook`, where any lock may be held and nothing may fail.
pub fn note_full_disk(error: &ErrorData) {
    // A restore that fails gives its space back, and must not cost its own source. If it has made
    // anyone else's write fail meanwhile, that counts.
    if error.message.is_null() || pins::is_restoring() {
        return;
    }
    // SAFETY: the message of a report is a C string.
    let Some(device) = device_named_in(unsafe { CStr::from_ptr(error.message) }.to_bytes()) else {
        return;
    };
    let is_for_device = |failure: &&Failure| {
        failure.device.compare_exchange(0, device, SeqCst, SeqCst).is_ok()
            || failure.device.load(SeqCst) == device
    };
    if let Some(failure) = FAILURES.get().iter().find(is_for_device) {
        failure.counts_until.store((process::now() + FULL_FOR).as_secs(), SeqCst);
    }
}

/// The file itself may not exist, so it is its folder that is asked.
fn device_named_in(message: &[u8]) -> Option<u64> {
    let is_in_path = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-".contains(byte);
    // Only the first word with a slash: an absolute path may fall apart at a space.
    let path = message.split(|byte| !is_in_path(byte)).find(|word| word.contains(&b'/'))?;
    let folder = std::path::Path::new(OsStr::from_bytes(path)).parent()?;
    // Core names its own files relative to the data directory.
    if folder.is_absolute() {
        return None;
    }
    rustix::fs::stat(folder).ok().map(|folder| folder.st_dev)
}

pub fn was_full(device: u64) -> bool {
    FAILURES.get().iter().any(|failure| {
        failure.device.load(SeqCst) == device
            && process::now().as_secs() < failure.counts_until.load(SeqCst)
    })
}
