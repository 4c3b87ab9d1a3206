//! Every difference between PostgreSQL 15, 16, 17 and 18. Names are those of 18.
//!
//! Each `unsafe fn` here has the contract of the core function or field that it stands for.

use std::ffi::{CStr, c_int};

use pgrx::pg_sys::{self, BlockNumber, Oid, PGPROC, Relation, SMgrRelation, SubTransactionId};

use super::Locator;

/// In earlier minor releases a delayed checkpoint does not absorb sync requests, and so can wait
/// for a worker that waits for it.
pub const FIRST_SAFE_MINOR: u32 = cfg_select! {
    feature = "pg15" => { 8 }
    feature = "pg16" => { 4 }
    _ => { 0 }
};

cfg_select! {
    feature = "pg15" => {
        pub use pg_sys::{
            DropRelFileNodeBuffers as DropRelationBuffers,
            DropRelFileNodesAllBuffers as DropRelationsAllBuffers,
            RelFileNode as RelFileLocator,
        };
    }
    _ => {
        pub use pg_sys::{DropRelationBuffers, DropRelationsAllBuffers, RelFileLocator};
    }
}

cfg_select! {
    feature = "pg18" => { pub use pg_sys::pqsignal_be as pqsignal; }
    _ => { pub use pg_sys::pqsignal; }
}

pub fn from_core(locator: RelFileLocator) -> Locator {
    // SAFETY: both are three 32-bit numbers in the same order, under different names.
    unsafe { std::mem::transmute(locator) }
}

pub fn to_core(locator: Locator) -> RelFileLocator {
    // SAFETY: as above.
    unsafe { std::mem::transmute(locator) }
}

pub fn committed_deletes(record: &pg_sys::xl_xact_parsed_commit) -> (*mut RelFileLocator, c_int) {
    cfg_select! {
        feature = "pg15" => { (record.xnodes, record.nrels) }
        _ => { (record.xlocators, record.nrels) }
    }
}

pub fn aborted_deletes(record: &pg_sys::xl_xact_parsed_abort) -> (*mut RelFileLocator, c_int) {
    cfg_select! {
        feature = "pg15" => { (record.xnodes, record.nrels) }
        _ => { (record.xlocators, record.nrels) }
    }
}

pub fn locator_of(relation: &pg_sys::RelationData) -> Locator {
    cfg_select! {
        feature = "pg15" => { from_core(relation.rd_node) }
        _ => { from_core(relation.rd_locator) }
    }
}

pub fn set_locator(relation: &mut pg_sys::RelationData, locator: Locator) {
    cfg_select! {
        feature = "pg15" => { relation.rd_node = to_core(locator) }
        _ => { relation.rd_locator = to_core(locator) }
    }
}

/// The subtransaction that last gave the relation new storage.
pub fn new_storage_subid(relation: &pg_sys::RelationData) -> SubTransactionId {
    cfg_select! {
        feature = "pg15" => { relation.rd_newRelfilenodeSubid }
        _ => { relation.rd_newRelfilelocatorSubid }
    }
}

/// The subtransaction that first gave the relation new storage.
pub fn first_storage_subid(relation: &pg_sys::RelationData) -> SubTransactionId {
    cfg_select! {
        feature = "pg15" => { relation.rd_firstRelfilenodeSubid }
        _ => { relation.rd_firstRelfilelocatorSubid }
    }
}

pub unsafe fn local_transaction_id(proc: *mut PGPROC) -> *mut u32 {
    // SAFETY: the caller passes a valid PGPROC.
    unsafe {
        cfg_select! {
            any(feature = "pg15", feature = "pg16") => { &raw mut (*proc).lxid }
            _ => { &raw mut (*proc).vxid.lxid }
        }
    }
}

/// The other half of a process's virtual transaction id.
pub unsafe fn backend_number(proc: *mut PGPROC) -> *mut c_int {
    // SAFETY: the caller passes a valid PGPROC.
    unsafe {
        cfg_select! {
            any(feature = "pg15", feature = "pg16") => { &raw mut (*proc).backendId }
            _ => { &raw mut (*proc).vxid.procNumber }
        }
    }
}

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

/// From 18 on, a read in flight holds a pin of its own.
pub unsafe fn pins_of_asynchronous_io(buffer: *mut pg_sys::BufferDesc) -> u32 {
    cfg_select! {
        feature = "pg18" => {
            // SAFETY: the caller passes a descriptor; the test is that of `pgaio_wref_valid`.
            (unsafe { (&raw const (*buffer).io_wref.aio_index).read_volatile() } != u32::MAX).into()
        }
        _ => {{
            let _ = buffer;
            0
        }}
    }
}

/// Defines `$name`, an `ExecutorRun_hook` that runs `$before` and then the hook `$next`.
macro_rules! executor_run_hook {
    ($name:ident, $before:expr, $next:expr) => {
        cfg_select! {
            feature = "pg18" => { $crate::pg::compat::executor_run_hook!($name, $before, $next,); }
            _ => { $crate::pg::compat::executor_run_hook!($name, $before, $next, once); }
        }
    };
    ($name:ident, $before:expr, $next:expr, $($once:ident)?) => {
        unsafe extern "C-unwind" fn $name(
            query: *mut pg_sys::QueryDesc,
            direction: pg_sys::ScanDirection::Type,
            count: u64,
            $($once: bool)?
        ) {
            unsafe extern "C-unwind" {
                /// The one in `pg_sys` is guarded, and would strip errors of their context.
                fn standard_ExecutorRun(
                    query: *mut pg_sys::QueryDesc,
                    direction: pg_sys::ScanDirection::Type,
                    count: u64,
                    $($once: bool)?
                );
            }
            // SAFETY: core calls this directly, and its arguments are passed on as they came.
            unsafe {
                $before;
                $next.unwrap_or(standard_ExecutorRun)(query, direction, count, $($once)?)
            }
        }
    };
}
pub(crate) use executor_run_hook;

