//! Transactions, WAL, relations and catalog scans.

pub mod clog;
pub mod genam;
pub mod relation;
pub mod rmgr;
pub mod xact;
pub mod xlog;
