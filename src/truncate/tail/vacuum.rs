//! VACUUM and autovacuum: core does all but `lazy_truncate_heap`, whose work is done here after it.

use std::time::Duration;

use pgrx::pg_sys::{self, BlockNumber, BufferAccessStrategy, VacuumParams};

use super::cut::{self, Outcome};
use super::heap::{Content, Heap};
use super::threshold;
use super::vacuumlazy::{self, RelationVacuum, Vacuum};
use crate::pg::access::relation::Relation;
use crate::pg::catalog::pg_class::Class;
use crate::pg::catalog::pg_database;
use crate::pg::compat;
use crate::pg::storage::lmgr::LockMode;
use crate::pg::utils::elog::{Report, contain, guarded};
use crate::pg::utils::local::Local;
use crate::pg::utils::process;
use crate::{fault, settings};

/// `VACUUM_TRUNCATE_LOCK_WAIT_INTERVAL`, and how many fit into `VACUUM_TRUNCATE_LOCK_TIMEOUT`.
const RETRY: Duration = Duration::from_millis(50);
const RETRIES: u32 = 100;

static NEXT: Local<Option<RelationVacuum>> = Local::new(None);
/// What the running VACUUM found before core's scan. Core refuses one VACUUM inside another.
static PLAN: Local<Option<Plan>> = Local::new(None);

struct Plan {
    began: Duration,
    size: BlockNumber,
    deciding_blocks: Vec<BlockNumber>,
}

/// Call it in the postmaster, whose children inherit the change.
pub fn install() {
    NEXT.with(|next| *next = vacuumlazy::current());
    let replaced = contain(|| fault::point("vacuum_installing"))
        .and_then(|()| vacuumlazy::replace(relation_vacuum).map_err(|error| error.to_string()));
    if let Err(error) = replaced {
        Report::new(format!("lazy_drop could not take over VACUUM's truncation: {error}"))
            .detail(
                "VACUUM works as without lazy_drop, whatever lazy_drop.fast_vacuum_truncate says.",
            )
            .log();
    }
}

unsafe extern "C-unwind" fn relation_vacuum(
    relation: pg_sys::Relation,
    parameters: *mut VacuumParams,
    strategy: BufferAccessStrategy,
) {
    let next = NEXT.with(|next| *next).expect("the heap can be vacuumed");
    // SAFETY: core calls this directly, with an open relation and its parameters, and this frame
    // holds nothing that needs dropping. So core's errors reach the client untouched.
    unsafe {
        let vacuum = Vacuum::new(relation, parameters);
        if !guarded(|| take_over(&vacuum)) {
            return next(relation, parameters, strategy);
        }
        next(relation, &mut vacuum.parameters_without_truncation(), strategy);
        guarded(|| truncate(&vacuum));
    }
}

/// Whether the truncation is left to [`truncate`].
fn take_over(vacuum: &Vacuum) -> bool {
    let is_wanted = settings::fast_vacuum_truncate()
        && vacuum.may_truncate()
        && !vacuum.is_of_catalog()
        && !compat::old_snapshots_need_empty_pages();
    // Another access method may borrow the heap's functions. A temporary table costs no scan.
    let is_ours = |table: &Relation| table.is_heap() && !table.is_my_temporary();
    let Some(table) = is_wanted.then(|| vacuum.table()).flatten().filter(is_ours) else {
        return false;
    };
    let (began, size) = (process::now(), table.blocks());
    if size > 0 {
        let deciding_blocks =
            threshold::deciding_blocks(size, |blocks| vacuum.skippable(&table, blocks));
        PLAN.with(|plan| *plan = Some(Plan { began, size, deciding_blocks }));
    }
    size > 0
}

fn truncate(vacuum: &Vacuum) -> Option<()> {
    let plan = PLAN.with(Option::take)?;
    let table = vacuum.table()?;
    let heap = Heap::of(&table)?;
    let holds_tuples = |&block| {
        process::check_for_interrupts();
        heap.content(block) == Content::Tuples
    };
    if vacuum.ended_in_failsafe()
        || heap.content(plan.size - 1) != Content::Nothing
        || plan.deciding_blocks.iter().any(holds_tuples)
    {
        return None;
    }
    let name = Class::find(table.oid())?.qualified_name();
    let size = vacuum.show_truncating(plan.size, || {
        let size = cut_tail(vacuum, &heap, plan.size, name.relation.bytes());
        (size < plan.size).then(|| heap.record_size(size)).map(|()| size)
    })?;
    // Core's own entry for this run is written by now, and says that no page was removed.
    if vacuum.is_logged_after(process::now() - plan.began) {
        let database = pg_database::my_name();
        let name = [database.bytes(), name.schema.bytes(), name.relation.bytes()].join(&b'.');
        let sizes = format!("\" from {} to {size} pages", plan.size);
        Report::new(
            [b"lazy_drop: autovacuum truncated table \"", &*name, sizes.as_bytes()].concat(),
        )
        .log();
    }
    Some(())
}

/// Returns the size that is left. The messages are those of `lazy_truncate_heap`, which scripts
/// look for.
fn cut_tail(vacuum: &Vacuum, heap: &Heap, mut size: BlockNumber, name: &[u8]) -> BlockNumber {
    let tell = |before: &str, after: &str| {
        Report::new([before.as_bytes(), b"\"", name, b"\": ", after.as_bytes()].concat())
            .info_or_debug(vacuum.is_verbose());
    };
    loop {
        let (end, yielded) = match cut::hold(heap, size, || lock(heap.relation)) {
            Outcome::Busy => {
                tell("", "stopping truncate due to conflicting lock request");
                return size;
            }
            Outcome::Grown => return size,
            Outcome::Yielded(end) => (end, true),
            Outcome::Finished(end) => (end, false),
        };
        if yielded {
            tell("table ", "suspending truncate due to conflicting lock request");
        }
        if end < size {
            tell("table ", &format!("truncated {size} to {end} pages"));
        }
        if !yielded {
            return end;
        }
        size = end;
    }
}

/// Never joins the lock's queue, where it would block those behind it.
fn lock(table: &Relation) -> bool {
    (0..=RETRIES).any(|retry| {
        if retry > 0 {
            vacuumlazy::sleep(RETRY);
        }
        process::check_for_interrupts();
        LockMode::AccessExclusive.try_on(table.oid())
    })
}
