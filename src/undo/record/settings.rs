//! The settings on which the meaning of a definition's text depends. They are the same when it is
//! written and when it is read, or 4 March would become 3 April.

use std::ffi::{CStr, c_int};

use pgrx::pg_sys;

pub struct Setting(pub &'static CStr, pub &'static CStr);

pub const FOR_NAMES: [Setting; 3] = [
    SEARCH_PATH,
    Setting(c"quote_all_identifiers", c"off"),
    Setting(c"standard_conforming_strings", c"on"),
];

pub const SEARCH_PATH: Setting = Setting(c"search_path", c"pg_catalog, pg_temp");

pub const FOR_CONSTANTS: [Setting; 3] = [
    Setting(c"DateStyle", c"ISO, MDY"),
    Setting(c"IntervalStyle", c"postgres"),
    Setting(c"lc_monetary", c"C"),
];

/// These change how a constant is printed, but not how it is read.
pub const FOR_PRINTING: [Setting; 2] =
    [Setting(c"extra_float_digits", c"1"), Setting(c"bytea_output", c"hex")];

/// A level of settings, whose changes are taken back by [`Self::end`] or by an abort.
pub struct NestLevel(c_int);

impl NestLevel {
    pub fn begin() -> Self {
        // SAFETY: the caller is in a transaction.
        Self(unsafe { pg_sys::NewGUCNestLevel() })
    }

    pub fn end(self) {
        // SAFETY: the level is still open.
        unsafe { pg_sys::AtEOXact_GUC(false, self.0) }
    }
}

/// Until the present [`NestLevel`] or subtransaction ends.
pub fn pin(settings: &[Setting]) {
    settings.iter().for_each(|Setting(name, value)| set(name, value));
}

/// Gives these settings the values that RESET would.
pub fn unpin(settings: &[Setting]) {
    for Setting(name, _) in settings {
        // SAFETY: core knows the setting, and returns a C string, which is copied.
        let value =
            unsafe { CStr::from_ptr(pg_sys::GetConfigOptionResetString(name.as_ptr())) }.to_owned();
        set(name, &value);
    }
}

fn set(name: &CStr, value: &CStr) {
    // SAFETY: core knows the setting. The second call is that of a function's SET clause.
    unsafe {
        if CStr::from_ptr(pg_sys::GetConfigOption(name.as_ptr(), false, false)) != value {
            pg_sys::set_config_option(
                name.as_ptr(),
                value.as_ptr(),
                pg_sys::GucContext::PGC_SUSET,
                pg_sys::GucSource::PGC_S_SESSION,
                pg_sys::GucAction::GUC_ACTION_SAVE,
                true,
                0,
                false,
            );
        }
    }
}
