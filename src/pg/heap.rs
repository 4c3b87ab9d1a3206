//! Finding the empty tail of a heap.

use std::ffi::c_int;
use std::mem::offset_of;

use pgrx::pg_sys::{self, BlockNumber, ForkNumber, ItemIdData, PageHeaderData};

use super::compat;
use super::relation::Relation;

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
