//! The files of a kept table: its description, and the rows in its pages.
//!
//! No byte that comes from disk is trusted. All of them are interpreted here, where a damaged one
//! can only lead to an [`Unreadable`]. So can a lack of memory: nothing that grows with a file is
//! allocated in a way that aborts.

#![forbid(unsafe_code)]

pub mod array;
pub mod data_type;
pub mod definitions;
pub mod description;
pub mod format;
pub mod history;
mod line;
pub mod name;
pub mod page;
pub mod row_type;
pub mod toast;
pub mod tuple;
pub mod version_1;
pub mod visibility;

use std::fmt;

use memory::OutOfMemory;

const _: () = assert!(cfg!(target_endian = "little"), "pages are read as little-endian");

/// Why the rows of a kept table cannot be told exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    Damaged(&'static str),
    /// The description has a version of the format that this library does not know.
    NewerFormat(u32),
    TransactionForgotten(u32),
    MultixactForgotten(u32),
    OutOfMemory,
}

impl From<OutOfMemory> for Unreadable {
    fn from(_: OutOfMemory) -> Self {
        Self::OutOfMemory
    }
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Damaged(what) => f.write_str(what),
            Self::NewerFormat(version) => {
                write!(f, "its format has version {version}, which needs a newer lazy_drop")
            }
            Self::TransactionForgotten(xid) => {
                write!(f, "the commit log no longer says whether transaction {xid} committed")
            }
            Self::MultixactForgotten(multi) => {
                write!(f, "the members of multixact {multi} are no longer known")
            }
            Self::OutOfMemory => f.write_str("the server is out of memory"),
        }
    }
}

pub type Result<T> = std::result::Result<T, Unreadable>;

#[inline]
fn ensure(holds: bool, otherwise: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Unreadable::Damaged(otherwise)) }
}

/// The caller has checked that `bytes` is long enough.
#[inline]
fn u16_at(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([bytes[at], bytes[at + 1]])
}

/// The caller has checked that `bytes` is long enough.
#[inline]
fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}
