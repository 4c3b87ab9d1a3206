//! What several features need of PostgreSQL, grouped and named as in its source. `compat` holds the
//! differences between the major versions.
//!
//! Only a process's main thread runs this crate, so core's global variables can be read and written
//! freely. A call through `pg_sys` turns an ERROR into a Rust panic, which unwinds to the entry point.

pub mod access;
pub mod catalog;
pub mod compat;
pub mod layout;
pub mod postmaster;
pub mod storage;
pub mod utility;
pub mod utils;

pub use graveyard::{GB, Locator, Lsn, MB};

pub const BLOCK: u64 = pgrx::pg_sys::BLCKSZ as u64;
