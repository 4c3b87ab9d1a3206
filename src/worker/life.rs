//! How a worker takes up its post, and what it sees to before it leaves.

use super::orders::Orders;
use super::reaper::Reaper;
use crate::graveyard::counters::Counter;
use crate::graveyard::state::State;
use crate::graveyard::{self, remains};
use crate::pg::process;

pub fn begin() {
    process::start_as_worker();
    // These run last to first. An error ends only the one that it is raised in, so the second
    // `finish` is another try; if that fails too, the graves stay for the next worker.
    process::on_exit(|| graveyard::lock().leave());
    process::on_exit(finish);
    process::on_exit(finish);

    let leftovers = remains::find_all();
    let mut state = graveyard::lock();
    state.enter();
    forget_reaped_graves(&mut state);
    let no_room: Vec<_> =
        leftovers.into_iter().filter(|&grave| !state.admit_reaped(grave)).collect();
    drop(state);
    no_room.into_iter().for_each(remains::free);
}

/// Reaps what is left, since no one delays checkpoints once the worker is gone (invariant 2).
fn finish() {
    if graveyard::lock().worker_pid().is_none() {
        return;
    }
    graveyard::lock().close();
    // With the postmaster dead, the others exit too and the next start replays the drops. Only a
    // checkpoint that is waiting already would still complete.
    let orphaned = !process::postmaster_is_alive();
    if orphaned && !graveyard::lock().let_checkpoint_pass() {
        return;
    }
    Counter::Errors.add((!process::was_asked_to_stop()).into());
    let (mut reaper, orders) = (Reaper::default(), Orders::for_exit());
    while reaper.advance(&orders).is_some() {}

    // A stopping server should not wait for the disk: the postmaster removes the files when it
    // starts. Otherwise they go now, since no one watches the free space meanwhile (invariant 7).
    if !orphaned && !process::server_is_stopping() {
        remains::find_all().into_iter().for_each(remains::free);
    }
    let mut state = graveyard::lock();
    forget_reaped_graves(&mut state);
    state.leave();
}

/// After an interruption the directories, not the queue, tell which renamed files there are.
fn forget_reaped_graves(state: &mut State) {
    state.queue.take_reaped().into_iter().for_each(|(id, _)| state.queue.release(id));
}
