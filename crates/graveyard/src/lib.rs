//! The decisions of lazy_drop: which drops are deferred, when a checkpoint may pass, and what the
//! worker does next. The clock, the disks and the redo pointer are passed in, so that
//! `tests/simulation` can run it all without a server.
//!
//! `docs/design.md` numbers the invariants that comments refer to.

#![forbid(unsafe_code)]

pub mod admission;
pub mod checkpoint;
pub mod cost;
pub mod fallback;
pub mod forecast;
pub mod grave;
pub mod keeping;
pub mod pace;
pub mod pending;
pub mod planner;
pub mod prepared;
pub mod queue;
pub mod requests;
pub mod room;
pub mod settings;
pub mod state;
pub mod unpaced;

/// PostgreSQL's usual block, and a multiple of every smaller size that it can be built with.
pub const BLOCK: u64 = 8192;
pub const MB: u64 = 1 << 20;
pub const GB: u64 = 1 << 30;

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
