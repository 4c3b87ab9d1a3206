//! Cutting a relation's storage in place, without core's scan of shared_buffers.

use std::ffi::c_int;

use pgrx::pg_sys::{self, BlockNumber, ForkNumber, InvalidBlockNumber};

use super::compat;
use crate::pg::Locator;
use crate::pg::access::relation::{Exclusive, Relation};
use crate::pg::access::xlog;
use crate::pg::storage::fake_recovery;
use crate::pg::storage::lmgr::LockMode;
use crate::pg::utils::list;

/// Laid out as core's `xl_smgr_truncate`.
#[repr(C)]
struct TruncateRecord {
    blocks: BlockNumber,
    locator: Locator,
    forks: c_int,
}

const XLOG_SMGR_TRUNCATE: u8 = 0x20;
const SMGR_TRUNCATE_ALL: c_int = 0b111;

/// Cuts a heap or an index, and its maps, to `blocks`, with the WAL and the checkpoint delay of
/// core's `RelationTruncate`.
///
/// Returns whether that took no scan. Core still scans for a long tail, where look-ups cost more.
pub fn cut(locked: &Exclusive, blocks: BlockNumber) -> bool {
    let relation = locked.relation();
    let entry = relation.0;
    // SAFETY: the relation is open, has storage, and nobody else can use it. Preparing the maps may
    // write WAL, so it stays outside `FakeRecovery`. The sizes are measured after it, and nothing
    // between there and the cut reads invalidations, which could reset them.
    unsafe {
        let storage = compat::storage_of(entry);
        (*storage).smgr_targblock = InvalidBlockNumber;
        (*storage).smgr_cached_nblocks = [InvalidBlockNumber; 4];
        let mut cuts = vec![(ForkNumber::MAIN_FORKNUM, blocks)];
        if pg_sys::smgrexists(storage, ForkNumber::FSM_FORKNUM) {
            let size = pg_sys::FreeSpaceMapPrepareTruncateRel(entry, blocks);
            cuts.push((ForkNumber::FSM_FORKNUM, size));
        }
        if pg_sys::smgrexists(compat::storage_of(entry), ForkNumber::VISIBILITYMAP_FORKNUM) {
            let size = pg_sys::visibilitymap_prepare_truncate(entry, blocks);
            cuts.push((ForkNumber::VISIBILITYMAP_FORKNUM, size));
        }
        cuts.retain(|&(_, size)| size != InvalidBlockNumber);
        pg_sys::RelationPreTruncate(entry);
        let storage = compat::storage_of(entry);
        let tail = |&(fork, size)| pg_sys::smgrnblocks(storage, fork).saturating_sub(size);
        let tails: u64 = cuts.iter().map(tail).map(u64::from).sum();
        let (mut forks, mut sizes): (Vec<_>, Vec<_>) = cuts.into_iter().unzip();

        // Between the record and the cut, no checkpoint may begin or end, and nothing may fail.
        let delays = (pg_sys::DELAY_CHKPT_START | pg_sys::DELAY_CHKPT_COMPLETE) as c_int;
        let flags = &raw mut (*pg_sys::MyProc).delayChkptFlags;
        flags.write_volatile(flags.read_volatile() | delays);
        pg_sys::CritSectionCount += 1;
        log(relation, blocks);
        fake_recovery::truncate(storage, &mut forks, &mut sizes);
        pg_sys::CritSectionCount -= 1;
        flags.write_volatile(flags.read_volatile() & !delays);

        if forks.contains(&ForkNumber::FSM_FORKNUM) {
            pg_sys::FreeSpaceMapVacuumRange(entry, blocks, InvalidBlockNumber);
        }
        tails < crate::pg::storage::bufmgr::look_up_limit()
    }
}

/// Truncates with core's own `RelationTruncate`.
pub fn cut_with_scan(locked: &Exclusive, blocks: BlockNumber) {
    // SAFETY: the relation is open, has storage, and nobody else can use it.
    unsafe { pg_sys::RelationTruncate(locked.relation().0, blocks) }
}

fn log(relation: &Relation, blocks: BlockNumber) {
    // SAFETY: the relation is open, and the record outlives its insertion.
    unsafe {
        let entry = &*relation.0;
        let is_permanent = (*entry.rd_rel).relpersistence as u8 == pg_sys::RELPERSISTENCE_PERMANENT;
        if !is_permanent || relation.has_new_storage() && xlog::is_minimal() {
            return;
        }
        let mut record = TruncateRecord {
            blocks,
            locator: crate::pg::compat::locator_of(entry),
            forks: SMGR_TRUNCATE_ALL,
        };
        pg_sys::XLogBeginInsert();
        pg_sys::XLogRegisterData((&raw mut record).cast(), size_of::<TruncateRecord>() as _);
        let info = XLOG_SMGR_TRUNCATE | pg_sys::XLR_SPECIAL_REL_UPDATE as u8;
        pg_sys::XLogFlush(pg_sys::XLogInsert(pg_sys::RmgrIds::RM_SMGR_ID as u8, info));
    }
}

/// Empties a heap and then each of its indexes, with the steps of `RelationTruncateIndexes`.
/// Returns whether that took no scan.
pub fn empty(locked: &Exclusive) -> bool {
    let (heap, mut no_scan) = (locked.relation(), cut(locked, 0));
    // SAFETY: the heap is open, and core returns a list of its own, which nothing else frees.
    let indexes = unsafe { list::cells(pg_sys::RelationGetIndexList(heap.0)) };
    for cell in indexes {
        // SAFETY: the list holds OIDs of indexes, which the lock on their heap keeps from going.
        // A dummy description has no expressions, so the build runs none of the table owner's code.
        unsafe {
            let index =
                Relation(pg_sys::index_open(cell.oid_value, LockMode::AccessExclusive as c_int));
            let description = pg_sys::BuildDummyIndexInfo(index.0);
            no_scan &= cut(&index.exclusive().expect("the index was just locked"), 0);
            forget_method_cache(&index);
            let (is_rebuild, in_parallel) = (true, false);
            pg_sys::index_build(heap.0, index.0, description, is_rebuild, in_parallel);
        }
    }
    no_scan
}

/// Frees `rd_amcache`, which core omits. SP-GiST then copies its list of the old pages into the new
/// index, and later inserts fail on them.
fn forget_method_cache(index: &Relation) {
    // SAFETY: the index is open. Its method keeps one allocation here, and must expect it to go at
    // any time between its calls, as it does on an invalidation.
    unsafe {
        let cache = std::mem::take(&mut (*index.0).rd_amcache);
        if !cache.is_null() {
            pg_sys::pfree(cache);
        }
    }
}
