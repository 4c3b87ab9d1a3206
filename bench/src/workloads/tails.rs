//! VACUUM's last step, which gives back a table's empty tail under ACCESS EXCLUSIVE.

use crate::lab::{GB, Lab, Place};
use crate::results::Side;
use crate::{load, pgbench};

const QUEUE: &str = "CREATE TABLE queue (client int, pad char(450)) WITH (fillfactor = 10)";

/// What truncation adds to a VACUUM that has nothing else to do, of which the lock is a part.
pub fn short_tail(lab: &mut Lab) {
    let case = "cutting a tail of 20 blocks (ms)";
    let sizes = lab.sizes(&[GB, 16 * GB]);
    let pairs = lab.pairs(&sizes, Place::Disk, |server| server.set("synchronous_commit", "off"));
    let mut connections = Vec::new();
    for (pool, pair) in &pairs {
        pair.run(&format!("{QUEUE}; INSERT INTO queue VALUES (1, 'x')"));
        connections.push((*pool, Side::BOTH.map(|side| pair.of(side).connect())));
    }
    for side in lab.many_turns(8) {
        for &mut (pool, ref mut sessions) in &mut connections {
            let (session, vacuum) = (&mut sessions[side.index()], "VACUUM (TRUNCATE off) queue");
            session.run_each(&[
                "BEGIN; INSERT INTO queue SELECT 1, 'x' FROM generate_series(1, 20); ROLLBACK",
                vacuum,
            ]);
            let idle_vacuum = load::time(session, vacuum);
            lab.results.record(case, pool, side, load::time(session, "VACUUM queue") - idle_vacuum);
            let is_cut = "SELECT pg_relation_size('queue') = current_setting('block_size')::int";
            assert!(session.holds(is_cut));
        }
    }
    if let [least, .., most] = sizes[..] {
        lab.results.judge_cost(case, most, 0.2);
        lab.results.judge_growth(case, [least, most], 1.25);
    }
}

pub fn queue_table(lab: &mut Lab) {
    for pool in lab.sizes(&[16 * GB]) {
        let pair = lab.pair(pool, Place::Memory, |server| {
            server
                .set("autovacuum", "on")
                .set("autovacuum_naptime", "1s")
                .set("autovacuum_vacuum_cost_delay", 0)
        });
        pair.run(QUEUE);
        for side in lab.few_turns() {
            let mut clients = pgbench::command(pair.of(side), Some("queue"), 2);
            clients.arg("--rate=300");
            let (seconds, scratch) = (lab.scale(15, 2), &lab.options.places.memory);
            let transactions = pgbench::transactions(&mut clients, seconds, scratch);
            pgbench::record_latencies(&mut lab.results, (pool, side), &transactions, &[]);
        }
        lab.results.judge_cost("p99.9 (ms)", pool, 1.0);
    }
}
