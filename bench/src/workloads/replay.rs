//! Replay of drops. Stock scans the pool for one unless the startup process has the size of every
//! fork cached (`DropRelationsAllBuffers`), so what it costs depends on what replay has seen before.

use std::process::Command;

use harness::{Cluster, Shutdown, run};

use crate::lab::{GB, Lab, Place};
use crate::load::{self, for_each};
use crate::pgbench;
use crate::results::Side;

pub fn crash_recovery(lab: &mut Lab) {
    let sizes = lab.sizes(&[128, 16 * GB]);
    let [empty, filled] = ["empty views", "views of 100 rows"]
        .map(|views| format!("CPU to replay 1,000 REFRESHes of {views} (s)"));
    recover(lab, &empty, 0, &sizes);
    recover(lab, &filled, 100, &sizes);
    if let [least, .., most] = sizes[..] {
        lab.results.judge_gain(&empty, most, 100.0);
        lab.results.judge_growth(&empty, [least, most], 1.5);
        lab.results.judge_cost(&filled, most, 1.0);
    }
}

fn recover(lab: &mut Lab, case: &str, rows: u32, sizes: &[u64]) {
    let mut crashed = lab.server(Side::Stock, 128, Place::Memory).start();
    let view = format!("CREATE MATERIALIZED VIEW v# AS SELECT generate_series(1, {rows}) AS id");
    crashed.run(&for_each(10, &view));
    crashed.run("CHECKPOINT");
    run(pgbench::command(&crashed, Some("refresh"), 10)
        .args(["--transactions", lab.scale("100", "10")]));
    // This flushes the last commits, which are asynchronous.
    crashed.run("SELECT pg_switch_wal()");
    crashed.stop(Shutdown::Immediate);

    for side in lab.few_turns() {
        for &pool in sizes {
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
}

/// Reads `redo done at ... system usage: CPU: user: 0.01 s, system: 0.02 s, elapsed: 0.04 s`.
fn redo_cpu(log: &str) -> f64 {
    let line = log.lines().find(|line| line.contains("redo done")).expect("recovery has run");
    let (_, usage) = line.split_once("CPU:").unwrap();
    usage.split(' ').filter_map(|word| word.parse::<f64>().ok()).take(2).sum()
}

/// What happens on the standby between the filling of the tables and their drop.
#[derive(Clone, Copy)]
enum Since {
    Nothing,
    /// From 17 on, `xlog_redo` forgets all sizes at a checkpoint's record.
    Checkpoint,
    Restart,
}

pub fn standby_lag(lab: &mut Lab) {
    let filled = "(id int PRIMARY KEY, amount int)";
    let with_toast = "(id int PRIMARY KEY, note text)";
    let cases = [
        ("filled, and the standby saw them grow", filled, 500, Since::Nothing),
        ("filled, and a checkpoint has passed", filled, 500, Since::Checkpoint),
        ("filled, and the standby has restarted", filled, 500, Since::Restart),
        ("filled, but for their TOAST tables", with_toast, 500, Since::Nothing),
        ("empty", filled, 0, Since::Nothing),
    ];
    let tables = lab.scale(300, 10);
    let name = |kind| format!("replay of 300 drops of tables that are {kind} (ms)");
    for pool in lab.sizes(&[16 * GB]) {
        for side in lab.few_turns() {
            let primary = lab.server(Side::Stock, 128, Place::Memory).start();
            let mut standby = lab.server(side, pool, Place::Memory).standby_of(&primary);
            for (kind, columns, rows, since) in cases {
                let fill = format!("INSERT INTO t# SELECT n, n FROM generate_series(1, {rows}) n");
                primary.run(&for_each(tables, &format!("CREATE TABLE t# {columns}; {fill}")));
                if let Since::Checkpoint | Since::Restart = since {
                    primary.run("CHECKPOINT");
                }
                standby.catch_up(&primary);
                if let Since::Restart = since {
                    // Its last restartpoint keeps it from replaying the filling again.
                    standby.restart(Shutdown::Fast);
                }
                let time = replay_drops(&primary, &standby, tables);
                lab.results.record(&name(kind), pool, side, time);
            }
        }
        cases.iter().for_each(|(kind, ..)| lab.results.judge_cost(&name(kind), pool, 1.0));
    }
}

/// Drops the tables one by one while replay is paused, and returns the time that replay then takes.
fn replay_drops(primary: &Cluster, standby: &Cluster, tables: u64) -> f64 {
    let (mut writer, mut watcher) = (primary.connect(), standby.connect());
    let position = "SELECT pg_current_wal_insert_lsn()";
    watcher.run("SELECT pg_wal_replay_pause()");
    let start: String = writer.value(position);
    load::one_by_one(&mut writer, tables, "DROP TABLE t#");
    let end: String = writer.value(position);
    writer.run("SET synchronous_commit = local; SELECT pg_logical_emit_message(true, '', '')");
    watcher.wait_for(&format!("SELECT pg_last_wal_receive_lsn() >= '{end}'"));
    watcher.run("SELECT pg_wal_replay_resume()");
    // Replay may take a moment to notice, and the time counts from its first record.
    let mut until = |condition: String| {
        while !watcher.holds(&format!("SELECT pg_last_wal_replay_lsn() {condition}")) {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    };
    until(format!("> '{start}'"));
    load::milliseconds(|| until(format!(">= '{end}'")))
}
