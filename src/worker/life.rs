//! How a worker takes up its post, and what it sees to before it leaves.

use super::orders::Orders;
use super::reaper::Reaper;
use crate::graveyard::{self, remains};
use crate::pg::process;

pub fn begin() {
    process::start_as_worker();
    // These run last to first. An error ends only the one that it is raised in, so the second
    // `finish` is another try; if that fails too, the graves stay for the next worker.
    process::on_exit(|| graveyard::lock().leave());
    process::on_exit(finish);
    process::on_exit(finish);
    graveyard::lock().enter();

    forget_reaped_graves();
    for grave in remains::find_all() {
        let adopted = graveyard::lock().admit_reaped(grave);
        if !adopted {
            remains::free(grave);
        }
    }
}

/// Reaps what is left, since no one delays checkpoints once the worker is gone (invariant 2).
fn finish() {
    // The others exit too, in any state, and the next start replays the drops.
    if !process::postmaster_is_alive() || graveyard::lock().worker_pid().is_none() {
        return;
    }
    graveyard::lock().close();
    let (mut reaper, orders) = (Reaper::default(), Orders::for_exit());
    while reaper.advance(&orders).is_some() {}

    // A stopping server should not wait for the disk: the postmaster removes the files when it
    // starts. Otherwise they go now, since no one watches the free space meanwhile (invariant 7).
    if !process::server_is_stopping() {
        remains::find_all().into_iter().for_each(remains::free);
    }
    forget_reaped_graves();
    graveyard::lock().leave();
}

/// After an interruption the directories, not the queue, tell which renamed files there are.
fn forget_reaped_graves() {
    let queue = &mut graveyard::lock().queue;
    queue.take_reaped().into_iter().for_each(|(id, _)| queue.release(id));
}
