//! Errors and log messages. Their text is bytes, because names in it have the database's encoding,
//! which pgrx's `ereport!` cannot carry.

use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::panic::{AssertUnwindSafe, Location};
use std::path::Path;
use std::ptr::{null, null_mut};

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::panic::{CaughtError, ErrorReportWithLevel, pgrx_extern_c_guard};
use pgrx::{PgSqlErrorCode, PgTryBuilder, pg_sys};

use crate::pg::storage::lwlock;

unsafe extern "C-unwind" {
    fn errstart(level: c_int, domain: *const c_char) -> bool;
    fn errcode(code: c_int) -> c_int;
    fn errcode_for_file_access() -> c_int;
    fn errmsg_internal(format: *const c_char, ...) -> c_int;
    fn errdetail_internal(format: *const c_char, ...) -> c_int;
    fn errhint(format: *const c_char, ...) -> c_int;
    fn errhidestmt(hide: bool) -> c_int;
    fn errfinish(file: *const c_char, line: c_int, function: *const c_char);
}

#[derive(Clone, Copy)]
enum Code {
    Sql(PgSqlErrorCode),
    Errno(c_int),
}

#[must_use]
pub struct Report {
    code: Option<Code>,
    origin: &'static Location<'static>,
    message: Vec<u8>,
    detail: Vec<u8>,
    hint: Vec<u8>,
}

impl Report {
    #[track_caller]
    pub fn new(message: impl Into<Vec<u8>>) -> Self {
        let (origin, message) = (Location::caller(), message.into());
        Self { code: None, origin, message, detail: Vec::new(), hint: Vec::new() }
    }

    /// A failed `action`, such as "rename file", with the SQLSTATE that core gives its error.
    #[track_caller]
    pub fn for_file(action: &str, path: &Path, error: &io::Error) -> Self {
        let message = format!("lazy_drop could not {action} \"{}\": {error}", path.display());
        Self { code: error.raw_os_error().map(Code::Errno), ..Self::new(message) }
    }

    pub fn code(self, code: PgSqlErrorCode) -> Self {
        Self { code: Some(Code::Sql(code)), ..self }
    }

    pub fn detail(self, detail: impl Into<Vec<u8>>) -> Self {
        Self { detail: detail.into(), ..self }
    }

    pub fn hint(self, hint: impl Into<Vec<u8>>) -> Self {
        Self { hint: hint.into(), ..self }
    }

    pub fn log(self) {
        self.emit(pg_sys::LOG);
    }

    pub fn notice(self) {
        self.tell_client(pg_sys::NOTICE);
    }

    /// For what a command tells its client if it was given VERBOSE.
    pub fn info_or_debug(self, is_verbose: bool) {
        self.emit(if is_verbose { pg_sys::INFO } else { pg_sys::DEBUG2 });
    }

    /// Writes a WARNING to the server's log. The client is not told: with stock it would get none.
    pub fn warn(self) {
        // SAFETY: a process-local variable, which core too switches off for a while in this way.
        let client =
            unsafe { (&raw mut pg_sys::whereToSendOutput).replace(pg_sys::CommandDest::DestNone) };
        PgTryBuilder::new(AssertUnwindSafe(|| self.emit(pg_sys::WARNING)))
            // SAFETY: as above.
            .finally(|| unsafe { pg_sys::whereToSendOutput = client })
            .execute();
    }

    /// A WARNING that the client gets too.
    pub fn warn_client(self) {
        self.tell_client(pg_sys::WARNING);
    }

    /// It has no CONTEXT, since that may name a function which the client's encoding cannot spell.
    fn tell_client(self, level: u32) {
        let [message, detail, hint] = [self.message, self.detail, self.hint].map(spell_for_client);
        // SAFETY: a process-local pointer. Whoever catches an ERROR puts back its own value of it.
        let callbacks = unsafe { (&raw mut pg_sys::error_context_stack).replace(null_mut()) };
        Self { message, detail, hint, ..self }.emit(level);
        // SAFETY: as above.
        unsafe { pg_sys::error_context_stack = callbacks };
    }

    pub fn raise(self) {
        self.emit(pg_sys::PGERROR);
    }

