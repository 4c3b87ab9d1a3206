//! Giving back the empty tail of a table without core's scan of shared_buffers, for VACUUM and
//! for `trim_table`.

mod cancel;
mod cut;
mod error_context;
mod heap;
mod pgstat;
mod threshold;
mod trim;
mod vacuum;
mod vacuumlazy;

pub use self::trim::trim_table;
pub use self::vacuum::install;
