//! Replay of the drops of empty relations, for which stock scans the pool.

use std::process::Command;

use harness::{Shutdown, run};

use crate::lab::{GB, Lab, Place};
use crate::load::{self, for_each};
use crate::pgbench;
use crate::results::Side;

pub fn crash_recovery(lab: &mut Lab) {
    let case = "CPU to replay 10 × 500 REFRESHes of empty views (s)";
    let sizes = lab.sizes(&[128, 16 * GB]);
    let mut crashed = lab.server(Side::Stock, 128, Place::Memory).start();
    crashed.run(&for_each(10, "CREATE MATERIALIZED VIEW v# AS SELECT 1 AS id WHERE false"));
    crashed.run("CHECKPOINT");
    run(pgbench::command(&crashed, Some("refresh"), 10)
        .args(["--transactions", lab.scale("500", "20")]));
    crashed.stop(Shutdown::Immediate);

    for side in lab.few_turns() {
        for &pool in &sizes {
            let mut db = lab.server(side, pool, Place::Memory).create();
            let settings = db.data_dir().join("postgresql.conf");
            let own_settings = std::fs::read(&settings).unwrap();
            std::fs::remove_dir_all(db.data_dir()).unwrap();
            run(Command::new("cp").arg("-a").args([crashed.data_dir(), db.data_dir()]));
            std::fs::write(settings, own_settings).unwrap();
            db.start();
            lab.results.record(case, pool, side, redo_cpu(&db.log()));
        }
    }
    if let [least, .., most] = sizes[..] {
        lab.results.judge_gain(case, most, 100.0);
        lab.results.judge_growth(case, [least, most], 1.5);
    }
}

/// Reads `redo done at ... system usage: CPU: user: 0.01 s, system: 0.02 s, elapsed: 0.04 s`.
fn redo_cpu(log: &str) -> f64 {
    let line = log.lines().find(|line| line.contains("redo done")).expect("recovery has run");
    let (_, usage) = line.split_once("CPU:").unwrap();
    usage.split(' ').filter_map(|word| word.parse::<f64>().ok()).take(2).sum()
}

pub fn standby_lag(lab: &mut Lab) {
    let cases = ["lag after 2 s of 500 drops a second (ms)", "lag after 4 s (ms)"];
    for pool in lab.sizes(&[16 * GB]) {
        for side in lab.few_turns() {
            let primary = lab.server(Side::Stock, 128, Place::Memory).start();
            let standby = lab.server(side, pool, Place::Memory).standby_of(&primary);
            for (case, seconds) in cases.into_iter().zip(lab.scale([2, 4], [1, 1])) {
                pgbench::rate(
                    pgbench::command(&primary, Some("create_drop_empty"), 1).arg("--rate=500"),
                    seconds,
                );
                lab.results.record(
                    case,
                    pool,
                    side,
                    load::milliseconds(|| standby.catch_up(&primary)),
                );
            }
        }
    }
}