    fn emit(self, level: u32) {
        let report = self.copy_to_core();
        // SAFETY: the closure only calls into core, and holds nothing that needs dropping.
        unsafe { pg_guard_ffi_boundary(|| report.emit(level)) };
        for text in report.texts.into_iter().filter(|text| !text.is_null()) {
            // SAFETY: `copy_to_core` allocated it, and core has made its own copy.
            unsafe { pg_sys::pfree(text.cast_mut().cast()) };
        }
    }

    fn copy_to_core(self) -> CoreReport {
        let copy = |text: Vec<u8>| match text.len() {
            0 => null(),
            // SAFETY: reads no more than the vector's own bytes.
            length => unsafe { pg_sys::pnstrdup(text.as_ptr().cast(), length).cast_const() },
        };
        CoreReport {
            code: self.code,
            origin: self.origin,
            texts: [self.message, self.detail, self.hint].map(copy),
        }
    }
}

/// Core raises an ERROR in sending a character that the client's encoding lacks, and a mere warning
/// would so abort its transaction. Such a text gets escapes for all that is not ASCII.
fn spell_for_client(text: Vec<u8>) -> Vec<u8> {
    // SAFETY: core reads the given bytes and no catalog, and returns them or a new string.
    let convert = || unsafe {
        let converted = pg_sys::pg_server_to_client(text.as_ptr().cast(), text.len() as c_int);
        if converted.cast_const() != text.as_ptr().cast() {
            pg_sys::pfree(converted.cast());
        }
    };
    if text.is_ascii() || contain(convert).is_ok() {
        return text;
    }
    let mut spelled = String::new();
    for chunk in text.utf8_chunks() {
        for character in chunk.valid().chars() {
            match u32::from(character) {
                ..0x80 => spelled.push(character),
                code @ ..0x10000 => spelled += &format!("\\u{code:04x}"),
                code => spelled += &format!("\\U{code:08x}"),
            }
        }
        spelled += &chunk.invalid().escape_ascii().to_string();
    }
    spelled.into_bytes()
}

/// A report in core's memory, with nothing to drop, so that an error may jump over its frame.
#[derive(Clone, Copy)]
struct CoreReport {
    code: Option<Code>,
    origin: &'static Location<'static>,
    texts: [*const c_char; 3],
}

impl CoreReport {
    /// # Safety
    /// An error jumps over every frame up to core's handler, or to a `pg_guard_ffi_boundary`.
    unsafe fn emit(self, level: u32) {
        let [message, detail, hint] = self.texts;
        let verbatim = c"%s".as_ptr();
        // SAFETY: this is the sequence of `ereport`, and each text is a C string under `%s`.
        unsafe {
            if let Some(Code::Errno(errno)) = self.code {
                *libc::__errno_location() = errno;
            }
            if !errstart(level as c_int, null()) {
                return;
            }
            match self.code {
                Some(Code::Sql(code)) => errcode(code as c_int),
                Some(Code::Errno(_)) => errcode_for_file_access(),
                None => 0,
            };
            errmsg_internal(verbatim, message);
            if !detail.is_null() {
                errdetail_internal(verbatim, detail);
            }
            if !hint.is_null() {
                errhint(verbatim, hint);
            }
            errhidestmt(level < pg_sys::PGERROR);
            let (file, line) = (self.origin.file_as_c_str(), self.origin.line() as c_int);
            errfinish(file.as_ptr(), line, c"lazy_drop".as_ptr());
        }
    }
}

/// Whether core itself reports ENOSPC or EDQUOT, in a process that has shared memory. Neither the
/// code nor `errno` is enough alone: RAISE can give any code, and `FileWriteV` sets `errno` to ENOSPC
/// even when it succeeds. `errcode_for_file_access` has no code for EDQUOT.
pub fn tells_of_full_disk(error: &pg_sys::ErrorData) -> bool {
    let is = |code: PgSqlErrorCode| error.sqlerrcode == code as c_int;
    let is_full = match error.saved_errno {
        libc::ENOSPC => is(PgSqlErrorCode::ERRCODE_DISK_FULL),
        libc::EDQUOT => error.elevel >= pg_sys::PGERROR as c_int,
        _ => false,
    };
    let starts = |text: *const c_char, start: &[u8]| {
        // SAFETY: `errstart` gives each report a domain, and `errfinish` a file, or none.
        !text.is_null() && unsafe { CStr::from_ptr(text) }.to_bytes().starts_with(start)
    };
    // SAFETY: reads a process-local pointer.
    let has_shared_memory = !unsafe { pg_sys::MyProc }.is_null();
    // Shared memory that runs out is no disk.
    is_full
        && starts(error.domain, b"postgres")
        && !starts(error.filename, b"dsm_impl")
        && has_shared_memory
}

