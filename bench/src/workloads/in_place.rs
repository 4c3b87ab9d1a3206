//! Where stock truncates in place: repeated TRUNCATE, VACUUM's last step, ON COMMIT DELETE ROWS.

use harness::Session;

use crate::lab::{GB, Lab, Place};
use crate::load::{self, for_each};
use crate::results::{Side, percentile, pool_name};

pub fn repeated_truncate(lab: &mut Lab) {
    let case = "200 TRUNCATEs in one transaction (ms)";
    let sizes = lab.sizes(&[128, 512, GB, 8 * GB]);
    let pairs: Vec<_> =
        sizes.iter().map(|&pool| lab.pair(pool, Place::Disk, |server| server)).collect();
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
        lab.results.judge(
            format!("stock / lazy_drop at {}", pool_name(most)),
            1.0 / lab.results.ratio(case, most),
            10.0..,
        );
        let [small, large] = [least, most].map(|pool| lab.results.median(case, pool, Side::Lazy));
        lab.results.judge(
            format!("lazy_drop at {} / at {}", pool_name(most), pool_name(least)),
            large / small,
            ..=1.5,
        );
        lab.results.judge(
            format!("lazy_drop / stock at {}", pool_name(least)),
            lab.results.ratio(case, least),
            ..=1.0,
        );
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
        for side in lab.turns().repeat(4) {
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
        lab.results.judge("lazy_drop / stock", lab.results.ratio(case, pool), ..=0.2);
    }
}

pub fn on_commit(lab: &mut Lab) {
    let (insert, read) = ("INSERT INTO t0 VALUES (1)", "SELECT FROM t0");
    let many = lab.scale(10_000, 20);
    for pool in lab.sizes(&[128]) {
        let pair =
            lab.pair(pool, Place::Memory, |server| server.set("max_locks_per_transaction", 2048));
        let connect = |count, table: &str| {
            pair.0.each_ref().map(|db| {
                let mut session = db.connect();
                session.run(&for_each(count, &format!("CREATE TEMP TABLE t# {table}")));
                session
            })
        };
        let measure = |lab: &mut Lab, cases: &mut [(String, &mut [Session; 2])], sql| {
            for side in lab.turns() {
                for (case, sessions) in &mut *cases {
                    let time = typical_time(
                        &mut sessions[usize::from(side == Side::Lazy)],
                        sql,
                        lab.scale(200.0, 5.0),
                    );
                    lab.results.record(case, pool, side, time);
                }
            }
        };
        for (kind, columns) in
            [("plain", "(id int)"), ("with index and TOAST", "(id int PRIMARY KEY, pad text)")]
        {
            let [mut one, mut all] =
                [1, many].map(|count| connect(count, &format!("{columns} ON COMMIT DELETE ROWS")));
            for (verb, sql) in [("INSERT", insert), ("SELECT", read)] {
                let [few, lots] = ["1 table", "10,000 tables"]
                    .map(|count| format!("{verb}, {count}, {kind} (ms)"));
                measure(lab, &mut [(few.clone(), &mut one), (lots.clone(), &mut all)], sql);
                let [small, large] =
                    [&few, &lots].map(|case| lab.results.median(case, pool, Side::Lazy));
                lab.results.judge(
                    format!("{lots}: lazy_drop / itself with 1"),
                    large / small,
                    ..=1.2,
                );
                lab.results.judge(
                    format!("{lots}: stock / lazy_drop"),
                    1.0 / lab.results.ratio(&lots, pool),
                    100.0..,
                );
            }
            // Now, so that dropping them does not run beside the next measurement.
            all.iter_mut().for_each(|session| drop(session.run("DISCARD TEMP")));
        }
        measure(
            lab,
            &mut [("INSERT, a table that keeps its rows (ms)".into(), &mut connect(1, "(id int)"))],
            insert,
        );
    }
}

/// The median time of a statement that is repeated for about `milliseconds`.
fn typical_time(session: &mut Session, sql: &str, milliseconds: f64) -> f64 {
    let (mut times, mut spent) = (Vec::new(), 0.0);
    while spent < milliseconds {
        times.push(load::time(session, sql));
        spent += times[times.len() - 1];
    }
    percentile(&times, 50.0)
}
