//! A grave's files: measuring them, reaping them into the trash, and freeing that.

pub mod files;
pub mod journal;
mod quota;
pub mod reaping;
pub mod shrinking;
pub mod space;
pub mod trash;
