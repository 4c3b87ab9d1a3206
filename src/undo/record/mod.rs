//! The definitions of all that a transaction drops, for `undo`. Each is a line of JSON with the object's
//! raw catalog rows, core's own texts for it, and what it depends on. No statement is built from them
//! until the undo, so that a fault in that can still be fixed after an accident.
//!
//! The keys are a format on disk, whose version is in [`kept::definitions`].

mod json;
mod object;
mod sandbox;
pub mod settings;
mod transaction;
mod truncation;
mod whole;

pub use self::object::definition;
pub use self::sandbox::is_running;
pub use self::transaction::{Shares, note_truncated_in_place, on};
