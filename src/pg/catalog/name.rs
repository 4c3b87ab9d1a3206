//! Identifiers.

use std::ffi::{CStr, c_char};

use pgrx::pg_sys::{self, NameData};

/// An identifier, in the encoding of its database.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Name([u8; pg_sys::NAMEDATALEN as usize]);

impl Name {
    pub const EMPTY: Self = Self([0; _]);

    /// # Safety
    /// `text` must be a C string.
    pub unsafe fn copy(text: *const c_char) -> Self {
        // SAFETY: by the caller's promise.
        Self::new(unsafe { CStr::from_ptr(text) }.to_bytes())
    }

    /// Copies a string that core has allocated, and frees it. None for null.
    ///
    /// # Safety
    /// `text` must be null, or a C string from `palloc` that is not used again.
    pub unsafe fn take(text: *mut c_char) -> Option<Self> {
        // SAFETY: by the caller's promise.
        (!text.is_null()).then(|| unsafe {
            let name = Self::copy(text);
            pg_sys::pfree(text.cast());
            name
        })
    }

    pub fn new(bytes: &[u8]) -> Self {
        let mut name = Self::EMPTY;
        let length = bytes.len().min(name.0.len() - 1);
        name.0[..length].copy_from_slice(&bytes[..length]);
        name
    }

    pub fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }

    pub fn bytes(&self) -> &[u8] {
        self.as_c_str().to_bytes()
    }
}

/// The name of a relation, readable from any database.
#[derive(Clone, Copy)]
pub struct QualifiedName {
    pub schema: Name,
    pub relation: Name,
    pub encoding: u8,
}

impl QualifiedName {
    /// As SQL spells it.
    pub fn quoted(&self) -> Vec<u8> {
        let (schema, relation) = (self.schema.as_c_str(), self.relation.as_c_str());
        // SAFETY: core reads two C strings and returns a new one, which is copied before it is freed.
        unsafe {
            let text = pg_sys::quote_qualified_identifier(schema.as_ptr(), relation.as_ptr());
            let quoted = CStr::from_ptr(text).to_bytes().to_vec();
            pg_sys::pfree(text.cast());
            quoted
        }
    }
}

impl From<&NameData> for Name {
    fn from(name: &NameData) -> Self {
        // SAFETY: a name in the catalog ends in a zero byte.
        unsafe { Self::copy(name.data.as_ptr()) }
    }
}
