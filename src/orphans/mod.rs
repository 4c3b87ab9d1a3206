//! `orphans()` and `reclaim()`: finding the files that belong to no relation, and freeing them.
//!
//! `rule` decides what an orphan is. `reclaim()` only adds the orphans to its own transaction's
//! pending deletes, so from its commit on they are dropped storage like any other.

mod catalogs;
mod compat;
mod files;
mod functions;
mod rule;
mod suspects;
mod transactions;

pub use functions::{orphans, reclaim};
