//! A step that holds no expression runs as the superuser who called the undo. But core folds constants
//! whenever it loads a partition key or an index, and so could call an owner's function even then.

use pgrx::PgSqlErrorCode::ERRCODE_INSUFFICIENT_PRIVILEGE;
use pgrx::pg_sys::{self, Oid, SysCacheIdentifier::PROCOID};

use crate::events::event::Event;
use crate::pg::access::xact::{self, SubId};
use crate::pg::utils::elog::Report;
use crate::pg::utils::local::Local;
use crate::pg::utils::miscinit;

/// The subtransaction in which such a step is running.
static RUNNING_IN: Local<Option<SubId>> = Local::new(None);

#[inline(always)]
pub fn on(event: Event) {
    match event {
        Event::ExpressionCalls(function) if RUNNING_IN.with(|id| id.is_some()) => check(function),
        Event::SubtransactionAborted(subid) => {
            RUNNING_IN.with(|id| *id = id.filter(|&id| id < subid))
        }
        Event::Aborted => RUNNING_IN.with(|id| *id = None),
        _ => {}
    }
}

/// Runs a step during which a superuser calls only the functions of superusers.
pub fn run<T>(step: impl FnOnce() -> T) -> T {
    let subid = xact::current_subid();
    let outer = RUNNING_IN.with(|id| id.replace(subid));
    let result = step();
    RUNNING_IN.with(|id| *id = outer);
    result
}

#[cold]
fn check(function: Oid) {
    // SAFETY: a look-up in the catalog cache, whose row is read before its release.
    let is_trusted = unsafe {
        let row = pg_sys::SearchSysCache1(PROCOID as _, function.into());
        row.is_null() || {
            let owner = (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_proc>(row)).proowner;
            pg_sys::ReleaseSysCache(row);
            pg_sys::superuser_arg(owner)
        }
    };
    if !is_trusted && miscinit::is_superuser() {
        let number = function.to_u32();
        Report::new(format!(
            "the function with OID {number} would run as a superuser, which its owner is not"
        ))
        .code(ERRCODE_INSUFFICIENT_PRIVILEGE)
        .raise();
    }
}
