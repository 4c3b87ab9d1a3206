//! Where stock truncates in place: repeated TRUNCATE and ON COMMIT DELETE ROWS.

use harness::{Cluster, Session};

use crate::lab::{GB, Lab, Place};
use crate::load::{self, for_each};
use crate::results::Side;
use crate::samples::Samples;

pub fn repeated_truncate(lab: &mut Lab) {
    let sizes = lab.sizes(&[128, GB, 8 * GB]);
    truncate_repeatedly(lab, "200 TRUNCATEs in one transaction, tmpfs (ms)", &sizes, Place::Memory);
    truncate_repeatedly(lab, "the same on disk, with fsync (ms)", &sizes, Place::Disk);
}

fn truncate_repeatedly(lab: &mut Lab, case: &str, sizes: &[u64], place: Place) {
    let pairs = lab.pairs(sizes, place, |server| server);
    let work = for_each(lab.scale(200, 10), "INSERT INTO t VALUES (#, 'x'); TRUNCATE t");
    let sql = format!("CREATE TABLE t (id int PRIMARY KEY, pad text); {work}");
    for side in lab.turns() {
        for &(pool, ref pair) in &pairs {
            let mut session = pair.of(side).connect();
            lab.results.record(case, pool, side, load::time(&mut session, &sql));
            session.run("DROP TABLE t");
            load::tidy(pair.of(side));
        }
    }
    if let [least, .., most] = sizes[..] {
        lab.results.judge_gain(case, most, 10.0);
        lab.results.judge_growth(case, [least, most], 1.5);
        lab.results.judge_cost(case, least, 1.0);
    }
}

pub fn on_commit(lab: &mut Lab) {
    let insert = "INSERT INTO t0 VALUES (1)";
    let many = lab.scale(10_000, 20);
    for pool in lab.sizes(&[128]) {
        let pair =
            lab.pair(pool, Place::Memory, |server| server.set("max_locks_per_transaction", 2048));
        for (kind, columns) in
            [("plain", "(id int)"), ("indexed, with TOAST", "(id int PRIMARY KEY, pad text)")]
        {
            let table = format!("{columns} ON COMMIT DELETE ROWS");
            let both = |count, making| {
                pair.0.each_ref().map(|db| with_temp_tables(db, count, &table, making))
            };
            let (alone, at_once) = ("1 table", "10,000 made in one transaction");
            let mut connections = [
                (alone, both(1, Making::OneByOne)),
                ("100 tables", both(lab.scale(100, 5), Making::OneByOne)),
                (at_once, both(many, Making::AtOnce)),
            ];
            // Stock would take hours to make these, since each commit truncates all before it.
            let mut lazy_only =
                with_temp_tables(pair.of(Side::Lazy), many, &table, Making::OneByOne);
            for (verb, sql) in [("INSERT", insert), ("SELECT", "SELECT FROM t0")] {
                let case = |tables: &str| format!("{verb}, {kind}, {tables} (ms)");
                let one_by_one = case("10,000 made one by one");
                for side in lab.few_turns() {
                    for (tables, sessions) in &mut connections {
                        let session = &mut sessions[side.index()];
                        record_typical_time(lab, (&case(tables), pool, side), session, sql);
                    }
                    if side == Side::Lazy {
                        record_typical_time(lab, (&one_by_one, pool, side), &mut lazy_only, sql);
                    }
                }
                let lazy = |case: &str| lab.results.samples(case, pool, Side::Lazy);
                let growth = lazy(&one_by_one) / lazy(&case(alone));
                let what = format!("{one_by_one}: lazy_drop / itself with 1");
                lab.results.judge(what, growth, ..=1.2);
                lab.results.judge_gain(&case(at_once), pool, 100.0);
            }
            // Now, so that dropping them does not run beside the next measurement.
            let sessions = connections.iter_mut().flat_map(|(_, sessions)| sessions);
            for session in sessions.chain([&mut lazy_only]) {
                session.run("DISCARD TEMP");
            }
        }
        let mut sessions =
            pair.0.each_ref().map(|db| with_temp_tables(db, 1, "(id int)", Making::AtOnce));
        for side in lab.turns() {
            let case = "INSERT into a table that keeps its rows (ms)";
            let session = &mut sessions[side.index()];
            record_typical_time(lab, (case, pool, side), session, insert);
        }
    }
}

/// Both sides of a comparison must have made their tables in the same way.
#[derive(Clone, Copy)]
enum Making {
    OneByOne,
    /// This leaves the backend's table of locks large, and PostgreSQL scans that at every commit.
    AtOnce,
}

fn with_temp_tables(db: &Cluster, count: u64, definition: &str, making: Making) -> Session {
    let create = format!("CREATE TEMP TABLE t# {definition}");
    let mut session = db.connect();
    match making {
        Making::OneByOne => load::one_by_one(&mut session, count, &create),
        Making::AtOnce => drop(session.run(&for_each(count, &create))),
    }
    session
}

/// Records the median time of a statement that is repeated for a while.
fn record_typical_time(
    lab: &mut Lab,
    (case, pool, side): (&str, u64, Side),
    session: &mut Session,
    sql: &str,
) {
    let (mut times, mut spent) = (Vec::new(), 0.0);
    while spent < lab.scale(200.0, 5.0) {
        times.push(load::time(session, sql));
        spent += times[times.len() - 1];
    }
    lab.results.record(case, pool, side, Samples(times).median());
}
