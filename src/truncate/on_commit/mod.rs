//! ON COMMIT DELETE ROWS. At each commit that used a temporary object, `PreCommit_on_commit_actions`
//! truncates every table on its list. We keep the tables off that list, and put those that the
//! transaction may have written back on it just for the commit. Core still does all the truncating.
//!
//! A table stays on core's list until the transaction that made it commits, so core alone deals
//! with savepoints. While the setting is off, all of them are on it.

mod actions;
mod registry;
mod selection;
mod write_locks;

use memory::TryCollect;
use pgrx::pg_sys::{self, Oid};

use self::registry::{Registry, Suspect};
use self::write_locks::WriteLock;
use crate::events::event::Event;
use crate::events::statements;
use crate::monitoring::stats::Counter;
use crate::pg::access::xact;
use crate::pg::catalog::pg_class::Class;
use crate::pg::utility::Statement;
use crate::pg::utils::local::Local;
use crate::pg::utils::mcxt::OrRaise;
use crate::settings;

static REGISTRY: Local<Registry> = Local::new(Registry::new());

#[inline(always)]
pub fn on(event: Event) {
    match event {
        // Any new relation may have taken the OID of a table that is gone.
        Event::RelationCreated(relation) => {
            let deletes_rows = was_asked_to_delete_rows(relation);
            REGISTRY.with(|registry| registry.created(relation, deletes_rows)).or_raise();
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

/// Calls `visit` for each relation that the transaction may have written. A write takes ROW EXCLUSIVE,
/// whichever way it comes, and keeps it until the (sub)transaction ends.
fn for_each_written(visit: impl Fn(&mut Registry, WriteLock)) {
    if xact::touched_temp_objects() && REGISTRY.with(|registry| registry.has_unlisted()) {
        write_locks::for_each(|lock| REGISTRY.with(|registry| visit(registry, lock)));
    }
}

fn note_write_locks() {
    for_each_written(|registry, lock| registry.suspect(lock.relation, lock.allows_ddl));
}

fn before_commit() {
    if REGISTRY.with(|registry| registry.len() == 0) {
        return;
    }
    note_write_locks();
    let selective = settings::on_commit_delete_rows();
    let mut suspects = REGISTRY.with(|registry| registry.begin_commit(selective)).or_raise();
    let is_gone = |suspect: &mut Suspect| !selection::is_present(suspect.table);
    let gone = suspects.extract_if(.., is_gone).map(|suspect| suspect.table);
    let gone = gone.try_collect_vec().or_raise();
    REGISTRY.with(|registry| registry.forget_at_commit(gone));
    if !REGISTRY.with(|registry| registry.has_unlisted()) {
        return;
    }

    let listed = REGISTRY.with(|registry| registry.listed()).or_raise();
    let is_ours = |table| REGISTRY.with(|registry| registry.contains(table));
    let chosen = if selective { selection::choose(&suspects, &listed, is_ours) } else { None };
    // Otherwise all are listed anew in stock's order, so that an error about a foreign key names the
    // same tables.
    let mut tables = chosen.unwrap_or_else(|| {
        listed.into_iter().for_each(actions::unlist);
        let mut all = REGISTRY.with(|registry| registry.all()).or_raise();
        all.retain(|&table| selection::is_present(table));
        all
    });
    REGISTRY.with(|registry| registry.list_for_this_commit(&mut tables)).or_raise();
    tables.into_iter().for_each(actions::list_for_truncation);
}

fn committed() {
    let was_selective = REGISTRY.with(Registry::committed);
    // Another extension's pre-commit callback may have written a table after ours ran.
    for_each_written(|registry, lock| registry.suspect_unless_listed(lock.relation));
    if was_selective {
        let mut truncated = 0;
        while let Some(table) = REGISTRY.with(Registry::pop_listed) {
            actions::unlist(table);
            truncated += 1;
        }
        Counter::TempTablesTruncated.add(truncated);
        Counter::TempTablesSkipped.add(REGISTRY.with(|registry| registry.len()) as u64 - truncated);
    }
}
