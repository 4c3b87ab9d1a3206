//! Writing the dirty pages of a dropped heap to its files, just before their buffers are discarded.
//!
//! `FlushOneBuffer` reports a failed write as an ERROR, with the buffer pinned and marked as under I/O.
//! In an exiting worker that is FATAL, and nothing would ever release the buffer. So the page is
//! copied out, and written with a system call whose failure is only a value.

use std::ffi::c_int;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, ResourceOwner};

use crate::pg::storage::bufmgr::{self, Tag};
use crate::pg::storage::smgr::{self, SEGMENT_BYTES};
use crate::pg::utils::elog::contain;
use crate::pg::utils::local::Local;
use crate::pg::{BLOCK, compat};
use crate::storage::files;

/// Remembers the pin. The worker has no other owner, and a committing backend has released its own.
static OWNER: Local<ResourceOwner> = Local::new(null_mut());

#[repr(C, align(8))]
struct Page([u8; BLOCK as usize]);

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

/// Writes a page of a main fork whose drop is flushed, so that WAL covers the page too. No one changes
/// it any more, so anyone else who writes it meanwhile writes the same. Fails with a message.
pub fn write(buffer: usize, tag: Tag) -> Result<(), String> {
    let mut page = Page([0; _]);
    if !copy(buffer, tag, &mut page)? {
        return Ok(());
    }
    let position = u64::from(tag.block) * BLOCK;
    let path = files::segment_path(&smgr::path(tag.locator), "", position / SEGMENT_BYTES);
    let failed = |action, error| format!("could not {action} file \"{}\": {error}", path.display());
    let file = File::options().write(true).open(&path).map_err(|error| failed("open", error))?;
    file.write_all_at(&page.0, position % SEGMENT_BYTES).map_err(|error| failed("write to", error))
}

/// False if the buffer no longer holds `tag`. Whoever evicted the page has then written it.
fn copy(buffer: usize, tag: Tag, page: &mut Page) -> Result<bool, String> {
    let number = buffer as c_int + 1;
    // SAFETY: `ReadRecentBuffer` compares the tag under the header's lock before it pins. Only a lack of
    // memory can raise an error here, and that comes before the pin. The block is read under its pin
    // and lock, and the checksum is set in the copy.
    unsafe {
        let before = pg_sys::CurrentResourceOwner;
        let copied = contain(|| {
            if OWNER.with(|owner| owner.is_null()) {
                let new = pg_sys::ResourceOwnerCreate(null_mut(), c"lazy_drop".as_ptr());
                OWNER.with(|owner| *owner = new);
            }
            pg_sys::CurrentResourceOwner = OWNER.with(|owner| *owner);
            if !pg_sys::ReadRecentBuffer(compat::to_core(tag.locator), tag.fork, tag.block, number)
            {
                return false;
            }
            pg_sys::LockBuffer(number, pg_sys::BUFFER_LOCK_SHARE as c_int);
            let block = pg_sys::BufferBlocks.add(buffer * page.0.len()).cast::<u8>();
            block.copy_to_nonoverlapping(page.0.as_mut_ptr(), page.0.len());
            pg_sys::UnlockReleaseBuffer(number);
            pg_sys::PageSetChecksumInplace(page.0.as_mut_ptr().cast(), tag.block);
            true
        });
        pg_sys::CurrentResourceOwner = before;
        copied
    }
}
