//! ON COMMIT DELETE ROWS. Core truncates every table on its list at each commit that used a
//! temporary object. Here the tables are kept off that list, and the ones that the transaction may
//! have written are put back on it just for the commit. Core still does all the truncating.
//!
//! A table stays on core's list until the transaction that made it commits, so core alone deals
//! with savepoints. While the setting is off, all of them are on it.

mod registry;
mod selection;

use pgrx::pg_sys::Oid;

use self::registry::Registry;
use crate::graveyard::counters::Counter;
use crate::pg::local::Local;
use crate::pg::locks::{self, WriteLock};
use crate::pg::transaction;
use crate::settings;

static REGISTRY: Local<Registry> = Local::new(Registry::new());

/// Must be told of every new relation, since it may have taken the OID of a table that is gone.
pub fn created(relation: Oid, deletes_rows: bool) {
    REGISTRY.with(|registry| registry.created(relation, deletes_rows));
}

pub fn dropped(relation: Oid) {
    REGISTRY.with(|registry| registry.suspect(relation, false));
}

/// A write takes ROW EXCLUSIVE, whichever way it comes, and keeps it until the (sub)transaction
/// ends.
fn write_locks() -> Vec<WriteLock> {
    let matter =
        transaction::touched_temp_objects() && REGISTRY.with(|registry| registry.has_unlisted());
    if matter { locks::write_locks() } else { Vec::new() }
}

pub fn note_write_locks() {
    for lock in write_locks() {
        REGISTRY.with(|registry| registry.suspect(lock.relation, lock.allows_ddl));
    }
}

/// This and [`committed`] are for a transaction that has touched a temporary object.
pub fn before_commit() {
    if REGISTRY.with(|registry| registry.is_empty()) {
        return;
    }
    note_write_locks();
    let selective = settings::on_commit_delete_rows();
    let suspects = REGISTRY.with(|registry| registry.begin_commit(selective));
    let (present, gone) = selection::split_off_gone(suspects);
    REGISTRY.with(|registry| registry.forget_at_commit(gone));

    let (listed, any_unlisted) =
        REGISTRY.with(|registry| (registry.listed(), registry.has_unlisted()));
    if !any_unlisted {
        return;
    }
    let is_ours = |table| REGISTRY.with(|registry| registry.contains(table));
    match selective.then(|| selection::choose(&present, &listed, is_ours)).flatten() {
        Some(chosen) => list(chosen),
        // In stock's order, so that an error about a foreign key names the same tables.
        None => {
            listed.iter().copied().for_each(transaction::unlist);
            list(
                REGISTRY
                    .with(|registry| registry.all())
                    .into_iter()
                    .filter(selection::is_present)
                    .collect(),
            );
        }
    }
}

fn list(tables: Vec<Oid>) {
    let tables = REGISTRY.with(|registry| registry.list_for_this_commit(tables));
    tables.into_iter().for_each(transaction::list_for_truncation);
}

pub fn committed() {
    // Another extension's pre-commit callback may have written a table after ours ran.
    let locked = write_locks().into_iter().map(|lock| lock.relation);
    let Some(outcome) = REGISTRY.with(|registry| registry.committed(locked)) else { return };
    outcome.unlist.iter().copied().for_each(transaction::unlist);
    Counter::TempTablesTruncated.add(outcome.unlist.len() as u64);
    Counter::TempTablesSkipped.add(outcome.skipped as u64);
}

pub fn aborted() {
    note_write_locks();
    REGISTRY.with(Registry::aborted);
}
