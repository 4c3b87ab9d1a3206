//! What names a kept table, and what it takes of its file system.

use std::ops::{Add, Sub};

/// The most tables that are published, or given up, in one step. That bounds a step's memory.
pub const BATCH: usize = 512;

/// Ids rise with time, and are unique in a cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Table {
    pub id: u64,
    pub tablespace: u32,
    pub database: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub bytes: u64,
    pub files: u64,
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, files: self.files + other.files }
    }
}

impl Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_sub(other.bytes),
            files: self.files.saturating_sub(other.files),
        }
    }
}
