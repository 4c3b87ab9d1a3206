//! What `max_lock_stall` costs a statement that meets no conflict. It is too little to show in a
//! time, so callgrind counts the instructions of a server in single-user mode.

use std::fmt::Write;
use std::fs::{self, File};
use std::path::Path;

use harness::{Installation, Shutdown, run};

use crate::lab::{Lab, Place};
use crate::results::Side;

/// With no worker a drop scans the pool. In a small one that hides little of the setting's share.
const POOL: u64 = 4;
/// Callgrind writes out its count, and starts anew, at each call of this function.
const MARK: &str = "pg_backend_pid";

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

    let output = db.make_dir("callgrind");
    fs::write(output.join("script"), script).unwrap();
    let installation = Installation::current();
    run(installation
        .server_command("/usr/bin/env")
        .args(["valgrind", "--tool=callgrind", &format!("--dump-before={MARK}")])
        .arg(format!("--callgrind-out-file={}/count", output.display()))
        .arg(Path::new(&installation.pg_config("--bindir")).join("postgres"))
        .args(["--single", "-c", "exit_on_error=on", "-D"])
        .arg(db.data_dir())
        .arg("postgres")
        .stdin(File::open(output.join("script")).unwrap()));

    lab.results.note("Here \"stock\" is the same server with the setting at 0.".into());
    // The first count is that of the server's start.
    let mut dump = 1;
    for (statement, _) in cases {
        let case = format!("{} (instructions)", statement.replace('#', ""));
        dump += 1;
        for &side in &turns {
            dump += 1;
            let total = instructions(&output.join(format!("count.{dump}")));
            lab.results.record(&case, POOL, side, total / f64::from(repeats));
        }
        lab.results.judge_cost(&case, POOL, 1.03);
    }
}

fn instructions(dump: &Path) -> f64 {
    let text = fs::read_to_string(dump).unwrap();
    let total = text.lines().find_map(|line| line.strip_prefix("totals: "));
    total.expect("callgrind writes a total").parse().unwrap()
}
