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
    wait(
        scope,
        || work_left(scope),
        |_| timeout.is_some_and(|timeout| process::now() - start >= timeout),
    )
}

/// The same for as long as the worker gets on with it. Then it raises an ERROR, since the statement
/// must not go on over graves, and may be keeping others out of a database.
pub fn wait_or_raise_if_stalled(scope: Scope) {
    /// As long as `CountOtherDBBackends` waits for a database's users to leave.
    const WITHOUT_WORKER: Duration = Duration::from_secs(5);
    /// For a pinned buffer, or a disk that hangs. A sweep of any pool takes far less.
    const WITHOUT_PROGRESS: Duration = Duration::from_secs(30);
    let start = process::now();
    let (mut least_left, mut progress_at) = (u64::MAX, start);
    // The statements behind a gate wait without limit for every process to absorb a `ProcSignalBarrier`,
    // and DROP DATABASE does so once it can no longer be cancelled without harm. So the worker must
    // show that it runs, even if there are no graves.
    let is_gate = matches!(scope, Scope::Database(_) | Scope::Tablespace(_));
    let is_silent = || {
        is_gate
            && shared::read(|graveyard| {
                graveyard.worker().is_some() && graveyard.last_tick() < start
            })
    };
    let is_met = wait(
        scope,
        || work_left(scope) + u64::from(is_silent()),
        |left| {
            let now = process::now();
            if left < least_left {
                (least_left, progress_at) = (left, now);
            }
            let worker_seen_at = shared::read(|graveyard| graveyard.last_tick()).max(start);
            now >= worker_seen_at + WITHOUT_WORKER || now >= progress_at + WITHOUT_PROGRESS
        },
    );
    if !is_met {
        Report::new(
            "lazy_drop's worker, which this statement must wait for, is making no progress",
        )
        .code(PgSqlErrorCode::ERRCODE_OBJECT_IN_USE)
        .detail("The view lazy_drop.graveyard lists what it has yet to free.")
        .hint("See whether the lazy_drop worker is stopped or waits for the disk, and try again.")
        .raise();
    }
}

/// Falls with each grave that is reaped and each byte that is freed, and is 0 when none is awaited.
fn work_left(scope: Scope) -> u64 {
    let awaited = shared::graves().filter(|(grave, _)| scope.waits_for(grave));
    awaited.map(|(grave, _)| grave.bytes + 1 + u64::from(!grave.is_reaped())).sum()
}

/// Returns whether `work_left` has come to 0. `give_up` is asked now and then, with its last value.
fn wait(scope: Scope, work_left: impl Fn() -> u64, mut give_up: impl FnMut(u64) -> bool) -> bool {
    const LONGEST_POLL: Duration = Duration::from_millis(5);
    let post = |pressing| shared::post(DrainRequest { pid: process::pid(), scope, pressing });
    // An idle worker answers within a fraction of a millisecond.
    let mut poll = Duration::from_micros(125);
    HAVE_REQUEST.with(|have| *have = true);
    post(false);
    let mut left = work_left();
    if left > 0 {
        post(true);
        while left > 0 && !give_up(left) {
            if poll < Duration::from_millis(1) {
                // A latch's timeout counts whole milliseconds.
                std::thread::sleep(poll);
            } else {
                process::sleep(Some(poll), c"LazyDropDrain");
            }
            poll = LONGEST_POLL.min(2 * poll);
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
