//! Wrappers over PostgreSQL's internals. They know nothing of graves, and `compat` holds every
//! difference between the major versions.
//!
//! A server process has one thread, so core's global variables can be read and written freely. A
//! call through `pg_sys` turns an ERROR into a Rust panic, which unwinds to the entry point.

mod arguments;
pub mod bufmgr;
pub mod bytes;
pub mod catalog;
pub mod catalog_as_of;
pub mod catalog_rows;
pub mod checkpoint;
pub mod compat;
pub mod dbcommands;
pub mod dependency;
pub mod dropped;
mod fake_recovery;
pub mod fmgr;
pub mod heap;
pub mod identity;
mod list;
pub mod lmgr;
pub mod local;
pub mod locks;
pub mod nesting;
pub mod new_table;
pub mod past;
pub mod process;
pub mod redo;
pub mod relation;
pub mod removal;
pub mod report;
pub mod shmem;
pub mod smgr;
pub mod sorted_file;
pub mod table_am;
pub mod timeout;
pub mod transaction;
pub mod truncation;
pub mod utility;
pub mod vacuum;
pub mod wal;
mod write_buffer;

pub use graveyard::{GB, Locator, Lsn, MB};

pub const BLOCK: u64 = pgrx::pg_sys::BLCKSZ as u64;
