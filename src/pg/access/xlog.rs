//! Positions in WAL, and the settings that shape it.

use pgrx::pg_sys;

use crate::pg::Lsn;

pub fn in_recovery() -> bool {
    // SAFETY: reads shared memory, which every caller is attached to.
    unsafe { pg_sys::RecoveryInProgress() }
}

pub fn is_minimal() -> bool {
    // SAFETY: reads a setting.
    unsafe { pg_sys::wal_level == pg_sys::WalLevel::WAL_LEVEL_MINIMAL as i32 }
}

pub fn fsync() -> bool {
    // SAFETY: reads a setting.
    unsafe { pg_sys::enableFsync }
}

pub fn full_page_writes() -> bool {
    // SAFETY: reads a setting.
    unsafe { pg_sys::fullPageWrites }
}

/// The redo pointer of the newest checkpoint that has begun.
pub fn redo() -> Lsn {
    // SAFETY: reads shared memory under a spinlock.
    unsafe { pg_sys::GetRedoRecPtr() }
}

/// The redo pointer of the newest checkpoint that has completed.
pub fn completed_redo() -> Lsn {
    let (mut redo, mut timeline) = (0, 0);
    // SAFETY: fills in the two variables.
    unsafe { pg_sys::GetOldestRestartPoint(&mut redo, &mut timeline) };
    redo
}

/// The start of the last record that this process wrote.
pub fn last_record_start() -> Lsn {
    // SAFETY: reads a process-local variable.
    unsafe { pg_sys::ProcLastRecPtr }
}

/// The end of this process's last commit record.
pub fn last_commit_end() -> Lsn {
    // SAFETY: reads a process-local variable.
    unsafe { pg_sys::XactLastCommitEnd }
}

/// The end of the last record that any process has begun to write.
pub fn end() -> Lsn {
    // SAFETY: reads shared memory under a spinlock, and a variable that is fixed at start.
    let (next, segment) = unsafe { (pg_sys::GetXLogInsertRecPtr(), pg_sys::wal_segment_size) };
    before_page_header(next, segment as u64)
}

/// On a fresh page the next record starts after the header, which is past the end of WAL: a flush
/// to there would fail.
fn before_page_header(next_record: Lsn, segment_size: u64) -> Lsn {
    let page = u64::from(pg_sys::XLOG_BLCKSZ);
    let header = if next_record % segment_size < page {
        size_of::<pg_sys::XLogLongPageHeaderData>()
    } else {
        size_of::<pg_sys::XLogPageHeaderData>()
    };
    let header = header.next_multiple_of(pg_sys::MAXIMUM_ALIGNOF as usize) as u64;
    if next_record % page == header { next_record - header } else { next_record }
}

/// Flushes WAL. In recovery this advances the minimum recovery point instead.
pub fn flush(up_to: Lsn) {
    // SAFETY: any position is safe; one past the end of WAL is an error.
    unsafe { pg_sys::XLogFlush(up_to) }
}

pub fn system_identifier() -> u64 {
    // SAFETY: reads the control file's copy in shared memory.
    unsafe { pg_sys::GetSystemIdentifier() }
}

pub fn has_data_checksums() -> bool {
    // SAFETY: reads the control file's copy in shared memory.
    unsafe { pg_sys::DataChecksumsEnabled() }
}

/// The timeline, and how far its WAL is flushed. None in recovery.
pub fn flushed() -> Option<(u32, Lsn)> {
    let mut timeline = 0;
    // SAFETY: both read shared memory, the second only once recovery is over.
    let lsn =
        unsafe { (!pg_sys::RecoveryInProgress()).then(|| pg_sys::GetFlushRecPtr(&mut timeline)) }?;
    Some((timeline, lsn))
}

#[cfg(test)]
mod tests {
    use super::before_page_header;

    #[test]
    fn the_end_of_wal_is_never_behind_a_page_header() {
        let segment = 16 << 20;
        assert_eq!(before_page_header(segment + 40, segment), segment);
        assert_eq!(before_page_header(segment + 8192 + 24, segment), segment + 8192);
        assert_eq!(before_page_header(segment + 8192 + 40, segment), segment + 8192 + 40);
        assert_eq!(before_page_header(segment + 64, segment), segment + 64);
    }
}
