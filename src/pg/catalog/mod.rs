//! What the system catalogs say.

pub mod as_of;
pub mod indexing;
pub mod name;
pub mod pg_class;
pub mod pg_database;
pub mod pg_inherits;
