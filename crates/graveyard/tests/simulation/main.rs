//! The graveyard, the planner and the kept tables, with a simulated clock, checkpointer, worker and disks.

mod checkpointer;
mod folders;
mod interleavings;
mod keeper;
mod prepared;
mod scale;
mod server;
mod shortages;
mod worker;

use std::time::Duration;

use self::server::Server;
use self::worker::Worker;

const MS: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

/// Lets time pass, in which only the worker acts.
fn run_for(server: &mut Server, worker: &mut Worker, time: Duration) {
    let end = server.now + time;
    while let next = worker.next_run(server).max(server.now)
        && next < end
    {
        server.now = next;
        worker.tick(server);
    }
    server.now = end;
}
