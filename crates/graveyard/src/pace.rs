//! The arithmetic of pacing.

use std::time::Duration;

use crate::{BLOCK, GB, MB};

/// Keeps a flow of bytes, or of busy time, at a rate, against a running total, so that errors do not add up.
#[derive(Default)]
pub struct Pacer {
    /// Bytes that have been freed ahead of the rate.
    ahead: f64,
    updated: Duration,
}

impl Pacer {
    /// A sleep that ends this much too late is made up for. Idle time allows no later burst.
    const OVERSLEEP: Duration = Duration::from_millis(50);

    /// Accounts for the time since the last call at `rate` bytes a second, which may be zero or
    /// infinite, and returns how long the next step must wait.
    pub fn wait(&mut self, now: Duration, rate: f64) -> Duration {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.updated, now));
        if rate.is_infinite() {
            self.ahead = 0.0;
        } else if self.ahead > 0.0 {
            let most_credit = rate * Self::OVERSLEEP.as_secs_f64();
            self.ahead = (self.ahead - rate * elapsed.as_secs_f64()).max(-most_credit);
        }
        Duration::try_from_secs_f64(self.ahead.max(0.0) / rate).unwrap_or(Duration::MAX)
    }

    /// Moves the clock on without counting the time since the last call.
    pub fn skip_to(&mut self, now: Duration) {
        self.updated = now;
    }

    pub fn charge(&mut self, bytes: u64) {
        self.ahead += bytes as f64;
    }
}

/// The bytes to free at a time: `most`, or a second's worth if that is less.
pub fn step(most: u64, rate: f64) -> u64 {
    most.min(rate as u64).max(BLOCK)
}

/// The least step that keeps up `rate` on a disk that takes so long for each. If the disk cannot
/// keep it up at all, the steps grow to a whole segment.
pub fn step_for_rate(rate: f64, seconds_per_step: f64) -> u64 {
    GB.min((rate * 2.0 * seconds_per_step.max(0.0005)) as u64)
}

/// A small `shrink_step` must not slow down work that is urgent.
pub fn unpaced_step(shrink_step: u64) -> u64 {
    shrink_step.max(64 * MB)
}

/// Half way to `max_delay` a pause no longer holds, and a grave that is still unreaped is hurried.
pub fn is_late(age: Duration, max_delay: Option<Duration>) -> bool {
    max_delay.is_some_and(|max_delay| age >= max_delay / 2)
}

/// The least steady rate that frees each grave before it is `max_delay` old, with a tenth to spare.
/// `graves` gives their bytes and ages, oldest first.
pub fn rate_to_meet(max_delay: Duration, graves: impl Iterator<Item = (u64, Duration)>) -> f64 {
    let (deadline, mut bytes_so_far) = (max_delay.mul_f64(0.9), 0.0);
    let rate_for = |(bytes, age): (u64, Duration)| {
        bytes_so_far += bytes.max(1) as f64;
        bytes_so_far / deadline.saturating_sub(age).as_secs_f64()
    };
    graves.map(rate_for).fold(0.0, f64::max)
}

/// How long graves gather before a round, so that a stream of drops shares one sweep. A sweep reads
/// every descriptor; waiting in proportion keeps its share of the time the same at any pool size.
/// In a tiny pool the wait is shorter, or the graves' buffers would push live ones out.
pub fn gather_time(buffers: usize) -> Duration {
    let least = Duration::from_micros(12 * buffers as u64).min(Duration::from_millis(100));
    Duration::from_nanos(250 * buffers as u64).clamp(least, Duration::from_secs(2))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn uneven_steps_and_late_wake_ups_keep_the_rate() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut pacer, mut now, mut freed) = (Pacer::default(), Duration::ZERO, 0);
            while now < 100 * SECOND {
                let wait = pacer.wait(now, 1e6);
                if wait.is_zero() {
                    let bytes = random.u64(1..200_000);
                    pacer.charge(bytes);
                    freed += bytes;
                } else {
                    now += wait + Duration::from_millis(random.u64(..20));
                }
            }
            let rate = freed as f64 / now.as_secs_f64();
            assert!((rate / 1e6 - 1.0).abs() < 0.01, "seed {seed}: {rate}");
        }
    }

    #[test]
    fn idle_time_earns_no_credit() {
        let mut pacer = Pacer::default();
        assert_eq!(pacer.wait(1000 * SECOND, 100.0), Duration::ZERO);
        pacer.charge(300);
        assert_eq!(pacer.wait(1000 * SECOND, 100.0), 3 * SECOND);
    }

    #[test]
    fn a_new_rate_applies_to_the_wait_that_has_begun() {
        let mut pacer = Pacer::default();
        pacer.charge(1000);
        assert_eq!(pacer.wait(Duration::ZERO, 1.0), 1000 * SECOND);
        assert_eq!(pacer.wait(Duration::ZERO, 0.0), Duration::MAX);
        assert_eq!(pacer.wait(Duration::ZERO, 500.0), 2 * SECOND);
        assert_eq!(pacer.wait(Duration::ZERO, f64::INFINITY), Duration::ZERO);
    }

    #[test]
    fn the_tightest_deadline_sets_the_rate() {
        let rate = |graves: &[(u64, u32)]| {
            rate_to_meet(100 * SECOND, graves.iter().map(|&(bytes, age)| (bytes, age * SECOND)))
        };
        assert_eq!(rate(&[]), 0.0);
        assert_eq!(rate(&[(100, 80), (80, 0)]), 10.0);
        assert_eq!(rate(&[(100, 80), (1700, 0)]), 20.0);
        assert_eq!(rate(&[(0, 95)]), f64::INFINITY);
    }

    #[test]
    fn a_step_is_at_most_a_second_and_at_least_a_block() {
        assert_eq!(step(1 << 26, f64::INFINITY), 1 << 26);
        assert_eq!(step(1 << 26, 1e6), 1_000_000);
        assert_eq!(step(1 << 26, 0.0), BLOCK);
    }
}
