//! The files of kept tables.

pub mod extension;
pub mod files;
pub mod listing;
pub mod publish;
mod syncs;
pub mod withdraw;
