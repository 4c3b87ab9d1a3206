//! The dropping backend's part: it describes each table as it goes, and writes the descriptions just
//! before it commits.

pub mod catalog;
mod columns;
pub mod data_type;
mod draft;
mod lines;
mod other_rows;
mod transaction;
mod warning;

pub use self::transaction::{after_hand_over, is_keeping, mark_kept, on};
pub use self::warning::whereabouts;
