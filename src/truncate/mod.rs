//! Truncation in place, without a scan of shared_buffers. Each public module is a feature with
//! its own switch.

mod compat;
pub mod on_commit;
pub mod repeated;
mod table_am;
pub mod tail;
mod truncation;
