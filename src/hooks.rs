//! Core's hooks and callbacks, turned into events for the features.
//!
//! The next hook in a chain is called outside any guard, from a frame with nothing to drop, so that
//! its errors reach the client untouched. What such an error leaves behind is cleared on abort.
//!
//! Every query passes several hooks. Each of those only decides whether there is anything to send, and
//! leaves the rest to a function that is never inlined.

use std::ffi::{c_char, c_int, c_void};

use pgrx::pg_sys::{self, FmgrHookEventType, ObjectAccessType, Oid, SubXactEvent, XactEvent};

use crate::events::event::{self, Ending, Event};
use crate::events::{interest, statements};
use crate::monitoring::{dropped_databases, stats};
use crate::pg::access::xact::{self, SubId};
use crate::pg::storage::smgr;
use crate::pg::utility::{self, BlockStatement, Command, Statement};
use crate::pg::utils::elog::{self, guarded};
use crate::pg::utils::local::Local;
use crate::pg::{compat, layout};
use crate::storage::{self, drain, shared, watchdog};
use crate::{drop, locks, truncate, undo};

/// Inlined, so that an event costs only what the features do with it.
#[inline(always)]
fn dispatch(event: Event) {
    interest::set(!matches!(event, Event::TransactionOver));
    // First, since it must undo its changes to the relation cache before anyone else looks.
    truncate::repeated::on(event);
    truncate::on_commit::on(event);
    drop::on(event);
    undo::on(event);
    locks::on(event);
    dropped_databases::on(event);
    drain::on(event);
    storage::space::on(event);
    shared::on(event);
    stats::on(event);
    statements::on(event);
    watchdog::on(event);
}

/// # Safety
/// No frame between this call and core may hold anything that needs dropping.
#[inline(always)]
unsafe fn send(event: Event) {
    // SAFETY: by the caller's promise.
    unsafe { guarded(|| dispatch(event)) }
}

/// The hooks that were there before ours.
struct Next {
    shmem_startup: pg_sys::shmem_startup_hook_type,
    utility: pg_sys::ProcessUtility_hook_type,
    executor_run: pg_sys::ExecutorRun_hook_type,
    access: pg_sys::object_access_hook_type,
    function_look_up: pg_sys::needs_fmgr_hook_type,
    function_call: pg_sys::fmgr_hook_type,
    log: pg_sys::emit_log_hook_type,
}

static NEXT_SHMEM_REQUEST: Local<pg_sys::shmem_request_hook_type> = Local::new(None);
static NEXT: Local<Next> = Local::new(Next {
    shmem_startup: None,
    utility: None,
    executor_run: None,
    access: None,
    function_look_up: None,
    function_call: None,
    log: None,
});
/// The (sub)transaction that is ending, known by its resource owner.
static ENDING: Local<Option<(pg_sys::ResourceOwner, Ending)>> = Local::new(None);
static HEARS_RELEASES: Local<bool> = Local::new(false);

/// Reads one of them. Each query passes several hooks, so the rest is not copied.
#[inline(always)]
fn next<Hook>(pick: impl FnOnce(&Next) -> Option<Hook>) -> Option<Hook> {
    NEXT.with(|next| pick(next))
}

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

/// Takes only the hook that core calls once all libraries are loaded. Citus refuses to load after a
/// library that has taken the others.
pub fn install() {
    event::set_dispatcher(dispatch);
    let none = std::ptr::null_mut();
    // SAFETY: the usual chaining of hooks, in the postmaster, whose children inherit all of it.
    unsafe {
        let next = (&raw mut pg_sys::shmem_request_hook).replace(Some(on_shmem_request));
        NEXT_SHMEM_REQUEST.with(|slot| *slot = next);
        pg_sys::RegisterXactCallback(Some(on_transaction), none);
        pg_sys::RegisterSubXactCallback(Some(on_subtransaction), none);
    }
}

