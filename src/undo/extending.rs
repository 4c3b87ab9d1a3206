//! `keep_longer`: stopping a kept table's clock.

use disk::kept::extension;
use disk::kept::publish::LONGEST_KEEP_FOR;
use pgrx::PgSqlErrorCode::{ERRCODE_DATA_CORRUPTED, ERRCODE_INVALID_PARAMETER_VALUE};
use pgrx::pg_sys::{self, Datum};

use super::{listing, pins};
use crate::pg::access::{xact, xlog};
use crate::pg::utils::elog::Report;
use crate::pg::utils::fmgr::Call;
use crate::pg::utils::process;

/// Like `purge`, it takes effect at once, and a rollback does not take it back. The worker need not be
/// told, since it reads the extensions before it lets a table expire.
pub fn keep_longer(call: Call) -> Result<Datum, Report> {
    if !xlog::in_recovery() {
        xact::require_writing(c"lazy_drop.keep_longer()");
    }
    let wanted = time_from_now(&call)?;
    let files = listing::find_own(call.bigint(0))?;
    pins::pin(&files)?;
    let head = files.read_head().map_err(|error| listing::unreadable(&files, &error))?;
    let Some(description) = head.description else {
        let message = format!("the description of kept table {} cannot be read", files.id);
        return Err(Report::new(message).code(ERRCODE_DATA_CORRUPTED));
    };
    let failed = |action, error| Report::for_file(action, &files.extensions(), &error);
    let kept_until = extension::kept_until(&files, description.kept_until)
        .map_err(|error| failed("read file", error))?;
    if wanted > kept_until {
        extension::append(&files, wanted, xlog::fsync())
            .map_err(|error| failed("write to file", error))?;
    }
    Ok(wanted.max(kept_until).into())
}

fn time_from_now(call: &Call) -> Result<i64, Report> {
    let invalid = |message: &str| Report::new(message).code(ERRCODE_INVALID_PARAMETER_VALUE);
    let duration = call.argument(1, &[pg_sys::INTERVALOID]);
    let duration = duration.ok_or_else(|| invalid("the duration must not be NULL"))?;
    let now = process::timestamp();
    // SAFETY: this function of core adds an interval to a timestamp. It knows no time zone, so a day
    // has 24 hours.
    let wanted: i64 = unsafe {
        pgrx::direct_function_call(
            pg_sys::timestamp_pl_interval,
            &[Some(now.into()), Some(duration)],
        )
    }
    .expect("the sum is not NULL");
    if wanted > now + LONGEST_KEEP_FOR.as_micros() as i64 {
        return Err(invalid("a table cannot be kept for more than 7 days from now")
            .hint("Call lazy_drop.keep_longer() again before the time is over."));
    }
    Ok(wanted)
}
