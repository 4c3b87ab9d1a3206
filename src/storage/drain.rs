//! Waiting for graves to be gone, for `drain()` and for gates.

use std::time::Duration;

use graveyard::requests::{DrainRequest, Scope};
use pgrx::PgSqlErrorCode;

use super::shared;
use crate::events::event::Event;
use crate::pg::utils::elog::Report;
use crate::pg::utils::local::Local;
use crate::pg::utils::process;

static HAVE_REQUEST: Local<bool> = Local::new(false);

#[inline(always)]
pub fn on(event: Event) {
    if let Event::Committed
    | Event::Aborted
    | Event::SubtransactionAborted(_)
    | Event::TransactionOver = event
    {
        withdraw();
    }
}

/// Has the worker see to `scope` unpaced, and waits until it has; false if `timeout` came first. A
/// gate stays closed until [`withdraw`], or the end of the transaction.
pub fn wait_for(scope: Scope, timeout: Option<Duration>) -> bool {
    let start = process::now();
    wait(scope, |_| timeout.is_some_and(|timeout| process::now() - start >= timeout))
}

/// The same for as long as the worker gets on with it. Then it raises an ERROR, since the statement
/// must not go on over graves, and may be keeping others out of a database.
pub fn wait_while_worker_gets_on(scope: Scope) {
    /// As long as `CountOtherDBBackends` waits for a database's users to leave.
    const WITHOUT_WORKER: Duration = Duration::from_secs(5);
    /// For a pinned buffer, or a disk that hangs. A sweep of any pool takes far less.
    const WITHOUT_PROGRESS: Duration = Duration::from_secs(30);
    let start = process::now();
    let (mut least_left, mut progress_at) = (u64::MAX, start);
    let is_met = wait(scope, |left| {
        let now = process::now();
        if left < least_left {
            (least_left, progress_at) = (left, now);
        }
        let worker_seen_at = shared::read(|graveyard| graveyard.last_tick()).max(start);
        now >= worker_seen_at + WITHOUT_WORKER || now >= progress_at + WITHOUT_PROGRESS
    });
    if !is_met {
        Report::new(
            "lazy_drop has not freed the dropped relations that this statement must wait for",
        )
        .code(PgSqlErrorCode::ERRCODE_OBJECT_IN_USE)
        .detail("Its worker is making no progress. The view lazy_drop.graveyard lists them.")
        .hint("See whether the lazy_drop worker is stopped or waits for the disk, and try again.")
        .raise();
    }
}

/// `give_up` is asked now and then, with a measure of the work that is left.
fn wait(scope: Scope, mut give_up: impl FnMut(u64) -> bool) -> bool {
    const POLL: Duration = Duration::from_millis(5);
    let post = |pressing| shared::post(DrainRequest { pid: process::pid(), scope, pressing });
    let work_left = || {
        let awaited = shared::graves().filter(|(grave, _)| scope.waits_for(grave));
        awaited.map(|(grave, _)| grave.bytes + 1 + u64::from(!grave.is_reaped())).sum::<u64>()
    };
    HAVE_REQUEST.with(|have| *have = true);
    post(false);
    let mut left = work_left();
    if left > 0 {
        post(true);
        while left > 0 && !give_up(left) {
            process::sleep(Some(POLL), c"LazyDropDrain");
            process::check_for_interrupts();
            left = work_left();
        }
        post(false);
    }
    left == 0
}

pub fn withdraw() {
    if HAVE_REQUEST.with(std::mem::take) {
        shared::withdraw_request();
    }
}
