//! `max_lock_stall`: a partition's DROP behind a report, beside inserts into its parent.

use std::thread::sleep;
use std::time::{Duration, Instant};

use harness::Cluster;

use super::loops;
use crate::lab::{Lab, Place};
use crate::results::Side;
use crate::{load, pgbench};

const SETTING: (&str, &str) = ("lazy_drop.max_lock_stall", "50ms");
const NEW_PARTITION: &str = "CREATE TABLE old PARTITION OF events FOR VALUES IN (0)";
const SHARE: &str = "inserts' rate while it waits / before";
const AFTER: &str = "from the report's end to the DROP's (ms)";

pub fn run(lab: &mut Lab) {
    let stream = "DROP through a stream from 8 clients (ms)";
    for pool in lab.sizes(&[128]) {
        let pair = lab.pair(pool, Place::Memory, |server| server.set(SETTING.0, SETTING.1));
        pair.run("CREATE TABLE events (day int) PARTITION BY LIST (day); CREATE TABLE new PARTITION OF events FOR VALUES IN (1)");
        for side in lab.few_turns() {
            let db = pair.of(side);
            behind_report(lab, db, pool, side);
            db.run(NEW_PARTITION);
            let (mut inserts, seconds) =
                (pgbench::command(db, Some("insert_event"), 8), lab.scale(2, 1));
            let time = std::thread::scope(|scope| {
                scope.spawn(|| pgbench::rate(&mut inserts, seconds));
                sleep(Duration::from_millis(500));
                load::time(&mut db.connect(), "DROP TABLE old")
            });
            lab.results.record(stream, pool, side, time);
            db.run("TRUNCATE events");
        }
        lab.results.judge_figure("max (ms)", pool, ..=100.0);
        lab.results.judge_figure(SHARE, pool, 0.85..);
        lab.results.judge_figure(AFTER, pool, ..=1000.0);
        lab.results.judge_figure(stream, pool, ..=1000.0);
        loops::with_setting(lab, pool, SETTING, 0.97);
    }
}

fn behind_report(lab: &mut Lab, db: &Cluster, pool: u64, side: Side) {
    let (begins, lasts) = lab.scale((3, 10), (1, 1));
    db.run(NEW_PARTITION);
    let (mut report, mut inserts) = (db.connect(), pgbench::command(db, Some("insert_event"), 4));
    let start = Instant::now();
    let (transactions, after) = std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            pgbench::transactions(&mut inserts, begins + lasts + 1, &lab.options.places.memory)
        });
        report.run("BEGIN; SELECT count(*) FROM events");
        sleep(Duration::from_secs(begins.into()).saturating_sub(start.elapsed()));
        let mut job = db.connect();
        let dropped = scope.spawn(move || (job.run("DROP TABLE old"), Instant::now()).1);
        sleep(Duration::from_secs(lasts.into()));
        let ended = Instant::now();
        report.run("COMMIT");
        (load.join().unwrap(), dropped.join().unwrap() - ended)
    });
    let rate = |from: f64, to: u32| {
        let counted = transactions.iter().filter(|one| (from..to.into()).contains(&one.ended));
        counted.count() as f64 / (f64::from(to) - from)
    };
    lab.results.record(
        SHARE,
        pool,
        side,
        rate(f64::from(begins) + 0.1, begins + lasts) / rate(0.5, begins),
    );
    lab.results.record(AFTER, pool, side, after.as_secs_f64() * 1e3);
    pgbench::record_latencies(&mut lab.results, (pool, side), &transactions, &[begins]);
}
