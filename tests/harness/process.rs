//! Acting on one server process: signals, and a limit on its memory.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Mutex;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::installation::server_user;
use crate::restriction::confine;
use crate::run;

/// Each process that [`signal`] was called for, with the signal's number.
static SENT: Mutex<BTreeSet<(i32, i32)>> = Mutex::new(BTreeSet::new());

/// Sends a signal to one process of a cluster. A death by any signal that was not sent through this
/// function fails the test.
pub fn signal(pid: i32, signal: Signal) {
    SENT.lock().unwrap().insert((pid, signal as i32));
    kill(Pid::from_raw(pid), signal)
        .unwrap_or_else(|error| panic!("could not send {signal} to {pid}: {error}"));
}

pub(crate) fn was_sent(pid: i32, signal: i32) -> bool {
    SENT.lock().unwrap().contains(&(pid, signal))
}

/// Whether a line of a server's log tells of a process that died of a signal that no test sent.
pub(crate) fn tells_of_stray_signal(line: &str) -> bool {
    let Some((before, after)) = line.split_once(") was terminated by signal ") else {
        return false;
    };
    let pid = before.rsplit(' ').next().and_then(|pid| pid.parse().ok());
    let signal = after.split(':').next().and_then(|signal| signal.parse().ok());
    !matches!((pid, signal), (Some(pid), Some(signal)) if was_sent(pid, signal))
}

/// Limits a server process's `RLIMIT_DATA` to what it has now, and `spare_bytes` more. Its allocator
/// can still hand out what it holds free.
pub fn limit_memory(pid: i32, spare_bytes: u64) {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("VmData:")).unwrap();
    let kilobytes: u64 = size.trim_end_matches("kB").trim().parse().unwrap();
    set_data_limit(pid, &(kilobytes * 1024 + spare_bytes).to_string());
}

/// Takes back [`limit_memory`].
pub fn unlimit_memory(pid: i32) {
    set_data_limit(pid, "unlimited");
}

/// Sets the soft limit, as the process's own user: root in a container may lack the capability.
fn set_data_limit(pid: i32, limit: &str) {
    let mut prlimit = Command::new("prlimit");
    confine(&mut prlimit, server_user(), &[]);
    run(prlimit.arg(format!("--pid={pid}")).arg(format!("--data={limit}:")));
}