unsafe extern "C-unwind" fn on_shmem_request() {
    // SAFETY: `process_shmem_requests` calls this directly, once, before any child is forked.
    unsafe {
        if let Some(next) = NEXT_SHMEM_REQUEST.with(|next| *next) {
            next();
        }
        let next = Next {
            shmem_startup: (&raw mut pg_sys::shmem_startup_hook).replace(Some(on_shmem_startup)),
            utility: (&raw mut pg_sys::ProcessUtility_hook).replace(Some(on_utility)),
            executor_run: (&raw mut pg_sys::ExecutorRun_hook).replace(Some(on_executor_run)),
            access: (&raw mut pg_sys::object_access_hook).replace(Some(on_access)),
            function_look_up: (&raw mut pg_sys::needs_fmgr_hook).replace(Some(on_function_look_up)),
            function_call: (&raw mut pg_sys::fmgr_hook).replace(Some(on_function_call)),
            log: (&raw mut pg_sys::emit_log_hook).replace(Some(on_log)),
        };
        NEXT.with(|slot| *slot = next);
        send(Event::SharedMemoryRequested);
    }
}

compat::executor_run_hook!(
    on_executor_run,
    xact::subtransaction_running_older_portal(),
    |subid| send(Event::CursorRunsIn(subid)),
    next(|next| next.executor_run)
);

