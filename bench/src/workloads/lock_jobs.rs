//! `max_lock_stall` and `max_replay_lock_stall`: whole jobs behind a report, beside short queries.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use harness::{Builder, Cluster, run};

use crate::lab::{Lab, Place};
use crate::results::Side;

const POOL: u64 = 128;
/// It prunes no partition, so it needs the default one, for which ATTACH PARTITION waits.
const QUERY: &str = "SELECT count(*) FROM t";
const TABLE: &str =
    "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 100)";

/// Each works on a relation `t`, which the report and the short queries read.
struct Job {
    name: &'static str,
    prepare: fn(&Cluster),
    run: fn(&Cluster),
}

const PARTMAN: Job = Job {
    name: "pg_partman",
    prepare: |db| {
        db.run(
            "CREATE EXTENSION pg_partman;
             CREATE TABLE t (id int NOT NULL) PARTITION BY RANGE (id);
             SELECT create_parent('public.t', 'id', 'native', '10');
             INSERT INTO t SELECT generate_series(0, 25)",
        )
    },
    run: |db| db.run("CALL run_maintenance_proc()"),
};

const JOBS: [Job; 6] = [
    PARTMAN,
    // The statements of dbt's `table` materialization.
    Job {
        name: "dbt run",
        prepare: |db| db.run(TABLE),
        run: |db| {
            db.connect().run_each(&[
                "BEGIN",
                "CREATE TABLE t__dbt_tmp AS (SELECT generate_series(1, 100) AS id)",
                "ALTER TABLE t RENAME TO t__dbt_backup",
                "ALTER TABLE t__dbt_tmp RENAME TO t",
                "COMMIT",
                "DROP TABLE IF EXISTS t__dbt_backup CASCADE",
            ])
        },
    },
    Job {
        name: "pg_restore --clean",
        prepare: |db| {
            db.run(TABLE);
            run(db.client("pg_dump").args(["-Fc", "--table=t", "-f"]).arg(db.home().join("dump")));
        },
        run: |db| {
            let dump = db.home().join("dump");
            run(db.client("pg_restore").args(["--clean", "--dbname=postgres"]).arg(dump));
        },
    },
    // The statements of an `AddField` with a default.
    Job {
        name: "Django migration",
        prepare: |db| db.run(TABLE),
        run: |db| {
            db.connect().run_each(&[
                "BEGIN",
                "ALTER TABLE t ADD COLUMN flag boolean DEFAULT false NOT NULL",
                "ALTER TABLE t ALTER COLUMN flag DROP DEFAULT",
                "COMMIT",
            ])
        },
    },
    Job {
        name: "REFRESH",
        prepare: |db| db.run("CREATE MATERIALIZED VIEW t AS SELECT generate_series(1, 100) AS id"),
        run: |db| db.run("REFRESH MATERIALIZED VIEW t"),
    },
    Job { name: "DROP", prepare: |db| db.run(TABLE), run: |db| db.run("DROP TABLE t") },
];

fn with_settings(server: Builder) -> Builder {
    server.set("lazy_drop.max_lock_stall", "50ms").set("lazy_drop.max_replay_lock_stall", "50ms")
}

pub fn on_primary(lab: &mut Lab) {
    let pair = lab.pair(POOL, Place::Memory, with_settings);
    compare(lab, 100.0, |side| (pair.of(side), pair.of(side)));
}

pub fn on_standby(lab: &mut Lab) {
    let pair = lab.pair(POOL, Place::Memory, with_settings);
    let standby_of =
        |side| with_settings(lab.server(side, POOL, Place::Memory)).standby_of(pair.of(side));
    let (stock, lazy) = (standby_of(Side::Stock), standby_of(Side::Lazy));
    compare(lab, 200.0, |side| (pair.of(side), if side == Side::Lazy { &lazy } else { &stock }));
}

/// `servers` gives the server that runs the job, and the one that is read.
fn compare<'a>(
    lab: &mut Lab,
    longest_wait: f64,
    servers: impl Fn(Side) -> (&'a Cluster, &'a Cluster),
) {
    let (primary, _) = servers(Side::Lazy);
    let has_partman = primary
        .connect()
        .holds("SELECT count(*) > 0 FROM pg_available_extensions WHERE name = 'pg_partman'");
    for job in &JOBS {
        if job.name == PARTMAN.name && !has_partman {
            lab.results.note("Skipped pg_partman, which is not installed.".into());
            continue;
        }
        let worst = format!("{}: longest wait of a query (ms)", job.name);
        let share = format!("{}: queries' rate while it waits / before", job.name);
        let after = format!("{}: from the report's end to the job's (ms)", job.name);
        for side in lab.few_turns() {
            let (primary, read) = servers(side);
            let figures = behind_report(lab, job, primary, read);
            lab.results.record(&worst, POOL, side, figures.longest_wait.as_secs_f64() * 1e3);
            lab.results.record(&share, POOL, side, figures.share);
            lab.results.record(&after, POOL, side, figures.after.as_secs_f64() * 1e3);
        }
        lab.results.judge_figure(&worst, POOL, ..=longest_wait);
        lab.results.judge_figure(&share, POOL, 0.85..);
        lab.results.judge_figure(&after, POOL, ..=1000.0);
    }
}

struct Figures {
    longest_wait: Duration,
    share: f64,
    after: Duration,
}

struct Query {
    began: Instant,
    ended: Instant,
}

fn behind_report(lab: &Lab, job: &Job, primary: &Cluster, read: &Cluster) -> Figures {
    let (before, during) = lab.scale((600, 2000), (50, 250));
    let (before, during) = (Duration::from_millis(before), Duration::from_millis(during));
    let catch_up = || {
        if !std::ptr::eq(primary, read) {
            read.catch_up(primary);
        }
    };
    primary.run("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
    (job.prepare)(primary);
    catch_up();
    let (mut report, mut client) = (read.connect(), read.connect());
    report.run("BEGIN; SELECT count(*) FROM t");
    client.run(QUERY);

    let stop = AtomicBool::new(false);
    let (queries, job_began, report_ended, job_ended) = std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let mut queries = Vec::new();
            while !stop.load(Relaxed) {
                let began = Instant::now();
                // The last query may come after the job has dropped the table.
                assert!(client.try_run(QUERY).is_ok() || stop.load(Relaxed));
                queries.push(Query { began, ended: Instant::now() });
            }
            queries
        });
        sleep(before);
        let job_began = Instant::now();
        let running = scope.spawn(|| (job.run)(primary));
        sleep(during);
        stop.store(true, Relaxed);
        let report_ended = Instant::now();
        report.run("COMMIT");
        running.join().unwrap();
        catch_up();
        (load.join().unwrap(), job_began, report_ended, Instant::now())
    });

    let rate = |from: Instant, to: Instant| {
        let count = queries.iter().filter(|query| (from..to).contains(&query.ended)).count();
        count as f64 / (to - from).as_secs_f64()
    };
    // Once the job has its locks, it keeps queries waiting just as in stock.
    let waits = queries.iter().map(|query| query.ended.min(report_ended) - query.began);
    Figures {
        longest_wait: waits.max().unwrap(),
        share: rate(job_began, report_ended) / rate(job_began - before, job_began),
        after: job_ended - report_ended,
    }
}
