//! The C functions that `sql/workspace.sql` declares. An owner's code runs while they exist, and could
//! call them, so each is for superusers alone.

use std::collections::BTreeMap;
use std::ffi::{CString, c_int};

use kept::format::StoredColumns;
use pgrx::PgSqlErrorCode::ERRCODE_INSUFFICIENT_PRIVILEGE;
use pgrx::pg_sys::{self, Datum, Oid};

use super::spi::Spi;
use super::{load, step_guard};
use crate::pg::access::relation::Relation;
use crate::pg::storage::lmgr::{LockMode, Object};
use crate::pg::utils::elog::Report;
use crate::pg::utils::fmgr::{Call, SqlType, Text};
use crate::pg::utils::miscinit;
use crate::undo::record::{self, settings};
use crate::undo::restore::kept_table::KeptTable;
use crate::undo::restore::plan::Plan;
use crate::undo::room;

pub fn require_superuser() -> Result<(), Report> {
    let refusal = || Report::new("must be superuser to undo a transaction");
    miscinit::is_superuser()
        .then_some(())
        .ok_or_else(|| refusal().code(ERRCODE_INSUFFICIENT_PRIVILEGE))
}

fn oid(call: &Call, index: usize) -> Oid {
    let value = call.argument(index, &[pg_sys::OIDOID]).expect("the scripts pass no NULL here");
    (value.value() as u32).into()
}

/// `(catalog oid, object oid) RETURNS text`
pub fn definition(call: Call) -> Result<Datum, Report> {
    require_superuser()?;
    Ok(Text(record::definition(Object { catalog: oid(&call, 0), id: oid(&call, 1) })).datum())
}

/// `(id bigint) RETURNS TABLE (name text, number int, type oid, modifier int, is_generated int)`
pub fn kept_columns(call: Call) -> Result<Datum, Report> {
    require_superuser()?;
    let table = KeptTable::open(call.bigint(0))?;
    let mut rows = call.rows();
    for column in Plan::new(&table, &[])?.columns {
        let is_generated = matches!(&table.columns, StoredColumns::Version2(row_type)
            if row_type.columns[column.index].is_generated);
        rows.add(&[
            ("name", Text(column.new.name.bytes().to_vec()).into()),
            ("number", (column.index as i32 + 1).into()),
            ("type", column.new.data_type.into()),
            ("modifier", column.new.modifier.into()),
            ("is_generated", i32::from(is_generated).into()),
        ]);
    }
    Ok(Datum::null())
}

/// `(ids bigint[]) RETURNS void`
pub fn require_room(call: Call) -> Result<Datum, Report> {
    require_superuser()?;
    let mut by_tablespace = BTreeMap::<u32, u64>::new();
    for id in call.bigints(0).unwrap_or_default() {
        let table = KeptTable::open(id)?;
        let sum = by_tablespace.entry(table.files.tablespace).or_default();
        *sum = sum.saturating_add(table.description.bytes());
    }
    for (tablespace, bytes) in by_tablespace {
        room::require(tablespace, bytes, true)?;
    }
    Ok(Datum::null())
}

