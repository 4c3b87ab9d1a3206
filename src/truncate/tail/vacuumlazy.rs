//! Replacing the heap's `relation_vacuum`, and repeating what core's vacuumlazy.c decides inside it.

use std::ffi::c_int;
use std::ops::Range;
use std::time::Duration;

use pgrx::pg_sys::{self, BlockNumber, BufferAccessStrategy, VacuumParams};
use region::Protection;

use crate::pg::access::relation::Relation;
use crate::pg::storage::lmgr::LockMode;
use crate::truncate::compat;

pub type RelationVacuum =
    unsafe extern "C-unwind" fn(pg_sys::Relation, *mut VacuumParams, BufferAccessStrategy);

unsafe extern "C" {
    static autovacuum_freeze_max_age: c_int;
}

fn slot() -> *mut Option<RelationVacuum> {
    // SAFETY: core returns the address of `heapam_methods`, which is static.
    unsafe { (&raw const (*pg_sys::GetHeapamTableAmRoutine()).relation_vacuum).cast_mut() }
}

/// The function that VACUUM and autovacuum call for a heap.
pub fn current() -> Option<RelationVacuum> {
    // SAFETY: the slot is readable, and only `replace` writes it.
    unsafe { slot().read_volatile() }
}

/// Puts `function` into `heapam_methods`, which lies in a read-only page. The struct keeps its
/// address, by which core tells a heap. After an error the slot is as it was.
pub fn replace(function: RelationVacuum) -> Result<(), region::Error> {
    let (slot, size, old) = (slot(), size_of::<RelationVacuum>(), current());
    let protection = region::query(slot)?.protection();
    // SAFETY: the page loses no right that it had, and this process has one thread. The slot is
    // written only while the page is writable.
    unsafe {
        region::protect(slot, size, protection | Protection::WRITE)?;
        slot.write_volatile(Some(function));
        region::protect(slot, size, protection).inspect_err(|_| slot.write_volatile(old))
    }
}

/// One call of `relation_vacuum`, as it stood before core began.
#[derive(Clone, Copy)]
pub struct Vacuum {
    parameters: VacuumParams,
    class: pg_sys::FormData_pg_class,
}

impl Vacuum {
    /// # Safety
    /// These must be the arguments of a running call of `relation_vacuum`.
    pub unsafe fn new(relation: pg_sys::Relation, parameters: *mut VacuumParams) -> Self {
        // SAFETY: by the caller's promise.
        unsafe { Self { parameters: parameters.read(), class: (*relation).rd_rel.read() } }
    }

    /// Another reference to the table, which `vacuum_rel` has locked.
    pub fn table(&self) -> Relation {
        Relation::open(self.class.oid, LockMode::ShareUpdateExclusive).expect("the table is locked")
    }

    /// `vacuum_rel` has resolved the command's option, the table's and the server's into this.
    pub fn may_truncate(&self) -> bool {
        self.parameters.truncate != pg_sys::VacOptValue::VACOPTVALUE_DISABLED
    }

    pub fn parameters_without_truncation(&self) -> VacuumParams {
        VacuumParams { truncate: pg_sys::VacOptValue::VACOPTVALUE_DISABLED, ..self.parameters }
    }

    pub fn is_of_catalog(&self) -> bool {
        // SAFETY: only compares the OID.
        unsafe { pg_sys::IsCatalogRelationOid(self.class.oid) }
    }

    pub fn is_verbose(&self) -> bool {
        self.parameters.options & pg_sys::VACOPT_VERBOSE != 0
    }

    /// Whether `log_autovacuum_min_duration` asks for a run of this length to be logged.
    pub fn is_logged_after(&self, elapsed: Duration) -> bool {
        // SAFETY: set once, as the process starts.
        let is_automatic =
            unsafe { pg_sys::MyBackendType } == pg_sys::BackendType::B_AUTOVAC_WORKER;
        let least = u64::try_from(self.parameters.log_min_duration).map(Duration::from_millis);
        is_automatic && least.is_ok_and(|least| elapsed >= least)
    }

