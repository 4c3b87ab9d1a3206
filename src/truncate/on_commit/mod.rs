//! ON COMMIT DELETE ROWS. `PreCommit_on_commit_actions` truncates every table on its list at each commit that used a
//! temporary object. Here the tables are kept off that list, and the ones that the transaction may
//! have written are put back on it just for the commit. Core still does all the truncating.
//!
//! A table stays on core's list until the transaction that made it commits, so core alone deals
//! with savepoints. While the setting is off, all of them are on it.

mod registry;
mod selection;
mod write_locks;

use pgrx::pg_sys::{self, Oid};

use self::registry::Registry;
use self::write_locks::WriteLock;
use crate::events::event::Event;
use crate::events::statements;
use crate::monitoring::stats::Counter;
use crate::pg::access::xact;
use crate::pg::catalog::pg_class::Class;
use crate::pg::utility::Statement;
use crate::pg::utils::local::Local;
use crate::settings;

static REGISTRY: Local<Registry> = Local::new(Registry::new());

#[inline(always)]
pub fn on(event: Event) {
    match event {
        // Any new relation may have taken the OID of a table that is gone.
        Event::RelationCreated(relation) => {
            let deletes_rows = was_asked_to_delete_rows(relation);
            REGISTRY.with(|registry| registry.created(relation, deletes_rows))
        }
        Event::RelationDropped { relation: table, .. } => {
            REGISTRY.with(|registry| registry.suspect(table, false))
        }
        // As in stock, the rows of an aborted transaction wait for a commit that passes this test.
        Event::BeforeCommit if xact::touched_temp_objects() => before_commit(),
        Event::Committed if xact::touched_temp_objects() => committed(),
        Event::Aborted => {
            note_write_locks();
            REGISTRY.with(Registry::aborted);
        }
        Event::SubtransactionAborted(_) => note_write_locks(),
        _ => {}
    }
}

/// Whether a new relation is the table of a running `CREATE ... ON COMMIT DELETE ROWS`. A table
/// that a trigger or function makes meanwhile has a statement of its own.
fn was_asked_to_delete_rows(relation: Oid) -> bool {
    let Some(Statement::CreateDeleteRowsTable(name)) = statements::innermost() else {
        return false;
    };
    Class::of_new(relation).is_some_and(|new| {
        new.is_temporary()
            && [pg_sys::RELKIND_RELATION, pg_sys::RELKIND_PARTITIONED_TABLE].contains(&new.kind())
            && name == new.name()
    })
}

/// A write takes ROW EXCLUSIVE, whichever way it comes, and keeps it until the (sub)transaction
/// ends.
fn write_locks() -> Vec<WriteLock> {
    let matter = xact::touched_temp_objects() && REGISTRY.with(|registry| registry.has_unlisted());
    if matter { write_locks::write_locks() } else { Vec::new() }
}

fn note_write_locks() {
    for lock in write_locks() {
        REGISTRY.with(|registry| registry.suspect(lock.relation, lock.allows_ddl));
    }
}

fn before_commit() {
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
            listed.iter().copied().for_each(xact::unlist);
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
    tables.into_iter().for_each(xact::list_for_truncation);
}

fn committed() {
    // Another extension's pre-commit callback may have written a table after ours ran.
    let locked = write_locks().into_iter().map(|lock| lock.relation);
    let Some(outcome) = REGISTRY.with(|registry| registry.committed(locked)) else { return };
    outcome.unlist.iter().copied().for_each(xact::unlist);
    Counter::TempTablesTruncated.add(outcome.unlist.len() as u64);
    Counter::TempTablesSkipped.add(outcome.skipped as u64);
}
