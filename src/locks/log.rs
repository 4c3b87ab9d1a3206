//! What the log is told of a wait that core sees only in short pieces, or not at all.

use std::fmt::Write;
use std::time::Duration;

use super::blockers::Blockers;
use super::waiters;
use crate::pg::catalog::pg_class::Class;
use crate::pg::storage::proc::VirtualXid;
use crate::pg::utils::elog::Report;
use crate::pg::utils::process::{self, now};

/// A longer list of a lock's holders is cut short.
const MOST_HOLDERS: usize = 20;

pub struct WaitLog {
    start: Duration,
    reported: bool,
}

impl WaitLog {
    pub fn begin() -> Self {
        Self { start: now(), reported: false }
    }

    /// Writes once, after `deadlock_timeout`, as `ProcSleep` does.
    pub fn still_waiting(&mut self, blockers: &Blockers) {
        let is_due = waiters::log_lock_waits() && now() - self.start >= waiters::deadlock_timeout();
        if self.reported || !is_due {
            return;
        }
        let Some((lock, holders)) = blockers.example() else { return };
        self.reported = true;
        let mut what = [&b"still waiting for "[..], &lock.describe()].concat();
        if let Some(class) = lock.object.as_relation().and_then(Class::find) {
            let name = class.qualified_name();
            what.extend([b" (", name.schema.bytes(), b".", name.relation.bytes(), b")"].concat());
        }
        self.report(&what).detail(held_by(holders)).log();
    }

    pub fn acquired(&self) {
        if self.reported {
            self.report(b"acquired its locks").log();
        }
    }

    pub fn joins_queue(&self, kept_waiting: i32) {
        if waiters::log_lock_waits() {
            let detail = format!(
                "Process {kept_waiting} waits for this transaction, so lazy_drop.max_lock_stall \
                 no longer applies."
            );
            self.report(b"joins the lock queue").detail(detail).log();
        }
    }

    fn report(&self, what: &[u8]) -> Report {
        let who = format!("lazy_drop: process {} ", process::pid());
        let when = format!(" after {:.3} ms", (now() - self.start).as_secs_f64() * 1e3);
        Report::new([who.as_bytes(), what, when.as_bytes()].concat())
    }
}

/// The sentence that names a lock's holders.
pub fn held_by(holders: impl Iterator<Item = VirtualXid>) -> String {
    let mut text = String::from("The lock is held by ");
    for (number, holder) in holders.take(MOST_HOLDERS + 1).enumerate() {
        if number > 0 {
            text.push_str(", ");
        }
        match holder.pid() {
            _ if number == MOST_HOLDERS => text.push_str("and others"),
            Some(pid) => write!(text, "process {pid}").expect("a string takes any text"),
            None => text.push_str("a prepared transaction"),
        }
    }
    text + "."
}
