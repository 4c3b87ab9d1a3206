//! What the library costs those who drop nothing: the instructions of a backend under pgbench.

use std::fs;

use harness::{Cluster, Shutdown, run};

use crate::callgrind::{Callgrind, MARK};
use crate::lab::{Lab, Place};
use crate::pgbench;

const POOL: u64 = 128;

/// A name, pgbench's own script, and its protocol.
const CASES: &[(&str, &str, &str)] = &[
    ("a SELECT by primary key, prepared", "select-only", "prepared"),
    ("a SELECT by primary key", "select-only", "simple"),
    ("TPC-B, prepared", "tpcb-like", "prepared"),
    ("TPC-B", "tpcb-like", "simple"),
];

pub fn count(lab: &mut Lab) {
    let cases = lab.scale(CASES, &CASES[..1]);
    let case = |name| format!("{name} (instructions)");
    let mut pair = lab.pair(POOL, Place::Memory, |server| server);
    for db in &mut pair.0 {
        pgbench::create_tables(db, 1);
        db.stop(Shutdown::Fast);
    }
    let callgrinds = pair.0.each_ref().map(Callgrind::new);
    // The counts differ from one start of a server to the next, and hardly within one.
    for side in lab.turns() {
        let (db, callgrind) = (&mut pair.0[side.index()], &callgrinds[side.index()]);
        db.start_under(&callgrind.command().each_ref().map(String::as_str));
        db.run("SELECT count(*) FROM pgbench_accounts");
        for &(name, script, protocol) in cases {
            let instructions = per_transaction(lab, db, callgrind, script, protocol);
            lab.results.record(&case(name), POOL, side, instructions);
        }
        db.stop(Shutdown::Fast);
    }
    for (name, ..) in cases {
        let added = lab.results.ratio(&case(name), POOL).map(|ratio| (ratio - 1.0) * 100.0);
        lab.results.judge(format!("{name}: added by lazy_drop (%)"), added, ..=0.3);
    }
}

/// Both sides get the same transactions.
fn per_transaction(
    lab: &Lab,
    db: &Cluster,
    callgrind: &Callgrind,
    script: &str,
    protocol: &str,
) -> f64 {
    let per_round = lab.scale(500, 10);
    let shown = db.client("pgbench").args(["--show-script", script]).output().unwrap().stderr;
    let marked = format!(
        "\\set done :done + 1\n\\if :done % {per_round} = 0\nSELECT {MARK}();\n\\endif\n{}",
        String::from_utf8(shown).unwrap()
    );
    let file = callgrind.folder().join("script");
    fs::write(&file, marked).unwrap();
    // The transactions before the first mark only fill the caches.
    let transactions = 2 * per_round;
    run(pgbench::command(db, None, 1)
        .args(["--define=done=0", "--random-seed=1", "--protocol", protocol])
        .args(["--transactions", &transactions.to_string(), "--file"])
        .arg(file));
    callgrind.take_counts()[0] / f64::from(per_round)
}
