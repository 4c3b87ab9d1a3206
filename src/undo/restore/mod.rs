//! `restore`: a new table with the rows of kept ones. It is exact, or it fails.
//!
//! `kept_table` opens one and checks that the user may read it. `plan` matches its columns with the
//! types of today. `rows` streams its live rows to a sink, which here is a `new_table`.

pub mod bytes;
mod commit_log;
mod compat;
mod conversion;
mod domain_check;
mod heap_files;
pub mod kept_table;
mod look_up;
mod new_table;
pub mod plan;
mod refusal;
pub mod rows;
mod sorted_file;
mod toast;
mod types;
mod version_1;

use memory::TryCollect;
use pgrx::PgSqlErrorCode::{ERRCODE_DATATYPE_MISMATCH, ERRCODE_INVALID_PARAMETER_VALUE};
use pgrx::pg_sys::Datum;

use self::kept_table::KeptTable;
use self::new_table::NewTable;
use self::plan::Plan;
use self::refusal::refuse;
use super::room;
use crate::fault;
use crate::pg::access::{xact, xlog};
use crate::pg::utils::elog::Report;
use crate::pg::utils::fmgr::Call;
use crate::pg::utils::mcxt::OrRaise;

pub fn restore(call: Call) -> Result<Datum, Report> {
    restore_all(&call, &[call.bigint(0)])
}

pub fn restore_many(call: Call) -> Result<Datum, Report> {
    restore_all(&call, &call.bigints(0).unwrap_or_default())
}

/// Each description is read twice, to check all before any is copied, and yet hold one at a time.
fn restore_all(call: &Call, ids: &[Option<i64>]) -> Result<Datum, Report> {
    xact::require_writing(c"lazy_drop.restore()");
    let name = call.text(1).ok_or_else(|| invalid("the name of the new table must not be NULL"))?;
    let omit = call.texts(2).unwrap_or_default();
    check_ids(ids)?;

    let first = KeptTable::open(ids[0])?;
    let first_plan = Plan::new(&first, &omit)?;
    // Partitions have the same columns, in any order.
    let plan_like_first = |table: &KeptTable| {
        Plan::new(table, &omit)?.in_order_of(&first_plan).ok_or_else(|| {
            let why = format!("its columns are not those of kept table {}", first.id());
            refuse(table.id(), ERRCODE_DATATYPE_MISMATCH, why)
        })
    };
    let (mut bytes, mut row_security) = (first.description.bytes(), first.description.row_security);
    for &id in &ids[1..] {
        let table = KeptTable::open(id)?;
        plan_like_first(&table)?;
        bytes = bytes.saturating_add(table.description.bytes());
        row_security |= table.description.row_security;
    }

    let mut new = NewTable::create(&name, &first_plan.columns, row_security);
    room::require(new.tablespace(), bytes, !new.is_temporary() && !xlog::is_minimal())?;
    new.begin_progress(bytes);
    first_plan.tell_of_changes();
    rows::copy(&first, &first_plan, &mut new)?;
    for &id in &ids[1..] {
        let table = KeptTable::open(id)?;
        rows::copy(&table, &plan_like_first(&table)?, &mut new)?;
    }
    fault::point("undo_copied");
    Ok((new.finish() as i64).into())
}

fn invalid(message: &str) -> Report {
    Report::new(message).code(ERRCODE_INVALID_PARAMETER_VALUE)
}

fn check_ids(ids: &[Option<i64>]) -> Result<(), Report> {
    let mut sorted = ids.iter().try_collect_vec().or_raise();
    sorted.sort_unstable();
    sorted.dedup();
    if ids.is_empty() || sorted.len() < ids.len() {
        return Err(invalid("name one or more kept tables, and each only once"));
    }
    Ok(())
}
