//! Throwaway PostgreSQL clusters for the tests, the demo and the benchmarks.
//!
//! A cluster lives in a temporary folder, listens on a socket there and nowhere else, and is
//! stopped and removed when it is dropped. Whatever goes wrong is a panic that names the cause.

mod checker;
mod cluster;
mod disk;
mod fault;
mod installation;
mod replication;
mod session;
mod wait;

pub use checker::Tolerate;
pub use cluster::{Builder, Cluster, Shutdown};
pub use disk::SmallDisk;
pub use fault::Fault;
pub use installation::{Installation, run, server_dir};
pub use nix::sys::signal::Signal;
pub use session::{Answer, Background, Rows, Session, SqlError};
pub use wait::wait_until;

/// Sends a signal to one process of a cluster.
pub fn signal(pid: i32, signal: Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), signal)
        .unwrap_or_else(|error| panic!("could not send {signal} to {pid}: {error}"));
}
