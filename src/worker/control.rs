//! `drain`, `pause`, `resume` and `stats_reset`.

use graveyard::requests::Scope;
use pgrx::pg_sys::Datum;

use crate::monitoring::stats;
use crate::pg::utils::elog::Report;
use crate::pg::utils::fmgr::Call;
use crate::pg::utils::process;
use crate::storage::{drain, shared};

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
