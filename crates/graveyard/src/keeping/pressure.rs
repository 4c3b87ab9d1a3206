//! Invariant 7 for kept tables: when a file system is so short that they must give way.

use std::time::Duration;

use super::holds::Holds;
use super::table::Size;
use crate::room::{FillMeter, Load, Room, Shortage};
use crate::settings::Settings;

/// How long a shortage waits for a restore. An idle transaction ignores a cancel, and keeps its pins.
pub const PATIENCE: Duration = Duration::from_secs(3);

/// A restore that is rolled back gives up its holds before core unlinks its copy, so it counts for
/// this long after its end.
pub const AFTER_RESTORE: Duration = Duration::from_secs(1);

/// How long it may take until all of a big copy shows as free again. Only the margin counts meanwhile.
pub const FREEING_A_COPY: Duration = Duration::from_secs(30);

/// A file system that holds kept tables, as the worker has just read it.
#[derive(Clone, Copy)]
pub struct Reading {
    pub device: u64,
    pub room: Room,
    /// What its graves hold. They give way first, so their space is as good as back.
    pub in_graves: Size,
}

/// What the worker remembers of a file system from one look to the next.
#[derive(Default)]
pub(super) struct Watch {
    filling: FillMeter,
    /// When a restore last wrote to it, and when one last had a table pinned there.
    written_at: Option<Duration>,
    pinned_at: Option<Duration>,
    short_since: Option<Duration>,
}

/// Tells whether a file system is short, at one moment.
pub(super) struct Gauge {
    reading: Reading,
    fill_rate: f64,
    settings: Settings,
}

/// Which tables a shortage may cost now.
#[derive(PartialEq)]
pub(super) enum AtStake {
    None,
    Unpinned,
    All,
}

fn is_recent(time: Option<Duration>, now: Duration) -> bool {
    time.is_some_and(|time| now < time + AFTER_RESTORE)
}

impl Watch {
    pub fn look(
        &mut self,
        reading: Reading,
        holds: &Holds,
        now: Duration,
        settings: &Settings,
    ) -> Gauge {
        self.filling.note(now, reading.room.free);
        if holds.has_writer_on(reading.device) {
            self.written_at = Some(now);
        }
        if holds.has_pin_on(reading.device) {
            self.pinned_at = Some(now);
        }
        let fill_rate = self.filling.rate;
        let mut settings = *settings;
        // The reserve grows with the kept bytes, so a copy would often cross it and cost its own
        // source. While a restore runs, only the margin counts.
        let may_hold_copy = self.written_at.is_some_and(|time| now < time + FREEING_A_COPY);
        if may_hold_copy || is_recent(self.pinned_at, now) {
            settings.min_free_space =
                reading.room.reserve(Load { fill_rate, ..Load::default() }, &settings);
        }
        Gauge { reading, fill_rate, settings }
    }

    pub fn note_enough_room(&mut self) {
        self.short_since = None;
    }

    pub fn note_shortage(&mut self, now: Duration) -> AtStake {
        if now >= *self.short_since.get_or_insert(now) + PATIENCE {
            AtStake::All
        } else if is_recent(self.written_at, now) {
            AtStake::None
        } else {
            AtStake::Unpinned
        }
    }
}

impl Gauge {
    /// The shortage that remains with `kept` on the file system, once `given_up` has been freed.
    pub fn shortage(&self, kept: Size, given_up: Size) -> Option<Shortage> {
        let Reading { room, in_graves, .. } = self.reading;
        let coming = in_graves + given_up;
        let room = Room {
            free: room.free + coming.bytes,
            free_inodes: room.free_inodes.saturating_add(coming.files),
            // A quota that cannot be read stops new keeping, but says nothing of a shortage.
            has_hidden_quota: false,
            ..room
        };
        room.shortage(
            Load { pending: kept.bytes, graves: 0, fill_rate: self.fill_rate },
            &self.settings,
        )
    }
}