    /// Whether the finished call gave up all but freezing, in `lazy_check_wraparound_failsafe`.
    pub fn ended_in_failsafe(&self) -> bool {
        compat::vacuum_was_in_failsafe(&self.class)
    }

    /// The test at the end of `vacuum_get_cutoffs`, which cannot be called twice: it warns.
    fn is_aggressive(&self) -> bool {
        let is_too_old = |next: u32, oldest: u32, table_age: c_int, default: c_int, max_age| {
            let limit = if table_age < 0 { default } else { table_age };
            next.wrapping_sub(oldest) as c_int >= limit.min((f64::from(max_age) * 0.95) as c_int)
        };
        // SAFETY: reads settings, and counters under their own locks.
        unsafe {
            is_too_old(
                pg_sys::ReadNextFullTransactionId().value as u32,
                self.class.relfrozenxid.into(),
                self.parameters.freeze_table_age,
                pg_sys::vacuum_freeze_table_age,
                autovacuum_freeze_max_age,
            ) || is_too_old(
                pg_sys::ReadNextMultiXactId().into(),
                self.class.relminmxid.into(),
                self.parameters.multixact_freeze_table_age,
                pg_sys::vacuum_multixact_freeze_table_age,
                pg_sys::MultiXactMemberFreezeThreshold(),
            )
        }
    }

    /// For each block, whether the visibility map lets `find_next_unskippable_block` pass it.
    pub fn skippable(&self, table: &Relation, blocks: Range<BlockNumber>) -> Vec<bool> {
        if self.parameters.options & pg_sys::VACOPT_DISABLE_PAGE_SKIPPING != 0 {
            return vec![false; blocks.len()];
        }
        let frozen = if self.is_aggressive() { pg_sys::VISIBILITYMAP_ALL_FROZEN } else { 0 };
        let needed = (pg_sys::VISIBILITYMAP_ALL_VISIBLE | frozen) as u8;
        let mut pinned = pg_sys::InvalidBuffer as pg_sys::Buffer;
        // SAFETY: the table is an open heap. Core keeps at most one page of its map in `pinned`.
        unsafe {
            let status = |block| pg_sys::visibilitymap_get_status(table.0, block, &mut pinned);
            let skippable = blocks.map(status).map(|bits| bits & needed == needed).collect();
            if pinned != pg_sys::InvalidBuffer as pg_sys::Buffer {
                pg_sys::ReleaseBuffer(pinned);
            }
            skippable
        }
    }

    /// Shows the table in pg_stat_progress_vacuum as `truncating heap` until [`end_progress`] or an
    /// abort.
    pub fn start_progress(&self, blocks: BlockNumber) {
        let columns = [
            (pg_sys::PROGRESS_VACUUM_PHASE, pg_sys::PROGRESS_VACUUM_PHASE_TRUNCATE),
            (pg_sys::PROGRESS_VACUUM_TOTAL_HEAP_BLKS, blocks),
            (pg_sys::PROGRESS_VACUUM_HEAP_BLKS_SCANNED, blocks),
            (pg_sys::PROGRESS_VACUUM_HEAP_BLKS_VACUUMED, blocks),
        ];
        // SAFETY: writes this process's own status entry, with core's numbers for the columns.
        unsafe {
            let command = pg_sys::ProgressCommandType::PROGRESS_COMMAND_VACUUM;
            pg_sys::pgstat_progress_start_command(command, self.class.oid);
            for (column, value) in columns {
                pg_sys::pgstat_progress_update_param(column as c_int, value.into());
            }
        }
    }
}

pub fn end_progress() {
    // SAFETY: writes this process's own status entry.
    unsafe { pg_sys::pgstat_progress_end_command() }
}

/// Sleeps between two tries for the lock, under the wait event of `lazy_truncate_heap`.
pub fn sleep(time: Duration) {
    let events = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH;
    let event = pg_sys::WaitEventTimeout::WAIT_EVENT_VACUUM_TRUNCATE;
    // SAFETY: waits on this process's own latch.
    unsafe {
        pg_sys::WaitLatch(pg_sys::MyLatch, events as c_int, time.as_millis() as _, event);
        pg_sys::ResetLatch(pg_sys::MyLatch);
    }
}
