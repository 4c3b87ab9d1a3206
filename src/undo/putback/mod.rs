//! `undo` and `undo_plan`: all that one transaction dropped and truncated comes back, or nothing does.
//!
//! The work is done by the files in `sql/`, on temporary tables and functions that last for one call.
//! They are part of the library and not of the extension, so that a new library can mend an undo after
//! the accident. `primitives` holds what they cannot do in SQL.

mod load;
mod marker;
pub mod primitives;
mod recorded;
mod spi;
pub mod step_guard;

use std::ffi::CStr;

use pgrx::PgSqlErrorCode::*;
use pgrx::pg_sys::{self, Datum};

use self::recorded::Recorded;
use self::spi::{Argument, Spi};
use super::record::settings::{self, NestLevel, Setting};
use crate::fault;
use crate::pg::access::xact::{self, Subtransaction};
use crate::pg::utils::elog::Report;
use crate::pg::utils::fmgr::{Call, SqlType, Text};

const SCRIPTS: [&str; 9] = [
    include_str!("sql/workspace.sql"),
    include_str!("sql/compare.sql"),
    include_str!("sql/objects.sql"),
    include_str!("sql/problems.sql"),
    include_str!("sql/attributes.sql"),
    include_str!("sql/definitions.sql"),
    include_str!("sql/indexes.sql"),
    include_str!("sql/rows.sql"),
    include_str!("sql/run.sql"),
];

/// With any other values a recorded text would mean something else, or the scripts would be slow.
const FOR_SCRIPTS: [Setting; 8] = [
    Setting(c"array_nulls", c"on"),
    Setting(c"transform_null_equals", c"off"),
    Setting(c"xmloption", c"content"),
    Setting(c"check_function_bodies", c"off"),
    Setting(c"default_tablespace", c""),
    Setting(c"row_security", c"on"),
    Setting(c"client_min_messages", c"warning"),
    Setting(c"jit", c"off"),
];

pub fn undo(call: Call) -> Result<Datum, Report> {
    let request = Request::of(&call, c"lazy_drop.undo()")?;
    let mut result = call.rows();
    let level = pin_settings();
    let spi = Spi::connect();
    marker::exclude_other_undos();
    let recorded = request.prepare(&spi)?;
    if let Some(why) = marker::why_not_again(&recorded.carriers)? {
        return Err(refuse(request.xid, &why));
    }
    spi.copy(c"SELECT * FROM pg_temp.undo_run($1, $2, $3)", &request.arguments(), &mut result);
    spi.run(c"SELECT pg_temp.undo_clean_up()", &[]);
    spi.finish();
    level.end();
    forget_cached_expressions();
    marker::write(&recorded.carriers)?;
    fault::point("undo_marked");
    Ok(Datum::null())
}

pub fn undo_plan(call: Call) -> Result<Datum, Report> {
    let request = Request::of(&call, c"lazy_drop.undo_plan()")?;
    let mut result = call.rows();
    let _rolled_back = Subtransaction::begin();
    pin_settings();
    let spi = Spi::connect();
    let recorded = request.prepare(&spi)?;
    let done = marker::why_not_again(&recorded.carriers)?;
    let [xid, new_rows, skip] = request.arguments();
    let done = Argument { data_type: pg_sys::TEXTOID, value: done.as_deref().map(SqlType::datum) };
    let query = c"SELECT * FROM pg_temp.undo_show($1, $2, $3, $4)";
    spi.copy(query, &[xid, new_rows, skip, done], &mut result);
    spi.finish();
    Ok(Datum::null())
}

fn pin_settings() -> NestLevel {
    // An abort repeats this, and so covers `undo_plan` and an undo that fails.
    forget_cached_expressions();
    let level = NestLevel::begin();
    settings::pin(&settings::FOR_NAMES);
    settings::pin(&settings::FOR_CONSTANTS);
    settings::pin(&settings::FOR_PRINTING);
    settings::pin(&FOR_SCRIPTS);
    level
}

/// Core caches the expressions of indexes and partition keys with their SQL functions inlined. On the
/// pinned `search_path` a function's body may mean something else, and the session's later INSERTs
/// would then make wrong index entries.
fn forget_cached_expressions() {
    // SAFETY: the caller is in a transaction that may write.
    unsafe {
        pg_sys::CacheInvalidateRelcacheAll();
        pg_sys::CommandCounterIncrement();
    }
}

fn refuse(xid: u64, why: &str) -> Report {
    Report::new(format!("cannot undo transaction {xid} because {why}"))
        .code(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE)
}

struct Request {
    xid: u64,
    sets_aside: bool,
    skip: Option<Datum>,
}

impl Request {
    fn of(call: &Call, function: &CStr) -> Result<Self, Report> {
        let invalid = |message: &str| Report::new(message).code(ERRCODE_INVALID_PARAMETER_VALUE);
        primitives::require_superuser()?;
        xact::require_writing(function);
        // SAFETY: reads a setting.
        if unsafe { pg_sys::XactIsoLevel } > pg_sys::XACT_READ_COMMITTED as i32 {
            return Err(Report::new("an undo must see all that has been committed")
                .code(ERRCODE_INVALID_TRANSACTION_STATE)
                .hint("Run it after BEGIN ISOLATION LEVEL READ COMMITTED."));
        }
        let xid = call.argument(0, &[pg_sys::XID8OID]);
        let xid = xid.ok_or_else(|| invalid("xid must not be NULL"))?.value() as u64;
        let sets_aside = match call.text(1).as_deref() {
            Some(b"keep") => false,
            Some(b"set_aside") => true,
            _ => return Err(invalid("new_rows must be 'keep' or 'set_aside'")),
        };
        Ok(Self { xid, sets_aside, skip: call.argument(2, &[pg_sys::TEXTARRAYOID]) })
    }

    fn arguments(&self) -> [Argument; 3] {
        [
            Argument { data_type: pg_sys::XID8OID, value: Some(self.xid.into()) },
            Argument { data_type: pg_sys::BOOLOID, value: Some(self.sets_aside.into()) },
            Argument { data_type: pg_sys::TEXTARRAYOID, value: self.skip },
        ]
    }

    /// Makes the workspace, and fills it with what was recorded.
    fn prepare(&self, spi: &Spi) -> Result<Recorded, Report> {
        let [xid, ..] = self.arguments();
        let ids = spi.bigints(c"SELECT id FROM lazy_drop.kept_rows() WHERE xid = $1", &[xid]);
        let mut recorded = Recorded::read(self.xid, &ids)?;
        primitives::refuse_impostors(spi)?;
        for script in SCRIPTS {
            spi.run(&std::ffi::CString::new(script).expect("a script holds no zero"), &[]);
        }
        let text = |bytes: &mut Vec<u8>| Argument {
            data_type: pg_sys::TEXTOID,
            value: Some(Text(std::mem::take(bytes)).datum()),
        };
        let arguments = [text(&mut recorded.definitions), text(&mut recorded.tables)];
        spi.run(c"SELECT pg_temp.undo_read($1, $2)", &arguments);
        Ok(recorded)
    }
}
