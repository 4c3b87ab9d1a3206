//! The background worker. On each tick it decides how urgent things are, takes one step of the
//! running round and one of shrinking, and sleeps until either has more to do.

mod life;
mod orders;
mod pace;
mod reaper;
mod shrinker;
mod sweep;

use std::ffi::CStr;
use std::time::Duration;

use pgrx::bgworkers::{BackgroundWorkerBuilder, BgWorkerStartTime};
use pgrx::pg_sys;

use self::orders::Orders;
use self::reaper::Reaper;
use self::shrinker::Shrinker;
use crate::graveyard;
use crate::pg::process;
use crate::pg::report::guarded;

/// While there are graves, the worker looks at checkpoints and the disk at least this often.
const TICK: Duration = Duration::from_millis(50);

pub fn register() {
    BackgroundWorkerBuilder::new("lazy_drop worker")
        .set_library("lazy_drop")
        .set_function("lazy_drop_worker_main")
        // It joins no database, but only such a worker is in the ProcArray (invariant 2).
        .enable_spi_access()
        .set_start_time(BgWorkerStartTime::ConsistentState)
        .set_restart_time(Some(Duration::from_secs(1)))
        .load();
}

#[unsafe(no_mangle)]
extern "C-unwind" fn lazy_drop_worker_main(_argument: pg_sys::Datum) {
    // SAFETY: core calls this directly, and this frame holds nothing that needs dropping.
    unsafe { guarded(run) }
}

/// When a part of the worker has more to do, and what it is doing until then.
#[derive(Clone, Copy)]
struct Next {
    after: Duration,
    activity: Activity,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Activity {
    Idle,
    Paused,
    Gathering,
    Sweeping,
    Unlinking,
    Shrinking,
}

impl Activity {
    /// The `query` and the `wait_event` of pg_stat_activity.
    fn names(self) -> (&'static CStr, &'static CStr) {
        match self {
            Self::Idle => (c"idle", c"LazyDropIdle"),
            Self::Paused => (c"paused", c"LazyDropPaused"),
            Self::Gathering => (c"gathering", c"LazyDropGather"),
            Self::Sweeping => (c"sweeping", c"LazyDropBatchPause"),
            Self::Unlinking => (c"unlinking", c"LazyDropShrinkPause"),
            Self::Shrinking => (c"shrinking", c"LazyDropShrinkPause"),
        }
    }
}

fn run() {
    life::begin();
    let (mut reaper, mut shrinker) = (Reaper::default(), Shrinker::default());
    let mut shown = None;
    loop {
        process::obey_signals();
        let (activity, sleep) = match Orders::for_this_tick() {
            None => (Activity::Idle, None),
            Some(orders) => tick(&orders, &mut reaper, &mut shrinker),
        };
        let (query, wait_event) = activity.names();
        if shown.replace(activity) != Some(activity) {
            process::show_activity(query, !matches!(activity, Activity::Idle | Activity::Paused));
        }
        if sleep != Some(Duration::ZERO) {
            process::sleep(sleep, wait_event);
        }
    }
}

fn tick(
    orders: &Orders,
    reaper: &mut Reaper,
    shrinker: &mut Shrinker,
) -> (Activity, Option<Duration>) {
    let reaping = reaper.advance(orders);
    shrinker.charge(reaper.take_bytes_freed());
    let shrinking = shrinker.advance(orders);
    graveyard::lock().unpaced_because = reaper.urgency(orders).or(shrinker.urgency());

    let steps = || [reaping, shrinking].into_iter().flatten();
    let resting = if orders.paused { Activity::Paused } else { Activity::Gathering };
    let activity =
        steps().map(|next| next.activity).find(|&activity| activity != Activity::Gathering);
    let sleep = steps().map(|next| next.after).fold(TICK, Duration::min);
    (activity.unwrap_or(resting), Some(sleep))
}
