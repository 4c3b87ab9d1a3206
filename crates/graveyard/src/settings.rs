//! The settings that decisions depend on, in bytes and durations.

use std::time::Duration;

use crate::{GB, MB};

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub enabled: bool,
    /// The number of buffers in `shared_buffers`.
    pub buffers: usize,
    pub batch_size: usize,
    pub batch_pause: Duration,
    pub shrink_step: u64,
    /// Bytes a second; infinite if there is no limit.
    pub shrink_rate: f64,
    /// `max_disk_share`, as a fraction.
    pub disk_share: f64,
    pub max_delay: Option<Duration>,
    pub min_free_space: u64,
    pub max_pending_size: Option<u64>,
    pub max_checkpoint_wait: Option<Duration>,
    /// The server's `fsync`.
    pub fsync: bool,
}

/// The default of `max_graves`.
pub const MAX_GRAVES: usize = 65536;

impl Settings {
    /// The server's settings start from these.
    pub const fn defaults(buffers: usize) -> Self {
        Self {
            enabled: true,
            buffers,
            batch_size: 512,
            batch_pause: Duration::from_millis(2),
            shrink_step: 16 * MB,
            shrink_rate: GB as f64,
            disk_share: 0.1,
            max_delay: Some(Duration::from_secs(3600)),
            min_free_space: 10 * GB,
            max_pending_size: None,
            max_checkpoint_wait: Some(Duration::from_secs(30)),
            fsync: true,
        }
    }
}
