//! The bound on a checkpoint's wait. A stuck worker can neither enforce `max_checkpoint_wait` nor
//! log its own stall, so backends do both: as a transaction ends, and as it reads the views.

use std::time::Duration;

use graveyard::grave::Grave;
use graveyard::planner::TICK;

use super::shared::{self, Look};
use crate::events::event::Event;
use crate::monitoring::stats::{self, Counter, Warning};
use crate::pg::storage::smgr;
use crate::pg::utils::elog::{Report, contain};

/// Backends step in only when the worker has missed its turn.
const UNATTENDED: Duration = TICK.saturating_mul(2);

#[inline(always)]
pub fn on(event: Event) {
    if matches!(event, Event::TransactionOver) && is_due() {
        // The transaction has already ended, so any error is caught (invariant 6).
        _ = contain(enforce_checkpoint_wait);
    }
}

#[inline(always)]
pub fn is_due() -> bool {
    shared::is_unattended_for(UNATTENDED)
}

pub fn look_if_unattended() {
    if is_due() {
        enforce_checkpoint_wait();
    }
}

pub fn enforce_checkpoint_wait() {
    let Some(Look { is_stalled, passed }) = shared::look_after_checkpoint() else { return };
    if let Some(graves) = passed {
        Counter::CheckpointsReleased.add(1);
        Report::new(
            "lazy_drop let a checkpoint pass, which had waited for lazy_drop.max_checkpoint_wait",
        )
        .detail(describe(&graves))
        .hint(
            "See whether the lazy_drop worker is stopped or waits for the disk. After a crash, \
             lazy_drop.orphans() lists what is left, and lazy_drop.reclaim() frees it.",
        )
        .warn();
    }
    if is_stalled && stats::may_warn(Warning::Stalled) {
        Report::new("the lazy_drop worker has stalled")
            .detail("Dropped storage is not being freed, and checkpoints may wait for it.")
            .hint("See whether it is stopped or waits for the disk.")
            .warn();
    }
}

fn describe(graves: &[Grave]) -> String {
    const MOST_PATHS: usize = 200;
    let path = |grave: &Grave| smgr::path(grave.locator).display().to_string();
    let more =
        (graves.len() > MOST_PATHS).then(|| format!("and {} more", graves.len() - MOST_PATHS));
    let paths = graves.iter().take(MOST_PATHS).map(path).chain(more);
    match paths.collect::<Vec<_>>().join(", ").as_str() {
        "" => "A crash or a power cut could leave files of dropped relations behind.".into(),
        paths => format!(
            "Until the worker has removed them, a crash or a base backup keeps these dropped relations as orphans, with their other segments and forks: {paths}."
        ),
    }
}
