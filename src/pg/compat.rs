//! The differences between PostgreSQL 15, 16, 17 and 18 that are no one feature's.
//! Names are those of 18.
//!
//! Each `unsafe fn` here has the contract of the core function or field that it stands for.

use std::ffi::{CStr, c_int};

use pgrx::pg_sys::{self, BlockNumber, Oid, PGPROC, SMgrRelation, SubTransactionId};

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

/// Defines `$name`, an `ExecutorRun_hook`. It passes what the option `$news` holds to `$tell`, and then
/// runs the hook `$next`. `$news` is evaluated twice, so that the usual call is only a test and a jump.
macro_rules! executor_run_hook {
    ($name:ident, $news:expr, $tell:expr, $next:expr) => {
        cfg_select! {
            feature = "pg18" => { $crate::pg::compat::executor_run_hook!($name, $news, $tell, $next,); }
            _ => { $crate::pg::compat::executor_run_hook!($name, $news, $tell, $next, once); }
        }
    };
    ($name:ident, $news:expr, $tell:expr, $next:expr, $($once:ident)?) => {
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
            /// Apart, so that the hook saves no registers for it.
            #[inline(never)]
            unsafe extern "C-unwind" fn tell_and_run(
                query: *mut pg_sys::QueryDesc,
                direction: pg_sys::ScanDirection::Type,
                count: u64,
                $($once: bool)?
            ) {
                // SAFETY: only the hook calls this, with core's arguments.
                unsafe {
                    $news.into_iter().for_each($tell);
                    $next.unwrap_or(standard_ExecutorRun)(query, direction, count, $($once)?)
                }
            }
            let run =
                if $news.is_some() { tell_and_run } else { $next.unwrap_or(standard_ExecutorRun) };
            // SAFETY: core calls this directly, and its arguments are passed on as they came.
            unsafe { run(query, direction, count, $($once)?) }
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

#[cfg(feature = "fault_points")]
pub fn set_next_oid(oid: Oid) {
    // SAFETY: a plain store into shared memory; the calling test allocates no OID meanwhile.
    unsafe { (*TransamVariables).nextOid = oid }
}
