//! Writing single dirty buffers, in a process that runs no transactions.

use std::ffi::c_int;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, ResourceOwner, ResourceReleasePhase};

use crate::pg::compat;
use crate::pg::storage::bufmgr::{self, Tag};
use crate::pg::utils::elog::contain;
use crate::pg::utils::local::Local;

/// Remembers the pin, and from 16 on the running write.
static OWNER: Local<ResourceOwner> = Local::new(null_mut());

/// Read without a lock. `TerminateBufferIO` clears the flag only when a write is done.
pub fn is_dirty(buffer: usize) -> bool {
    assert!(buffer < bufmgr::size());
    // SAFETY: the descriptor exists, and its state is an aligned word.
    let state = unsafe {
        let descriptor = pg_sys::BufferDescriptors.add(buffer).cast::<pg_sys::BufferDesc>();
        (&raw const (*descriptor).state).cast::<u32>().read_volatile()
    };
    state & pg_sys::BM_DIRTY != 0
}

/// Writes a buffer if it still holds `tag`; if not, whoever evicted the page has written it. Returns
/// the message of an error, after which the buffer is as it was. The caller holds no lightweight lock.
pub fn write(buffer: usize, tag: Tag) -> Result<(), String> {
    let buffer = buffer as c_int + 1;
    let mut owner = OWNER.with(|owner| *owner);
    // SAFETY: `ReadRecentBuffer` compares the tag under the header's lock before it pins, and
    // `FlushOneBuffer` has its pin and lock. After an error come the steps of `BackgroundWriterMain`.
    unsafe {
        if owner.is_null() {
            owner = pg_sys::ResourceOwnerCreate(null_mut(), c"lazy_drop".as_ptr());
            OWNER.with(|slot| *slot = owner);
        }
        let before = (&raw mut pg_sys::CurrentResourceOwner).replace(owner);
        let written = contain(|| {
            if pg_sys::ReadRecentBuffer(compat::to_core(tag.locator), tag.fork, tag.block, buffer) {
                pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_SHARE as c_int);
                pg_sys::FlushOneBuffer(buffer);
                pg_sys::UnlockReleaseBuffer(buffer);
            }
        });
        if written.is_err() {
            compat::abort_buffer_io();
            let phase = ResourceReleasePhase::RESOURCE_RELEASE_BEFORE_LOCKS;
            pg_sys::ResourceOwnerRelease(owner, phase, false, true);
            // From 17 on, an owner that has been released cannot be used again.
            for phase in [
                ResourceReleasePhase::RESOURCE_RELEASE_LOCKS,
                ResourceReleasePhase::RESOURCE_RELEASE_AFTER_LOCKS,
            ] {
                pg_sys::ResourceOwnerRelease(owner, phase, false, true);
            }
            pg_sys::CurrentResourceOwner = before;
            pg_sys::ResourceOwnerDelete(OWNER.with(|slot| std::mem::replace(slot, null_mut())));
        }
        pg_sys::CurrentResourceOwner = before;
        written
    }
}
