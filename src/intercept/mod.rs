//! The backend's side: the hooks and callbacks by which core tells lazy_drop what happens.
//!
//! The next hook in a chain is called outside any guard, from a frame with nothing to drop, so that
//! its errors reach the client untouched. What such an error leaves behind is cleared on abort.

mod functions;
mod gates;
mod handover;
mod labels;
mod readers;
mod statements;
mod truncate;

use std::ffi::{c_char, c_int, c_void};

use pgrx::pg_sys::{self, ObjectAccessType, Oid, SubXactEvent, XactEvent};

use self::handover::Ending;
use crate::graveyard::demands;
use crate::pg::catalog::Class;
use crate::pg::local::Local;
use crate::pg::report::guarded;
use crate::pg::transaction::{self, SubId};
use crate::pg::utility::{Command, Statement};
use crate::temp_tables;

static NEXT_UTILITY_HOOK: Local<pg_sys::ProcessUtility_hook_type> = Local::new(None);
static NEXT_ACCESS_HOOK: Local<pg_sys::object_access_hook_type> = Local::new(None);
/// The (sub)transaction that is ending, known by its resource owner.
static ENDING: Local<Option<(pg_sys::ResourceOwner, Ending)>> = Local::new(None);

unsafe extern "C-unwind" {
    /// The one in `pg_sys` is guarded, and would strip errors of their position and context.
    fn standard_ProcessUtility(
        plan: *mut pg_sys::PlannedStmt,
        query: *const c_char,
        read_only: bool,
        context: pg_sys::ProcessUtilityContext::Type,
        parameters: pg_sys::ParamListInfo,
        environment: *mut pg_sys::QueryEnvironment,
        receiver: *mut pg_sys::DestReceiver,
        completion: *mut pg_sys::QueryCompletion,
    );
}

pub fn install() {
    functions::install();
    let none = std::ptr::null_mut();
    // SAFETY: the usual chaining of hooks, in the postmaster, whose children inherit all of it.
    unsafe {
        NEXT_UTILITY_HOOK
            .with(|next| *next = (&raw mut pg_sys::ProcessUtility_hook).replace(Some(on_utility)));
        NEXT_ACCESS_HOOK
            .with(|next| *next = (&raw mut pg_sys::object_access_hook).replace(Some(on_access)));
        pg_sys::RegisterXactCallback(Some(on_transaction), none);
        pg_sys::RegisterSubXactCallback(Some(on_subtransaction), none);
        pg_sys::RegisterResourceReleaseCallback(Some(on_release), none);
    }
}

unsafe extern "C-unwind" fn on_utility(
    plan: *mut pg_sys::PlannedStmt,
    query: *const c_char,
    read_only: bool,
    context: pg_sys::ProcessUtilityContext::Type,
    parameters: pg_sys::ParamListInfo,
    environment: *mut pg_sys::QueryEnvironment,
    receiver: *mut pg_sys::DestReceiver,
    completion: *mut pg_sys::QueryCompletion,
) {
    let next = NEXT_UTILITY_HOOK.with(|next| *next).unwrap_or(standard_ProcessUtility);
    // SAFETY: core passes a utility statement, and this frame holds nothing that needs dropping.
    unsafe {
        let depth = guarded(|| {
            let node = (*plan).utilityStmt;
            let is_part = context == pg_sys::ProcessUtilityContext::PROCESS_UTILITY_SUBCOMMAND;
            begin_statement(Statement::classify(node), (!is_part).then(|| Command::of(node)))
        });
        next(plan, query, read_only, context, parameters, environment, receiver, completion);
        guarded(|| end_statement(depth));
    }
}

fn begin_statement(statement: Statement, command: Option<Command>) -> usize {
    truncate::end_detours();
    let depth = statements::push(statement, command);
    match statement {
        Statement::Truncate | Statement::AlterSequence | Statement::Rebuild => {
            labels::note_rebuild()
        }
        Statement::MoveDatabase { name, to } => gates::before_moving_database(&name, &to),
        _ => {}
    }
    depth
}

fn end_statement(depth: usize) {
    truncate::end_detours();
    for (table, before) in statements::take_truncated() {
        labels::note(&before.table_with_dependents(table), Some(Command::TRUNCATE));
    }
    statements::pop_to(depth);
}

