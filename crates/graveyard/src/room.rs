//! Invariant 7: whether a file system has the room to wait for its graves.

use std::time::Duration;

use crate::settings::Settings;
use crate::{GB, MB};

/// What the worker needs to notice a filling disk, and to begin freeing.
const REACTION: Duration = Duration::from_millis(500);

/// A reading of one file system, under the tightest quota that can be seen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Room {
    /// The bytes that the server may still write.
    pub free: u64,
    pub size: u64,
    pub free_inodes: u64,
    /// 0 on a file system that makes inodes as it needs them.
    pub inodes: u64,
    /// A quota is in force, and how much it leaves cannot be read.
    pub has_hidden_quota: bool,
    /// A write has failed for lack of space a short while ago, on this file system or another.
    pub was_full: bool,
}

/// What lazy_drop holds on one file system, and how fast that is being filled.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub pending: u64,
    pub graves: u64,
    /// Bytes a second.
    pub fill_rate: f64,
}

/// Why nothing may wait on a file system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    BelowReserve { free: u64, reserve: u64 },
    FewInodes { free: u64, reserve: u64 },
    WasFull,
    HiddenQuota,
    OverLimit { pending: u64, limit: u64 },
}

impl Room {
    /// The free space that lazy_drop needs to take its time. The pending bytes count, since a writer
    /// may be as fast as their freeing.
    pub fn reserve(&self, load: Load, settings: &Settings) -> u64 {
        settings.min_free_space.min(self.margin(load).saturating_add(load.pending))
    }

    fn margin(&self, load: Load) -> u64 {
        let by_speed = (load.fill_rate * REACTION.as_secs_f64()) as u64;
        (self.size / 8).clamp(256 * MB, GB).max(by_speed)
    }

    /// The free inodes that lazy_drop needs to take its time. Each grave counts, since its empty first
    /// segment may stay for one checkpoint longer than in stock.
    pub fn inode_reserve(&self, load: Load, settings: &Settings) -> u64 {
        if self.inodes == 0 || settings.min_free_space == 0 {
            return 0;
        }
        (self.inodes / 8).clamp(2048, 65536) + load.graves
    }

    pub fn shortage(&self, load: Load, settings: &Settings) -> Option<Shortage> {
        let (free, pending, reserve) = (self.free, load.pending, self.reserve(load, settings));
        let inode_reserve = self.inode_reserve(load, settings);
        if free < reserve {
            Some(Shortage::BelowReserve { free, reserve })
        } else if self.free_inodes < inode_reserve {
            Some(Shortage::FewInodes { free: self.free_inodes, reserve: inode_reserve })
        } else if self.was_full {
            Some(Shortage::WasFull)
        } else if let Some(limit) = settings.max_pending_size {
            (pending > limit).then_some(Shortage::OverLimit { pending, limit })
        } else {
            self.has_hidden_quota.then_some(Shortage::HiddenQuota)
        }
    }

    /// The most bytes that one more drop may have and still wait. None if there is no limit.
    pub fn largest_deferred_drop(&self, load: Load, settings: &Settings) -> Option<u64> {
        if self.shortage(load, settings).is_some() {
            return Some(0);
        }
        let by_reserve =
            (self.free < settings.min_free_space).then(|| self.free - self.margin(load));
        let most_pending = by_reserve.into_iter().chain(settings.max_pending_size).min();
        most_pending.map(|most| most - load.pending)
    }
}

/// The highest rate at which a file system has lately been filled. A peak halves every few seconds.
#[derive(Default)]
pub struct FillMeter {
    last: Option<(Duration, u64)>,
    pub rate: f64,
}

impl FillMeter {
    const SPAN: Duration = Duration::from_millis(200);
    const HALF_LIFE: Duration = Duration::from_secs(5);

    pub fn note(&mut self, now: Duration, free: u64) {
        let (then, before) = *self.last.get_or_insert((now, free));
        let elapsed = now.saturating_sub(then);
        if elapsed >= Self::SPAN {
            let seen = before.saturating_sub(free) as f64 / elapsed.as_secs_f64();
            self.rate =
                seen.max(self.rate * 0.5f64.powf(elapsed.div_duration_f64(Self::HALF_LIFE)));
            self.last = Some((now, free));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_deferred_drop_is_the_last_that_causes_no_shortage() {
        let mut random = fastrand::Rng::with_seed(0);
        for _ in 0..10_000 {
            let mut bytes = || 1 << random.u8(20..36) | random.u64(..MB);
            let room = Room { free: bytes(), size: bytes(), ..Room::default() };
            let load = Load { pending: bytes() / 16, fill_rate: bytes() as f64 / 16.0, graves: 0 };
            let (min_free_space, limit) = (bytes(), Some(bytes()).filter(|bytes| bytes % 2 == 0));
            let settings =
                Settings { min_free_space, max_pending_size: limit, ..Settings::defaults(16384) };
            let fits = |more: u64| {
                room.shortage(Load { pending: load.pending + more, ..load }, &settings).is_none()
            };
            match room.largest_deferred_drop(load, &settings) {
                None => assert!(fits(1 << 50)),
                Some(most) => assert!(!fits(most + 1) && (most == 0 || fits(most))),
            }
        }
    }

    #[test]
    fn graves_wait_only_while_their_inodes_could_be_taken_a_second_time() {
        let room = Room { free: 100 * GB, free_inodes: 2203, inodes: 6000, ..Room::default() };
        let shortage =
            |graves| room.shortage(Load { graves, ..Load::default() }, &Settings::defaults(16384));
        assert_eq!(shortage(100), None);
        assert_eq!(shortage(3000), Some(Shortage::FewInodes { free: 2203, reserve: 5048 }));
    }

    #[test]
    fn a_hidden_quota_defers_only_what_max_pending_size_allows() {
        let room =
            Room { free: 100 * GB, size: 200 * GB, has_hidden_quota: true, ..Room::default() };
        let largest = |max_pending_size| {
            let settings = Settings { max_pending_size, ..Settings::defaults(16384) };
            room.largest_deferred_drop(Load { pending: MB, ..Load::default() }, &settings)
        };
        assert_eq!((largest(None), largest(Some(3 * MB))), (Some(0), Some(2 * MB)));
    }
}
