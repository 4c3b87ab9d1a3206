//! What lazy_drop does to files, and the threads that do it.
//!
//! A thread runs only the [`threads::Task`]s of this crate, which does not link to PostgreSQL. So no
//! thread can call the server or touch its state. Paths are passed in, and failures are passed back
//! for the main thread to report.

pub mod fault;
pub mod freeing;
mod journal;
pub mod kept;
pub mod links;
mod quota;
pub mod room;
pub mod shrinking;
pub mod sync;
pub mod threads;
pub mod trash;

use std::io;
use std::path::PathBuf;

/// A system call that failed, for the main thread to report.
pub struct Failure {
    /// Completes "could not", as in "remove file".
    pub action: &'static str,
    pub path: PathBuf,
    pub error: io::Error,
}
