//! A file system small enough to fill.

use std::path::PathBuf;

use crate::namespace::Namespace;

/// A tmpfs, which needs no privilege.
pub struct SmallDisk(Namespace);

impl SmallDisk {
    /// `size` is written as for mount(8): `64m`, `2g`. Only what is used takes memory.
    pub fn new(size: &str) -> Self {
        Self(Namespace::new(size))
    }

    pub fn path(&self) -> PathBuf {
        self.0.path()
    }

    pub fn free_bytes(&self) -> u64 {
        let stat = nix::sys::statvfs::statvfs(&self.path()).unwrap();
        stat.blocks_available() * stat.fragment_size()
    }
}
