//! What differs between PostgreSQL's versions, for this feature alone.
//!
//! Each `unsafe fn` here has the contract of the core function or field that it stands for.

use pgrx::pg_sys::{self, BlockNumber, Oid, PGPROC, Relation, SMgrRelation};

/// A process's fast-path locks: a word of mode bits for each group, and 16 relations to a group.
pub unsafe fn fast_path_locks<'a>(proc: *mut PGPROC) -> (&'a [u64], &'a [Oid]) {
    // SAFETY: the caller passes a valid PGPROC, and holds its `fpInfoLock`.
    unsafe {
        cfg_select! {
            feature = "pg18" => {{
                let groups = pg_sys::FastPathLockGroupsPerBackend as usize;
                (
                    std::slice::from_raw_parts((*proc).fpLockBits, groups),
                    std::slice::from_raw_parts((*proc).fpRelId, groups * 16),
                )
            }}
            _ => { (std::slice::from_ref(&(*proc).fpLockBits), &(*proc).fpRelId) }
        }
    }
}

/// Under `old_snapshot_threshold`, an old snapshot must still find the pages that were emptied.
pub fn old_snapshots_need_empty_pages() -> bool {
    cfg_select! {
        // SAFETY: reads a setting.
        any(feature = "pg15", feature = "pg16") => { unsafe { pg_sys::old_snapshot_threshold >= 0 } }
        _ => { false }
    }
}

/// Whether the VACUUM that has just ended was in failsafe mode. `before` is the table's row as it
/// began. 15 keeps the flag private, so there its test is made again.
pub fn vacuum_was_in_failsafe(before: &pg_sys::FormData_pg_class) -> bool {
    cfg_select! {
        feature = "pg15" => {
            // SAFETY: compares the limits of a heap with the current counters.
            unsafe { pg_sys::vacuum_xid_failsafe_check(before.relfrozenxid, before.relminmxid) }
        }
        _ => {{
            let _ = before;
            // SAFETY: reads a process-local flag.
            unsafe { pg_sys::VacuumFailsafeActive }
        }}
    }
}

/// The storage handle of an open relation, which stays valid until invalidations are next read.
pub unsafe fn storage_of(relation: Relation) -> SMgrRelation {
    // SAFETY: the caller passes an open relation with storage. `RelationGetSmgr` is an inline
    // function that differs by version; measuring the relation calls it for us.
    unsafe {
        pg_sys::RelationGetNumberOfBlocksInFork(relation, pg_sys::ForkNumber::MAIN_FORKNUM);
        (*relation).rd_smgr
    }
}

/// Sets `relpages` and the counts of the visibility map in pg_class, and changes nothing else.
pub unsafe fn update_page_counts(relation: Relation, pages: BlockNumber) {
    let (mut visible, mut frozen) = (0, 0);
    let (none, keep) = (std::ptr::null_mut(), pg_sys::InvalidTransactionId);
    // SAFETY: the caller holds SHARE UPDATE EXCLUSIVE on the open relation.
    unsafe {
        pg_sys::visibilitymap_count(relation, &mut visible, &mut frozen);
        let (rows, indexed) = ((*(*relation).rd_rel).reltuples.into(), true);
        cfg_select! {
            feature = "pg18" => {
                pg_sys::vac_update_relstats(
                    relation, pages, rows, visible, frozen, indexed, keep, keep, none, none, true,
                )
            }
            _ => {
                pg_sys::vac_update_relstats(
                    relation, pages, rows, visible, indexed, keep, keep, none, none, true,
                )
            }
        }
    }
}
