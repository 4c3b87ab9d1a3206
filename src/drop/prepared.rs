//! `lazy_drop.defer_prepared`. `FinishPreparedTransaction` deletes a transaction's files itself, with
//! no hook after its record. So they are taken off core's list before PREPARE, and wait in shared
//! memory until a later commit record, that of a COMMIT PREPARED statement, deletes them.
//!
//! The list is never written to disk: in a restored copy its ids may mean other transactions.

use graveyard::fallback::{self, Fallback};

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

#[derive(Clone, Copy)]
struct Delete {
    locator: Locator,
    /// With the id of the prepared transaction.
    label: Label,
    /// The backend whose running transaction has taken it over, or 0.
    claimed_by: i32,
}

struct Deletes {
    all: &'static mut [Delete],
    len: usize,
}

static DELETES: Region<Locked<Deletes>> =
    Region::new(c"lazy_drop prepared", || room_for::<Delete>(capacity()));
/// This transaction has added deletes under this id, or has claimed some.
static ADDED: Local<Option<u64>> = Local::new(None);
static CLAIMED: Local<bool> = Local::new(false);

fn capacity() -> usize {
    if xact::can_be_prepared() { settings::max_graves().div_ceil(4) } else { 0 }
}

fn lock() -> Guard<'static, Deletes> {
    DELETES.get().lock()
}

impl Deletes {
    fn used(&mut self) -> &mut [Delete] {
        &mut self.all[..self.len]
    }

    fn remove(&mut self, goes: impl Fn(&Delete) -> bool) {
        for index in (0..self.len).rev() {
            if goes(&self.all[index]) {
                self.len -= 1;
                self.all[index] = self.all[self.len];
            }
        }
    }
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
        Event::DatabaseCreated(database) => {
            lock().remove(|delete| delete.locator.database == database.to_u32())
        }
        _ => {}
    }
}

/// Shows `visit` all storage that is on the list, claimed or not, under the list's lock.
pub fn for_each_remembered(visit: &mut dyn FnMut(Locator)) {
    lock().used().iter().for_each(|delete| visit(delete.locator));
}

fn create() {
    DELETES.create(|arena| {
        let unused = Delete { locator: Locator::default(), label: Label::NONE, claimed_by: 0 };
        let all = arena.slice(capacity(), || unused);
        arena.locked(Deletes { all, len: 0 })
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
    let delete = |&locator| Delete { locator, label: labels::find(locator, true), claimed_by: 0 };
    let new: Vec<_> = locators.iter().map(delete).collect();
    ADDED.with(|added| *added = Some(new[0].label.xid));
    let deletes = &mut *lock();
    let room = deletes.all.get_mut(deletes.len..deletes.len + new.len());
    room.map(|room| room.copy_from_slice(&new)).inspect(|()| deletes.len += new.len()).is_some()
}

/// Makes the deletes of this database's committed transactions this transaction's own. A name may
/// have been used again, so it is the ids that are asked.
fn claim() {
    let database = miscinit::database();
    let is_free = |delete: &Delete| delete.locator.database == database && delete.claimed_by == 0;
    let mut xids: Vec<_> = lock()
        .used()
        .iter()
        .filter(|delete| is_free(delete))
        .map(|delete| delete.label.xid)
        .collect();
    xids.sort_unstable();
    xids.dedup();
    xids.retain(|&xid| !clog::is_running(xid));
    if xids.is_empty() {
        return;
    }
    let (committed, undone): (Vec<_>, Vec<_>) =
        xids.into_iter().partition(|&xid| clog::did_commit(xid) == Some(true));
    lock().remove(|delete| undone.contains(&delete.label.xid));
    if committed.is_empty() {
        return;
    }
    fault::point("prepared_committed");
    xact::assign_xid();
    // The client has just waited for its standby, and this record decides nothing of its own.
    xact::commit_locally();
    let is_wanted = |delete: &&mut Delete| is_free(delete) && committed.contains(&delete.label.xid);
    let take = |delete: &mut Delete| {
        delete.claimed_by = process::pid();
        *delete
    };
    CLAIMED.with(|claimed| *claimed = true);
    let claimed: Vec<_> = lock().used().iter_mut().filter(is_wanted).map(take).collect();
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
        lock().remove(|delete| delete.label.xid == xid);
    }
    if CLAIMED.with(std::mem::take) {
        let (mut deletes, pid) = (lock(), process::pid());
        deletes.remove(|delete| committed && delete.claimed_by == pid);
        let mine = deletes.used().iter_mut().filter(|delete| delete.claimed_by == pid);
        mine.for_each(|delete| delete.claimed_by = 0);
    }
}

/// In the postmaster, after a shutdown or a crash.
fn name_the_lost() {
    // SAFETY: every other process that could use the list is gone. One may have died in the middle
    // of a change, so only numbers are read, and within the list's bounds.
    let deletes = unsafe { DELETES.get().without_lock() };
    let mut lost: Vec<_> =
        deletes.all.iter().take(deletes.len).map(|one| (one.label.xid, one.locator)).collect();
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
        .hint("Once it has committed, lazy_drop.orphans() lists them, and lazy_drop.reclaim() frees them.")
        .warn();
    }
}