unsafe extern "C-unwind" fn on_access(
    access: ObjectAccessType::Type,
    catalog: Oid,
    object: Oid,
    column: c_int,
    argument: *mut c_void,
) {
    use ObjectAccessType::{OAT_DROP, OAT_POST_ALTER, OAT_POST_CREATE, OAT_TRUNCATE};
    // SAFETY: core calls this directly, and this frame holds nothing that needs dropping.
    unsafe {
        // The next hook goes first, since it may refuse the access.
        if let Some(next) = NEXT_ACCESS_HOOK.with(|next| *next) {
            next(access, catalog, object, column, argument);
        }
        match (access, catalog, column) {
            (OAT_POST_CREATE, pg_sys::RelationRelationId, 0) => {
                guarded(|| relation_created(object))
            }
            (OAT_DROP, pg_sys::RelationRelationId, 0) => guarded(|| relation_dropped(object)),
            (OAT_POST_ALTER, pg_sys::RelationRelationId, 0) => guarded(|| relation_altered(object)),
            (OAT_TRUNCATE, ..) => guarded(|| before_truncating(object)),
            (OAT_POST_CREATE, pg_sys::DatabaseRelationId, _) => {
                guarded(gates::before_copying_database)
            }
            (OAT_DROP, pg_sys::DatabaseRelationId, _) => {
                guarded(|| gates::before_dropping_database(object))
            }
            (OAT_DROP, pg_sys::TableSpaceRelationId, _) => {
                guarded(|| gates::before_dropping_tablespace(object))
            }
            _ => {}
        }
    }
}

fn relation_created(relation: Oid) {
    let class = Class::of_new(relation);
    temp_tables::created(relation, class.as_ref().is_some_and(statements::asked_to_delete_rows_of));
    labels::note(class.as_slice(), None);
}

fn relation_altered(relation: Oid) {
    if matches!(statements::innermost(), Some(Statement::AlterSequence)) {
        readers::watch(relation);
    }
}

fn relation_dropped(relation: Oid) {
    readers::watch(relation);
    temp_tables::dropped(relation);
    labels::note(Class::find(relation).as_slice(), statements::command());
}

/// Core may not have the lock yet, and may have found the table in a stale cache. Reading a catalog
/// here would refresh that cache, and core's next step would fail instead of looking again. So the
/// labels wait until the statement ends.
fn before_truncating(table: Oid) {
    if matches!(statements::innermost(), Some(Statement::Truncate)) && !truncate::avoid_scan(table)
    {
        statements::add_truncated(table);
    }
}

unsafe extern "C-unwind" fn on_transaction(event: XactEvent::Type, _: *mut c_void) {
    use XactEvent::*;
    // SAFETY: core calls this directly, and this frame holds nothing that needs dropping.
    unsafe {
        let owner = pg_sys::TopTransactionResourceOwner;
        // As in stock, the rows of an aborted transaction wait for a commit that passes this test.
        let used_temp = transaction::touched_temp_objects();
        match event {
            XACT_EVENT_PRE_COMMIT | XACT_EVENT_PRE_PREPARE if used_temp => {
                guarded(temp_tables::before_commit)
            }
            XACT_EVENT_COMMIT => guarded(|| {
                if used_temp {
                    temp_tables::committed();
                }
                // Core refuses to commit deletes without an id, so a mere reader is done here.
                end_transaction(transaction::has_xid().then_some((owner, Ending::Commit)));
            }),
            XACT_EVENT_ABORT => guarded(|| {
                truncate::end_detours();
                statements::pop_to(0);
                temp_tables::aborted();
                end_transaction(Some((owner, Ending::Abort)));
            }),
            XACT_EVENT_PREPARE | XACT_EVENT_PARALLEL_COMMIT | XACT_EVENT_PARALLEL_ABORT => {
                guarded(|| end_transaction(None))
            }
            _ => {}
        }
    }
}

/// `ending` is None if no hand-over follows.
#[inline(always)]
fn end_transaction(ending: Option<(pg_sys::ResourceOwner, Ending)>) {
    if ending.is_none() {
        handover::forget_transaction();
    }
    demands::withdraw();
    ENDING.with(|slot| *slot = ending);
}

unsafe extern "C-unwind" fn on_subtransaction(
    event: SubXactEvent::Type,
    id: SubId,
    _: SubId,
    _: *mut c_void,
) {
    if event == SubXactEvent::SUBXACT_EVENT_ABORT_SUB {
        // SAFETY: core calls this directly, and this frame holds nothing that needs dropping.
        unsafe {
            let owner = pg_sys::CurTransactionResourceOwner;
            guarded(|| {
                truncate::end_detours();
                statements::pop_subtransaction(id);
                temp_tables::note_write_locks();
                demands::withdraw();
                ENDING.with(|slot| *slot = Some((owner, Ending::SubtransactionAbort)));
            });
        }
    }
}

/// Core calls this for every resource owner. The last phase of an ending transaction's own comes
/// after its locks are gone, and just before core deletes what it dropped.
unsafe extern "C-unwind" fn on_release(
    phase: pg_sys::ResourceReleasePhase::Type,
    _: bool,
    _: bool,
    _: *mut c_void,
) {
    if phase == pg_sys::ResourceReleasePhase::RESOURCE_RELEASE_AFTER_LOCKS {
        // SAFETY: core calls this directly, with the owner that it is releasing as the current one.
        unsafe {
            let releasing = pg_sys::CurrentResourceOwner;
            if let Some((_, ending)) =
                ENDING.with(|slot| slot.take_if(|(owner, _)| *owner == releasing))
            {
                guarded(|| handover::run(ending));
            }
        }
    }
}