unsafe extern "C-unwind" fn on_shmem_startup() {
    // SAFETY: core calls this directly.
    unsafe {
        if let Some(next) = next(|next| next.shmem_startup) {
            next();
        }
        guarded(layout::check);
        send(Event::SharedMemoryCreated);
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
    let next = next(|next| next.utility).unwrap_or(standard_ProcessUtility);
    // SAFETY: core passes a utility statement, and this frame holds nothing that needs dropping.
    unsafe {
        let node = (*plan).utilityStmt;
        let depth = match BlockStatement::of(node) {
            Some(BlockStatement::Begin) if !interest::exists() => None,
            // A deferred trigger may yet run a statement.
            Some(BlockStatement::Commit) if !interest::exists() => {
                statements::note_end_of_block();
                None
            }
            _ => Some(before_statement(node, context)),
        };
        next(plan, query, read_only, context, parameters, environment, receiver, completion);
        if let Some(depth) = depth {
            send(Event::StatementEnds);
            statements::pop_to(depth);
        }
    }
}

/// Returns the depth to go back to when the statement ends.
///
/// # Safety
/// As for [`send`], and `node` must be a utility statement's parse tree.
#[inline(never)]
unsafe fn before_statement(
    node: *mut pg_sys::Node,
    context: pg_sys::ProcessUtilityContext::Type,
) -> usize {
    let is_part = context == pg_sys::ProcessUtilityContext::PROCESS_UTILITY_SUBCOMMAND;
    let in_function =
        !is_part && context != pg_sys::ProcessUtilityContext::PROCESS_UTILITY_TOPLEVEL;
    // SAFETY: by the caller's promise.
    unsafe {
        let depth = guarded(|| {
            let statement = Statement::classify(node);
            let depth =
                statements::push(statement, (!is_part).then(|| Command::of(node)), in_function);
            dispatch(Event::StatementBegins(statement));
            if utility::may_replace_a_sequence(node) {
                dispatch(Event::SequenceMayBeReplaced);
            }
            depth
        });
        locks::take_beforehand(node, context);
        depth
    }
}

unsafe extern "C-unwind" fn on_access(
    access: ObjectAccessType::Type,
    catalog: Oid,
    object: Oid,
    column: c_int,
    argument: *mut c_void,
) {
    // SAFETY: core calls this directly, and its arguments are passed on as they came.
    unsafe {
        // The next hook goes first, since it may refuse the access.
        if let Some(next) = next(|next| next.access) {
            next(access, catalog, object, column, argument);
        }
        if access != ObjectAccessType::OAT_FUNCTION_EXECUTE || interest::exists() {
            send_access(access, catalog, object, column, argument);
        }
    }
}

/// # Safety
/// As for [`send`], and the arguments must be those of `object_access_hook`.
#[inline(never)]
unsafe fn send_access(
    access: ObjectAccessType::Type,
    catalog: Oid,
    object: Oid,
    column: c_int,
    argument: *mut c_void,
) {
    use ObjectAccessType::{
        OAT_DROP, OAT_FUNCTION_EXECUTE, OAT_POST_ALTER, OAT_POST_CREATE, OAT_TRUNCATE,
    };
    use pg_sys::{DatabaseRelationId, RelationRelationId, TableSpaceRelationId};
    // SAFETY: by the caller's promise. `RunObjectDropHook` passes an argument of that type.
    unsafe {
        let mut flags = 0;
        if access == OAT_DROP {
            flags = (*argument.cast::<pg_sys::ObjectAccessDrop>()).dropflags as u32;
            send(Event::ObjectDropped { catalog, id: object, column, flags });
        }
        #[allow(non_upper_case_globals)]
        send(match (access, catalog, column) {
            (OAT_POST_CREATE, RelationRelationId, 0) => Event::RelationCreated(object),
            (OAT_POST_ALTER, RelationRelationId, 0) => Event::RelationAltered(object),
            (OAT_DROP, RelationRelationId, 0) => {
                let is_internal = flags & pg_sys::PERFORM_DELETION_INTERNAL != 0;
                Event::RelationDropped { relation: object, is_internal }
            }
            (OAT_POST_CREATE, DatabaseRelationId, _) => Event::DatabaseCreated(object),
            (OAT_DROP, DatabaseRelationId, _) => Event::DatabaseDropped(object),
            (OAT_DROP, TableSpaceRelationId, _) => Event::TablespaceDropped(object),
            (OAT_DROP, ..) => Event::OtherDropped,
            (OAT_TRUNCATE, ..) if matches!(statements::innermost(), Some(Statement::Truncate)) => {
                Event::TruncateNames(object)
            }
            // `ExecInitFunc` sends this for built-in functions too, which pass no other hook.
            (OAT_FUNCTION_EXECUTE, ..) => Event::FunctionLookedUp(object),
            _ => return,
        });
    }
}

/// `fmgr_info` asks this about each function that is not built in, unless it is SECURITY DEFINER or
/// has a SET clause. This returns true only if the next hook does, so functions are called and
/// inlined as in stock.
unsafe extern "C-unwind" fn on_function_look_up(function: Oid) -> bool {
    // SAFETY: core calls this directly.
    unsafe {
        if interest::exists() {
            // `inline_function` asks too, and its function is then never called.
            send(Event::FunctionLookedUp(function));
        }
        next(|next| next.function_look_up).is_some_and(|next| next(function))
    }
}

/// `fmgr_security_definer` calls this around the other functions.
unsafe extern "C-unwind" fn on_function_call(
    event: FmgrHookEventType::Type,
    function: *mut pg_sys::FmgrInfo,
    private: *mut pg_sys::Datum,
) {
    // SAFETY: core calls this directly, with the function's look-up.
    unsafe {
        if event == FmgrHookEventType::FHET_START && interest::exists() {
            send(Event::WrappedFunctionStarts((*function).fn_oid));
        }
        if let Some(next) = next(|next| next.function_call) {
            next(event, function, private);
        }
        if event == FmgrHookEventType::FHET_END && interest::exists() {
            send(Event::WrappedFunctionEnded);
        }
    }
}

/// Core can log with any lock held, so this bypasses `dispatch`, and calls only what is safe then.
unsafe extern "C-unwind" fn on_log(error: *mut pg_sys::ErrorData) {
    // SAFETY: core calls this directly, with the report that it is about to write.
    unsafe {
        if elog::tells_of_full_disk(&*error) {
            storage::space::on(Event::DiskFull);
            undo::note_full_disk(&*error);
        }
        locks::on_log(&*error);
        if let Some(next) = next(|next| next.log) {
            next(error);
        }
    }
}

unsafe extern "C-unwind" fn on_transaction(event: XactEvent::Type, _: *mut c_void) {
    use XactEvent::{XACT_EVENT_COMMIT, XACT_EVENT_PRE_COMMIT};
    // SAFETY: core calls this directly, and this frame holds nothing that needs dropping.
    unsafe {
        // Temporary tables are written, and storage can be dropped, with no call of any hook.
        if interest::exists() || xact::touched_temp_objects() {
            send_transaction_event(event);
        } else if event == XACT_EVENT_PRE_COMMIT {
            if xact::has_xid() && smgr::commit_has_deletes() {
                send_transaction_event(XACT_EVENT_PRE_COMMIT);
            }
        } else if event == XACT_EVENT_COMMIT {
            statements::on(Event::TransactionOver);
            if watchdog::is_due() {
                send_transaction_event(XACT_EVENT_COMMIT);
            }
        } else {
            send_transaction_event(event);
        }
    }
}

/// # Safety
/// As for [`send`].
#[inline(never)]
unsafe fn send_transaction_event(event: XactEvent::Type) {
    use XactEvent::*;
    // SAFETY: by the caller's promise.
    unsafe {
        let ending = match event {
            XACT_EVENT_PRE_COMMIT => {
                // Here a failure still aborts, so no table that is to be kept can go unnoticed.
                guarded(|| hear_releases_if_deleting(true));
                return send(Event::BeforeCommit);
            }
            XACT_EVENT_PRE_PREPARE => {
                send(Event::BeforePrepare);
                return send(Event::BeforeCommit);
            }
            XACT_EVENT_COMMIT => {
                send(Event::Committed);
                // A transaction without an id has no files to delete, and is spared
                // `BeforeDeletes`.
                xact::has_xid().then_some(Ending::Commit)
            }
            XACT_EVENT_ABORT => {
                send(Event::Aborted);
                Some(Ending::Abort)
            }
            XACT_EVENT_PREPARE | XACT_EVENT_PARALLEL_COMMIT | XACT_EVENT_PARALLEL_ABORT => None,
            _ => return,
        };
        if !await_release(pg_sys::TopTransactionResourceOwner, ending) {
            send(Event::TransactionOver);
        }
    }
}

/// Core would call `on_release` several times for each query, so a process asks for that only when it
/// first has storage to delete.
fn hear_releases_if_deleting(at_commit: bool) {
    if !HEARS_RELEASES.with(|hears| *hears) && smgr::has_pending_deletes(at_commit) {
        // SAFETY: core adds it at the head of its list, which a walk in progress has passed.
        unsafe { pg_sys::RegisterResourceReleaseCallback(Some(on_release), std::ptr::null_mut()) };
        HEARS_RELEASES.with(|hears| *hears = true);
    }
}

/// Returns whether `BeforeDeletes` will be sent. Without memory, the deletes are left to core.
fn await_release(owner: pg_sys::ResourceOwner, ending: Option<Ending>) -> bool {
    let hears = || HEARS_RELEASES.with(|hears| *hears);
    if let Some(ending) = ending.filter(|_| !hears()) {
        // Invariant 6.
        _ = elog::contain(|| hear_releases_if_deleting(ending == Ending::Commit));
    }
    let awaited = ending.filter(|_| hears()).map(|ending| (owner, ending));
    ENDING.with(|slot| *slot = awaited);
    awaited.is_some()
}

unsafe extern "C-unwind" fn on_subtransaction(
    event: SubXactEvent::Type,
    id: SubId,
    _: SubId,
    _: *mut c_void,
) {
    if event == SubXactEvent::SUBXACT_EVENT_ABORT_SUB && !undo::is_recording() {
        // SAFETY: core calls this directly.
        unsafe {
            let owner = pg_sys::CurTransactionResourceOwner;
            send(Event::SubtransactionAborted(id));
            await_release(owner, Some(Ending::SubtransactionAbort));
        }
    }
}

/// `ResourceOwnerRelease` calls this for every resource owner. The last phase of an ending
/// transaction's own comes after its locks are gone, and just before `smgrDoPendingDeletes`.
unsafe extern "C-unwind" fn on_release(
    phase: pg_sys::ResourceReleasePhase::Type,
    _: bool,
    _: bool,
    _: *mut c_void,
) {
    if interest::exists() && phase == pg_sys::ResourceReleasePhase::RESOURCE_RELEASE_AFTER_LOCKS {
        // SAFETY: core calls this directly.
        unsafe { after_locks() }
    }
}

/// # Safety
/// As for [`send`].
#[inline(never)]
unsafe fn after_locks() {
    // SAFETY: by the caller's promise. The owner that core is releasing is the current one.
    unsafe {
        let releasing = pg_sys::CurrentResourceOwner;
        let Some((_, ending)) = ENDING.with(|slot| slot.take_if(|(owner, _)| *owner == releasing))
        else {
            return;
        };
        send(Event::BeforeDeletes(ending));
        if ending != Ending::SubtransactionAbort {
            send(Event::TransactionOver);
        }
    }
}
