//! The WAL records that delete storage.

use pgrx::pg_sys::{self, XLogReaderState};

use crate::pg::access::rmgr::contents;
use crate::pg::storage::{lmgr, smgr};
use crate::pg::{Locator, compat};

/// What a commit or abort record deletes, prepared or not.
pub struct Deletes {
    pub storage: Vec<Locator>,
    /// Some of it may be a sequence's, which no lock keeps this standby's queries from reading.
    pub may_be_read: bool,
}

/// False for most records that delete nothing. It raises no error.
///
/// # Safety
/// `record` must be the transaction record that is being replayed.
pub unsafe fn may_delete(record: *mut XLogReaderState) -> bool {
    // SAFETY: by the caller's promise.
    let (info, _) = unsafe { contents(record) };
    u32::from(info) & pg_sys::XLOG_XACT_HAS_INFO != 0
}

/// None if the record deletes nothing.
///
/// # Safety
/// `record` must be the transaction record that is being replayed.
pub unsafe fn deletes_of(record: *mut XLogReaderState) -> Option<Deletes> {
    // SAFETY: the data is parsed as the type that the record's own header names.
    unsafe {
        let (info, data) = contents(record);
        let deletes = match u32::from(info) & pg_sys::XLOG_XACT_OPMASK {
            pg_sys::XLOG_XACT_COMMIT | pg_sys::XLOG_XACT_COMMIT_PREPARED => {
                let mut parsed = Default::default();
                pg_sys::ParseCommitRecord(info, data.cast(), &mut parsed);
                let storage = smgr::copy_locators(compat::committed_deletes(&parsed));
                Deletes {
                    may_be_read: !storage.is_empty() && alters_an_unlocked_sequence(&parsed),
                    storage,
                }
            }
            pg_sys::XLOG_XACT_ABORT | pg_sys::XLOG_XACT_ABORT_PREPARED => {
                let mut parsed = Default::default();
                pg_sys::ParseAbortRecord(info, data.cast(), &mut parsed);
                Deletes {
                    storage: smgr::copy_locators(compat::aborted_deletes(&parsed)),
                    may_be_read: false,
                }
            }
            _ => return None,
        };
        (!deletes.storage.is_empty()).then_some(deletes)
    }
}

/// ALTER SEQUENCE replaces storage under a lock that is not logged. Its commit invalidates a row of
/// pg_sequence, and a relation that replay has not locked.
///
/// # Safety
/// `commit` must have been parsed from the record that is being replayed.
unsafe fn alters_an_unlocked_sequence(commit: &pg_sys::xl_xact_parsed_commit) -> bool {
    // SAFETY: the record holds that many messages, and each is read as the kind that its id names.
    unsafe {
        let messages =
            || (0..commit.nmsgs as usize).map(|index| commit.msgs.add(index).read_unaligned());
        pg_sys::standbyState != pg_sys::HotStandbyState::STANDBY_DISABLED
            && messages().any(|message| message.id as u32 == pg_sys::SysCacheIdentifier::SEQRELID)
            && messages().any(|message| {
                i32::from(message.id) == pg_sys::SHAREDINVALRELCACHE_ID
                    && !lmgr::holds_exclusively_in(message.rc.dbId, message.rc.relId)
            })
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
        if u32::from(info) & !pg_sys::XLR_INFO_MASK != XLOG_DBASE_DROP {
            return None;
        }
        let (database, count) = (word(0), word(1));
        Some((database, (0..count).map(|index| word(2 + index)).collect()))
    }
}
