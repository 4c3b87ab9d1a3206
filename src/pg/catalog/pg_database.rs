//! Look-ups in pg_database.

use std::ffi::c_int;

use pgrx::pg_sys::{self, Oid};

use super::name::{Name, QualifiedName};
use crate::pg::compat;

/// A database's name, with no schema. pg_database has no encoding of its own, so it is taken to be
/// in this backend's.
pub fn name(database: Oid) -> Option<QualifiedName> {
    // SAFETY: the caller is in a transaction. Core returns a new C string, or null.
    unsafe {
        Some(QualifiedName {
            schema: Name::EMPTY,
            relation: Name::take(pg_sys::get_database_name(database))?,
            encoding: pg_sys::GetDatabaseEncoding() as u8,
        })
    }
}

pub fn my_name() -> Name {
    // SAFETY: fixed when the backend connects.
    name(unsafe { pg_sys::MyDatabaseId }).map_or(Name::EMPTY, |name| name.relation)
}

/// The template flag and the tablespace of a database other than this backend's own.
fn other_database(database: Oid) -> Option<(bool, Oid)> {
    // SAFETY: the caller is in a transaction, and the row is read before its release.
    unsafe {
        let cache = pg_sys::SysCacheIdentifier::DATABASEOID as c_int;
        let row = pg_sys::SearchSysCache1(cache, database.into()).as_mut()?;
        let fields = pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_database>(row);
        let found = ((*fields).datistemplate, (*fields).dattablespace);
        pg_sys::ReleaseSysCache(row);
        (database != pg_sys::MyDatabaseId).then_some(found)
    }
}

/// False if core will refuse to drop the database even for its owner.
pub fn is_droppable_database(database: Oid) -> bool {
    other_database(database).is_some_and(|(is_template, _)| !is_template)
}

/// The database that `ALTER DATABASE name SET TABLESPACE to` would move, unless core will refuse.
pub fn movable_database(name: &Name, to: &Name) -> Option<u32> {
    // SAFETY: look-ups by C string, in a transaction.
    unsafe {
        let database = pg_sys::get_database_oid(name.as_c_str().as_ptr(), true);
        let (_, from) = other_database(database)?;
        let to = pg_sys::get_tablespace_oid(to.as_c_str().as_ptr(), true);
        let allowed = ![Oid::INVALID, pg_sys::GLOBALTABLESPACE_OID, from].contains(&to)
            && compat::owns_database(database)
            && compat::may_create_in_tablespace(to);
        allowed.then_some(database.to_u32())
    }
}
