//! Where stock truncates in place: repeated TRUNCATE, VACUUM's last step, ON COMMIT DELETE ROWS.

use harness::Session;

use crate::lab::{GB, Lab, Pair, Place};
use crate::load::{self, for_each};
use crate::results::Side;
use crate::samples::Samples;

pub fn repeated_truncate(lab: &mut Lab) {
    let sizes = lab.sizes(&[128, GB, 8 * GB]);
    truncate_repeatedly(lab, "200 TRUNCATEs in one transaction, tmpfs (ms)", &sizes, Place::Memory);
    truncate_repeatedly(lab, "the same on disk, with fsync (ms)", &sizes, Place::Disk);
}

fn truncate_repeatedly(lab: &mut Lab, case: &str, sizes: &[u64], place: Place) {
    let pairs: Vec<_> = sizes.iter().map(|&pool| lab.pair(pool, place, |server| server)).collect();
    let work = for_each(lab.scale(200, 10), "INSERT INTO t VALUES (#, 'x'); TRUNCATE t");
    for side in lab.turns() {
        for (&pool, pair) in sizes.iter().zip(&pairs) {
            let mut session = pair.of(side).connect();
            let time = load::time(
                &mut session,
                &format!("CREATE TABLE t (id int PRIMARY KEY, pad text); {work}"),
            );
            lab.results.record(case, pool, side, time);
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

/// For stock this is what truncation adds to a VACUUM that has nothing else to do. For lazy_drop it
/// is the whole call, of which the lock is only a part.
pub fn trim(lab: &mut Lab) {
    let case = "exclusive lock for a tail of 20 blocks (ms)";
    for pool in lab.sizes(&[16 * GB]) {
        let pair = lab.pair(pool, Place::Disk, |server| server.set("synchronous_commit", "off"));
        pair.run("CREATE TABLE queue (pad char(450)) WITH (fillfactor = 10); INSERT INTO queue VALUES ('x')");
        let mut sessions = pair.0.each_ref().map(|db| db.connect());
        for side in lab.many_turns(4) {
            let session = &mut sessions[usize::from(side == Side::Lazy)];
            let vacuum = "VACUUM (TRUNCATE off) queue";
            session.run_each(&[
                "BEGIN; INSERT INTO queue SELECT 'x' FROM generate_series(1, 20); ROLLBACK",
                vacuum,
            ]);
            let idle_vacuum = load::time(session, vacuum);
            let time = match side {
                Side::Lazy => load::time(session, "SELECT lazy_drop.trim_table('queue')"),
                _ => load::time(session, "VACUUM (TRUNCATE on) queue") - idle_vacuum,
            };
            assert!(
                session
                    .holds("SELECT pg_relation_size('queue') = current_setting('block_size')::int")
            );
            lab.results.record(case, pool, side, time);
        }
        lab.results.judge_cost(case, pool, 0.2);
    }
}

pub fn on_commit(lab: &mut Lab) {
    let statements = [("INSERT", "INSERT INTO t0 VALUES (1)"), ("SELECT", "SELECT FROM t0")];
    let many = lab.scale(10_000, 20);
    for pool in lab.sizes(&[128]) {
        let pair =
            lab.pair(pool, Place::Memory, |server| server.set("max_locks_per_transaction", 2048));
        for (kind, columns) in
            [("plain", "(id int)"), ("indexed, with TOAST", "(id int PRIMARY KEY, pad text)")]
        {
            let table = format!("{columns} ON COMMIT DELETE ROWS");
            let mut connections = [
                ("1 table", with_temp_tables(&pair, 1, &table, false)),
                ("10,000 tables", with_temp_tables(&pair, many, &table, false)),
                ("10,000 made in one transaction", with_temp_tables(&pair, many, &table, true)),
            ];
            for (verb, sql) in statements {
                let cases = connections
                    .each_ref()
                    .map(|(count, _)| format!("{verb}, {kind}, {count} (ms)"));
                for side in lab.few_turns() {
                    // Stock's 10,000 are made in one transaction anyway.
                    let measured = if side == Side::Lazy { 3 } else { 2 };
                    for (case, (_, sessions)) in cases.iter().zip(&mut connections).take(measured) {
                        record_typical_time(lab, (case, pool, side), sessions, sql);
                    }
                }
                let [one, all] =
                    [0, 1].map(|case| lab.results.samples(&cases[case], pool, Side::Lazy));

                lab.results.judge(
                    format!("{}: lazy_drop / itself with 1", cases[1]),
                    all / one,
                    ..=1.2,
                );
                lab.results.judge_gain(&cases[1], pool, 100.0);
            }
            // Now, so that dropping them does not run beside the next measurement.
            for session in connections.iter_mut().flat_map(|(_, sessions)| sessions) {
                session.run("DISCARD TEMP");
            }
        }
        let mut sessions = with_temp_tables(&pair, 1, "(id int)", true);
        for side in lab.turns() {
            let case = "INSERT into a table that keeps its rows (ms)";
            record_typical_time(lab, (case, pool, side), &mut sessions, statements[0].1);
        }
    }
}

/// A connection to each side. Making the tables `at_once` leaves the backend's table of locks
/// large, and PostgreSQL scans that at every commit. Stock makes them so in any case, since one by
/// one it would take hours; for `at_once` it is not measured again, and makes only one.
fn with_temp_tables(pair: &Pair, count: u64, definition: &str, at_once: bool) -> [Session; 2] {
    let create = format!("CREATE TEMP TABLE t# {definition}");
    pair.0.each_ref().map(|db| {
        let mut session = db.connect();
        match (db.lazy, at_once) {
            (true, false) => {
                (0..count).for_each(|n| drop(session.run(&create.replace('#', &n.to_string()))))
            }
            (false, true) => drop(session.run(&for_each(1, &create))),
            _ => drop(session.run(&for_each(count, &create))),
        }
        session
    })
}

/// Records the median time of a statement that is repeated for a while.
fn record_typical_time(
    lab: &mut Lab,
    (case, pool, side): (&str, u64, Side),
    sessions: &mut [Session; 2],
    sql: &str,
) {
    let (mut times, mut spent) = (Vec::new(), 0.0);
    while spent < lab.scale(400.0, 5.0) {
        times.push(load::time(&mut sessions[usize::from(side == Side::Lazy)], sql));
        spent += times[times.len() - 1];
    }
    lab.results.record(case, pool, side, Samples(times).median());
}
