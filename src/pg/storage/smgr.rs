//! Core's storage manager: paths, handles, and the list of deletes that a transaction has pending.

use std::ffi::{CStr, OsStr, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use memory::TryCollect;
use pgrx::pg_sys::{self, SMgrRelation};

use crate::pg::compat::{self, RelFileLocator};
use crate::pg::utils::mcxt::OrRaise;
use crate::pg::{BLOCK, Locator};

pub type Fork = pg_sys::ForkNumber::Type;

pub const FORKS: [Fork; 4] = [0, 1, 2, 3];
/// What each fork adds to a file's name.
pub const FORK_SUFFIXES: [&str; 4] = ["", "_fsm", "_vm", "_init"];
pub const SEGMENT_BYTES: u64 = pg_sys::RELSEG_SIZE as u64 * BLOCK;
pub const GLOBAL_TABLESPACE: u32 = pg_sys::GLOBALTABLESPACE_OID.to_u32();

/// The folder of the storage's database in its tablespace, relative to the data directory.
pub fn directory(locator: Locator) -> PathBuf {
    // SAFETY: core returns a new C string, which is copied before it is freed.
    unsafe {
        let directory = pg_sys::GetDatabasePath(locator.database.into(), locator.tablespace.into());
        let path = to_path(CStr::from_ptr(directory));
        pg_sys::pfree(directory.cast());
        path
    }
}

/// The first segment of the main fork.
pub fn path(locator: Locator) -> PathBuf {
    let mut path = directory(locator);
    path.push(locator.number.to_string());
    path
}

/// The OIDs of pg_default and of each entry in `pg_tblspc`.
pub fn tablespaces() -> Vec<u32> {
    let links = std::fs::read_dir("pg_tblspc").into_iter().flatten().flatten();
    let others = links.filter_map(|link| link.file_name().to_str()?.parse().ok());
    [pg_sys::DEFAULTTABLESPACE_OID.to_u32()].into_iter().chain(others).collect()
}

/// A tablespace's `pgsql_tmp` directory, which may not exist yet.
pub fn temp_directory(tablespace: u32) -> PathBuf {
    let mut path = [0; pg_sys::MAXPGPATH as usize];
    // SAFETY: core writes a C string of at most MAXPGPATH bytes.
    unsafe {
        pg_sys::TempTablespacePath(path.as_mut_ptr(), tablespace.into());
        to_path(CStr::from_ptr(path.as_ptr()))
    }
}

fn to_path(path: &CStr) -> PathBuf {
    OsStr::from_bytes(path.to_bytes()).into()
}

/// A handle on storage that is not a temporary table's. It opens no file.
pub fn open(locator: Locator) -> SMgrRelation {
    // SAFETY: any locator may be opened; -1 says that no backend owns it.
    unsafe { pg_sys::smgropen(compat::to_core(locator), -1) }
}

pub fn open_as_empty(locator: Locator) -> SMgrRelation {
    let storage = open(locator);
    // SAFETY: the handle is open. Sizes are believed only under `InRecovery`.
    unsafe { (*storage).smgr_cached_nblocks = [0; 4] };
    storage
}

/// Makes recovery know the size of every fork, and returns their sum in blocks.
pub fn cache_sizes(locator: Locator) -> u64 {
    let storage = open(locator);
    // SAFETY: the handle is open. A fork without a file has no buffers, as core too assumes.
    let size = |fork: Fork| unsafe {
        let cached = &raw mut (*storage).smgr_cached_nblocks[fork as usize];
        if *cached == pg_sys::InvalidBlockNumber {
            *cached = if pg_sys::smgrexists(storage, fork) {
                pg_sys::smgrnblocks(storage, fork)
            } else {
                0
            };
        }
        u64::from(*cached)
    };
    FORKS.into_iter().map(size).sum()
}

/// Frees the handles of a process that runs no transactions, whose end would do so.
pub fn close_all() {
    // SAFETY: no handle is kept across calls of this module.
    unsafe { pg_sys::AtEOXact_SMgr() }
}

/// What core is about to delete as the current (sub)transaction ends, temporary tables aside.
pub fn pending_deletes(at_commit: bool) -> Vec<Locator> {
    let mut array = std::ptr::null_mut();
    // SAFETY: core returns a new array of that many locators, or null.
    unsafe {
        let count = pg_sys::smgrGetPendingDeletes(at_commit, &mut array);
        let deletes = copy_locators((array, count));
        if !array.is_null() {
            pg_sys::pfree(array.cast());
        }
        deletes
    }
}

/// Whether [`pending_deletes`] would list any. It allocates no more than core is about to.
pub fn has_pending_deletes(at_commit: bool) -> bool {
    let mut array = std::ptr::null_mut();
    // SAFETY: the array, if any, goes with the transaction's memory.
    unsafe { pg_sys::smgrGetPendingDeletes(at_commit, &mut array) > 0 }
}

/// Whether a commit would delete any storage that [`pending_deletes`] lists. Every writer asks this,
/// so it is spared pgrx's guard. Code that catches errors needs [`has_pending_deletes`].
///
/// # Safety
/// No frame between this call and core may hold anything that needs dropping.
#[inline(never)]
pub unsafe fn commit_has_deletes() -> bool {
    unsafe extern "C-unwind" {
        fn smgrGetPendingDeletes(at_commit: bool, array: *mut *mut RelFileLocator) -> c_int;
    }
    let mut array = std::ptr::null_mut();
    // SAFETY: by the caller's promise. The array, if any, goes with the transaction's memory.
    unsafe { smgrGetPendingDeletes(true, &mut array) > 0 }
}

/// # Safety
/// Unless `count` is 0, `array` must point to that many locators.
pub unsafe fn copy_locators((array, count): (*mut RelFileLocator, c_int)) -> Vec<Locator> {
    // SAFETY: by the caller's promise.
    (0..count as usize)
        .map(|index| unsafe { array.add(index).read() })
        .map(compat::from_core)
        .try_collect_vec()
        .or_raise()
}

/// Puts storage on core's list, to be deleted if the current transaction commits.
///
/// # Safety
/// It must belong to no relation, and be on no other list of deletes.
pub unsafe fn delete_at_commit(locator: Locator) {
    let mut entry = pg_sys::RelationData { rd_backend: -1, ..Default::default() };
    compat::set_locator(&mut entry, locator);
    // SAFETY: `RelationDropStorage` reads these two fields, and finds no handle to close.
    unsafe { pg_sys::RelationDropStorage(&mut entry) }
}

/// Takes one delete off core's list, which it walks whole.
pub fn forget_delete(locator: Locator, at_commit: bool) {
    // SAFETY: only unlinks and frees entries of a process-local list.
    unsafe { pg_sys::RelationPreserveStorage(compat::to_core(locator), at_commit) }
}

/// Empties core's list in one pass: of all subtransactions, temporary tables included.
pub fn forget_all_deletes() {
    // SAFETY: only frees a process-local list.
    unsafe { pg_sys::PostPrepare_smgr() }
}
