//! What freeing costs one disk, as its steps have shown, and the size of step that follows from it.

use std::ops::Range;
use std::time::Duration;

use crate::{BLOCK, MB};

/// Below this, most of a step's cost is fixed: its sync, and a discard's round trip to the disk.
const LEAST_STEP: f64 = MB as f64;
/// What a step may cost on any disk. So little is lost among a server's other waits.
const UNNOTICED: Duration = Duration::from_micros(500);
/// The most that a step may add to a commit, unless half of that commit's time is more.
const MAY_BE_ADDED: Duration = Duration::from_micros(750);
const FIRST_PROBES: u32 = 3;
const STEPS_PER_PROBE: u32 = 16;
/// How much of its weight a step loses to each later one.
const FORGETTING: f64 = 0.02;

/// The times of two more syncs after a step. Other queries wait behind each, so few steps have them.
#[derive(Clone, Copy)]
pub struct Probe {
    /// ext4 sends its discards once the step's own commit is over, and the next waits for them.
    pub with_discards: Duration,
    /// The one after that shows what a commit costs.
    pub alone: Duration,
}

/// The last few readings of a time.
#[derive(Default)]
struct Readings(Vec<Duration>);

impl Readings {
    fn add(&mut self, reading: Duration) {
        self.0.insert(0, reading);
        self.0.truncate(7);
    }

    fn median(&self) -> Duration {
        self.quantile(0.5)
    }

    /// It takes the lower of two readings, since a stall can only add to a time.
    fn quantile(&self, share: f64) -> Duration {
        let mut sorted = self.0.clone();
        sorted.sort();
        let index = sorted.len().saturating_sub(1) as f64 * share;
        sorted.get(index as usize).copied().unwrap_or_default()
    }
}

pub struct CostMeter {
    step: f64,
    commit: Readings,
    /// A step that frees one block, with its commit. No smaller step would save that time.
    one_block: Readings,
    /// The discard after such a step.
    one_block_discard: Readings,
    /// For each `LEAST_STEP` of bytes.
    discard: Readings,
    steps: u32,
    /// Sums over the steps, in which the older weigh less.
    weight: f64,
    bytes: f64,
    seconds: f64,
}

impl Default for CostMeter {
    fn default() -> Self {
        Self {
            step: LEAST_STEP,
            commit: Readings::default(),
            one_block: Readings::default(),
            one_block_discard: Readings::default(),
            discard: Readings::default(),
            steps: 0,
            weight: 0.0,
            bytes: 0.0,
            seconds: 0.0,
        }
    }
}

impl CostMeter {
    /// The bytes that this disk frees at the cost that is aimed at. Now and then it is one block, to
    /// learn what a step costs at any size.
    pub fn step(&self) -> u64 {
        if self.wants_one_block() { BLOCK } else { self.step as u64 }
    }

    /// Such a step must not be enlarged, or the meter would misread it.
    pub fn wants_one_block(&self) -> bool {
        self.steps % STEPS_PER_PROBE == FIRST_PROBES && self.has_quick_commits()
    }

    /// With a slower commit, no step of one block could be quick enough to lower the aim.
    fn has_quick_commits(&self) -> bool {
        self.commit.median() < MAY_BE_ADDED
    }

    /// What a step should cost, with its own commit of the file system's journal. Other queries wait
    /// for longer behind a larger step, so it grows only while much of its cost is fixed.
    fn aim(&self) -> Duration {
        if !self.has_quick_commits() {
            return self.highest_aim();
        }
        let fixed_cost = self.one_block.median() + self.one_block_discard.median();
        (2 * fixed_cost).clamp(UNNOTICED, self.highest_aim())
    }

    fn highest_aim(&self) -> Duration {
        let commit = self.commit.median();
        commit + MAY_BE_ADDED.max(commit / 2)
    }

    /// Whether the next step should come with a [`Probe`]. Discards that seem very slow are timed at
    /// each step: a probe adds little to them, and a reading that a stall has spoilt is soon replaced.
    pub fn wants_probe(&self) -> bool {
        self.steps < FIRST_PROBES
            || self.steps.is_multiple_of(STEPS_PER_PROBE)
            || self.wants_one_block()
            || self.discard_time(self.step as u64) > 4 * self.highest_aim()
    }

    pub fn note_probe(&mut self, bytes: u64, probe: Probe) {
        let shows_fixed_cost = self.wants_one_block();
        self.commit.add(probe.alone);
        // The probe's two commits take the disk's time too. The quicker sync stands for both, so that
        // a stall does not start a hurry. The discard is counted with the step.
        self.seconds += 2.0 * probe.alone.min(probe.with_discards).as_secs_f64();
        // A commit that has waited for other writers would hide the discard, so a quick one is taken off.
        let discard = probe.with_discards.saturating_sub(self.commit.quantile(0.25));
        if shows_fixed_cost {
            self.one_block_discard.add(discard);
        } else {
            self.discard.add(discard.div_f64(in_least_steps(bytes)));
        }
    }

