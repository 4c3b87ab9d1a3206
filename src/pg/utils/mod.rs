//! Errors, lists, SQL functions, and the state of this process.

pub mod arguments;
pub mod elog;
pub mod fmgr;
pub mod list;
pub mod local;
pub mod mcxt;
pub mod miscinit;
pub mod process;
