//! The calling convention of SQL functions: arguments, values and rows. `#[pg_extern]` cannot serve
//! an older script's columns from a newer library, and takes all text for UTF-8.

use std::ffi::{CStr, c_int};
use std::time::Duration;

use pgrx::pg_sys::{self, Datum, FunctionCallInfo, Oid};

use crate::pg::catalog::name::Name;

/// Exports `$body`, a `fn(Call) -> Result<Datum, Report>`, as the SQL function `$symbol`.
macro_rules! sql_function {
    ($symbol:literal => $body:expr) => {
        const _: () = {
            use pgrx::pg_sys;

            #[unsafe(export_name = concat!("pg_finfo_", $symbol))]
            extern "C" fn info() -> &'static pg_sys::Pg_finfo_record {
                &pg_sys::Pg_finfo_record { api_version: 1 }
            }

            #[unsafe(export_name = $symbol)]
            unsafe extern "C-unwind" fn call(call: pg_sys::FunctionCallInfo) -> pg_sys::Datum {
                use $crate::pg::utils::elog::{Report, reporting};
                use $crate::pg::utils::fmgr::Call;
                let body: fn(Call) -> Result<pg_sys::Datum, Report> = $body;
                // SAFETY: core calls this directly, as the install script declares it.
                unsafe { reporting(|| body(Call::new(call))) }
            }
        };
    };
}
pub(crate) use sql_function;

/// A Rust type that stands for an SQL type.
pub trait SqlType {
    const OID: Oid;
    fn datum(self) -> Datum;
}

/// A `timestamptz`.
pub struct Timestamp(pub i64);
/// An `xid8`.
pub struct Xid(pub u64);
/// A `text`, in this database's encoding.
pub struct Text(pub Vec<u8>);

macro_rules! sql_types {
    ($($type:ty: $oid:ident = |$value:ident| $datum:expr;)*) => {$(
        impl SqlType for $type {
            const OID: Oid = pg_sys::$oid;
            fn datum(self) -> Datum {
                let $value = self;
                $datum.into()
            }
        }
    )*};
}

sql_types! {
    Oid: OIDOID = |oid| oid;
    bool: BOOLOID = |flag| flag;
    i32: INT4OID = |number| number;
    u64: INT8OID = |number| number as i64;
    Timestamp: TIMESTAMPTZOID = |time| time.0;
    Xid: XID8OID = |xid| xid.0;
    &str: TEXTOID = |ascii| text(ascii.as_bytes());
    Text: TEXTOID = |bytes| text(&bytes.0);
}

fn text(bytes: &[u8]) -> *mut pg_sys::text {
    // SAFETY: core copies exactly these bytes.
    unsafe { pg_sys::cstring_to_text_with_len(bytes.as_ptr().cast(), bytes.len() as c_int) }
}

/// A column's type and value; `None` is NULL.
pub struct Value(Oid, Option<Datum>);

impl<T: SqlType> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        Self(T::OID, value.map(T::datum))
    }
}

impl<T: SqlType> From<T> for Value {
    fn from(value: T) -> Self {
        Some(value).into()
    }
}

pub struct Call(FunctionCallInfo);

impl Call {
    /// # Safety
    /// `call` must be the running call.
    pub unsafe fn new(call: FunctionCallInfo) -> Self {
        Self(call)
    }

    /// The argument at `index`, which the function must declare with one of `types`. None for NULL.
    pub fn argument(&self, index: usize, types: &[Oid]) -> Option<Datum> {
        let (mut declared, mut count) = (std::ptr::null_mut(), 0);
        // SAFETY: core passes as many arguments as the function declares.
        unsafe {
            pg_sys::get_func_signature((*(*self.0).flinfo).fn_oid, &mut declared, &mut count);
            assert!(
                index < count as usize && types.contains(&*declared.add(index)),
                "{MISDECLARED}"
            );
            let argument = (*self.0).args.as_ptr().add(index).read();
            (!argument.isnull).then_some(argument.value)
        }
    }

    pub fn oid_argument(&self) -> Option<Oid> {
        self.argument(0, &[pg_sys::OIDOID, pg_sys::REGCLASSOID])
            .map(|oid| (oid.value() as u32).into())
    }

