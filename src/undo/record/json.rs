//! JSON in the database's encoding, in which no byte of a wider character is one of ASCII. A library
//! would insist on UTF-8.

use std::ffi::{CStr, c_char};
use std::io::Write;

use pgrx::PgTupleDesc;
use pgrx::pg_sys::{self, Datum, Oid};

use crate::pg::access::genam::Row;
use crate::pg::utils::mcxt::OrRaise;

/// More than any catalog has.
const MOST_COLUMNS: usize = 64;

/// A lack of memory raises an ERROR.
#[derive(Default)]
pub struct Json {
    pub bytes: Vec<u8>,
    /// Whether a row has had a stored expression.
    pub has_expression: bool,
}

impl Json {
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        if self.bytes.capacity() - self.bytes.len() < bytes.len() {
            memory::try_reserve(|| self.bytes.try_reserve(bytes.len().max(1024))).or_raise();
        }
        self.bytes.extend_from_slice(bytes);
        self
    }

    /// Begins the next element of an array or member of an object.
    pub fn next(&mut self) -> &mut Self {
        if matches!(self.bytes.last(), None | Some(b'{' | b'[')) { self } else { self.raw(b",") }
    }

    /// `name` must need no escapes.
    pub fn key(&mut self, name: impl AsRef<[u8]>) -> &mut Self {
        self.next().raw(b"\"").raw(name.as_ref()).raw(b"\":")
    }

    pub fn flag(&mut self, name: &str, is_set: bool) {
        if is_set {
            self.key(name).raw(b"true");
        }
    }

    pub fn number(&mut self, number: impl Into<i64>) -> &mut Self {
        let mut digits = [0; 24];
        let mut rest = &mut digits[..];
        write!(rest, "{}", number.into()).expect("it has room for any number");
        let unused = rest.len();
        self.raw(&digits[..digits.len() - unused])
    }

    pub fn oid(&mut self, oid: Oid) -> &mut Self {
        self.number(oid.to_u32())
    }

    pub fn string(&mut self, mut text: &[u8]) -> &mut Self {
        const HEX: &[u8; 16] = b"0123456789abcdef";
        self.raw(b"\"");
        while let Some(at) = text.iter().position(|byte| matches!(byte, ..b' ' | b'"' | b'\\')) {
            let byte = usize::from(text[at]);
            self.raw(&text[..at]).raw(b"\\u00").raw(&[HEX[byte >> 4], HEX[byte & 15]]);
            text = &text[at + 1..];
        }
        self.raw(text).raw(b"\"")
    }

    /// # Safety
    /// `text` must be a C string, or null.
    pub unsafe fn c_string(&mut self, text: *const c_char) -> &mut Self {
        if text.is_null() {
            return self.raw(b"null");
        }
        // SAFETY: by the caller's promise.
        self.string(unsafe { CStr::from_ptr(text) }.to_bytes())
    }

    /// Adds a member for each column of a catalog's row, but for those that are NULL, false, the
    /// invalid OID or an empty `"char"`. Of an expression it only says that there is one.
    pub fn columns_of(&mut self, row: &Row) -> &mut Self {
        let (mut values, mut nulls) = ([Datum::null(); MOST_COLUMNS], [true; MOST_COLUMNS]);
        // SAFETY: the row has this descriptor, the arrays are long enough, and each value is read by
        // the type of its column.
        unsafe {
            let columns = PgTupleDesc::from_pg_unchecked(row.descriptor);
            assert!(columns.len() <= MOST_COLUMNS);
            let (to_values, to_nulls) = (values.as_mut_ptr(), nulls.as_mut_ptr());
            pg_sys::heap_deform_tuple(row.tuple, row.descriptor, to_values, to_nulls);
            for (index, column) in columns.iter().enumerate().filter(|&(index, _)| !nulls[index]) {
                let name = CStr::from_ptr(column.attname.data.as_ptr()).to_bytes();
                if is_part_of_definition(name) {
                    self.column(name, column.atttypid, values[index]);
                }
            }
        }
        self
    }

    /// # Safety
    /// `value` must be one of `data_type`.
    unsafe fn column(&mut self, name: &[u8], data_type: Oid, value: Datum) -> &mut Self {
        let word = value.value();
        match data_type {
            pg_sys::BOOLOID | pg_sys::CHAROID if word as u8 == 0 => self,
            pg_sys::OIDOID | pg_sys::REGPROCOID if word as u32 == 0 => self,
            pg_sys::BOOLOID => self.key(name).raw(b"true"),
            pg_sys::CHAROID => self.key(name).string(&[word as u8]),
            pg_sys::OIDOID | pg_sys::REGPROCOID => self.key(name).number(word as u32),
            pg_sys::INT2OID => self.key(name).number(word as i16),
            pg_sys::INT4OID => self.key(name).number(word as i32),
            pg_sys::INT8OID => self.key(name).number(word as i64),
            // SAFETY: a `name` is passed by reference, and ends in a zero byte.
            pg_sys::NAMEOID => unsafe { self.key(name).c_string(value.cast_mut_ptr()) },
            pg_sys::PG_NODE_TREEOID => {
                self.has_expression = true;
                self.key(name).raw(b"true")
            }
            // SAFETY: by the caller's promise. The catalogs have only core's own types.
            _ => unsafe {
                let (mut output, mut is_varlena) = (Oid::INVALID, false);
                pg_sys::getTypeOutputInfo(data_type, &mut output, &mut is_varlena);
                self.key(name).c_string(pg_sys::OidOutputFunctionCall(output, value))
            },
        }
    }
}

/// The others are statistics, follow from something that is recorded, or are part of a recorded text.
#[rustfmt::skip]
fn is_part_of_definition(column: &[u8]) -> bool {
    !matches!(
        column,
        b"relpages" | b"reltuples" | b"relallvisible" | b"relallfrozen" | b"relfrozenxid"
            | b"relminmxid" | b"relhasindex" | b"relhasrules" | b"relhastriggers" | b"relhassubclass"
            | b"relnatts" | b"relchecks" | b"reltype" | b"indcheckxmin" | b"attrelid" | b"attlen"
            | b"attbyval" | b"attalign" | b"attcacheoff" | b"attndims" | b"atthasdef"
            | b"atthasmissing" | b"attmissingval" | b"typndims" | b"typdefault" | b"prosrc"
            | b"tgargs" | b"conpfeqop" | b"conppeqop" | b"conffeqop"
    )
}
