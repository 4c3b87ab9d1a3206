//! The background worker. It decides nothing: it carries out the steps of `graveyard::planner`.

pub mod control;
mod life;
mod round;
mod shrink;
mod steps;
mod sync;

use std::ffi::CStr;
use std::time::Duration;

use graveyard::planner::step::Activity;
use pgrx::bgworkers::{BackgroundWorkerBuilder, BgWorkerStartTime};
use pgrx::pg_sys;

use self::steps::Worker;
use crate::pg::postmaster::bgworker;
use crate::pg::utils::elog::guarded;
use crate::pg::utils::process;
use crate::storage::claims;

pub fn register() {
    BackgroundWorkerBuilder::new("lazy_drop worker")
        .set_library("lazy_drop")
        .set_function("lazy_drop_worker_main")
        // Only a worker with a connection is in the ProcArray, where the checkpointer looks for
        // delay flags (invariant 2). Ours connects without naming a database.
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

/// The `query` and the `wait_event` of pg_stat_activity.
fn names(activity: Activity) -> (&'static CStr, &'static CStr) {
    match activity {
        Activity::Idle => (c"idle", c"LazyDropIdle"),
        Activity::Paused => (c"paused", c"LazyDropPaused"),
        Activity::Gathering => (c"gathering", c"LazyDropGather"),
        Activity::Sweeping => (c"sweeping", c"LazyDropBatchPause"),
        Activity::Unlinking => (c"unlinking", c"LazyDropShrinkPause"),
        Activity::Shrinking => (c"shrinking", c"LazyDropShrinkPause"),
    }
}

fn run() {
    life::begin();
    let (mut worker, mut shown) = (Worker::default(), None);
    loop {
        bgworker::obey_signals();
        let (activity, sleep) = match worker.tick() {
            Some((_, plan)) => (plan.activity, Some(plan.sleep)),
            None => (Activity::Idle, None),
        };
        let sleep = sleep.into_iter().chain(claims::claimant().tick()).min();
        let (query, wait_event) = names(activity);
        if shown.replace(activity) != Some(activity) {
            bgworker::show_activity(query, !matches!(activity, Activity::Idle | Activity::Paused));
        }
        if sleep != Some(Duration::ZERO) {
            process::sleep(sleep, wait_event);
        }
    }
}
