//! Throwaway PostgreSQL clusters for the tests, the demo and the benchmarks.
//!
//! A cluster lives in a temporary folder, listens on a socket there and nowhere else, and is
//! stopped and removed when it is dropped. Whatever goes wrong is a panic that names the cause.

mod checker;
mod cluster;
mod disk;
mod fault;
mod installation;
mod library;
mod namespace;
mod process;
mod replication;
mod restriction;
mod session;
mod sshfs;
mod volume;
mod wait;

pub use checker::Tolerate;
pub use cluster::{Builder, Cluster, Shutdown};
pub use disk::SmallDisk;
pub use fault::Fault;
pub use installation::{Installation, give_to_server_user, run, server_dir};
pub use library::Library;
pub use nix::sys::signal::Signal;
pub use process::{limit_memory, signal, unlimit_memory};
pub use restriction::Restriction;
pub use session::{Answer, Background, Rows, Session, SqlError};
pub use sshfs::Sshfs;
pub use volume::{FileSystem, Journal, Volume};
pub use wait::{wait_long_until, wait_until};

/// Says that the running test cannot run here. Under `CI=true` that fails it.
pub fn skip(reason: &str) {
    use std::io::Write;
    let is_ci = std::env::var_os("CI").is_some_and(|value| value == "true");
    assert!(!is_ci, "no test may be skipped under CI=true, and this one cannot run: {reason}");
    // The test runner would swallow an `eprintln!`.
    let thread = std::thread::current();
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", thread.name().unwrap_or("a test"));
}
