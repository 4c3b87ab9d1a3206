//! The decision that opens each tick: whether to keep the pace, rest, or hurry, and why.

use std::time::Duration;

use crate::pace;
use crate::settings::Settings;
use crate::state::Snapshot;
use crate::unpaced::UnpacedReason;

const SYNC_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Tick<'a> {
    pub state: &'a Snapshot,
    pub settings: &'a Settings,
    /// Why all unreaped graves must be reaped at once. One urgent grave hurries them all, since
    /// they share their sweep.
    pub reap_now: Option<UnpacedReason>,
    /// Why some graves must also be freed at once, the most pressing first.
    pub free_now: Vec<UnpacedReason>,
}

impl<'a> Tick<'a> {
    pub fn new(state: &'a Snapshot, short_devices: &[u64], settings: &'a Settings) -> Self {
        let mut free_now = Vec::new();
        if !settings.enabled {
            free_now.push(UnpacedReason::Disabled);
        }
        free_now.extend(short_devices.iter().map(|&device| UnpacedReason::LowDisk { device }));
        free_now.extend(state.requests.iter().copied().map(UnpacedReason::Request));
        let reap_now = state.unreaped_since.and_then(|oldest| {
            if state.closed {
                return Some(UnpacedReason::Shutdown);
            }
            match free_now.first() {
                None | Some(UnpacedReason::Request(_)) if state.unreaped_overdue => {
                    Some(UnpacedReason::Checkpoint)
                }
                Some(&reason) => Some(reason),
                None => pace::is_late(state.now.saturating_sub(oldest), settings.max_delay)
                    .then_some(UnpacedReason::MaxDelay),
            }
        });
        Self { state, settings, reap_now, free_now }
    }

    /// A stream of drops shares one sync, unless someone waits for it or it costs nothing.
    pub fn sync_is_due(&self) -> bool {
        let Snapshot { now, overdue, closed, holds_completion, syncing, .. } = *self.state;
        let at_once = overdue || closed || holds_completion || !self.settings.fsync;
        !syncing
            && self.state.unsynced_since.is_some_and(|since| at_once || now >= since + SYNC_AFTER)
    }
}
