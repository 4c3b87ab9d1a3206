//! Dropping many small tables, one by one and all at once.

use harness::{Cluster, Session};

use crate::lab::{GB, Lab, Place};
use crate::load::{self, for_each};
use crate::results::Side;

const THOUSAND_CASE: &str = "1,000 DROP TABLEs (ms)";

/// Makes tables of one row, and returns the time that the client takes to drop them one by one.
fn drop_one_by_one(db: &Cluster, count: u64) -> f64 {
    db.run(&for_each(count, "CREATE TABLE t# AS SELECT 1 AS id"));
    let time = load::on_one_core(db, || {
        let mut session = db.connect();
        load::milliseconds(|| load::one_by_one(&mut session, count, "DROP TABLE t#"))
    });
    load::assert_no_fallbacks(db);
    load::tidy(db);
    time
}

pub fn thousand(lab: &mut Lab) {
    let sizes = lab.sizes(&[GB, 4 * GB, 16 * GB]);
    let Some((&least, larger)) = sizes.split_first() else { return };
    // The smallest pool takes its turns beside each larger one, since all do not fit at once.
    let mut servers = vec![(least, lab.full_server(least, Place::Memory))];
    if larger.is_empty() {
        take_turns(lab, &mut servers);
    }
    for &pool in larger {
        servers.push((pool, lab.full_server(pool, Place::Memory)));
        take_turns(lab, &mut servers);
        servers.pop();
        lab.results.judge_growth(THOUSAND_CASE, [least, pool], 1.15);
    }
}

fn take_turns(lab: &mut Lab, servers: &mut [(u64, Cluster)]) {
    for side in lab.turns() {
        for (_, db) in servers.iter_mut() {
            lab.switch(db, side);
        }
        // lazy_drop's turns are too short for one to say much.
        let repeats = if servers[0].1.lazy { lab.scale(4, 1) } else { 1 };
        for _ in 0..repeats {
            for (pool, db) in servers.iter() {
                let time = drop_one_by_one(db, lab.scale(1000, 50));
                lab.results.record(THOUSAND_CASE, *pool, side, time);
            }
        }
    }
}

const WHOLE: &str = "one transaction";
const COMMIT: &str = "its COMMIT";

/// The ways in which one transaction drops all tables of the schema `doomed`.
#[derive(Clone, Copy)]
enum Bulk {
    OneByOne,
    Cascade,
}

impl Bulk {
    const ALL: [Self; 2] = [Self::OneByOne, Self::Cascade];

    fn case(self, part: &str, thousands: u64) -> String {
        let how = match self {
            Self::OneByOne => "a DROP TABLE for each",
            Self::Cascade => "DROP SCHEMA CASCADE",
        };
        format!("{part}, {thousands},000 tables, {how} (ms)")
    }

    /// Makes and drops the tables, and returns the times of the whole transaction and of its COMMIT.
    fn measure(self, db: &Cluster, count: u64) -> (f64, f64) {
        let tables = for_each(count, "CREATE TABLE doomed.t# AS SELECT 1 AS id");
        db.run(&format!("CREATE SCHEMA doomed; {tables}"));
        let drops = match self {
            Self::OneByOne => for_each(count, "DROP TABLE doomed.t#"),
            Self::Cascade => String::new(),
        };
        let mut session = db.connect();
        let statements =
            load::time(&mut session, &format!("BEGIN; {drops}; DROP SCHEMA doomed CASCADE"));
        let commit = load::time(&mut session, "COMMIT");
        load::assert_no_fallbacks(db);
        load::tidy(db);
        (statements + commit, commit)
    }
}

fn truncate_cascade(db: &Cluster, session: &mut Session) -> f64 {
    let leaves = for_each(99, "INSERT INTO leaf# VALUES (1)");
    session.run(&format!("INSERT INTO root VALUES (1); {leaves}"));
    let time = load::time(session, "TRUNCATE root CASCADE");
    db.drain();
    time
}

pub fn bulk(lab: &mut Lab) {
    let [cascade, in_a_row] =
        ["TRUNCATE CASCADE over 100 tables (ms)", "30,000 drops in a row (ms)"];
    let (thousand, sizes) = (lab.scale(1000, 5), [5, 50]);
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
                lab.results.record(cascade, pool, side, truncate_cascade(db, &mut session));
            }
            for bulk in Bulk::ALL {
                for size in sizes {
                    let (whole, commit) = bulk.measure(db, size * thousand);
                    lab.results.record(&bulk.case(WHOLE, size), pool, side, whole);
                    lab.results.record(&bulk.case(COMMIT, size), pool, side, commit);
                }
            }
            lab.results.record(in_a_row, pool, side, drop_one_by_one(db, 30 * thousand));
        }
        lab.results.judge_cost(cascade, pool, 1.0);
        lab.results.judge_cost(in_a_row, pool, 1.0);
        for bulk in Bulk::ALL {
            for part in [WHOLE, COMMIT] {
                let [few, many] = sizes.map(|size| bulk.case(part, size));
                lab.results.judge_cost(&few, pool, 1.0);
                lab.results.judge_cost(&many, pool, 1.0);
                let [small, large] =
                    [&few, &many].map(|case| lab.results.samples(case, pool, Side::Lazy));
                let what = format!("{many}: lazy_drop / itself with 5,000");
                lab.results.judge(what, large / small, ..=13.0);
            }
        }
    }
}
