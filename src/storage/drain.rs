//! Waiting for graves to be gone, for `drain()` and for gates.

use std::time::Duration;

use graveyard::requests::{DrainRequest, Scope};

use super::shared;
use crate::events::event::Event;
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
    const POLL: Duration = Duration::from_millis(5);
    let post = |pressing| shared::post(DrainRequest { pid: process::pid(), scope, pressing });
    let is_met = || !shared::graves().any(|(grave, _)| scope.waits_for(&grave));
    let start = process::now();
    HAVE_REQUEST.with(|have| *have = true);
    post(false);
    if is_met() {
        return true;
    }
    post(true);
    let met = loop {
        if timeout.is_some_and(|timeout| process::now() - start >= timeout) {
            break false;
        }
        process::sleep(Some(POLL), c"LazyDropDrain");
        process::check_for_interrupts();
        if is_met() {
            break true;
        }
    };
    post(false);
    met
}

pub fn withdraw() {
    if HAVE_REQUEST.with(std::mem::take) {
        shared::withdraw_request();
    }
}
