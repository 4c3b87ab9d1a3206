//! Types and collations as they are now. None of these checks any rights: CREATE TABLE does that.

use std::ffi::{CStr, CString, c_int};

use kept::data_type::Identity;
use kept::name::Name;
use pgrx::pg_sys::{self, Datum, Oid, SysCacheIdentifier};

use crate::pg::catalog::as_of::CatalogAsOf;
use crate::undo::describe::catalog;

/// Keeps a type from being dropped, and the attributes of a composite one from being altered, until the
/// transaction ends.
pub fn lock_type(data_type: Oid) {
    const LOCK: c_int = pg_sys::AccessShareLock as c_int;
    // SAFETY: any OID may be locked and looked up in a transaction.
    unsafe {
        pg_sys::LockDatabaseObject(pg_sys::TypeRelationId, data_type, 0, LOCK);
        let relation = pg_sys::get_typ_typrelid(data_type);
        if relation != Oid::INVALID {
            pg_sys::LockRelationOid(relation, LOCK);
        }
    }
}

/// The type with that schema and name, whoever owns it. `InvalidOid` if there is none.
pub fn type_named(identity: &Identity) -> Oid {
    let name = c_string(&identity.name);
    let keys = [name.as_ptr().into(), schema_of(identity).into(), Datum::null()];
    cached_oid(SysCacheIdentifier::TYPENAMENSP, keys)
}

/// The collation with that schema, name and owner.
pub fn collation_made_again(identity: &Identity) -> Option<Oid> {
    const ANY_ENCODING: c_int = -1;
    let (name, schema) = (c_string(&identity.name), schema_of(identity));
    // SAFETY: reads a process-local variable.
    let encodings = [unsafe { pg_sys::GetDatabaseEncoding() }, ANY_ENCODING];
    let found = encodings.map(|encoding| {
        let keys = [name.as_ptr().into(), encoding.into(), schema.into()];
        cached_oid(SysCacheIdentifier::COLLNAMEENCNSP, keys)
    });
    found.into_iter().find(|&oid| catalog::collation(CatalogAsOf::now(), oid) == Some(*identity))
}

/// `InvalidOid` if there is none.
pub fn array_of(element: Oid) -> Oid {
    // SAFETY: any OID may be looked up in a transaction.
    unsafe { pg_sys::get_array_type(element) }
}

/// The role whose code a domain's constraints are: its owner, or if that is a superuser, the first
/// ordinary owner among the domains that it rests on. None for a type that is no domain.
pub fn author_of_domain(domain: Oid) -> Option<Oid> {
    let find = |oid| {
        let row = catalog::data_type(CatalogAsOf::now(), oid);
        row.filter(|row| row.typtype as u8 == pg_sys::TYPTYPE_DOMAIN)
    };
    let outermost = find(domain)?;
    let stack = std::iter::successors(Some(outermost), |row| find(row.typbasetype));
    let ordinary = stack.map(|row| row.typowner).find(|&owner| !catalog::is_superuser(owner));
    Some(ordinary.unwrap_or(outermost.typowner))
}

fn c_string(name: &Name) -> CString {
    CString::new(name.bytes()).expect("a name holds no zero")
}

fn schema_of(identity: &Identity) -> Oid {
    // SAFETY: a look-up by C string, which returns `InvalidOid` for what is not there.
    unsafe { pg_sys::get_namespace_oid(c_string(&identity.schema).as_ptr(), true) }
}

fn cached_oid(cache: SysCacheIdentifier::Type, [first, second, third]: [Datum; 3]) -> Oid {
    const OID_COLUMN: i16 = 1;
    // SAFETY: each caller passes the keys of its cache, whose catalog begins with an OID.
    unsafe {
        pg_sys::GetSysCacheOid(cache as c_int, OID_COLUMN, first, second, third, Datum::null())
    }
}

pub fn has_collation(collation: Oid) -> bool {
    cached_oid(SysCacheIdentifier::COLLOID, [collation.into(), Datum::null(), Datum::null()])
        != Oid::INVALID
}

/// A name as a string constant of SQL.
pub fn literal(name: &[u8]) -> Vec<u8> {
    let name = CString::new(name).expect("a name holds no zero");
    // SAFETY: core reads a C string, and returns one in the memory of the calling query.
    unsafe { CStr::from_ptr(pg_sys::quote_literal_cstr(name.as_ptr())) }.to_bytes().to_vec()
}
