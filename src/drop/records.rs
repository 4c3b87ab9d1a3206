//! The WAL records that delete storage.

use pgrx::pg_sys::{self, XLogReaderState};

use crate::pg::access::rmgr::contents;
use crate::pg::storage::smgr;
use crate::pg::{Locator, compat};

/// What a commit or abort record deletes, prepared or not.
///
/// # Safety
/// `record` must be the transaction record that is being replayed.
pub unsafe fn deletes_of(record: *mut XLogReaderState) -> Vec<Locator> {
    // SAFETY: the data is parsed as the type that the record's own header names.
    unsafe {
        let (info, data) = contents(record);
        match u32::from(info) & pg_sys::XLOG_XACT_OPMASK {
            _ if u32::from(info) & pg_sys::XLOG_XACT_HAS_INFO == 0 => Vec::new(),
            pg_sys::XLOG_XACT_COMMIT | pg_sys::XLOG_XACT_COMMIT_PREPARED => {
                let mut parsed = Default::default();
                pg_sys::ParseCommitRecord(info, data.cast(), &mut parsed);
                smgr::copy_locators(compat::committed_deletes(&parsed))
            }
            pg_sys::XLOG_XACT_ABORT | pg_sys::XLOG_XACT_ABORT_PREPARED => {
                let mut parsed = Default::default();
                pg_sys::ParseAbortRecord(info, data.cast(), &mut parsed);
                smgr::copy_locators(compat::aborted_deletes(&parsed))
            }
            _ => Vec::new(),
        }
    }
}

/// # Safety
/// `record` must be the tablespace record that is being replayed.
pub unsafe fn dropped_tablespace(record: *mut XLogReaderState) -> Option<u32> {
    // SAFETY: the data is read as the type that the record's own header names.
    unsafe {
        let (info, data) = contents(record);
        (u32::from(info) & !pg_sys::XLR_INFO_MASK == pg_sys::XLOG_TBLSPC_DROP)
            .then(|| data.cast::<pg_sys::xl_tblspc_drop_rec>().read_unaligned().ts_id.to_u32())
    }
}

/// The database whose folders a record removes, and their tablespaces.
///
/// # Safety
/// `record` must be the database record that is being replayed.
pub unsafe fn dropped_database(record: *mut XLogReaderState) -> Option<(u32, Vec<u32>)> {
    const XLOG_DBASE_DROP: u32 = 0x20;
    // SAFETY: `xl_dbase_drop_rec` is the database, a count, and that many tablespaces.
    unsafe {
        let (info, data) = contents(record);
        let word = |index: u32| data.cast::<u32>().add(index as usize).read_unaligned();
        (u32::from(info) & !pg_sys::XLR_INFO_MASK == XLOG_DBASE_DROP)
            .then(|| (word(0), (2..2 + word(1)).map(word).collect()))
    }
}
