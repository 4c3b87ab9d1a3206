//! Statements that remove or copy whole directories, and must find no grave in them.
//!
//! Each of them takes a checkpoint, which removes the empty first segments of the graves that were
//! reaped before it. So the graves are reaped first, and a gate keeps new ones out until the
//! transaction ends. The object-access hook fires only after core has checked the user's rights.

use pgrx::pg_sys::Oid;

use super::statements;
use crate::graveyard::demands::{self, Scope};
use crate::graveyard::remains;
use crate::pg::catalog::{self, Name};
use crate::pg::utility::Statement;
use crate::pg::{process, transaction};

pub fn before_dropping_database(database: Oid) {
    if catalog::is_droppable_database(database) {
        demands::make(Scope::Database(database.to_u32()), None);
    }
}

pub fn before_dropping_tablespace(tablespace: Oid) {
    demands::make(Scope::Tablespace(tablespace.to_u32()), None);
    // After a crash, files may be there that no worker has adopted.
    remains::find_in(tablespace.to_u32()).into_iter().for_each(remains::free);
}

/// No gate is needed: by now core has made sure that no one is in the template, or can enter it.
pub fn before_copying_database() {
    if matches!(statements::innermost(), Some(Statement::CreateDatabaseByFileCopy)) {
        demands::make(Scope::ReapedBy(process::now()), None);
    }
}

/// No hook fires in time for this statement, so core's checks are anticipated.
pub fn before_moving_database(name: &Name, to: &Name) {
    if !transaction::is_block()
        && !transaction::is_read_only()
        && statements::is_outermost()
        && let Some(database) = catalog::movable_database(name, to)
    {
        demands::make(Scope::Database(database), None);
    }
}
