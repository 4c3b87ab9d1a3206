//! Finding and cutting off the empty tail of a heap.

use std::ffi::c_int;
use std::mem::offset_of;

use pgrx::pg_sys::{self, BlockNumber, ForkNumber, ItemIdData, PageHeaderData};

use super::relation::Relation;
use super::{Locator, compat, window};

/// Laid out as core's `xl_smgr_truncate`.
#[repr(C)]
struct TruncateRecord {
    blocks: BlockNumber,
    locator: Locator,
    forks: c_int,
}

const XLOG_SMGR_TRUNCATE: u8 = 0x20;
const SMGR_TRUNCATE_ALL: c_int = 0b111;

/// Reads a heap through a small ring of buffers, so that a long tail does not flood the pool.
pub struct Heap<'a> {
    relation: &'a Relation,
    ring: pg_sys::BufferAccessStrategy,
}

impl<'a> Heap<'a> {
    /// None if the relation has no storage or another access method.
    pub fn of(relation: &'a Relation) -> Option<Self> {
        // SAFETY: only allocates, in the memory of the calling query.
        let ring =
            || unsafe { pg_sys::GetAccessStrategy(pg_sys::BufferAccessStrategyType::BAS_BULKREAD) };
        relation.is_heap().then(|| Self { relation, ring: ring() })
    }

    /// A dead line pointer counts as used: an index may still point at it.
    pub fn block_is_empty(&self, block: BlockNumber) -> bool {
        // SAFETY: the page is read while its buffer is pinned and locked, up to its last item.
        unsafe {
            let (fork, mode) = (ForkNumber::MAIN_FORKNUM, pg_sys::ReadBufferMode::RBM_NORMAL);
            let buffer = pg_sys::ReadBufferExtended(self.relation.0, fork, block, mode, self.ring);
            pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_SHARE as c_int);
            let page = pg_sys::BufferGetPage(buffer).cast::<PageHeaderData>();
            let items = (&raw const (*page).pd_linp).cast::<ItemIdData>();
            let bytes =
                usize::from((*page).pd_lower).saturating_sub(offset_of!(PageHeaderData, pd_linp));
            let empty = (0..bytes / size_of::<ItemIdData>())
                .all(|item| (*items.add(item)).lp_flags() == pg_sys::LP_UNUSED);
            pg_sys::UnlockReleaseBuffer(buffer);
            empty
        }
    }

    /// Cuts the heap and its maps to `blocks`, with the WAL and the checkpoint delay of core's
    /// `RelationTruncate`, and with its scan unless `avoid_scan`. The caller holds ACCESS
    /// EXCLUSIVE.
    pub fn truncate(&self, blocks: BlockNumber, avoid_scan: bool) {
        let relation = self.relation.0;
        // SAFETY: the relation is an open heap that nobody else can use. Preparing the maps may
        // write WAL, so it stays outside the window. The sizes are measured after it, and nothing
        // between there and the window reads invalidations, which could reset them.
        unsafe {
            if !avoid_scan || self.relation.is_my_temporary() {
                return pg_sys::RelationTruncate(relation, blocks);
            }
            let storage = compat::storage_of(relation);
            (*storage).smgr_targblock = pg_sys::InvalidBlockNumber;
            (*storage).smgr_cached_nblocks = [pg_sys::InvalidBlockNumber; 4];
            let mut cuts = vec![(ForkNumber::MAIN_FORKNUM, blocks)];
            if pg_sys::smgrexists(storage, ForkNumber::FSM_FORKNUM) {
                cuts.push((
                    ForkNumber::FSM_FORKNUM,
                    pg_sys::FreeSpaceMapPrepareTruncateRel(relation, blocks),
                ));
            }
            if pg_sys::smgrexists(compat::storage_of(relation), ForkNumber::VISIBILITYMAP_FORKNUM) {
                let size = pg_sys::visibilitymap_prepare_truncate(relation, blocks);
                cuts.push((ForkNumber::VISIBILITYMAP_FORKNUM, size));
            }
            cuts.retain(|&(_, size)| size != pg_sys::InvalidBlockNumber);
            let (mut forks, mut sizes): (Vec<_>, Vec<_>) = cuts.into_iter().unzip();
            pg_sys::RelationPreTruncate(relation);
            let storage = compat::storage_of(relation);
            for &fork in &forks {
                pg_sys::smgrnblocks(storage, fork);
            }

            // Between the record and the cut, no checkpoint may begin or end, and nothing may fail.
            let delays = (pg_sys::DELAY_CHKPT_START | pg_sys::DELAY_CHKPT_COMPLETE) as c_int;
            let flags = &raw mut (*pg_sys::MyProc).delayChkptFlags;
            flags.write_volatile(flags.read_volatile() | delays);
            pg_sys::CritSectionCount += 1;
            self.log_truncation(blocks);
            window::truncate(storage, &mut forks, &mut sizes);
            pg_sys::CritSectionCount -= 1;
            flags.write_volatile(flags.read_volatile() & !delays);

            if forks.contains(&ForkNumber::FSM_FORKNUM) {
                pg_sys::FreeSpaceMapVacuumRange(relation, blocks, pg_sys::InvalidBlockNumber);
            }
        }
    }

    fn log_truncation(&self, blocks: BlockNumber) {
        // SAFETY: the relation is open, and the record outlives its insertion.
        unsafe {
            let entry = &*self.relation.0;
            let is_new = entry.rd_createSubid != 0 || compat::first_storage_subid(entry) != 0;
            let is_permanent =
                (*entry.rd_rel).relpersistence as u8 == pg_sys::RELPERSISTENCE_PERMANENT;
            if !is_permanent || is_new && super::wal::is_minimal() {
                return;
            }
            let mut record = TruncateRecord {
                blocks,
                locator: compat::locator_of(entry),
                forks: SMGR_TRUNCATE_ALL,
            };
            pg_sys::XLogBeginInsert();
            pg_sys::XLogRegisterData((&raw mut record).cast(), size_of::<TruncateRecord>() as _);
            let info = XLOG_SMGR_TRUNCATE | pg_sys::XLR_SPECIAL_REL_UPDATE as u8;
            pg_sys::XLogFlush(pg_sys::XLogInsert(pg_sys::RmgrIds::RM_SMGR_ID as u8, info));
        }
    }

    /// Records a new size in pg_class. The caller holds SHARE UPDATE EXCLUSIVE.
    ///
    /// `relpages` never rises here: the planner divides `reltuples` by it, and rows that came since
    /// the two were last set have not been counted.
    pub fn record_size(&self, blocks: BlockNumber) {
        // SAFETY: the relation is an open heap.
        unsafe {
            let counted = (*(*self.relation.0).rd_rel).relpages as BlockNumber;
            compat::update_page_counts(self.relation.0, blocks.min(counted));
        }
    }
}
