//! What `log_lock_waits` tells of a wait that core sees only in short pieces.

use std::time::Duration;

use super::blockers::Blockers;
use super::waiters;
use crate::pg::catalog::pg_class::Class;
use crate::pg::utils::elog::Report;
use crate::pg::utils::process::{self, now};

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
        let Some((lock, holders)) = blockers.example().filter(|_| is_due && !self.reported) else {
            return;
        };
        self.reported = true;
        let mut what = [&b"still waiting for "[..], &lock.describe()].concat();
        if let Some(class) = lock.object.as_relation().and_then(Class::find) {
            let name = class.qualified_name();
            what.extend([b" (", name.schema.bytes(), b".", name.relation.bytes(), b")"].concat());
        }
        let name = |pid: Option<i32>| match pid {
            Some(pid) => format!("process {pid}"),
            None => "a prepared transaction".into(),
        };
        let holders: Vec<_> = holders.map(|holder| name(holder.pid())).collect();
        let detail = format!("The lock is held by {}.", holders.join(", "));
        self.report(&what).detail(detail).log();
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
