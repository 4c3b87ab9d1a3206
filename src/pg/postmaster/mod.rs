//! The background processes.

pub mod bgworker;
pub mod checkpointer;
