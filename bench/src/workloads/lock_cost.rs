//! What `max_lock_stall` costs a statement that meets no conflict. It is too little to show in a
//! time, so callgrind counts the instructions of a server in single-user mode.

use std::fmt::Write;
use std::fs::{self, File};

use harness::{Shutdown, run};

use crate::callgrind::{Callgrind, MARK};
use crate::lab::{Lab, Place};
use crate::results::Side;

/// With no worker a drop scans the pool. In a small one that hides little of the setting's share.
const POOL: u64 = 4;

const TABLE: &str = "CREATE TABLE t# (id int PRIMARY KEY, body text)";
const PARENT: &str = "CREATE TABLE p# (id int PRIMARY KEY, body text) PARTITION BY LIST (id)";
const PARTITION: &str = "CREATE TABLE t# PARTITION OF p# FOR VALUES IN (1)";

/// Each statement, and what it needs. `#` stands for a number.
const CASES: &[(&str, &[&str])] = &[
    ("DROP TABLE t#", &[TABLE]),
    ("TRUNCATE t#", &[TABLE]),
    ("ALTER TABLE p# DETACH PARTITION t#", &[PARENT, PARTITION]),
    ("ALTER TABLE p# ATTACH PARTITION t# FOR VALUES IN (1)", &[PARENT, TABLE]),
    (PARTITION, &[PARENT]),
    ("ALTER TABLE t# ADD added int", &[TABLE]),
    ("ALTER TABLE t# DROP CONSTRAINT t#_pkey", &[TABLE]),
    ("ALTER TABLE t# RENAME TO u#", &[TABLE]),
    ("REFRESH MATERIALIZED VIEW m#", &["CREATE MATERIALIZED VIEW m# AS SELECT 1"]),
    ("REINDEX INDEX t#_pkey", &[TABLE]),
    ("CLUSTER t# USING t#_pkey", &[TABLE]),
    ("BEGIN; LOCK t#; COMMIT", &[TABLE]),
];

pub fn count(lab: &mut Lab) {
    let mut db = lab.server(Side::Lazy, POOL, Place::Memory).start();
    let cases = lab.scale(CASES, &CASES[..1]);
    let (turns, repeats) = (lab.few_turns(), lab.scale(10, 2));
    let mut script = String::new();
    let mut number = 0;
    for &(statement, needs) in cases {
        // The first turn only fills the caches.
        for &side in [Side::Lazy].iter().chain(&turns) {
            let stall = if side == Side::Lazy { 50 } else { 0 };
            writeln!(script, "SET lazy_drop.max_lock_stall = {stall}; SELECT {MARK}()").unwrap();
            for _ in 0..repeats {
                number += 1;
                db.run(&needs.join(";").replace('#', &number.to_string()));
                writeln!(script, "{}", statement.replace('#', &number.to_string())).unwrap();
            }
        }
    }
    writeln!(script, "SELECT {MARK}()").unwrap();
    db.run("VACUUM");
    db.stop(Shutdown::Fast);

    let callgrind = Callgrind::new(&db);
    let input = callgrind.folder().join("script");
    fs::write(&input, script).unwrap();
    run(db
        .installation
        .server_command("/usr/bin/env")
        .args(callgrind.command())
        .arg(db.installation.bindir.join("postgres"))
        .args(["--single", "-c", "exit_on_error=on", "-D"])
        .arg(db.data_dir())
        .arg("postgres")
        .stdin(File::open(input).unwrap()));

    lab.results.note("Here \"stock\" is the same server with the setting at 0.".into());
    let mut counts = callgrind.take_counts().into_iter();
    for (statement, _) in cases {
        let case = format!("{} (instructions)", statement.replace('#', ""));
        // That of the turn which filled the caches.
        counts.next();
        for &side in &turns {
            let total = counts.next().expect("each turn ends at a mark");
            lab.results.record(&case, POOL, side, total / f64::from(repeats));
        }
        lab.results.judge_cost(&case, POOL, 1.03);
    }
}
