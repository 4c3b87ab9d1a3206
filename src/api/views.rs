//! The rows behind the views `graveyard` and `stats`, in the order of the install script's columns.

use pgrx::pg_sys::Datum;

use crate::graveyard::grave::Phase;
use crate::pg::function::{Call, Value, foreign_text, text};
use crate::pg::report::Report;
use crate::pg::{process, wal};
use crate::{graveyard, settings};

pub fn graves(call: Call) -> Result<Datum, Report> {
    let mut rows = call.rows();
    for grave in graveyard::graves() {
        process::check_for_interrupts();
        let name = grave.label.name;
        let phase = match grave.phase {
            Phase::Waiting => "waiting",
            Phase::Sweeping => "sweeping",
            Phase::Unlinking => "unlinking",
            Phase::Shrinking => "shrinking",
        };
        rows.add(&[
            Some(grave.locator.database.into()),
            name.map(|name| foreign_text(&name.relation, name.encoding)),
            grave.label.cause.name().map(text),
            Some(grave.locator.tablespace.into()),
            Some(grave.locator.number.into()),
            Some(text(phase)),
            Some(grave.dropped_at.into()),
            number(grave.bytes),
            name.map(|name| foreign_text(&name.schema, name.encoding)),
        ]);
    }
    Ok(Datum::null())
}

pub fn status(call: Call) -> Result<Datum, Report> {
    let state = graveyard::lock();
    let (pid, paused, urgency) = (state.worker_pid(), state.is_paused(), state.unpaced_because);
    let (graves, bytes) =
        (state.queue.len(), state.queue.debts().all().iter().map(|debt| debt.bytes).sum());
    drop(state);

    let state = match pid {
        _ if !settings::enabled() => "disabled",
        None => "no worker",
        Some(_) if paused => "paused",
        Some(_) if wal::in_recovery() => "standby",
        Some(_) => "running",
    };
    let counters = graveyard::counters();
    let fallbacks = counters.fallbacks();
    let mut row = vec![
        Some(text(state)),
        urgency.filter(|_| graves > 0).map(|urgency| text(urgency.name())),
        pid.map(Datum::from),
        number(graves as u64),
        number(bytes),
        graveyard::graves().map(|grave| grave.dropped_at).min().map(Datum::from),
        Some(counters.reset_at().into()),
        number(fallbacks.iter().sum()),
    ];
    row.extend(fallbacks.into_iter().chain(counters.events()).map(number));
    call.rows().add(&row);
    Ok(Datum::null())
}

fn number(value: u64) -> Value {
    Some((value as i64).into())
}
