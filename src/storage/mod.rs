//! A grave's files: measuring them, reaping them into the trash, and freeing that.

pub mod claims;
pub mod drain;
pub mod files;
pub mod reaping;
pub mod shared;
pub mod space;
pub mod trash;
pub mod watchdog;
