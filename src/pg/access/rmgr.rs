//! Core's table of redo functions.

use pgrx::pg_sys::{self, RmgrIds, XLogReaderState};

pub type Redo = unsafe extern "C-unwind" fn(*mut XLogReaderState);

pub enum Manager {
    Transaction = RmgrIds::RM_XACT_ID as isize,
    Database = RmgrIds::RM_DBASE_ID as isize,
    Standby = RmgrIds::RM_STANDBY_ID as isize,
    Tablespace = RmgrIds::RM_TBLSPC_ID as isize,
}

/// Puts `wrapper` in the place of a redo function, which it returns.
pub fn wrap(manager: Manager, wrapper: Redo) -> Option<Redo> {
    // SAFETY: the table is declared with length zero, but has a writable entry for every manager.
    unsafe {
        let entry = (&raw mut pg_sys::RmgrTable).cast::<pg_sys::RmgrData>().add(manager as usize);
        (*entry).rm_redo.replace(wrapper)
    }
}

/// # Safety
/// `record` must be the decoded record that is being replayed.
pub unsafe fn contents(record: *mut XLogReaderState) -> (u8, *mut std::ffi::c_char) {
    // SAFETY: by the caller's promise.
    unsafe { ((*(*record).record).header.xl_info, (*(*record).record).main_data) }
}

/// The id in a record's header, or 0.
///
/// # Safety
/// `record` must be the record that is being replayed.
pub unsafe fn xid_of(record: *mut XLogReaderState) -> u32 {
    // SAFETY: by the caller's promise.
    unsafe { (*(*record).record).header.xl_xid.into() }
}
