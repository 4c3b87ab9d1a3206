//! `drain`, `pause`, `resume` and `stats_reset`.

use pgrx::pg_sys::Datum;

use crate::graveyard;
use crate::graveyard::demands::{self, Scope};
use crate::pg::function::Call;
use crate::pg::process;
use crate::pg::report::Report;

pub fn drain(call: Call) -> Result<Datum, Report> {
    let drained = demands::make(Scope::BornBy(process::now()), call.interval_argument());
    demands::withdraw();
    Ok(drained.into())
}

pub fn pause(_: Call) -> Result<Datum, Report> {
    graveyard::lock().set_paused(true);
    Ok(Datum::null())
}

pub fn resume(_: Call) -> Result<Datum, Report> {
    graveyard::lock().set_paused(false);
    Ok(Datum::null())
}

pub fn stats_reset(_: Call) -> Result<Datum, Report> {
    graveyard::counters().reset();
    Ok(Datum::null())
}
