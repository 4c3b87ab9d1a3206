//! Wrappers over PostgreSQL's internals. They know nothing of graves, and `compat` holds every
//! difference between the major versions.
//!
//! A server process has one thread, so core's global variables can be read and written freely. A
//! call through `pg_sys` turns an ERROR into a Rust panic, which unwinds to the entry point.

pub mod catalog;
pub mod checkpoint;
pub mod compat;
pub mod detour;
pub mod former;
pub mod function;
pub mod heap;
pub mod local;
pub mod locks;
pub mod pool;
pub mod process;
pub mod redo;
pub mod relation;
pub mod report;
pub mod shmem;
pub mod storage;
pub mod transaction;
pub mod truncation;
pub mod utility;
pub mod wal;
mod window;

pub const MB: u64 = 1 << 20;
pub const GB: u64 = 1 << 30;
pub const BLOCK: u64 = pgrx::pg_sys::BLCKSZ as u64;

/// A position in WAL.
pub type Lsn = u64;

/// Names one relation's storage. Laid out as core's `RelFileLocator`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Locator {
    pub tablespace: u32,
    pub database: u32,
    pub number: u32,
}