/// `(role oid, statement text, action text, id bigint) RETURNS bigint`
///
/// Runs a statement as core's maintenance commands run an owner's code, and returns its count of rows.
/// Without a role it is the caller's. With an id, the statement may read that table's `kept_rows`.
pub fn execute(call: Call) -> Result<Datum, Report> {
    require_superuser()?;
    let role = call.argument(0, &[pg_sys::OIDOID]).map(|role| Oid::from(role.value() as u32));
    let action = call.text(2).unwrap_or_default();
    let statement = CString::new(call.text(1).expect("the scripts pass no NULL here"));
    let statement = statement.expect("a text holds no zero");
    let table = call.bigint(3).map(|id| KeptTable::open(Some(id))).transpose()?;
    let plan = table.as_ref().map(|table| Plan::new(table, &[])).transpose()?;

    // A materialized view must get the rows that its owner sees, and everything else all of them.
    let no_policies = if action == b"refresh" { 0 } else { pg_sys::SECURITY_NOFORCE_RLS };
    let restricted = pg_sys::SECURITY_RESTRICTED_OPERATION | pg_sys::SECURITY_LOCAL_USERID_CHANGE;
    let (mut user, mut context) = (Oid::INVALID, 0);
    let level = settings::NestLevel::begin();
    // Core takes a cast to text for immutable, so an index may hold what these print.
    settings::unpin(&settings::FOR_PRINTING);
    // These statements hold no recorded text, but call functions that expect the usual settings.
    if matches!(&action[..], b"look" | b"load" | b"refresh" | b"analyze" | b"set aside" | b"delete")
    {
        settings::unpin(&settings::FOR_CONSTANTS);
        settings::unpin(&settings::FOR_NAMES);
    }
    // These name no function or operator, but compare the parent's indexes, and build what is missing.
    if action == b"attach" {
        settings::unpin(&[settings::SEARCH_PATH]);
    }
    // SAFETY: after an error, the abort puts the user and the settings back.
    unsafe {
        pg_sys::GetUserIdAndSecContext(&mut user, &mut context);
        pg_sys::SetUserIdAndSecContext(
            role.unwrap_or(user),
            context | (restricted | no_policies) as c_int,
        );
    }
    let spi = Spi::connect();
    let (rows, may_have_impostors) = step_guard::run(role.is_some(), || {
        let (Some(table), Some(plan)) = (&table, &plan) else {
            let rows = spi.run(&statement, &[]);
            if matches!(&action[..], b"build" | b"attach") {
                step_guard::take_created().into_iter().for_each(cache_expressions);
            }
            return Ok(rows);
        };
        let counts = load::run(&spi, table, plan, &statement)?;
        if action == b"load" && counts.processed != counts.read {
            return Err(Report::new("a trigger or a rule has changed the number of its rows"));
        }
        Ok(counts.processed)
    });
    let rows = rows?;
    level.end();
    // SAFETY: puts back what the caller had.
    unsafe { pg_sys::SetUserIdAndSecContext(user, context) };
    if may_have_impostors {
        refuse_impostors(&spi)?;
    }
    spi.finish();
    Ok((rows as i64).into())
}

/// Core keeps a new index's expressions, with their SQL functions inlined, until the transaction ends. So
/// they must first be read on the path of their build, and not on the pinned one of a foreign key's check.
fn cache_expressions(created: Oid) {
    let Some(relation) = Relation::open(created, LockMode::AccessShare) else { return };
    // SAFETY: the relation is open, and only an index has `rd_index`. The copies go with the step's memory.
    unsafe {
        if !(*relation.0).rd_index.is_null() {
            pg_sys::RelationGetIndexExpressions(relation.0);
            pg_sys::RelationGetIndexPredicate(relation.0);
        }
    }
}

/// An owner's code may make temporary functions and types. Core could choose one of those for a call in
/// the scripts, or later in the superuser's session, which would then run it as the superuser.
pub fn refuse_impostors(spi: &Spi) -> Result<(), Report> {
    let impostors = c"SELECT FROM pg_depend
        WHERE refclassid = 'pg_namespace'::regclass AND refobjid = pg_my_temp_schema()
          AND current_user <> pg_get_userbyid(CASE classid
              WHEN 'pg_proc'::regclass THEN (SELECT proowner FROM pg_proc WHERE oid = objid)
              WHEN 'pg_type'::regclass THEN (SELECT typowner FROM pg_type WHERE oid = objid) END)";
    if spi.run(impostors, &[]) > 0 {
        return Err(Report::new("another role has a temporary function or type in this session")
            .code(ERRCODE_INSUFFICIENT_PRIVILEGE));
    }
    Ok(())
}