pub unsafe fn lock_held_by_me(tag: &pg_sys::LOCKTAG, mode: pg_sys::LOCKMODE) -> bool {
    // SAFETY: only looks into this backend's own lock table.
    unsafe {
        cfg_select! {
            any(feature = "pg15", feature = "pg16") => { pg_sys::LockHeldByMe(tag, mode) }
            _ => { pg_sys::LockHeldByMe(tag, mode, false) }
        }
    }
}

pub unsafe fn owns_database(database: Oid) -> bool {
    // SAFETY: the caller is in a transaction.
    unsafe {
        let user = pg_sys::GetUserId();
        cfg_select! {
            feature = "pg15" => { pg_sys::pg_database_ownercheck(database, user) }
            _ => { pg_sys::object_ownercheck(pg_sys::DatabaseRelationId, database, user) }
        }
    }
}

pub unsafe fn may_create_in_tablespace(tablespace: Oid) -> bool {
    // SAFETY: the caller is in a transaction.
    let result = unsafe {
        let (user, mode) = (pg_sys::GetUserId(), pg_sys::ACL_CREATE as pg_sys::AclMode);
        cfg_select! {
            feature = "pg15" => { pg_sys::pg_tablespace_aclcheck(tablespace, user, mode) }
            _ => { pg_sys::object_aclcheck(pg_sys::TableSpaceRelationId, tablespace, user, mode) }
        }
    };
    result == pg_sys::AclResult::ACLCHECK_OK
}

pub unsafe fn may_use_schema(user: Oid, schema: Oid) -> bool {
    // SAFETY: the caller is in a transaction.
    let result = unsafe {
        let mode = pg_sys::ACL_USAGE as pg_sys::AclMode;
        cfg_select! {
            feature = "pg15" => { pg_sys::pg_namespace_aclcheck(schema, user, mode) }
            _ => { pg_sys::object_aclcheck(pg_sys::NamespaceRelationId, schema, user, mode) }
        }
    };
    result == pg_sys::AclResult::ACLCHECK_OK
}

/// Whether the user's rights on the relation itself allow VACUUM.
pub unsafe fn may_maintain(relation: Oid) -> bool {
    // SAFETY: the caller is in a transaction.
    unsafe {
        let user = pg_sys::GetUserId();
        cfg_select! {
            feature = "pg15" => { pg_sys::pg_class_ownercheck(relation, user) }
            feature = "pg16" => { pg_sys::object_ownercheck(pg_sys::RelationRelationId, relation, user) }
            _ => {
                pg_sys::pg_class_aclcheck(relation, user, pg_sys::ACL_MAINTAIN.into())
                    == pg_sys::AclResult::ACLCHECK_OK
            }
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

/// Truncates one or more forks, whose present sizes are cached in `storage`.
pub unsafe fn smgrtruncate(storage: SMgrRelation, forks: &mut [c_int], sizes: &mut [BlockNumber]) {
    let (count, sizes) = (forks.len() as c_int, sizes.as_mut_ptr());
    // SAFETY: the caller passes an open handle, and a size for each fork.
    unsafe {
        cfg_select! {
            feature = "pg18" => {{
                let mut old = [0; 4];
                for (old, &fork) in old.iter_mut().zip(&*forks) {
                    *old = (*storage).smgr_cached_nblocks[fork as usize];
                }
                pg_sys::smgrtruncate(storage, forks.as_mut_ptr(), count, old.as_mut_ptr(), sizes)
            }}
            _ => { pg_sys::smgrtruncate(storage, forks.as_mut_ptr(), count, sizes) }
        }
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

/// The wait event of the given name. Before 17 all extensions share one.
pub fn wait_event(name: &CStr) -> u32 {
    cfg_select! {
        any(feature = "pg15", feature = "pg16") => {{
            let _ = name;
            pg_sys::PG_WAIT_EXTENSION
        }}
        // SAFETY: the name is a C string, which core copies.
        _ => { unsafe { pg_sys::WaitEventExtensionNew(name.as_ptr()) } }
    }
}

cfg_select! {
    any(feature = "pg15", feature = "pg16") => { use pg_sys::ShmemVariableCache as TransamVariables; }
    _ => { use pg_sys::TransamVariables; }
}

/// The oldest transaction that the commit log knows.
pub fn oldest_clog_xid() -> u32 {
    // SAFETY: an aligned word in shared memory.
    unsafe { (&raw const (*TransamVariables).oldestClogXid).read_volatile() }.into()
}

/// The next value of a sort whose type is passed by value, and has no NULL.
pub unsafe fn tuplesort_next(sort: *mut pg_sys::Tuplesortstate, value: &mut pg_sys::Datum) -> bool {
    let (mut is_null, none) = (false, std::ptr::null_mut());
    // SAFETY: the caller passes a sort that has been performed.
    unsafe {
        cfg_select! {
            feature = "pg15" => { pg_sys::tuplesort_getdatum(sort, true, value, &mut is_null, none) }
            _ => { pg_sys::tuplesort_getdatum(sort, true, false, value, &mut is_null, none) }
        }
    }
}

#[cfg(feature = "fault_points")]
pub fn set_next_oid(oid: Oid) {
    // SAFETY: a plain store into shared memory; the calling test allocates no OID meanwhile.
    unsafe { (*TransamVariables).nextOid = oid }
}
