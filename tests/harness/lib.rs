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
mod replication;
mod session;
mod volume;
mod wait;

pub use checker::Tolerate;
pub use cluster::{Builder, Cluster, Shutdown};
pub use disk::SmallDisk;
pub use fault::Fault;
pub use installation::{Installation, run, server_dir};
pub use library::Library;
pub use nix::sys::signal::Signal;
pub use session::{Answer, Background, Rows, Session, SqlError};
pub use volume::{FileSystem, Journal, Volume};
pub use wait::wait_until;

/// Says that the running test cannot run here. The test runner would swallow an `eprintln!`.
pub fn skip(reason: &str) {
    use std::io::Write;
    let thread = std::thread::current();
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", thread.name().unwrap_or("a test"));
}

/// Sends a signal to one process of a cluster.
pub fn signal(pid: i32, signal: Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), signal)
        .unwrap_or_else(|error| panic!("could not send {signal} to {pid}: {error}"));
}
