//! Buffers, files, locks and shared memory.

pub mod bufmgr;
pub mod dropped;
pub mod fake_recovery;
pub mod lmgr;
pub mod lwlock;
pub mod proc;
pub mod shmem;
pub mod smgr;
