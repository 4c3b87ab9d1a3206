//! The two SQL functions.

use std::time::Duration;

use memory::TryPush;
use pgrx::PgSqlErrorCode::{
    ERRCODE_INSUFFICIENT_PRIVILEGE, ERRCODE_NULL_VALUE_NOT_ALLOWED,
    ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
};
use pgrx::pg_sys::{self, Datum, Oid};
use pgrx::{Array, FromDatum};

use super::rule::{self, PreparedDrops};
use super::suspects::{Alibi, Suspects};
use crate::fault;
use crate::monitoring::label::{Cause, Label};
use crate::pg::Locator;
use crate::pg::access::xact;
use crate::pg::catalog::pg_class::Class;
use crate::pg::storage::smgr;
use crate::pg::utils::elog::Report;
use crate::pg::utils::fmgr::{Call, Timestamp};
use crate::pg::utils::mcxt::OrRaise;
use crate::pg::utils::{miscinit, process};

/// How long `reclaim()` waits for other transactions if `lock_timeout` is not set.
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(1);

pub fn orphans(call: Call, prepared_drops: PreparedDrops) -> Result<Datum, Report> {
    let timeout = call.interval_argument();
    let mut suspects = rule::gather(c"lazy_drop.orphans()", |_| true)?;
    rule::confirm(&mut suspects, timeout, prepared_drops)?;
    if suspects.any_was_written() {
        Report::new("the list of orphans may be incomplete, because some files were being written")
            .detail("A checkpoint still writes an orphan's buffers, as it does after a promotion.")
            .hint("Run CHECKPOINT, and try again.")
            .notice();
    }
    let mut rows = call.rows();
    for orphan in suspects.remaining() {
        process::check_for_interrupts();
        rows.add(&[
            ("relfilenode", Oid::from(orphan.name().number).into()),
            ("path", (&*orphan.name().path().to_string_lossy()).into()),
            ("bytes", orphan.bytes().into()),
            ("modified_at", Timestamp(orphan.modified_at()).into()),
            ("reclaimable", orphan.obstacle().is_none().into()),
            ("reason", orphan.obstacle().into()),
        ]);
    }
    Ok(Datum::null())
}

/// `label` tells the views and the log what a pending delete of this transaction is.
pub fn reclaim(
    call: Call,
    prepared_drops: PreparedDrops,
    label: fn(Locator, Label),
) -> Result<Datum, Report> {
    const NAME: &std::ffi::CStr = c"lazy_drop.reclaim()";
    if !miscinit::is_superuser() {
        return Err(Report::new("must be superuser to reclaim orphans")
            .code(ERRCODE_INSUFFICIENT_PRIVILEGE));
    }
    xact::require_writing(NAME);
    let numbers = named_numbers(&call)?;
    let mut suspects = rule::gather(NAME, |number| numbers.binary_search(&number).is_ok())?;
    refuse_unless_all_remain(&numbers, &suspects)?;
    rule::confirm(&mut suspects, Some(timeout()), prepared_drops)?;
    refuse_unless_all_remain(&numbers, &suspects)?;

    let mut bytes = 0;
    for orphan in suspects.remaining().filter(|orphan| orphan.obstacle().is_none()) {
        process::check_for_interrupts();
        // Only a transaction with an id writes a commit record, which standbys and replay go by.
        xact::assign_xid();
        let locator = orphan.name().locator();
        // SAFETY: by the rule, it belongs to no relation and no one else is going to delete it. Its
        // first segment keeps the number taken, and the rule's lock keeps other callers out.
        unsafe { smgr::delete_at_commit(locator) };
        label(
            locator,
            Label { cause: Cause::Reclaim, role: miscinit::outer_user(), ..Label::NONE },
        );
        bytes += orphan.bytes();
    }
    fault::point("reclaimed");
    Ok(Datum::from(bytes as i64))
}

/// Sorted, and each once. A NULL array names none, since `array_agg` of no rows gives that.
fn named_numbers(call: &Call) -> Result<Vec<u32>, Report> {
    let array = call.argument(0, &[pg_sys::OIDARRAYOID]).and_then(|datum| {
        // SAFETY: it is an array of `oid`, and lasts as long as the call.
        unsafe { Array::<Oid>::from_datum(datum, false) }
    });
    let mut numbers = Vec::new();
    for element in array.iter().flat_map(Array::iter) {
        let number = element.ok_or_else(|| {
            Report::new("relfilenodes must not contain nulls").code(ERRCODE_NULL_VALUE_NOT_ALLOWED)
        })?;
        numbers.try_push(number.to_u32()).or_raise();
    }
    numbers.sort_unstable();
    numbers.dedup();
    Ok(numbers)
}

fn timeout() -> Duration {
    // SAFETY: reads a setting.
    match unsafe { pg_sys::LockTimeout } {
        0 => DEFAULT_TIMEOUT,
        milliseconds => Duration::from_millis(milliseconds as u64),
    }
}

fn refuse_unless_all_remain(numbers: &[u32], suspects: &Suspects) -> Result<(), Report> {
    for &number in numbers {
        if let Some(reason) = reason_to_refuse(number, suspects) {
            let message = format!("cannot reclaim relfilenode {number}, because ");
            return Err(Report::new([message.as_bytes(), &reason].concat())
                .code(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE)
                .detail("Nothing has been freed.")
                .hint(
                    "Name only what lazy_drop.orphans() shows as reclaimable in this database.",
                ));
        }
    }
    Ok(())
}

/// In bytes, since a relation's name has the database's encoding.
fn reason_to_refuse(number: u32, suspects: &Suspects) -> Option<Vec<u8>> {
    let Some(first) = suspects.with_number(number).next() else {
        return Some("this database has no such file".into());
    };
    let reason = match first.alibi() {
        Some(Alibi::Relation(relation)) => {
            let name = match Class::find(relation) {
                Some(class) => class.qualified_name().quoted(),
                None => format!("with OID {}", relation.to_u32()).into(),
            };
            return Some([b"it belongs to relation ", name.as_slice()].concat());
        }
        Some(Alibi::OwnTransaction) => "this transaction has created, dropped or reclaimed it",
        Some(Alibi::PreparedDrop) => "a prepared transaction has dropped it, and it will be freed",
        Some(Alibi::Grave) => "it has been dropped, and is being freed",
        Some(Alibi::Changed) => "its files have just changed",
        Some(Alibi::Written) => "its files have just been written; run CHECKPOINT and try again",
        None if suspects.with_number(number).any(|storage| storage.obstacle().is_none()) => {
            return None;
        }
        None => first.obstacle()?,
    };
    Some(reason.into())
}
