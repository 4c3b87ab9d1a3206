//! A grave's files: measuring them, reaping them into the trash, and freeing that.

pub mod files;
pub mod reaping;
pub mod space;
pub mod trash;
