//! Counters, history and labels, and the views over them.

pub mod dropped_databases;
pub mod history;
pub mod label;
pub mod stats;
pub mod status;
pub mod views;
