//! `keep_for`: what it costs a statement to describe many tables.

use harness::Cluster;

use crate::lab::{GB, Lab, Place};
use crate::load;
use crate::results::Side::Lazy;

pub fn run(lab: &mut Lab) {
    let wide: String = (1..100).map(|number| format!(", c{number} int")).collect();
    let shapes =
        [("100 columns", &*wide), ("4 columns of a 1000-label enum", ", a e, b e, c e, d e")];
    let labels: Vec<_> = (0..1000).map(|number| format!("'label {number}'")).collect();
    for pool in lab.sizes(&[GB]) {
        let server = lab.server(Lazy, pool, Place::Disk).set("max_locks_per_transaction", 1024);
        let db = server.start();
        db.run(&format!("CREATE TYPE e AS ENUM ({})", labels.join(", ")));
        for (shape, columns) in shapes {
            for partitions in lab.scale([300, 3000], [3, 30]) {
                let partition = "CREATE TABLE t# PARTITION OF t FOR VALUES IN (#)";
                db.run(&format!("CREATE TABLE t (id int{columns}) PARTITION BY LIST (id)"));
                db.run(&load::for_each(partitions, partition));
                truncates(lab, &db, pool, partitions, shape);
                db.run("DROP TABLE t");
            }
        }
    }
}

fn truncates(lab: &mut Lab, db: &Cluster, pool: u64, partitions: u64, shape: &str) {
    let mut session = db.connect();
    let backend = session.pid();
    let what = format!("TRUNCATE of {partitions} partitions with {shape}");
    let case = |keep_for: &str, unit: &str| format!("{what}, keep_for = {keep_for} ({unit})");
    let fill = format!("INSERT INTO t (id) SELECT generate_series(0, {partitions} - 1)");
    for side in if partitions > 300 { lab.few_turns() } else { lab.turns() } {
        let keep_for = if side == Lazy { "1h" } else { "0" };
        session.run(&format!("{fill}; SET lazy_drop.keep_for = '{keep_for}'"));
        let cpu_before = load::cpu_seconds(backend);
        let waited = load::time(&mut session, "TRUNCATE t");
        let cpu = (load::cpu_seconds(backend) - cpu_before) * 1e3;
        lab.results.record(&case(keep_for, "ms"), pool, Lazy, waited);
        lab.results.record(&case(keep_for, "ms of CPU"), pool, Lazy, cpu);
        let purged = session.run("SELECT lazy_drop.purge(id) FROM lazy_drop.kept").len() as u64;
        assert_eq!(purged, if side == Lazy { partitions } else { 0 }, "{}", db.log());
        db.drain();
    }
    for unit in ["ms", "ms of CPU"] {
        let samples = |keep_for| lab.results.samples(&case(keep_for, unit), pool, Lazy);
        let cost = samples("1h") / samples("0");
        lab.results.judge(format!("{what}: with keep_for / without ({unit})"), cost, ..=2.0);
    }
}
