//! VACUUM and autovacuum: core does all but `lazy_truncate_heap`, whose work is done here after it.

use std::time::Duration;

use pgrx::pg_sys::{self, BlockNumber, BufferAccessStrategy, VacuumParams};

use super::cut::{self, Attempt, Stop};
use super::error_context::TruncationContext;
use super::heap::{Content, Heap};
use super::pgstat::{self, Recounted};
use super::threshold;
use super::vacuumlazy::{self, RelationVacuum, Vacuum};
use crate::pg::access::relation::Relation;
use crate::pg::catalog::pg_class::Class;
use crate::pg::catalog::pg_database;
use crate::pg::storage::lmgr::LockMode;
use crate::pg::utils::elog::{Report, contain, guarded};
use crate::pg::utils::local::Local;
use crate::pg::utils::process;
use crate::truncate::compat;
use crate::{fault, settings};

/// `VACUUM_TRUNCATE_LOCK_WAIT_INTERVAL`, and how many fit into `VACUUM_TRUNCATE_LOCK_TIMEOUT`.
const RETRY: Duration = Duration::from_millis(50);
const RETRIES: u32 = 100;

/// The function that ours has replaced: `heap_vacuum_rel`, or that of another extension.
static NEXT: Local<Option<RelationVacuum>> = Local::new(None);
/// What the running VACUUM found before core's scan. Core refuses one VACUUM inside another.
static PLAN: Local<Option<Plan>> = Local::new(None);

struct Plan {
    began: Duration,
    size: BlockNumber,
    dead_tuples: i64,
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
        let context = TruncationContext::default();
        context.around(|| guarded(|| after_core(&vacuum, &context)));
    }
}

/// Decides whether we truncate in core's place, and if so leaves a [`Plan`] for it.
fn take_over(vacuum: &Vacuum) -> bool {
    let is_wanted = settings::fast_vacuum_truncate()
        && vacuum.may_truncate()
        && !vacuum.is_of_catalog()
        && !compat::old_snapshots_need_empty_pages();
    if !is_wanted {
        return false;
    }
    let table = vacuum.table();
    // Another access method may borrow the heap's functions. A temporary table costs no scan.
    if !table.is_heap() || table.is_my_temporary() {
        return false;
    }
    let (began, size) = (process::now(), table.blocks());
    if size == 0 {
        return false;
    }
    let deciding_blocks = threshold::deciding_blocks(size, |range| vacuum.skippable(&table, range));
    let dead_tuples = pgstat::dead_tuples(table.oid());
    PLAN.with(|plan| *plan = Some(Plan { began, size, dead_tuples, deciding_blocks }));
    true
}

fn should_attempt_truncation(vacuum: &Vacuum, heap: &Heap, plan: &Plan) -> bool {
    let holds_tuples = |&block| {
        process::check_for_interrupts();
        heap.content(block) == Content::Tuples
    };
    !vacuum.ended_in_failsafe()
        && heap.content(plan.size - 1) == Content::Nothing
        && !plan.deciding_blocks.iter().any(holds_tuples)
}

fn after_core(vacuum: &Vacuum, context: &TruncationContext) {
    let plan = PLAN.with(Option::take).expect("take_over has left a plan");
    let table = vacuum.table();
    let Some(heap) = Heap::of(&table) else { return };
    let recounted = Recounted::new(&table, plan.dead_tuples);
    if should_attempt_truncation(vacuum, &heap, &plan) {
        truncate(vacuum, &heap, &plan, context);
    }
    recounted.take_back(&table);
}

fn truncate(vacuum: &Vacuum, heap: &Heap, plan: &Plan, context: &TruncationContext) {
    let name = Class::find(heap.relation.oid()).expect("the table is locked").qualified_name();
    context.set(name, heap.likely_size_without_tail(plan.size));
    vacuum.start_progress(plan.size);
    let size = lazy_truncate_heap(vacuum, heap, plan.size, name.relation.bytes());
    context.clear();
    vacuumlazy::end_progress();
    // Core's own log entry for this run is written by now, and says that no page was removed.
    if size < plan.size && vacuum.is_logged_after(process::now() - plan.began) {
        let database = pg_database::my_name();
        let name = [database.bytes(), name.schema.bytes(), name.relation.bytes()].join(&b'.');
        let sizes = format!("\" from {} to {size} pages", plan.size);
        let message = [b"lazy_drop: autovacuum truncated table \"", &*name, sizes.as_bytes()];
        Report::new(message.concat()).log();
    }
}

/// Returns the size that is left. The messages are those of core's function, which scripts look for.
fn lazy_truncate_heap(
    vacuum: &Vacuum,
    heap: &Heap,
    mut size: BlockNumber,
    name: &[u8],
) -> BlockNumber {
    let report = |prefix: &str, text: &str| {
        Report::new([prefix.as_bytes(), b"\"", name, b"\": ", text.as_bytes()].concat())
            .info_or_debug(vacuum.is_verbose());
    };
    loop {
        let Attempt { new_size, stop } =
            cut::attempt(heap, size, || lock(heap.relation)).record(heap);
        if stop == Stop::LockNotAvailable {
            report("", "stopping truncate due to conflicting lock request");
        } else if stop == Stop::LockWaiter {
            report("table ", "suspending truncate due to conflicting lock request");
        }
        if new_size < size {
            report("table ", &format!("truncated {size} to {new_size} pages"));
        }
        if stop != Stop::LockWaiter {
            return new_size;
        }
        size = new_size;
    }
}

/// Polls for ACCESS EXCLUSIVE. Waiting in the lock's queue would block everyone who comes later.
fn lock(table: &Relation) -> bool {
    (0..=RETRIES).any(|retry| {
        if retry > 0 {
            vacuumlazy::sleep(RETRY);
        }
        process::check_for_interrupts();
        LockMode::AccessExclusive.try_on(table.oid())
    })
}
