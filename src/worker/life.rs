//! The start and the exit of the worker.

use std::time::Duration;

use super::steps::Worker;
use crate::events::event::Event;
use crate::monitoring::label::Label;
use crate::monitoring::stats::Counter;
use crate::pg::postmaster::bgworker;
use crate::pg::postmaster::checkpointer::Delayer;
use crate::pg::storage::smgr;
use crate::pg::utils::elog::Report;
use crate::pg::utils::mcxt::{self, OrRaise};
use crate::pg::utils::process;
use crate::settings;
use crate::storage::{shared, trash};

pub fn begin() {
    bgworker::start_as_worker();
    set_memory_aside();
    // These run last to first. An error ends only the one that it is raised in, so the second
    // `finish` is another try; if that fails too, the graves stay for the next worker.
    bgworker::on_exit(leave);
    bgworker::on_exit(finish);
    bgworker::on_exit(finish);

    smgr::tablespaces().into_iter().for_each(trash::remove_spare_links);
    let leftovers: Vec<_> = smgr::tablespaces().into_iter().flat_map(trash::find_in).collect();
    shared::as_worker(|graveyard| graveyard.enter(Delayer::for_this_process(), process::now()));
    let no_room =
        leftovers.into_iter().flat_map(|grave| shared::admit_reaped(&[grave], Label::NONE));
    no_room.for_each(trash::free);
    let switch = if settings::enabled() { "on" } else { "off" };
    Report::new(format!(
        "lazy_drop {} has started, and lazy_drop.enabled is {switch}",
        env!("CARGO_PKG_VERSION")
    ))
    .log();
    Event::WorkerStarted.announce();
}

/// Checkpoints wait for the worker, so it must get on with its graves when the host has no memory left.
fn set_memory_aside() {
    /// For the rounds and the planner.
    const PER_GRAVE: usize = 1 << 10;
    /// For the threads, and for what features keep track of.
    const BESIDES: usize = 16 << 20;
    std::mem::forget(memory::set_aside(settings::max_graves() * PER_GRAVE + BESIDES).or_raise());
    mcxt::switch_to_reserved_context(c"lazy_drop worker", 256 << 10);
}

/// Reaps what is left, since no one delays checkpoints once the worker is gone (invariant 2).
fn finish() {
    if shared::read(|graveyard| graveyard.worker().is_none()) {
        return;
    }
    shared::as_worker(|graveyard| graveyard.close(process::now()));
    // With the postmaster dead, the others exit too and the next start replays the drops. Only a
    // checkpoint that is waiting already would still complete.
    let postmaster_died = !process::postmaster_is_alive();
    if postmaster_died
        && !shared::as_worker(|graveyard| graveyard.holds_up_checkpoint(process::now()))
    {
        return;
    }
    if !bgworker::was_asked_to_stop() {
        Counter::Errors.add(1);
    }
    let mut worker = Worker::default();
    // At a shutdown, pinned buffers are waited for, since the exiting backends release them.
    // Otherwise their graves are left to the next worker.
    while let Some((state, plan)) = worker.tick()
        && !state.is_settled()
        && !(state.only_pins_remain() && (postmaster_died || !bgworker::server_is_stopping()))
    {
        std::thread::sleep(plan.sleep.min(Duration::from_millis(2)));
    }

    if !postmaster_died {
        Event::WorkerExits.announce();
    }

    // A stopping server should not wait for the disk: the postmaster removes the files when it
    // starts. Otherwise they go now, since no one watches the free space meanwhile (invariant 7).
    if !postmaster_died && !bgworker::server_is_stopping() {
        smgr::tablespaces().into_iter().for_each(trash::empty);
    }
    shared::end_graves(|graveyard| graveyard.forget_reaped_graves());
    leave();
}

fn leave() {
    shared::as_worker(|graveyard| graveyard.leave().map(Delayer::retire));
    disk::threads::join_all(Duration::from_secs(1));
}