    /// For how long the disk stays busy after a step has ended, going by the probes.
    pub fn discard_time(&self, bytes: u64) -> Duration {
        self.discard.median().mul_f64(in_least_steps(bytes))
    }

    /// `took` is the time of the freeing and its commit.
    pub fn note_step(&mut self, bytes: u64, took: Duration) {
        let cost = took + self.discard_time(bytes);
        self.steps = self.steps.wrapping_add(1);
        let add = |sum: &mut f64, value: f64| *sum = *sum * (1.0 - FORGETTING) + value;
        add(&mut self.weight, 1.0);
        add(&mut self.bytes, bytes as f64);
        add(&mut self.seconds, cost.as_secs_f64());
        if bytes == BLOCK {
            self.one_block.add(took);
            return;
        }

        // A commit that was quicker than most leaves no more room for discards.
        let cost = cost + self.commit.median().saturating_sub(took);

        // The step shrinks or grows by a fixed factor, however far its cost was from the aim, so that
        // a stall which another process caused changes it little. A step that freed far more or far
        // less than the current size says nothing about that size.
        let aim = self.aim();
        if cost > aim && bytes as f64 <= 2.0 * self.step {
            self.step = (self.step * 0.85).max(LEAST_STEP);
        } else if cost <= aim && bytes as f64 >= self.step / 2.0 {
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

/// A smaller step counts as a whole one, since most of its cost is fixed.
fn in_least_steps(bytes: u64) -> f64 {
    (bytes as f64 / LEAST_STEP).max(1.0)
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
        let commit = Duration::from_micros(300);
        for _ in 0..100 {
            meter.note_probe(meter.step(), Probe { with_discards: commit, alone: commit });
            meter.note_step(meter.step(), Duration::from_millis(2));
        }
        assert_eq!(meter.step(), MB);
    }

    #[test]
    fn a_small_step_is_charged_what_was_measured_for_it() {
        let (mut meter, ms) = (CostMeter::default(), Duration::from_millis(1));
        meter.note_probe(MB / 16, Probe { with_discards: 3 * ms, alone: ms });
        assert_eq!(meter.discard_time(MB / 16), 2 * ms);
    }

    #[test]
    fn no_later_step_is_charged_for_stalls_in_the_probes() {
        let (mut meter, ms) = (CostMeter::default(), Duration::from_millis(1));
        for step in 0..40 {
            if meter.wants_probe() {
                let with_discards = if step < 3 { 1000 * ms } else { 2 * ms };
                meter.note_probe(MB, Probe { with_discards, alone: ms });
            } else {
                assert_eq!(meter.discard_time(MB), ms, "step {step}");
            }
            meter.note_step(MB, ms);
        }
    }

    /// One step, with a probe if the meter wants one. `sync_after` gives the time of so many
    /// milliseconds of work and a commit.
    fn take_step(
        meter: &mut CostMeter,
        bytes: u64,
        freeing_ms: f64,
        discard_ms: f64,
        sync_after: &mut impl FnMut(f64) -> Duration,
    ) {
        if meter.wants_probe() {
            let (with_discards, alone) = (sync_after(discard_ms), sync_after(0.0));
            meter.note_probe(bytes, Probe { with_discards, alone });
        }
        meter.note_step(bytes, sync_after(freeing_ms));
    }

    /// The sizes of many steps in megabytes, in ascending order. `commit` draws a time in milliseconds.
    fn steps_on(commit: fn(&mut fastrand::Rng) -> f64, discard_ms_per_megabyte: f64) -> Vec<f64> {
        let (mut meter, mut random) = (CostMeter::default(), fastrand::Rng::with_seed(1));
        let mut sync_after = |ms: f64| Duration::from_secs_f64((ms + commit(&mut random)) / 1e3);
        let mut sizes = Vec::new();
        for _ in 0..20_000 {
            let bytes = meter.step().min(16 * MB);
            let megabytes = bytes as f64 / MB as f64;
            sizes.push(megabytes);
            take_step(&mut meter, bytes, 0.0, megabytes * discard_ms_per_megabyte, &mut sync_after);
        }
        sizes.sort_by(f64::total_cmp);
        sizes
    }

    #[test]
    fn a_cost_that_is_the_same_at_any_size_does_not_keep_the_step_small() {
        // In milliseconds. A truncation on XFS takes about 0.3 at any size.
        for commit in [0.02, 0.2, 0.4, 0.6, 1.0, 5.0] {
            let (mut meter, mut random) = (CostMeter::default(), fastrand::Rng::with_seed(1));
            let mut sync_after = |ms: f64| {
                Duration::from_secs_f64((ms + commit) / 1e3)
                    + Duration::from_micros(random.u64(..150))
            };
            // The first probes' noise holds the step back, until those of larger steps replace them.
            for _ in 0..200 {
                let bytes = meter.step().min(16 * MB);
                take_step(&mut meter, bytes, 0.3, 0.05, &mut sync_after);
            }
            assert!(meter.step >= (16 * MB) as f64, "{} bytes at {commit} ms", meter.step);
        }
    }

    #[test]
    fn nor_does_a_discard_that_costs_the_same_at_any_size() {
        let mut meter = CostMeter::default();
        let mut sync_after = |ms: f64| Duration::from_secs_f64((ms + 0.2) / 1e3);
        for _ in 0..1000 {
            let bytes = meter.step().min(16 * MB);
            take_step(&mut meter, bytes, 0.05, 0.4, &mut sync_after);
        }
        assert!(meter.step >= (16 * MB) as f64, "{} bytes", meter.step);
    }

    #[test]
    fn a_step_of_one_block_does_not_hide_the_discards_of_the_others() {
        let sizes = steps_on(|_| 0.2, 1.0);
        assert_eq!(sizes[sizes.len() - 1], 1.0);
    }

    /// The step in megabytes that a disk ends with, whose commit takes 0.2 ms and that frees a
    /// megabyte in 0.35, or one block in `one_block_ms`.
    fn step_on_a_fast_disk(one_block_ms: f64) -> f64 {
        let mut meter = CostMeter::default();
        let mut sync_after = |ms: f64| Duration::from_secs_f64((ms + 0.2) / 1e3);
        for _ in 0..200 {
            let bytes = meter.step();
            let megabytes = bytes as f64 / MB as f64;
            let freeing_ms = if bytes == BLOCK { one_block_ms } else { 0.35 * megabytes };
            take_step(&mut meter, bytes, freeing_ms, 0.0, &mut sync_after);
        }
        meter.step / MB as f64
    }

    #[test]
    fn a_cost_that_grows_with_the_size_keeps_the_step_small() {
        assert_eq!(step_on_a_fast_disk(0.0), 1.0);
    }

    #[test]
    fn a_stall_in_a_step_of_one_block_enlarges_the_others_little() {
        assert!(step_on_a_fast_disk(100.0) < 3.0);
    }

    #[test]
    fn a_slow_disk_spends_no_commit_on_one_block() {
        assert_eq!(steps_on(|_| 1.0, 1.1)[0], 1.0);
    }

    #[test]
    fn the_full_rate_counts_the_time_of_the_probes() {
        let (mut meter, mut freed, mut busy_ms) = (CostMeter::default(), 0, 0.0);
        let mut sync_after = |ms: f64| {
            busy_ms += ms + 0.2;
            Duration::from_secs_f64((ms + 0.2) / 1e3)
        };
        for _ in 0..1000 {
            let bytes = meter.step();
            take_step(&mut meter, bytes, 0.35 * bytes as f64 / MB as f64, 0.0, &mut sync_after);
            freed += bytes;
        }
        let ratio = meter.full_rate() / (freed as f64 / busy_ms * 1e3);
        assert!((0.97..1.03).contains(&ratio), "{ratio}");
    }

    #[test]
    fn a_stall_in_the_last_sync_of_a_probe_does_not_lower_the_full_rate() {
        let ms = Duration::from_millis(1);
        let full_rate_after = |alone| {
            let mut meter = CostMeter::default();
            meter.note_probe(MB, Probe { with_discards: ms, alone });
            meter.note_step(MB, ms);
            meter.full_rate()
        };
        assert_eq!(full_rate_after(1000 * ms), full_rate_after(ms));
    }

    #[test]
    fn other_writers_do_not_hide_the_discards() {
        let sizes = steps_on(|random| if random.u8(..10) < 4 { 3.5 } else { 2.4 }, 1.1);
        assert!(sizes[sizes.len() * 99 / 100] < 2.0);
    }

    #[test]
    fn uneven_commits_are_not_taken_for_discards() {
        let sizes = steps_on(|random| 8.0 + 12.0 * random.f64(), 0.0);
        assert!(sizes[sizes.len() / 2] > 8.0);
    }

    #[test]
    fn a_step_settles_at_half_the_cost_of_a_commit_in_spite_of_stalls() {
        // In milliseconds: a commit, and for each megabyte the freeing and the discard after it.
        let disks = [(0.01, 0.1, 0.0), (0.6, 0.1, 0.1), (5.0, 0.0, 1.0), (20.0, 0.5, 0.0)];
        for (commit, freeing, discard) in disks {
            let (mut meter, mut random) = (CostMeter::default(), fastrand::Rng::with_seed(1));
            let mut sync_after = |ms: f64| {
                let stall = if random.u8(..20) == 0 { 100.0 } else { 0.0 };
                Duration::from_secs_f64((ms + commit + stall) / 1e3)
            };
            for _ in 0..300 {
                let (bytes, megabytes) = (meter.step(), meter.step() as f64 / MB as f64);
                take_step(
                    &mut meter,
                    bytes,
                    megabytes * freeing,
                    megabytes * discard,
                    &mut sync_after,
                );
            }
            let aim = f64::max(commit / 2.0, 0.5);
            let ratio = meter.step / MB as f64 * (freeing + discard) / aim;
            assert!((0.5..1.5).contains(&ratio), "{ratio} at {commit} ms");
        }
    }
}
