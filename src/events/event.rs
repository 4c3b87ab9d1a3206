//! What core tells lazy_drop. Each feature hears every event, and picks out its own. A transaction that
//! is of no [`interest`](super::interest) commits without any.

use pgrx::pg_sys::Oid;

use crate::pg::access::xact::SubId;
use crate::pg::utility::Statement;
use crate::pg::utils::local::Local;

#[derive(Clone, Copy)]
pub enum Event {
    /// `shmem_request_hook` and `shmem_startup_hook`, in the postmaster.
    SharedMemoryRequested,
    SharedMemoryCreated,
    /// Around `standard_ProcessUtility`. After an error the end does not come, but an abort does.
    StatementBegins(Statement),
    StatementEnds,
    /// This function is about to be called or inlined, for an expression, a trigger or an access method.
    FunctionLookedUp(Oid),
    /// A function that is SECURITY DEFINER or has a SET clause starts, with its user and settings in force.
    WrappedFunctionStarts(Oid),
    /// It has returned, and its caller's user is back.
    WrappedFunctionEnded,
    /// The statement that has begun may give new storage to a sequence that a query has open.
    SequenceMayBeReplaced,
    /// A cursor is read in a subtransaction that it will outlive.
    CursorRunsIn(SubId),
    /// From `object_access_hook`, which for a drop comes after core has checked the user's rights.
    RelationCreated(Oid),
    RelationAltered(Oid),
    /// An internal drop is part of something else, as that of the old heap is of a rewrite.
    RelationDropped {
        relation: Oid,
        is_internal: bool,
    },
    /// Comes before each of the other events of a drop. `column` is 0 for a whole object.
    ObjectDropped {
        catalog: Oid,
        id: Oid,
        column: i32,
        flags: u32,
    },
    /// A column, a type, or any other object that has no event of its own.
    OtherDropped,
    DatabaseCreated(Oid),
    DatabaseDropped(Oid),
    TablespaceDropped(Oid),
    /// A TRUNCATE statement names a table. `RangeVarGetRelidExtended` may not have the lock yet, and
    /// may have found the table in a stale cache. Reading a catalog now would refresh that cache,
    /// and core's next step would fail instead of looking again.
    TruncateNames(Oid),
    /// An error that is being logged came of ENOSPC or EDQUOT. Any lock may be held.
    DiskFull,
    /// Before a commit or PREPARE; an error still aborts.
    BeforeCommit,
    /// Before that, if it is a PREPARE.
    BeforePrepare,
    /// The fate of a (sub)transaction is sealed, so nothing may fail. Its locks are still held.
    Committed,
    Aborted,
    SubtransactionAborted(SubId),
    /// Its locks are gone, and `smgrDoPendingDeletes` comes next. Without deletes this may be left out.
    BeforeDeletes(Ending),
    /// The last event of every transaction that has had any.
    TransactionOver,
    /// The startup process is about to replay the drop of the database or tablespace with this OID.
    DatabaseDropReplayed(u32),
    TablespaceDropReplayed(u32),
    /// In the worker: it takes graves from now on.
    WorkerStarted,
    /// In the worker: it has reaped its last grave, and the postmaster is alive.
    WorkerExits,
}

static DISPATCHER: Local<fn(Event)> = Local::new(|_| {});

pub fn set_dispatcher(dispatcher: fn(Event)) {
    DISPATCHER.with(|slot| *slot = dispatcher);
}

impl Event {
    /// Sends an event that does not come from one of core's hooks to every feature.
    pub fn announce(self) {
        DISPATCHER.with(|dispatcher| *dispatcher)(self)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Commit,
    Abort,
    SubtransactionAbort,
}
