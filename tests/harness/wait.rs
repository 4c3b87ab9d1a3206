//! Waiting for a condition.

use std::time::{Duration, Instant};

/// Only ends a wait that would otherwise never end; nothing may depend on its length.
const GIVE_UP_AFTER: Duration = Duration::from_secs(120);

/// Returns as soon as `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    wait_long_until(GIVE_UP_AFTER, what, condition);
}

/// The same for what may rightly take longer than any test does.
#[track_caller]
pub fn wait_long_until(limit: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < limit, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
