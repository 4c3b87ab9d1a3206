//! The row behind the view `stats`.

use graveyard::state::Graveyard;
use graveyard::unpaced::UnpacedReason;
use pgrx::pg_sys::Datum;

use super::stats;
use crate::pg::access::xlog;
use crate::pg::postmaster::checkpointer::Delayer;
use crate::pg::utils::elog::Report;
use crate::pg::utils::fmgr::{self, Call, Timestamp};
use crate::pg::utils::process;
use crate::settings;
use crate::storage::{shared, watchdog};

/// The successor of `status`, as `graveyard_rows` is that of `graves`.
pub fn stats_row(call: Call) -> Result<Datum, Report> {
    fmgr::check_right_to_run(c"status");
    status(call)
}

fn state(graveyard: &Graveyard<Delayer>) -> &'static str {
    if !settings::enabled() {
        "disabled"
    } else if graveyard.worker().is_none() {
        "no worker"
    } else if graveyard.is_stalled(process::now()) {
        "stalled"
    } else if graveyard.is_paused(xlog::in_recovery()) {
        "paused"
    } else if xlog::in_recovery() {
        "standby"
    } else {
        "running"
    }
}

pub fn status(call: Call) -> Result<Datum, Report> {
    watchdog::look_if_unattended();
    let (state, pid, unpaced, graves, bytes) = shared::read(|graveyard| {
        let pid = graveyard.worker().map(|worker| worker.pid);
        let state = state(graveyard);
        let bytes: u64 = graveyard.pending().iter().map(|pending| pending.bytes).sum();
        (state, pid, graveyard.unpaced_because, graveyard.grave_count() as u64, bytes)
    });
    let oldest = shared::graves().map(|(grave, _)| grave.dropped_at).min();
    let mut row = vec![
        ("state", state.into()),
        ("unpaced_because", unpaced.filter(|_| graves > 0).map(UnpacedReason::name).into()),
        ("worker_pid", pid.into()),
        ("worker_seen_at", stats::worker_seen_at().map(Timestamp).into()),
        ("graves_waiting", graves.into()),
        ("bytes_waiting", bytes.into()),
        ("oldest_dropped_at", oldest.map(Timestamp).into()),
        ("stats_reset", Timestamp(stats::reset_at()).into()),
    ];
    row.extend(stats::counts().into_iter().map(|(column, count)| (column, count.into())));
    call.rows().add(&row);
    Ok(Datum::null())
}
