//! The calling convention of SQL functions: arguments, values and rows.

use std::ffi::c_int;
use std::time::Duration;

use pgrx::pg_sys::{self, Datum, FunctionCallInfo, Oid};

use super::catalog::Name;

/// Exports `$body`, a `fn(Call) -> Result<Datum, Report>`, as the SQL function `$symbol`.
macro_rules! sql_function {
    ($symbol:literal => $body:path) => {
        const _: () = {
            use pgrx::pg_sys;

            #[unsafe(export_name = concat!("pg_finfo_", $symbol))]
            extern "C" fn info() -> &'static pg_sys::Pg_finfo_record {
                &pg_sys::Pg_finfo_record { api_version: 1 }
            }

            #[unsafe(export_name = $symbol)]
            unsafe extern "C-unwind" fn call(call: pg_sys::FunctionCallInfo) -> pg_sys::Datum {
                // SAFETY: core calls this directly, as the install script declares it.
                unsafe {
                    $crate::pg::report::reporting(|| $body($crate::pg::function::Call::new(call)))
                }
            }
        };
    };
}
pub(crate) use sql_function;

/// A column's value; `None` is NULL.
pub type Value = Option<Datum>;

pub struct Call(FunctionCallInfo);

impl Call {
    /// # Safety
    /// `call` must be the running call, of a function that has the arguments and columns that are
    /// read and written through it.
    pub unsafe fn new(call: FunctionCallInfo) -> Self {
        Self(call)
    }

    fn argument(&self) -> Option<Datum> {
        // SAFETY: by the promise of `new`, there is an argument.
        unsafe { pgrx::pg_getarg_datum(self.0, 0) }
    }

    pub fn oid_argument(&self) -> Option<Oid> {
        self.argument().map(|datum| Oid::from(datum.value() as u32))
    }

    /// A negative interval comes out as zero.
    pub fn interval_argument(&self) -> Option<Duration> {
        // SAFETY: by the promise of `new`, the argument is an interval.
        let interval = unsafe { &*self.argument()?.cast_mut_ptr::<pg_sys::Interval>() };
        let days = i128::from(interval.month) * 30 + i128::from(interval.day);
        let microseconds = days * 86_400_000_000 + i128::from(interval.time);
        Some(Duration::from_micros(microseconds.clamp(0, u64::MAX.into()) as u64))
    }

    /// Starts the result of a function that returns a set of rows.
    pub fn rows(self) -> Rows {
        // SAFETY: core checks that the caller takes a set, and fills in the result.
        unsafe {
            pg_sys::InitMaterializedSRF(self.0, 0);
            Rows((*self.0).resultinfo.cast())
        }
    }
}

pub struct Rows(*mut pg_sys::ReturnSetInfo);

impl Rows {
    /// Adds a row. The install script of an older version may declare fewer columns.
    pub fn add(&mut self, row: &[Value]) {
        let mut values: Vec<_> = row.iter().map(|value| value.unwrap_or(Datum::null())).collect();
        let mut nulls: Vec<_> = row.iter().map(Option::is_none).collect();
        // SAFETY: there is a value for each column, of its type by the promise of `Call::new`.
        unsafe {
            let (store, columns) = ((*self.0).setResult, (*self.0).setDesc);
            assert!(
                (*columns).natts as usize <= row.len(),
                "restart the server to finish the upgrade of lazy_drop"
            );
            pg_sys::tuplestore_putvalues(store, columns, values.as_mut_ptr(), nulls.as_mut_ptr());
        }
    }
}

/// A `text` from bytes in this database's encoding.
pub fn text(bytes: impl AsRef<[u8]>) -> Datum {
    let bytes = bytes.as_ref();
    // SAFETY: core copies exactly these bytes.
    unsafe { pg_sys::cstring_to_text_with_len(bytes.as_ptr().cast(), bytes.len() as c_int) }.into()
}

/// A `text` from a name of any database. Where this database's encoding cannot spell it, the bytes
/// outside ASCII are shown as `\xNN`.
pub fn foreign_text(name: &Name, encoding: u8) -> Datum {
    let bytes = name.bytes();
    if bytes.is_ascii() {
        return text(bytes);
    }
    text(convert(bytes, encoding.into()).unwrap_or_else(|| {
        let show =
            |&byte: &u8| if byte.is_ascii() { vec![byte] } else { format!("\\x{byte:02x}").into() };
        bytes.iter().flat_map(show).collect()
    }))
}

fn convert(bytes: &[u8], from: c_int) -> Option<Vec<u8>> {
    const SQL_ASCII: c_int = pg_sys::pg_enc::PG_SQL_ASCII as c_int;
    let length = bytes.len() as c_int;
    let mut output = vec![0u8; bytes.len() * pg_sys::MAX_CONVERSION_GROWTH as usize + 1];
    // SAFETY: core reads the given bytes, writes a C string no longer than `output`, and is told
    // to stop at a character that it cannot convert.
    unsafe {
        let to = pg_sys::GetDatabaseEncoding();
        if from == to || from == SQL_ASCII || to == SQL_ASCII {
            return pg_sys::pg_verify_mbstr(to, bytes.as_ptr().cast(), length, true)
                .then(|| bytes.to_vec());
        }
        let conversion =
            Some(pg_sys::FindDefaultConversionProc(from, to)).filter(|&oid| oid != Oid::INVALID)?;
        let (source, room) = (bytes.as_ptr().cast_mut(), output.len() as c_int);
        let read = pg_sys::pg_do_encoding_conversion_buf(
            conversion,
            from,
            to,
            source,
            length,
            output.as_mut_ptr(),
            room,
            true,
        );
        output.truncate(output.iter().position(|&byte| byte == 0)?);
        (read == length).then_some(output)
    }
}
