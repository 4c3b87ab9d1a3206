//! Statements that remove or copy whole directories, and must find no grave in them.
//!
//! Each of them takes a checkpoint, which removes the empty first segments of the graves that were
//! reaped before it. So the graves are reaped first, and a gate keeps new ones out until the
//! transaction ends.

use graveyard::requests::Scope;
use pgrx::pg_sys::Oid;

use crate::events::event::Event;
use crate::events::statements;
use crate::pg::access::xact;
use crate::pg::catalog::name::Name;
use crate::pg::catalog::pg_database;
use crate::pg::utility::Statement;
use crate::pg::utils::process;
use crate::storage::{drain, trash};

#[inline(always)]
pub fn on(event: Event) {
    match event {
        Event::DatabaseCreated(_) => before_copying_database(),
        Event::DatabaseDropped(database) => before_dropping_database(database),
        Event::TablespaceDropped(tablespace) => before_dropping_tablespace(tablespace),
        Event::StatementBegins(Statement::MoveDatabase { name, to }) => {
            before_moving_database(&name, &to)
        }
        _ => {}
    }
}

fn before_dropping_database(database: Oid) {
    if pg_database::is_droppable_database(database) {
        drain::wait_or_raise_if_stalled(Scope::Database(database.to_u32()));
    }
}

fn before_dropping_tablespace(tablespace: Oid) {
    drain::wait_or_raise_if_stalled(Scope::Tablespace(tablespace.to_u32()));
    // After a crash, files may be there that no worker has adopted.
    trash::empty(tablespace.to_u32());
}

/// No gate is needed: by now core has made sure that no one is in the template, or can enter it.
fn before_copying_database() {
    if matches!(statements::innermost(), Some(Statement::CreateDatabaseByFileCopy)) {
        drain::wait_or_raise_if_stalled(Scope::ReapedBy(process::now()));
    }
}

/// No hook fires in time for this statement, so core's checks are anticipated.
fn before_moving_database(name: &Name, to: &Name) {
    if !xact::is_block()
        && !xact::is_read_only()
        && statements::is_outermost()
        && let Some(database) = pg_database::movable_database(name, to)
    {
        drain::wait_or_raise_if_stalled(Scope::Database(database));
    }
}
