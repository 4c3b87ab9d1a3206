//! `lazy_drop.defer_prepared`. `FinishPreparedTransaction` deletes a transaction's files itself, with
//! no hook after its record. So they are taken off core's list before PREPARE, and wait in shared
//! memory until a later commit record, that of a COMMIT PREPARED statement, deletes them.
//!
//! The list is never written to disk: in a restored copy its ids may mean other transactions.

use graveyard::fallback::{self, Fallback};
use graveyard::prepared::{Delete, PreparedDeletes};
use memory::{TryCollect, TryPush};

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
use crate::pg::utils::mcxt::OrRaise;
use crate::pg::utils::{miscinit, process};
use crate::{fault, settings};

static DELETES: Region<Locked<PreparedDeletes<Label>>> =
    Region::new(c"lazy_drop prepared", || room_for::<Delete<Label>>(capacity()));
/// Where the list's entries lie, in the postmaster's own memory.
static PLACES: Local<Option<*const [Delete<Label>]>> = Local::new(None);
/// This transaction has added deletes under this id, or has claimed some.
static ADDED: Local<Option<u64>> = Local::new(None);
static CLAIMED: Local<bool> = Local::new(false);

const ORPHANS_HINT: &str =
    "Once it has committed, lazy_drop.orphans() lists them, and lazy_drop.reclaim() frees them.";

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
        PLACES.with(|places| *places = Some(&raw const *all));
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
        && fallback::unlisting_one_by_one_is_cheaper(deletes.len(), 0, bufmgr::size());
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
    let Ok(new) = locators.iter().map(delete).try_collect_vec() else { return false };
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
            committed.try_push(xid).or_raise();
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
    let mut claimed = Vec::new();
    for xid in committed {
        let mut deletes = lock();
        let count = deletes.iter().filter(|delete| delete.xid == xid).count();
        // What finds no memory stays for the next COMMIT PREPARED.
        if memory::try_reserve(|| claimed.try_reserve(count)).is_ok() {
            claimed.extend(deletes.claim(database, xid, process::pid()));
        }
    }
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

/// Every delete that is remembered, claimed or not. `visit` runs under the list's lock.
pub fn for_each_remembered(visit: &mut dyn FnMut(Locator)) {
    lock().iter().for_each(|delete| visit(delete.locator));
}

/// In the postmaster, after a shutdown or a crash. A process that has crashed may have written anything
/// anywhere in shared memory. So only numbers are read there, at the places that the postmaster noted.
fn name_the_lost() {
    const PATHS_PER_WARNING: usize = 1000;
    let Some(places) = PLACES.with(Option::take) else { return };
    let read = |index| {
        // SAFETY: the place is within the array, which no other process uses any more, and any bits
        // are valid in these two fields.
        unsafe {
            let place = places.cast::<Delete<Label>>().add(index);
            ((*place).xid, (*place).locator)
        }
    };
    let Ok(mut lost) = (0..places.len()).map(read).filter(|&(xid, _)| xid != 0).try_collect_vec()
    else {
        return Report::new("lazy_drop will not free what prepared transactions drop")
            .hint(ORPHANS_HINT)
            .warn();
    };
    lost.sort_unstable_by_key(|&(xid, _)| xid);
    let by_transaction = lost.chunk_by(|(one, _), (other, _)| one == other);
    for deletes in by_transaction.flat_map(|deletes| deletes.chunks(PATHS_PER_WARNING)) {
        let (xid, _) = deletes[0];
        let paths = deletes.iter().map(|&(_, locator)| smgr::path(locator).display().to_string());
        Report::new(format!("lazy_drop will not free what prepared transaction {xid} drops"))
            .detail(format!(
                "If it commits, these relations may stay as orphans: {}.",
                Vec::from_iter(paths).join(", ")
            ))
            .hint(ORPHANS_HINT)
            .warn();
    }
}
