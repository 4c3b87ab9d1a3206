//! Every feature at once, on a primary and its standby, while statements are cancelled, settings
//! change, processes are killed, the power fails and the standby takes over. After each round, every
//! table on both servers must hold the rows that its client's model has.

mod client;
mod machines;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use harness::Cluster;

use self::client::{Client, read_at_random};
use self::machines::{Ending, Machines};

const CLIENTS: usize = 3;

/// Settings that a reload may change, each with the values to choose from.
const RELOADED: &[(&str, &[&str])] = &[
    ("lazy_drop.enabled", &["on", "on", "on", "off"]),
    ("lazy_drop.batch_size", &["16", "512"]),
    ("lazy_drop.batch_pause", &["0", "2ms", "20ms"]),
    ("lazy_drop.shrink_rate", &["1MB", "1GB"]),
    ("lazy_drop.max_pending_size", &["0", "0", "8MB"]),
    ("lazy_drop.keep_for", &["100ms", "5s", "5s"]),
];

/// Does one thing to a server that ends no client's connection.
fn disturb(db: &Cluster, random: &mut Rng) {
    let sql = match random.u8(..10) {
        0 | 1 => {
            let (name, values) = random.choice(RELOADED).unwrap();
            return db.reload(name, random.choice(*values).unwrap());
        }
        2 => "CHECKPOINT",
        3 => "SELECT lazy_drop.pause()",
        4 | 5 => "SELECT lazy_drop.resume()",
        6 => "SELECT pg_terminate_backend(worker_pid) FROM lazy_drop.stats WHERE random() < 0.3",
        _ => {
            "SELECT pg_cancel_backend(pid) FROM pg_stat_activity
             WHERE state = 'active' AND pid <> pg_backend_pid()
               AND backend_type IN ('client backend', 'autovacuum worker')
             ORDER BY random() LIMIT 1"
        }
    };
    db.run(sql);
}

/// Tells the clients to stop, also when the round panics.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn run_round(
    machines: &mut Machines,
    clients: &mut [Client],
    ending: Ending,
    disturbances: u32,
    random: &mut Rng,
) {
    let stop = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        let stopper = StopOnDrop(stop);
        for client in clients.iter_mut() {
            let session = machines.primary().connect();
            scope.spawn(move || client.work(session, stop));
        }
        for db in [machines.primary(), machines.standby()] {
            let (session, random) = (db.connect(), random.fork());
            scope.spawn(move || read_at_random(session, random, CLIENTS, stop));
        }
        for _ in 0..disturbances {
            std::thread::sleep(Duration::from_millis(random.u64(..150)));
            let db = if random.u8(..4) == 0 { machines.standby() } else { machines.primary() };
            disturb(db, random);
        }
        machines.strike(ending, random);
        drop(stopper);
    });
    // Replication is asynchronous, so a promotion under load could lose commits, as in stock.
    if ending == Ending::Promotion {
        machines.fail_over();
    }
    for client in clients.iter_mut() {
        client.settle(&mut machines.primary().connect());
    }
    machines.standby().catch_up(machines.primary());
    for client in clients {
        client.assert_rows(&mut machines.standby().connect());
    }
}

fn run_seed(seed: u64, rounds_per_ending: usize, disturbances: u32) {
    let mut random = Rng::with_seed(seed);
    let Some(mut machines) = Machines::start(seed) else { return };
    let mut clients = Vec::from_iter((0..CLIENTS).map(|number| Client::new(number, random.fork())));
    let mut endings = Ending::ALL.repeat(rounds_per_ending);
    random.shuffle(&mut endings);
    for ending in endings {
        run_round(&mut machines, &mut clients, ending, disturbances, &mut random);
    }
    for client in &clients {
        println!("seed {seed}: {:?}", client.completed);
        assert!(!client.completed.is_empty());
    }
    machines.check();
}

#[test]
fn each_ending_once() {
    run_seed(0, 1, 4);
}

#[test]
#[ignore = "make soak"]
fn soak() {
    crate::support::soak(|seed| run_seed(seed, 2, 30));
}
