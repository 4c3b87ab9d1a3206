//! Reading the pages at the end of a heap.

use std::ffi::c_int;
use std::mem::offset_of;
use std::ops::Range;

use pgrx::pg_sys::{self, BlockNumber, ForkNumber, ItemIdData, PageHeaderData};

use crate::pg::access::relation::Relation;
use crate::pg::access::xlog;
use crate::pg::catalog::indexing::CLASS_BY_OID;
use crate::pg::utils::process;
use crate::truncate::compat;

/// What a page holds. A page with line pointers of several kinds counts as the last of those below.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Content {
    Nothing,
    /// No tuple is left, but an index may still point here, so the page has to stay.
    DeadItems,
    Tuples,
}

/// Reads a heap through a small ring of buffers, so that a long tail does not fill shared_buffers.
pub struct Heap<'a> {
    pub relation: &'a Relation,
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

    pub fn content(&self, block: BlockNumber) -> Content {
        // SAFETY: the page is read while its buffer is pinned and locked, up to its last item.
        unsafe {
            let (fork, mode) = (ForkNumber::MAIN_FORKNUM, pg_sys::ReadBufferMode::RBM_NORMAL);
            let buffer = pg_sys::ReadBufferExtended(self.relation.0, fork, block, mode, self.ring);
            pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_SHARE as c_int);
            let page = pg_sys::BufferGetPage(buffer).cast::<PageHeaderData>();
            let items = (&raw const (*page).pd_linp).cast::<ItemIdData>();
            let bytes =
                usize::from((*page).pd_lower).saturating_sub(offset_of!(PageHeaderData, pd_linp));
            let of_item = |item| match (*items.add(item)).lp_flags() {
                pg_sys::LP_UNUSED => Content::Nothing,
                pg_sys::LP_DEAD => Content::DeadItems,
                _ => Content::Tuples,
            };
            let content = (0..bytes / size_of::<ItemIdData>()).map(of_item).max();
            pg_sys::UnlockReleaseBuffer(buffer);
            content.unwrap_or(Content::Nothing)
        }
    }

    /// The size without the blocks at the end that the free space map shows as empty. That map is
    /// right just after a VACUUM, but it is only a hint: this is for messages.
    pub fn likely_size_without_tail(&self, mut size: BlockNumber) -> BlockNumber {
        // The map's top category, `MaxFSMRequestSize`, has less room in use than any tuple takes.
        const EMPTY: usize = pg_sys::BLCKSZ as usize - 32;
        // SAFETY: the relation is an open heap, and core allows any block.
        let free_space = |block| unsafe { pg_sys::GetRecordedFreeSpace(self.relation.0, block) };
        while size > 0 && free_space(size - 1) >= EMPTY {
            process::check_for_interrupts();
            size -= 1;
        }
        size
    }

    /// Announces reads in ascending order, which the kernel can merge. A tail is read backwards.
    pub fn prefetch(&self, blocks: Range<BlockNumber>) {
        for block in blocks {
            // SAFETY: the relation is an open heap, and this is only advice.
            unsafe { pg_sys::PrefetchBuffer(self.relation.0, ForkNumber::MAIN_FORKNUM, block) };
        }
    }

    /// Flushes WAL before the lock is taken, so that under it only the truncation's record is flushed.
    pub fn flush_wal_ahead(&self) {
        // SAFETY: an open relation has its row of pg_class.
        let persistence = unsafe { (*(*self.relation.0).rd_rel).relpersistence } as u8;
        if persistence == pg_sys::RELPERSISTENCE_PERMANENT {
            xlog::flush(xlog::end());
        }
    }

    /// Whether [`Self::record_size`] might have to wait for another transaction, such as a GRANT's.
    pub fn row_is_being_updated(&self) -> bool {
        let updated = CLASS_BY_OID.scan([self.relation.oid()], |row| {
            // SAFETY: the scan stands on the row. Its test of visibility has set the hint bit if the
            // last transaction to update the row has aborted.
            let flags = u32::from(unsafe { (*(*row.tuple).t_data).t_infomask });
            (flags & (pg_sys::HEAP_XMAX_INVALID | pg_sys::HEAP_XMAX_LOCK_ONLY) == 0).then_some(())
        });
        !updated.is_empty()
    }

    /// Records a new size in pg_class. The caller holds SHARE UPDATE EXCLUSIVE.
    ///
    /// `relpages` never rises here: the planner divides `reltuples` by it, and rows that came since
    /// the two were last set have not been counted.
    pub fn record_size(&self, blocks: BlockNumber) {
        // SAFETY: the relation is an open heap, which the relation cache rebuilds in place.
        unsafe {
            // `vac_update_relstats` may just have written this row. Depending on the release, its
            // invalidation waits for the end of the command, or has been sent already.
            pg_sys::GetCurrentCommandId(true);
            pg_sys::CommandCounterIncrement();
            pg_sys::AcceptInvalidationMessages();
            let counted = (*(*self.relation.0).rd_rel).relpages as BlockNumber;
            compat::update_page_counts(self.relation.0, blocks.min(counted));
        }
    }
}

impl Drop for Heap<'_> {
    fn drop(&mut self) {
        // SAFETY: the ring is this value's own, and holds no pins.
        unsafe { pg_sys::FreeAccessStrategy(self.ring) }
    }
}
