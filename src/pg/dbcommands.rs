//! Databases as wholes.

use pgrx::pg_sys::{self, Oid};

use super::catalog::{Name, QualifiedName};

/// A database's name, with no schema. pg_database has no encoding of its own, so it is taken to be
/// in this backend's.
pub fn name(database: Oid) -> Option<QualifiedName> {
    // SAFETY: the caller is in a transaction. Core returns a new C string, or null.
    unsafe {
        let text = pg_sys::get_database_name(database);
        (!text.is_null()).then(|| QualifiedName {
            schema: Name::EMPTY,
            relation: Name::copy(text),
            encoding: pg_sys::GetDatabaseEncoding() as u8,
        })
    }
}

pub fn my_name() -> Name {
    // SAFETY: fixed when the backend connects.
    name(unsafe { pg_sys::MyDatabaseId }).map_or(Name::EMPTY, |name| name.relation)
}
