//! What runs during a step. One that holds no expression is the calling superuser's, and so may be a
//! table. Core folds constants whenever it loads a partition key or an index, and so could call another
//! role's function in any step.

use memory::TryPush;
use pgrx::PgSqlErrorCode::ERRCODE_INSUFFICIENT_PRIVILEGE;
use pgrx::pg_sys::{self, Oid, SysCacheIdentifier::PROCOID};

use crate::events::event::Event;
use crate::pg::access::xact::{self, SubId};
use crate::pg::catalog::indexing::{PG_ATTRDEF, PG_CONSTRAINT, PG_TRIGGER};
use crate::pg::utility::Statement;
use crate::pg::utils::elog::Report;
use crate::pg::utils::local::Local;
use crate::pg::utils::mcxt::OrRaise;
use crate::pg::utils::miscinit;
use crate::undo::record::settings::{self, Setting};

struct Step {
    subid: SubId,
    /// A parallel worker would be outside this guard.
    bars_workers: bool,
    has_others_statement: bool,
    created: Vec<Oid>,
}

static RUNNING: Local<Option<Step>> = Local::new(None);

#[inline(always)]
pub fn on(event: Event) {
    let is_running = || RUNNING.with(|step| step.is_some());
    match event {
        Event::FunctionLookedUp(function) if is_running() => check(function, true),
        // It may have ceased to be SECURITY DEFINER since its expression was prepared.
        Event::WrappedFunctionStarts(function) if is_running() => check(function, false),
        Event::WrappedFunctionEnded if is_running() => check_workers_are_barred(),
        Event::StatementBegins(Statement::Rename) if is_running() => check_freeing_of_name(),
        Event::ObjectDropped { catalog, flags, .. } if is_running() => check_drop(catalog, flags),
        Event::StatementBegins(_) if is_running() && !miscinit::is_superuser() => {
            RUNNING.with(|step| step.iter_mut().for_each(|step| step.has_others_statement = true))
        }
        Event::RelationCreated(relation) if is_running() => note_created(relation),
        Event::SubtransactionAborted(subid) => {
            RUNNING.with(|step| *step = step.take().filter(|step| step.subid < subid))
        }
        Event::Aborted => RUNNING.with(|step| *step = None),
        _ => {}
    }
}

/// Runs a step during which a superuser calls only the functions of superusers. Also returns whether
/// a role that is no superuser has run a utility statement, and so may have made an object. It changes a
/// setting until the caller's level of settings ends.
pub fn run<T>(may_hold_expressions: bool, body: impl FnOnce() -> T) -> (T, bool) {
    let bars_workers = may_hold_expressions && miscinit::is_superuser();
    if bars_workers {
        settings::pin(&[Setting(c"max_parallel_workers", c"0")]);
    }
    let step = Step {
        subid: xact::current_subid(),
        bars_workers,
        has_others_statement: false,
        created: Vec::new(),
    };
    let outer = RUNNING.with(|running| running.replace(step));
    let result = body();
    let step = RUNNING.with(|running| std::mem::replace(running, outer));
    (result, step.is_none_or(|step| step.has_others_statement))
}

/// The relations that the running step has made so far.
pub fn take_created() -> Vec<Oid> {
    RUNNING
        .with(|step| step.as_mut().map(|step| std::mem::take(&mut step.created)))
        .unwrap_or_default()
}

/// A step itself drops only a table's defaults, constraints and triggers, and what core makes in passing.
#[cold]
fn check_drop(catalog: Oid, flags: u32) {
    let parts = [PG_ATTRDEF, PG_CONSTRAINT, PG_TRIGGER];
    if flags & pg_sys::PERFORM_DELETION_INTERNAL == 0 && !parts.contains(&catalog) {
        check_freeing_of_name();
    }
}

/// A schema's owner could put its own object under the name, which a later step uses as a superuser.
#[cold]
fn check_freeing_of_name() {
    if !miscinit::is_superuser() {
        Report::new("a function or trigger may not drop or rename an object during an undo")
            .code(ERRCODE_INSUFFICIENT_PRIVILEGE)
            .raise();
    }
}

#[cold]
fn note_created(relation: Oid) {
    RUNNING
        .with(|step| step.iter_mut().try_for_each(|step| step.created.try_push(relation)))
        .or_raise();
}

/// What another role's SECURITY DEFINER function sets outlasts its call.
#[cold]
fn check_workers_are_barred() {
    let bars_workers = RUNNING.with(|step| step.as_ref().is_some_and(|step| step.bars_workers));
    // SAFETY: reads a process-local variable.
    if bars_workers && unsafe { pg_sys::max_parallel_workers } != 0 {
        Report::new("a function has set max_parallel_workers in a superuser's step of the undo")
            .code(ERRCODE_INSUFFICIENT_PRIVILEGE)
            .raise();
    }
}

#[cold]
fn check(function: Oid, user_may_change: bool) {
    // SAFETY: a look-up in the catalog cache, whose row is read before its release.
    let is_trusted = unsafe {
        let row = pg_sys::SearchSysCache1(PROCOID as _, function.into());
        row.is_null() || {
            let form = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_proc>(row);
            let (owner, runs_as_owner) = (form.proowner, form.prosecdef);
            pg_sys::ReleaseSysCache(row);
            (user_may_change && runs_as_owner) || pg_sys::superuser_arg(owner)
        }
    };
    if !is_trusted && miscinit::is_superuser() {
        let number = function.to_u32();
        Report::new(format!(
            "the function with OID {number} would run as a superuser, which its owner is not"
        ))
        .code(ERRCODE_INSUFFICIENT_PRIVILEGE)
        .raise();
    }
}
