//! Look-ups in pg_attribute.

use std::ffi::CStr;

use pgrx::pg_sys::{self, FormData_pg_attribute, Oid};

pub struct Column {
    pub number: i16,
    pub is_not_null: bool,
    pub is_inherited: bool,
}

impl Column {
    pub fn find(table: Oid, name: &CStr) -> Option<Self> {
        // SAFETY: the caller is in a transaction, and the row is read before its release.
        unsafe {
            let row = pg_sys::SearchSysCacheAttName(table, name.as_ptr()).as_mut()?;
            let fields = pg_sys::heap_tuple_get_struct::<FormData_pg_attribute>(row);
            let column = Self {
                number: (*fields).attnum,
                is_not_null: (*fields).attnotnull,
                is_inherited: (*fields).attinhcount > 0,
            };
            pg_sys::ReleaseSysCache(row);
            Some(column)
        }
    }
}