/// An ERROR travels through Rust frames as a panic. It is no bug, and so gets no backtrace in its
/// DETAIL, as it would from pgrx wherever RUST_BACKTRACE is set. Printing one takes much memory.
pub fn keep_backtraces_for_bugs() {
    let record = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let payload = panic.payload();
        if !payload.is::<CaughtError>() && !payload.is::<ErrorReportWithLevel>() {
            record(panic);
        }
    }));
}

/// Runs Rust code for core. A panic in it, or an ERROR from below, becomes an ERROR.
///
/// # Safety
/// No frame between this call and core may hold anything that needs dropping.
pub unsafe fn guarded<T>(body: impl FnOnce() -> T) -> T {
    /// pgrx raises the error anew from the current memory context, and aborts if that has no room.
    struct OnError;
    impl Drop for OnError {
        fn drop(&mut self) {
            // SAFETY: core too leaves this context current when it raises an ERROR.
            unsafe { pg_sys::CurrentMemoryContext = pg_sys::ErrorContext }
        }
    }
    // SAFETY: the caller's promise is the one that the guard asks for.
    unsafe {
        pgrx_extern_c_guard(|| {
            let on_error = OnError;
            let result = body();
            std::mem::forget(on_error);
            result
        })
    }
}

/// As [`guarded`], and raises a returned report as an ERROR with its bytes unchanged.
///
/// # Safety
/// As for [`guarded`].
pub unsafe fn reporting<T: Copy>(body: impl FnOnce() -> Result<T, Report>) -> T {
    // SAFETY: by the caller's promise, and because `T` and `CoreReport` need no dropping.
    unsafe {
        guarded(|| body().map_err(Report::copy_to_core)).unwrap_or_else(|report| {
            report.emit(pg_sys::PGERROR);
            unreachable!()
        })
    }
}

/// Runs `body` where nothing may fail (invariant 6), and returns the message of an ERROR or panic.
///
/// `body` takes nothing that only an abort releases, but for lightweight locks. Core can only release
/// all of those together, so while the caller holds one, `body` must not let core take another.
pub fn contain<T>(body: impl FnOnce() -> T) -> Result<T, String> {
    let caller_holds_lock = lwlock::any_held();
    // SAFETY: reads process-local variables, which raising an ERROR changes.
    let (context, held) = unsafe {
        (
            pg_sys::CurrentMemoryContext,
            (pg_sys::InterruptHoldoffCount, pg_sys::QueryCancelHoldoffCount),
        )
    };
    // SAFETY: the setting `exit_on_error`, which would turn the ERROR into FATAL. It is put back below.
    let exit_on_error = unsafe { (&raw mut pg_sys::ExitOnAnyError).replace(false) };
    let result = PgTryBuilder::new(AssertUnwindSafe(|| Ok(body())))
        .catch_others(|error| {
            // SAFETY: puts back what the caller had, now that all of `body` has been unwound.
            unsafe {
                if !caller_holds_lock {
                    pg_sys::LWLockReleaseAll();
                }
                pg_sys::CurrentMemoryContext = context;
                (pg_sys::InterruptHoldoffCount, pg_sys::QueryCancelHoldoffCount) = held;
            }
            let (CaughtError::PostgresError(report)
            | CaughtError::ErrorReport(report)
            | CaughtError::RustPanic { ereport: report, .. }) = error;
            Err(report.message().to_owned())
        })
        .execute();
    // SAFETY: as above.
    unsafe { pg_sys::ExitOnAnyError = exit_on_error };
    result
}
