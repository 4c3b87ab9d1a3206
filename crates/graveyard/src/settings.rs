//! The settings that decisions depend on, in bytes and durations.

use std::time::Duration;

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
    pub max_delay: Option<Duration>,
    pub min_free_space: u64,
    pub max_checkpoint_wait: Option<Duration>,
    /// The server's `fsync`.
    pub fsync: bool,
}
