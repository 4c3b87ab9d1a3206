//! `drain`, `pause`, `resume` and `stats_reset`.

use graveyard::requests::Scope;
use pgrx::pg_sys::Datum;

use crate::pg::fmgr::Call;
use crate::pg::process;
use crate::pg::report::Report;
use crate::{drain, shared, stats};

pub fn drain(call: Call) -> Result<Datum, Report> {
    let drained = drain::wait_for(Scope::BornBy(process::now()), call.interval_argument());
    drain::withdraw();
    Ok(drained.into())
}

pub fn pause(_: Call) -> Result<Datum, Report> {
    shared::set_paused(true);
    Ok(Datum::null())
}

pub fn resume(_: Call) -> Result<Datum, Report> {
    shared::set_paused(false);
    Ok(Datum::null())
}

pub fn stats_reset(_: Call) -> Result<Datum, Report> {
    stats::reset();
    Ok(Datum::null())
}
