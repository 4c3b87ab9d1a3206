//! The little that an undo needs of SPI. pgrx's own wrapper takes all text for UTF-8.

use std::ffi::{CStr, c_char, c_int};

use memory::TryCollect;
use pgrx::pg_sys::{self, Datum, Oid};

use crate::pg::utils::fmgr::Rows;
use crate::pg::utils::mcxt::OrRaise;

#[derive(Clone, Copy)]
pub struct Argument {
    pub data_type: Oid,
    pub value: Option<Datum>,
}

/// After an error, the abort ends the connection.
pub struct Spi(());

impl Spi {
    pub fn connect() -> Self {
        // SAFETY: the caller is in a transaction.
        unsafe { pg_sys::SPI_connect() };
        Self(())
    }

    pub fn finish(self) {
        // SAFETY: this is the innermost connection.
        unsafe { pg_sys::SPI_finish() };
    }

    /// Returns how many rows the last statement has returned or changed.
    pub fn run(&self, sql: &CStr, arguments: &[Argument]) -> u64 {
        self.execute(sql, arguments, |rows, _| rows)
    }

    /// The only column of a query, which must be a `bigint` that is never NULL.
    pub fn bigints(&self, sql: &CStr, arguments: &[Argument]) -> Vec<i64> {
        self.execute(sql, arguments, |rows, table| {
            // SAFETY: a query has a table with that many rows.
            let value = |row| unsafe {
                pg_sys::SPI_getbinval(*(*table).vals.add(row), (*table).tupdesc, 1, &mut false)
            };
            (0..rows as usize).map(|row| value(row).value() as i64).try_collect_vec().or_raise()
        })
    }

    pub fn copy(&self, sql: &CStr, arguments: &[Argument], to: &mut Rows) {
        self.execute(sql, arguments, |rows, table| {
            for row in 0..rows as usize {
                // SAFETY: a query has a table with that many rows of that descriptor.
                unsafe { to.add_tuple(*(*table).vals.add(row), (*table).tupdesc) };
            }
        })
    }

    fn execute<T>(
        &self,
        sql: &CStr,
        arguments: &[Argument],
        read: impl FnOnce(u64, *mut pg_sys::SPITupleTable) -> T,
    ) -> T {
        let mut types: Vec<_> = arguments.iter().map(|one| one.data_type).collect();
        let mut values: Vec<_> =
            arguments.iter().map(|one| one.value.unwrap_or(Datum::null())).collect();
        let null = |one: &Argument| if one.value.is_none() { b'n' } else { b' ' } as c_char;
        let nulls: Vec<_> = arguments.iter().map(null).collect();
        // SAFETY: there is a type, a value and a flag for each argument. Core analyses each statement
        // only when its turn comes.
        unsafe {
            let (count, types, values) =
                (types.len() as c_int, types.as_mut_ptr(), values.as_mut_ptr());
            let status = pg_sys::SPI_execute_with_args(
                sql.as_ptr(),
                count,
                types,
                values,
                nulls.as_ptr(),
                false,
                0,
            );
            assert!(status >= 0, "SPI has failed with code {status}");
            let table = pg_sys::SPI_tuptable;
            let result = read(pg_sys::SPI_processed, table);
            pg_sys::SPI_freetuptable(table);
            result
        }
    }
}
