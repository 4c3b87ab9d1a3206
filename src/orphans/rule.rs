//! The rule that tells an orphan from a file that is live, or that someone else is about to delete.
//! Deleting a file twice is as bad as deleting a live one, since its number may be reused in between.
//!
//! 1. Be alone: on a primary, outside a transaction block, and under one lock for the database.
//! 2. List the files.
//! 3. Strike those that pg_class or the relation map names. In most databases that is all of them.
//! 4. Wait for the running transactions. Whichever created a listed file has now ended.
//! 5. Repeat step 3, and then strike what `defer_prepared` remembers. A file that is left is an
//!    orphan, or has been dropped by a transaction that has ended.
//! 6. Wait until such transactions have carried out their deletes, or handed them over.
//! 7. Strike the graveyard, and then each file that has changed since step 2.
//! 8. Refuse if the catalogs look damaged.
//!
//! Dropped storage passes from pg_class to `defer_prepared`, to a backend's pending deletes, to the
//! graveyard, and then is truncated. Steps 5 to 7 look in that same order, so it cannot slip through.

use std::ffi::CStr;
use std::time::Duration;

use memory::TryPush;
use pgrx::PgSqlErrorCode::ERRCODE_OBJECT_IN_USE;
use pgrx::pg_sys;

use super::catalogs::{self, FreshSnapshot};
use super::files::{self, FileState};
use super::suspects::{Alibi, Storage, Suspects};
use super::transactions::{self, Scope};
use crate::fault;
use crate::pg::Locator;
use crate::pg::storage::lmgr::{Lock, LockMode, Object};
use crate::pg::storage::smgr::{self, GLOBAL_TABLESPACE};
use crate::pg::utils::elog::Report;
use crate::pg::utils::mcxt::OrRaise;
use crate::pg::utils::{miscinit, process};
use crate::storage::shared;

/// Shows its argument each storage, of any database, that `defer_prepared` is going to delete.
pub type PreparedDrops = fn(&mut dyn FnMut(Locator));

/// Steps 1 to 3, for the file numbers that are wanted. `function` names the caller in errors.
pub fn gather(function: &CStr, is_wanted: impl Fn(u32) -> bool) -> Result<Suspects, Report> {
    // SAFETY: both only read the string, and raise core's usual errors.
    unsafe {
        // A standby cannot wait for the primary's transactions.
        pg_sys::PreventCommandDuringRecovery(function.as_ptr());
        pg_sys::PreventInTransactionBlock(true, function.as_ptr());
    }
    lock_database()?;
    let mut suspects = Suspects::list(is_wanted)?;
    fault::point("orphans_listed");
    strike_relations(&mut suspects);
    strike_own_deletes(&mut suspects);
    Ok(suspects)
}

/// Steps 4 to 8. The suspects that remain after this are orphans.
pub fn confirm(
    suspects: &mut Suspects,
    timeout: Option<Duration>,
    prepared_drops: PreparedDrops,
) -> Result<(), Report> {
    if suspects.are_all_struck() {
        return Ok(());
    }
    // A shared catalog can be rewritten from any database.
    let any_shared =
        suspects.remaining().any(|storage| storage.name().tablespace == GLOBAL_TABLESPACE);
    let scope = if any_shared { Scope::AllDatabases } else { Scope::ThisDatabase };
    transactions::wait_for_running(scope, timeout)?;

    fault::point("orphans_waited");
    strike_relations(suspects);
    prepared_drops(&mut |locator| strike_locator(suspects, locator, Alibi::PreparedDrop));
    if suspects.are_all_struck() {
        return Ok(());
    }

    transactions::wait_for_pending_deletes();
    for (grave, _) in shared::graves() {
        strike_locator(suspects, grave.locator, Alibi::Grave);
    }
    strike_changed(suspects)?;
    if suspects.are_all_struck() {
        return Ok(());
    }
    catalogs::refuse_if_damaged()
}

/// Two callers could free the same file, and each would wait for the other's transaction. So the
/// second fails at once. The lock lasts until the transaction ends, and core never takes it: it locks
/// a database as a shared object, under another tag.
fn lock_database() -> Result<(), Report> {
    let object = Object { catalog: pg_sys::DatabaseRelationId, id: miscinit::database().into() };
    let lock = Lock { object, mode: LockMode::ShareUpdateExclusive };
    if lock.try_acquire() {
        return Ok(());
    }
    let holder = lock.holders().into_iter().find_map(|holder| holder.pid());
    Err(Report::new("orphans() or reclaim() is already running in this database")
        .code(ERRCODE_OBJECT_IN_USE)
        .detail(holder.map_or(String::new(), |pid| format!("It runs in process {pid}."))))
}

fn strike_relations(suspects: &mut Suspects) {
    FreshSnapshot::take().for_each_relation(|relation| {
        if let Some(number) = catalogs::file_number(relation) {
            suspects.strike(number, Alibi::Relation(relation.oid));
        }
    });
}

/// The calling statement may itself have created or dropped storage, or have called `reclaim()` before.
fn strike_own_deletes(suspects: &mut Suspects) {
    for at_commit in [true, false] {
        for locator in smgr::pending_deletes(at_commit) {
            strike_locator(suspects, locator, Alibi::OwnTransaction);
        }
    }
}

/// Other databases use the same numbers for storage of their own.
fn strike_locator(suspects: &mut Suspects, locator: Locator, alibi: Alibi) {
    if locator == files::locator(locator.tablespace, locator.number) {
        suspects.strike(locator.number, alibi);
    }
}

fn strike_changed(suspects: &mut Suspects) -> Result<(), Report> {
    let (mut changed, mut written) = (Vec::new(), Vec::new());
    for file in suspects.remaining().flat_map(Storage::files) {
        process::check_for_interrupts();
        match FileState::read(&file.name.path())? {
            Some(now) if now == file.state => {}
            Some(now) if now.bytes == file.state.bytes => {
                written.try_push(file.name.number).or_raise()
            }
            _ => changed.try_push(file.name.number).or_raise(),
        }
    }
    for number in changed {
        suspects.strike(number, Alibi::Changed);
    }
    for number in written {
        suspects.strike(number, Alibi::Written);
    }
    Ok(())
}
