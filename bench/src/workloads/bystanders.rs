//! Whether other queries notice: pgbench's OLTP load, beside drops and with none.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, SystemTime};

use harness::{Cluster, run};

use crate::lab::{GB, Lab, Place, switch};
use crate::load;
use crate::results::{Side, Timeline, percentile};

const PERCENTILES: [(&str, f64); 4] =
    [("p50 (ms)", 50.0), ("p99 (ms)", 99.0), ("p99.9 (ms)", 99.9), ("max (ms)", 100.0)];

fn clock() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

/// The turns of both sides, and before each pair a turn with no drops.
fn with_baseline(turns: &[Side]) -> Vec<Side> {
    turns.chunks(2).flat_map(|round| [Side::Other, round[0], round[1]]).collect()
}

/// Runs OLTP at a fixed rate for `seconds`, and `statement` at each of the times `at`. Latency
/// counts from when a transaction was due, so a stall is charged to all that it held up. The first
/// second is left out.
fn observe(
    lab: &mut Lab,
    db: &Cluster,
    (pool, side): (u64, Side),
    seconds: u32,
    statement: &str,
    at: &[u32],
) {
    let logs = tempfile::tempdir_in(&lab.options.places.memory).unwrap();
    let mut pgbench = load::pgbench(db, None, 4);
    pgbench.args(["--protocol=prepared", "--rate=200", "--log", "--time", &seconds.to_string()]);
    pgbench.arg("--log-prefix").arg(logs.path().join("log"));
    let mut session = db.connect();
    let start = clock();
    let drops = std::thread::scope(|scope| {
        scope.spawn(|| run(&mut pgbench));
        let drop_at = |&second: &u32| {
            std::thread::sleep(Duration::from_secs_f64(
                (start + f64::from(second) - clock()).max(0.0),
            ));
            session.run(statement);
            f64::from(second)
        };
        at.iter().filter(|_| side != Side::Other).map(drop_at).collect()
    });

    let (mut latencies, mut worst) = (Vec::new(), BTreeMap::new());
    for log in fs::read_dir(logs.path()).unwrap() {
        for line in fs::read_to_string(log.unwrap().path()).unwrap().lines() {
            let fields: Vec<f64> = line.split(' ').map(|field| field.parse().unwrap()).collect();
            let latency = fields[2] / 1e3;
            let due = fields[4] + fields[5] / 1e6 - latency / 1e3 - start;
            if due >= 1.0 {
                latencies.push(latency);
                let slice = worst.entry((due * 20.0) as u32).or_insert(0.0);
                *slice = latency.max(*slice);
            }
        }
    }
    for (case, percent) in PERCENTILES {
        lab.results.record(case, pool, side, percentile(&latencies, percent));
    }
    let latencies =
        worst.into_iter().map(|(slice, latency)| (f64::from(slice) / 20.0, latency)).collect();
    lab.results.add_timeline(Timeline { side, latencies, drops });
}

fn judge_p99(lab: &mut Lab, pool: u64, most: f64) {
    let [alone, lazy] =
        [Side::Other, Side::Lazy].map(|side| lab.results.median("p99 (ms)", pool, side));
    lab.results.judge("p99: lazy_drop / no drops", lazy / alone, ..=most);
}

pub fn beside_small_drops(lab: &mut Lab) {
    let seconds = lab.scale(10, 2);
    for pool in lab.sizes(&[8 * GB]) {
        let db = lab.full_server(pool, Place::Memory);
        load::create_pgbench_tables(&db, lab.scale(10, 1));
        for side in with_baseline(&lab.turns()) {
            switch(&db, side);
            let statement = "CREATE TABLE x (id int); INSERT INTO x VALUES (1); DROP TABLE x";
            observe(lab, &db, (pool, side), seconds, statement, &(1..seconds).collect::<Vec<_>>());
            db.drain();
        }
        load::assert_no_fallbacks(&db);
        judge_p99(lab, pool, 1.1);
    }
}

pub fn beside_big_drop(lab: &mut Lab) {
    for pool in lab.sizes(&[8 * GB]) {
        let db = lab.full_server(pool, Place::Disk);
        load::create_pgbench_tables(&db, lab.scale(10, 1));
        let size = lab.scale(3 * GB, 16);
        // Long enough for the whole clean-up at the pace that is set.
        let pace: f64 =
            db.value("SELECT setting FROM pg_settings WHERE name = 'lazy_drop.shrink_rate'");
        let shrinking = if pace > 0.0 { size as f64 / pace } else { 0.0 };
        let seconds = lab.scale(6, 2) + shrinking as u32;
        for side in with_baseline(&lab.few_turns()) {
            switch(&db, side);
            // The turn with no drops leaves its table to the next.
            if db.connect().holds("SELECT to_regclass('big') IS NULL") {
                load::create_big_table(&db, size);
                db.run("DELETE FROM big");
                run(&mut std::process::Command::new("sync"));
            }
            observe(lab, &db, (pool, side), seconds, "DROP TABLE big", &[lab.scale(2, 1)]);
            if db.stat("graves_waiting") > 0 {
                lab.results.note("A clean-up outlasted its run.".into());
            }
            db.drain();
        }
        load::assert_no_fallbacks(&db);
        judge_p99(lab, pool, 1.25);
        lab.results.judge(
            "worst stall: lazy_drop / stock",
            lab.results.ratio("max (ms)", pool),
            ..1.0,
        );
    }
}

pub fn no_drops(lab: &mut Lab) {
    for pool in lab.sizes(&[GB]) {
        let pair = lab.pair(pool, Place::Memory, |server| server);
        pair.0.iter().for_each(|db| load::create_pgbench_tables(db, lab.scale(10, 1)));
        for (case, script) in
            [("read-write (tps)", "--builtin=tpcb-like"), ("-S (tps)", "--builtin=select-only")]
        {
            for side in lab.turns().repeat(lab.scale(2, 1)) {
                let rate =
                    load::rate(load::pgbench(pair.of(side), None, 4).arg(script), lab.scale(2, 1));
                lab.results.record(case, pool, side, rate);
            }
            let stock = lab.results.figure(case, pool, Side::Stock);
            let noise = ((stock.spread().1 - stock.spread().0) / 2.0 / stock.median()).max(0.01);
            let what = format!("{case}: lazy_drop / stock, within 1% or half of stock's spread");
            lab.results.judge(what, lab.results.ratio(case, pool), 1.0 - noise..=1.0 + noise);
        }
    }
}