    /// A negative interval comes out as zero.
    pub fn interval_argument(&self) -> Option<Duration> {
        let datum = self.argument(0, &[pg_sys::INTERVALOID])?;
        // SAFETY: an interval is passed by reference.
        let interval = unsafe { datum.cast_mut_ptr::<pg_sys::Interval>().read() };
        let days = i128::from(interval.month) * 30 + i128::from(interval.day);
        let microseconds = days * 86_400_000_000 + i128::from(interval.time);
        Some(Duration::from_micros(microseconds.clamp(0, u64::MAX.into()) as u64))
    }

    /// Starts the result of a function that returns a set of rows.
    pub fn rows(self) -> Rows {
        // SAFETY: `InitMaterializedSRF` checks that the caller takes a set, and fills in the result.
        unsafe {
            pg_sys::InitMaterializedSRF(self.0, 0);
            let result = (*self.0).resultinfo.cast::<pg_sys::ReturnSetInfo>();
            let describe = |column: &pg_sys::FormData_pg_attribute| {
                (CStr::from_ptr(column.attname.data.as_ptr()).to_bytes().to_vec(), column.atttypid)
            };
            let columns = pgrx::PgTupleDesc::from_pg_unchecked((*result).setDesc);
            Rows { result, columns: columns.iter().map(describe).collect() }
        }
    }
}

/// Raises core's error unless the user may run `lazy_drop.<name>()`.
pub fn check_right_to_run(name: &CStr) {
    let function = format!("lazy_drop.{}()", name.to_string_lossy());
    let arguments = [Some(function.as_str().datum()), Some("execute".datum())];
    // SAFETY: that function of core takes two texts, and returns a boolean.
    unsafe {
        if pgrx::direct_function_call(pg_sys::has_function_privilege_name, &arguments) != Some(true)
        {
            let (result, kind) =
                (pg_sys::AclResult::ACLCHECK_NO_PRIV, pg_sys::ObjectType::OBJECT_FUNCTION);
            pg_sys::aclcheck_error(result, kind, name.as_ptr());
        }
    }
}

const MISDECLARED: &str =
    "the loaded lazy_drop does not know this function as it is declared; restart the server";

pub struct Rows {
    result: *mut pg_sys::ReturnSetInfo,
    columns: Vec<(Vec<u8>, Oid)>,
}

impl Rows {
    /// Adds a row of a query, whose columns must have the declared types.
    ///
    /// # Safety
    /// `row` must have this descriptor.
    pub unsafe fn add_tuple(&mut self, row: pg_sys::HeapTuple, descriptor: pg_sys::TupleDesc) {
        // SAFETY: by the caller's promise, and the store copies the row.
        unsafe {
            let columns = pgrx::PgTupleDesc::from_pg_unchecked(descriptor);
            let declared = self.columns.iter().map(|(_, data_type)| *data_type);
            assert!(declared.eq(columns.iter().map(|column| column.atttypid)), "{MISDECLARED}");
            pg_sys::tuplestore_puttuple((*self.result).setResult, row);
        }
    }

    /// Adds a row. The script of an older version may declare only some of its columns.
    pub fn add(&mut self, row: &[(&str, Value)]) {
        let find = |(name, kind): &(Vec<u8>, Oid)| {
            let found =
                row.iter().find(|(ours, value)| ours.as_bytes() == name && value.0 == *kind);
            let (_, Value(_, datum)) = found.expect(MISDECLARED);
            (datum.unwrap_or(Datum::null()), datum.is_none())
        };
        let (mut values, mut nulls): (Vec<_>, Vec<_>) = self.columns.iter().map(find).unzip();
        // SAFETY: there is a value of the declared type for each column.
        unsafe {
            let (store, columns) = ((*self.result).setResult, (*self.result).setDesc);
            pg_sys::tuplestore_putvalues(store, columns, values.as_mut_ptr(), nulls.as_mut_ptr());
        }
    }
}

/// A `text` from a name of any database. Where this database's encoding cannot spell it, the bytes
/// outside ASCII are shown as `\xNN`.
pub fn foreign_text(name: &Name, encoding: u8) -> Text {
    let bytes = name.bytes();
    if bytes.is_ascii() {
        return Text(bytes.to_vec());
    }
    Text(convert(bytes, encoding.into()).unwrap_or_else(|| {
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
