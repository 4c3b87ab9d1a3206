//! A second undo would double the rows of a table that has no key. So each undo writes its transaction's
//! id beside the kept tables before it commits, and the next one asks the commit log.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};

use disk::kept::files::{Files, open_regular};
use pgrx::pg_sys::{self, Oid};

use crate::pg::access::{clog, xlog};
use crate::pg::storage::lmgr::{Lock, LockMode, Object};
use crate::pg::utils::elog::Report;

/// Until the transaction ends. No extension has the invalid OID, so no one else takes this lock.
pub fn exclude_other_undos() {
    let object = Object { catalog: pg_sys::ExtensionRelationId, id: Oid::INVALID };
    Lock { object, mode: LockMode::Exclusive }.acquire();
}

/// In words that follow "because".
pub fn why_not_again(carriers: &[Files]) -> Result<Option<String>, Report> {
    for files in carriers {
        let path = files.undone();
        let mut id = [0; 8];
        match open_regular(&path).and_then(|mut file| file.read_exact(&mut id)) {
            Ok(()) => {}
            // A file that is cut short was not synced, so its undo has not committed.
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) =>
            {
                continue;
            }
            Err(error) => return Err(Report::for_file("read file", &path, &error)),
        }
        let xid = u64::from_le_bytes(id);
        // After a recovery to an earlier point, the id may not have been given out yet.
        if xid >= clog::next_xid() {
            continue;
        }
        let is_running = clog::is_running(xid);
        match clog::did_commit(xid) {
            Some(false) if !is_running => {}
            Some(_) => return Ok(Some(format!("transaction {xid} has undone it already"))),
            None => return Ok(Some(format!("transaction {xid} may have undone it already"))),
        }
    }
    Ok(None)
}

pub fn write(carriers: &[Files]) -> Result<(), Report> {
    let xid = durable_xid();
    for files in carriers {
        let written = write_one(files, xid);
        written.map_err(|error| Report::for_file("write file", &files.undone(), &error))?;
    }
    Ok(())
}

/// That of the present subtransaction, which may yet be rolled back alone. Unless WAL names an id, a
/// crash would let another transaction have it.
fn durable_xid() -> u64 {
    // SAFETY: an ordinary record of WAL, which recovery ignores but for its transaction's id.
    unsafe {
        let xid = pg_sys::GetCurrentFullTransactionId().value;
        pg_sys::XLogBeginInsert();
        pg_sys::XLogRegisterData((&raw const xid).cast_mut().cast(), size_of_val(&xid) as _);
        xlog::flush(pg_sys::XLogInsert(pg_sys::RmgrIds::RM_XLOG_ID as u8, pg_sys::XLOG_NOOP as u8));
        xid
    }
}

fn write_one(files: &Files, xid: u64) -> io::Result<()> {
    _ = fs::remove_file(files.undone());
    let mut file = File::create_new(files.undone())?;
    file.write_all(&xid.to_le_bytes())?;
    if xlog::fsync() {
        file.sync_all()?;
        File::open(&files.directory)?.sync_all()?;
    }
    Ok(())
}
