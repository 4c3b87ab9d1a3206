//! What the hooks tell the features: events, and the statements that are running.

pub mod event;
pub mod interest;
pub mod statements;
