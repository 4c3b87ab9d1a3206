//! The errors of a restore.

use kept::Unreadable;
use pgrx::PgSqlErrorCode::{self, *};

use crate::pg::utils::elog::Report;

#[track_caller]
pub fn refuse(id: u64, code: PgSqlErrorCode, why: impl AsRef<[u8]>) -> Report {
    let beginning = format!("cannot restore kept table {id} because ");
    Report::new([beginning.as_bytes(), why.as_ref()].concat()).code(code)
}

#[track_caller]
pub fn unreadable(id: u64, why: impl Into<Unreadable>) -> Report {
    let why = why.into();
    let code = match why {
        Unreadable::Damaged(_) => ERRCODE_DATA_CORRUPTED,
        Unreadable::OutOfMemory => ERRCODE_OUT_OF_MEMORY,
        _ => ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
    };
    refuse(id, code, why.to_string())
}
