//! Dropping many small tables, one by one and all at once.

use harness::Cluster;

use crate::lab::{GB, Lab, Place, switch};
use crate::load::{self, for_each};
use crate::results::Side;

pub const THOUSAND_CASE: &str = "1,000 DROP TABLEs (ms)";

/// Makes tables of one row, and returns the time that the client takes to drop them one by one.
fn drop_one_by_one(db: &Cluster, count: u64) -> f64 {
    db.run(&for_each(count, "CREATE TABLE t# AS SELECT 1 AS id"));
    let time = load::on_one_core(db, || {
        let mut session = db.connect();
        load::milliseconds(|| {
            (0..count).for_each(|n| drop(session.run(&format!("DROP TABLE t{n}"))))
        })
    });
    load::assert_no_fallbacks(db);
    load::tidy(db);
    time
}

pub fn thousand(lab: &mut Lab) {
    let sizes = lab.sizes(&[GB, 4 * GB, 16 * GB]);
    let Some((&least, larger)) = sizes.split_first() else { return };
    // The smallest pool takes its turns beside each larger one, since all do not fit at once.
    let baseline = lab.full_server(least, Place::Memory);
    let measure = |lab: &mut Lab, servers: &[(u64, &Cluster)]| {
        for side in lab.turns() {
            servers.iter().for_each(|(_, db)| switch(db, side));
            // lazy_drop's turns are too short for one to say much.
            let repeats = if side == Side::Lazy { lab.scale(4, 1) } else { 1 };
            for (pool, db) in servers.repeat(repeats) {
                let time = drop_one_by_one(db, lab.scale(1000, 50));
                lab.results.record(THOUSAND_CASE, pool, side, time);
            }
        }
    };
    if larger.is_empty() {
        measure(lab, &[(least, &baseline)]);
    }
    for &pool in larger {
        measure(lab, &[(least, &baseline), (pool, &lab.full_server(pool, Place::Memory))]);
        lab.results.judge_growth(THOUSAND_CASE, [least, pool], 1.15);
    }
}

pub fn bulk(lab: &mut Lab) {
    let [few, many] = ["one transaction, 5,000 tables (ms)", "one transaction, 50,000 tables (ms)"];
    let commits = ["of that, the COMMIT of 5,000 (ms)", "of that, the COMMIT of 50,000 (ms)"];
    let [cascade, in_a_row] =
        ["TRUNCATE CASCADE over 100 tables (ms)", "30,000 drops in a row (ms)"];
    let divisor = lab.scale(1, 100);
    for pool in lab.sizes(&[GB]) {
        let pair = lab.pair(pool, Place::Memory, |server| {
            server.set("max_locks_per_transaction", 2048).set("max_wal_size", "4GB")
        });
        pair.run("CREATE TABLE root (id int PRIMARY KEY)");
        pair.run(&for_each(99, "CREATE TABLE leaf# (id int PRIMARY KEY REFERENCES root)"));
        for side in lab.few_turns() {
            let db = pair.of(side);
            let mut session = db.connect();
            for _ in 0..5 {
                session.run(&format!(
                    "INSERT INTO root VALUES (1); {}",
                    for_each(99, "INSERT INTO leaf# VALUES (1)")
                ));
                lab.results.record(
                    cascade,
                    pool,
                    side,
                    load::time(&mut session, "TRUNCATE root CASCADE"),
                );
                db.drain();
            }
            for (case, part, count) in [(few, commits[0], 5000), (many, commits[1], 50_000)] {
                db.run(&format!(
                    "CREATE SCHEMA doomed; {}",
                    for_each(count / divisor, "CREATE TABLE doomed.t# AS SELECT 1 AS id")
                ));
                let mut session = db.connect();
                let [statement, commit] = ["BEGIN; DROP SCHEMA doomed CASCADE", "COMMIT"]
                    .map(|sql| load::time(&mut session, sql));
                lab.results.record(case, pool, side, statement + commit);
                lab.results.record(part, pool, side, commit);
                load::tidy(db);
            }
            lab.results.record(in_a_row, pool, side, drop_one_by_one(db, 30_000 / divisor));
        }
        for case in [cascade, few, many, in_a_row] {
            lab.results.judge(
                format!("{case}: lazy_drop / stock"),
                lab.results.ratio(case, pool),
                ..=1.0,
            );
        }
        for (what, cases) in [("transaction", [few, many]), ("COMMIT", commits)] {
            let [small, large] = cases.map(|case| lab.results.samples(case, pool, Side::Lazy));
            lab.results.judge(
                format!("lazy_drop's {what}: 50,000 / 5,000"),
                large / small,
                ..=13.0,
            );
        }
    }
}
