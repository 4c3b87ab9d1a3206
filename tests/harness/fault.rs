//! The test's side of the fault points in `src/fault.rs`, which describes the protocol.

use std::fs;
use std::path::PathBuf;

use crate::{Cluster, wait_until};

/// A fault point that fires once.
pub struct Fault {
    reached: PathBuf,
}

impl Cluster {
    /// The next process to reach `point` waits there until the fault is released or dropped.
    pub fn stop_at(&self, point: &str) -> Fault {
        self.arm(point, "stop")
    }

    /// The next process to reach `point` raises an ERROR.
    pub fn fail_at(&self, point: &str) -> Fault {
        self.arm(point, "error")
    }

    fn arm(&self, point: &str, action: &str) -> Fault {
        let file = |suffix| self.data_dir().join(format!("fault.{point}.{suffix}"));
        fs::write(file(action), "").unwrap();
        Fault { reached: file("reached") }
    }
}

impl Fault {
    /// Waits until a process has reached the point, and returns its id.
    #[track_caller]
    pub fn reached(&self) -> i32 {
        let pid = || fs::read_to_string(&self.reached).ok()?.parse().ok();
        wait_until(&format!("{} exists", self.reached.display()), || pid().is_some());
        pid().unwrap()
    }

    pub fn is_reached(&self) -> bool {
        self.reached.exists()
    }

    pub fn release(self) {}

    /// Takes back a stop, whether or not a process has come to it.
    pub fn disarm(self) {
        if fs::remove_file(self.reached.with_extension("stop")).is_err() {
            self.reached();
        }
    }

    /// Releases the process, and stops it the next time it reaches the point.
    pub fn again(self) -> Self {
        fs::write(self.reached.with_extension("stop"), "").unwrap();
        Self { reached: self.reached.clone() }
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.reached);
    }
}
