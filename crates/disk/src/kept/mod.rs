//! The files of kept tables.

pub mod files;
pub mod publish;
