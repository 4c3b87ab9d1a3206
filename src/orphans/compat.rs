//! The relation map, whose look-up was renamed in PostgreSQL 16.

use pgrx::pg_sys::Oid;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;

unsafe extern "C-unwind" {
    #[cfg_attr(feature = "pg15", link_name = "RelationMapOidToFilenode")]
    fn RelationMapOidToFilenumber(relation: Oid, is_shared: bool) -> Oid;
}

/// The file number of a mapped catalog, whose `relfilenode` in pg_class is 0.
pub fn mapped_file_number(relation: Oid, is_shared: bool) -> Option<u32> {
    // SAFETY: core searches this backend's copy of the map, and any OID may be asked for.
    let number =
        unsafe { pg_guard_ffi_boundary(|| RelationMapOidToFilenumber(relation, is_shared)) };
    (number != Oid::INVALID).then_some(number.to_u32())
}
