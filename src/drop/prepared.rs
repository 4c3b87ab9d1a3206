//! `lazy_drop.defer_prepared`. `FinishPreparedTransaction` deletes a transaction's files itself, with
//! no hook after its record. So they are taken off core's list before PREPARE, and wait in shared
//! memory until a later commit record, that of a COMMIT PREPARED statement, deletes them.
//!
//! The list is never written to disk: in a restored copy its ids may mean other transactions.

use graveyard::fallback::{self, Fallback};
use graveyard::prepared::{Delete, PreparedDeletes};

use super::{labels, outcome, readers};
use crate::events::event::Event;
use crate::events::statements;
use crate::monitoring::label::Label;
use crate::monitoring::stats::warn_of_error;
use crate::pg::Locator;
use crate::pg::access::{clog, xact, xlog};
use crate::pg::storage::shmem::{Guard, Locked, Region, room_for};
use crate::pg::storage::{bufmgr, smgr};
use crate::pg::utility::Statement;
use crate::pg::utils::elog::{Report, contain};
use crate::pg::utils::local::Local;
use crate::pg::utils::{miscinit, process};
use crate::{fault, settings};

static DELETES: Region<Locked<PreparedDeletes<Label>>> =
    Region::new(c"lazy_drop prepared", || room_for::<Delete<Label>>(capacity()));
/// This transaction has added deletes under this id, or has claimed some.
static ADDED: Local<Option<u64>> = Local::new(None);
static CLAIMED: Local<bool> = Local::new(false);

fn capacity() -> usize {
    if xact::can_be_prepared() { settings::max_graves().div_ceil(4) } else { 0 }
}

fn lock() -> Guard<'static, PreparedDeletes<Label>> {
    DELETES.get().lock()
}

#[inline(always)]
pub fn on(event: Event) {
    match event {
        Event::SharedMemoryRequested => DELETES.request(),
        Event::SharedMemoryCreated => create(),
        Event::BeforePrepare if settings::defer_drops() => take_off_cores_list(),
        Event::StatementEnds
            if matches!(statements::innermost(), Some(Statement::FinishPrepared)) =>
        {
            // The prepared transaction is over, and its client must be told so.
            if let Err(error) = contain(claim) {
                warn_of_error(Report::new(format!(
                    "lazy_drop could not claim a prepared drop: {error}"
                )));
            }
        }
        Event::Committed | Event::Aborted => end(matches!(event, Event::Committed)),
        Event::TransactionOver => ADDED.with(|added| *added = None),
        // What an earlier database with this OID has left must not be deleted from this one.
        Event::DatabaseCreated(database) => lock().forget_database(database.to_u32()),
        _ => {}
    }
}

fn create() {
    DELETES.create(|arena| {
        let unused = Delete::new(Locator::default(), 0, Label::NONE);
        let all = arena.slice(capacity(), || unused);
        arena.locked(PreparedDeletes::new(all))
    });
    process::on_end_of_shared_memory(name_the_lost);
}

fn take_off_cores_list() {
    let deletes = smgr::pending_deletes(true);
    if deletes.is_empty() {
        return;
    }
    // A worker of logical replication finishes its transactions without a statement. Under minimal
    // WAL, `smgrDoPendingSyncs` skips only the storage that it finds on the list.
    let may_defer = settings::defer_prepared()
        && process::is_client_backend()
        && !xlog::is_minimal()
        && !readers::any_weakly_locked()
        && fallback::forgetting_singly_pays(deletes.len(), 0, bufmgr::size());
    if may_defer && add(&deletes) {
        deletes.iter().for_each(|&locator| smgr::forget_delete(locator, true));
        fault::point("prepared_taken");
    } else {
        outcome::count(Fallback::Prepared, &[]);
    }
}

fn add(locators: &[Locator]) -> bool {
    let delete = |&locator| {
        let label = labels::find(locator, true);
        Delete::new(locator, label.xid, label)
    };
    let new: Vec<_> = locators.iter().map(delete).collect();
    ADDED.with(|added| *added = Some(new[0].xid));
    lock().add(&new)
}

/// Makes the deletes of this database's committed transactions this transaction's own. A name may
/// have been used again, so it is the ids that are asked.
fn claim() {
    let database = miscinit::database();
    let mut committed = Vec::new();
    let next = |&after: &u64| lock().next_unclaimed(database, after);
    for xid in std::iter::successors(next(&0), next).filter(|&xid| !clog::is_running(xid)) {
        if clog::did_commit(xid) == Some(true) {
            committed.push(xid);
        } else {
            lock().forget_transaction(xid);
        }
    }
    if committed.is_empty() {
        return;
    }
    fault::point("prepared_committed");
    xact::assign_xid();
    // The client has just waited for its standby, and this record decides nothing of its own.
    xact::commit_locally();
    CLAIMED.with(|claimed| *claimed = true);
    let claimed = committed
        .into_iter()
        .flat_map(|xid| Vec::from_iter(lock().claim(database, xid, process::pid())));
    for Delete { locator, label, .. } in claimed {
        // SAFETY: a transaction that has committed dropped this storage under ACCESS EXCLUSIVE. Its
        // files are all there, so the number is no one else's, and no other backend has claimed it.
        unsafe { smgr::delete_at_commit(locator) };
        labels::adopt(locator, label);
    }
    fault::point("prepared_claimed");
}

#[inline(always)]
fn end(committed: bool) {
    if let Some(xid) = ADDED.with(Option::take) {
        lock().forget_transaction(xid);
    }
    if CLAIMED.with(std::mem::take) {
        lock().end_claims(process::pid(), committed);
    }
}

/// In the postmaster, after a shutdown or a crash.
fn name_the_lost() {
    // SAFETY: every other process that could use the list is gone. One may have died in the middle
    // of a change, so only numbers are read, and within the list's bounds.
    let deletes = unsafe { DELETES.get().without_lock() };
    let mut lost: Vec<_> = deletes.iter().map(|one| (one.xid, one.locator)).collect();
    lost.sort_by_key(|&(xid, _)| xid);
    for same in lost.chunk_by(|one, other| one.0 == other.0) {
        let paths: Vec<_> =
            same.iter().map(|one| smgr::path(one.1).display().to_string()).collect();
        Report::new(format!(
            "lazy_drop will not free what prepared transaction {} drops",
            same[0].0
        ))
        .detail(format!(
            "If it commits, these relations may stay as orphans: {}.",
            paths.join(", ")
        ))
        .hint("The manual's page on safety has a query that finds orphans.")
        .warn();
    }
}
