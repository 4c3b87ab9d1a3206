//! What freeing costs one disk, as its steps have shown, and the size of step that follows from it.

use std::ops::Range;
use std::time::Duration;

use crate::MB;

/// Below this, most of a step's cost is fixed: its sync, and a discard's round trip to the disk.
const LEAST_STEP: f64 = MB as f64;
/// A step that ends sooner than this is lost among a server's other waits.
const UNNOTICED: Duration = Duration::from_micros(500);
/// How many commits of the file system's journal are timed with each step.
pub const SYNCS_PER_STEP: u32 = 2;
const STEPS_PER_PROBE: u32 = 16;
/// How much of its weight a step loses to each later one.
const FORGETTING: f64 = 0.02;

pub struct CostMeter {
    step: f64,
    /// The latest times of a sync with nothing freed, which is what a commit costs.
    commits: Vec<Duration>,
    steps: u32,
    /// Sums over the steps, in which the older weigh less.
    weight: f64,
    bytes: f64,
    seconds: f64,
}

impl Default for CostMeter {
    fn default() -> Self {
        let commits = Vec::new();
        Self { step: LEAST_STEP, commits, steps: 0, weight: 0.0, bytes: 0.0, seconds: 0.0 }
    }
}

impl CostMeter {
    /// The bytes that this disk frees in about the time of a commit.
    pub fn step(&self) -> u64 {
        self.step as u64
    }

    /// Whether the next step should first time a commit.
    pub fn wants_probe(&self) -> bool {
        self.steps < 3 || self.steps.is_multiple_of(STEPS_PER_PROBE)
    }

    pub fn note_commit(&mut self, took: Duration) {
        self.commits.insert(0, took);
        self.commits.truncate(5);
    }

    pub fn note_step(&mut self, bytes: u64, took: Duration) {
        self.steps = self.steps.wrapping_add(1);
        let add = |sum: &mut f64, value: f64| *sum = *sum * (1.0 - FORGETTING) + value;
        add(&mut self.weight, 1.0);
        add(&mut self.bytes, bytes as f64);
        add(&mut self.seconds, took.as_secs_f64());

        // The step shrinks or grows by a fixed factor, however far its time was from the aim, so that
        // a stall which another process caused changes it little. A step that freed far more or far
        // less than the current size says nothing about that size.
        let mut commits = self.commits.clone();
        commits.sort();
        let commit = commits.get(commits.len() / 2).copied().unwrap_or_default();
        let aim = UNNOTICED.max((SYNCS_PER_STEP + 1) * commit);
        if took > aim && bytes as f64 <= 2.0 * self.step {
            self.step = (self.step * 0.85).max(LEAST_STEP);
        } else if took <= aim && bytes as f64 >= self.step / 2.0 {
            self.step *= 1.15;
        }
    }

    /// Bytes a second, with no rest between the steps. Infinite until a step has been timed.
    pub fn full_rate(&self) -> f64 {
        if self.seconds > 0.0 { self.bytes / self.seconds } else { f64::INFINITY }
    }

    pub fn seconds_per_step(&self) -> f64 {
        self.seconds / self.weight.max(1.0)
    }
}

/// How much of a dropped file should wait for the pace, given its extents in their order and whether
/// each is written. Whatever waits unwritten will be written. The background writer leaves small written
/// islands anywhere, and freeing those at once costs far less than writing what lies below them.
pub fn size_worth_keeping(extents: impl IntoIterator<Item = (Range<u64>, bool)>) -> u64 {
    /// Writing a byte costs a disk about as much as freeing this many.
    const WRITING: i128 = 4;
    let (mut gain, mut best) = (0, (0, 0));
    for (range, is_written) in extents {
        gain += i128::from(range.end - range.start) * if is_written { 1 } else { -WRITING };
        if gain > best.0 {
            best = (gain, range.end);
        }
    }
    best.1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_cut_below_its_islands_but_not_for_a_few_unwritten_pages() {
        assert_eq!(size_worth_keeping([(0..100, true), (100..200, false)]), 100);
        assert_eq!(size_worth_keeping([(0..10, true), (10..90, false), (90..92, true)]), 10);
        assert_eq!(size_worth_keeping([(0..50, false), (50..51, true), (51..99, false)]), 0);
        assert_eq!(size_worth_keeping([(0..2, false), (2..100, true), (500..501, true)]), 501);
    }

    #[test]
    fn a_fixed_cost_of_truncation_does_not_shrink_the_step_to_nothing() {
        let mut meter = CostMeter::default();
        for _ in 0..100 {
            meter.note_commit(Duration::from_micros(300));
            meter.note_step(meter.step(), Duration::from_millis(2));
        }
        assert_eq!(meter.step(), MB);
    }

    #[test]
    fn a_step_settles_at_the_cost_of_a_commit_in_spite_of_stalls() {
        for (commit_ms, ms_per_mb) in [(0.01, 0.1), (0.6, 0.3), (5.0, 1.0), (20.0, 0.5)] {
            let (mut meter, mut random) = (CostMeter::default(), fastrand::Rng::with_seed(1));
            let mut time = |syncs: u32, megabytes: f64| {
                let stall = if random.u8(..20) == 0 { 100.0 } else { 0.0 };
                let ms = f64::from(syncs) * commit_ms + megabytes * ms_per_mb + stall;
                Duration::from_secs_f64(ms / 1e3)
            };
            for _ in 0..300 {
                if meter.wants_probe() {
                    meter.note_commit(time(1, 0.0));
                }
                meter.note_step(meter.step(), time(SYNCS_PER_STEP, meter.step / MB as f64));
            }
            let aim = f64::max(commit_ms, 0.5 - 2.0 * commit_ms);
            let ratio = meter.step / MB as f64 * ms_per_mb / aim;
            assert!((0.5..1.5).contains(&ratio), "{ratio} at {commit_ms} ms");
        }
    }
}
