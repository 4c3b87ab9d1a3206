//! The worker itself: its pace, what it costs over a long run, and what a backlog adds to a
//! checkpoint.

use std::fs::File;
use std::time::{Duration, Instant};

use harness::{Cluster, Shutdown, run};
use procfs::process::Process;

use crate::lab::{GB, Lab, Place};
use crate::load::{self, for_each};
use crate::pgbench;
use crate::results::Side::{Lazy, Stock};

pub fn pacing(lab: &mut Lab) {
    let [batch, rate] = ["evictions in a batch, set to 1,000", "MB freed a second, set to 200"];
    let small = "time until a small drop behind it is freed (ms)";
    for pool in lab.sizes(&[GB]) {
        let server = lab.server(Lazy, pool, Place::Disk).set("lazy_drop.batch_size", 1000);
        let db = server
            .set("lazy_drop.shrink_rate", "200MB")
            .set("lazy_drop.max_disk_share", 100)
            .start();
        for _ in 0..lab.few_rounds() {
            load::create_big_table(&db, lab.scale(GB, 128));
            let mut session = db.connect();
            session.run("SELECT lazy_drop.stats_reset(); DROP TABLE big");
            session.wait_for("SELECT graves_reaped = 1 FROM lazy_drop.stats");
            let start = Instant::now();
            let per_batch =
                session.value("SELECT buffers_evicted::float8 / batches FROM lazy_drop.stats");
            lab.results.record(batch, pool, Lazy, per_batch);

            session.run("CREATE TABLE small AS SELECT 1; DROP TABLE small");
            let waited = load::milliseconds(|| {
                session.wait_for("SELECT graves_reaped = 2 FROM lazy_drop.stats")
            });
            lab.results.record(small, pool, Lazy, waited);
            session.wait_for("SELECT graves_waiting = 0 FROM lazy_drop.stats");
            let elapsed = start.elapsed().as_secs_f64();
            lab.results.record(rate, pool, Lazy, (db.stat("bytes_freed") >> 20) as f64 / elapsed);
        }
        lab.results.judge_figure(batch, pool, 900.0..=1100.0);
        lab.results.judge_figure(rate, pool, 180.0..=220.0);
        forecast(lab, &db, pool);
        pace_with_many_graves(lab, pool);
    }
}

/// At the default pace, which the disk decides.
fn forecast(lab: &mut Lab, db: &Cluster, pool: u64) {
    let case = "time until 1 GB is freed: estimated after 100 MB / taken";
    db.configure("lazy_drop.max_disk_share", 10);
    db.reload("lazy_drop.shrink_rate", "1GB");
    for _ in 0..lab.few_rounds() {
        load::create_big_table(db, lab.scale(GB, 200));
        let mut session = db.connect();
        session.run("SELECT lazy_drop.stats_reset(); DROP TABLE big");
        session.wait_for("SELECT bytes_freed > 100e6 FROM lazy_drop.stats");
        let left =
            "SELECT coalesce(max(extract(epoch FROM freed_by - now())), 0) FROM lazy_drop.volumes";
        let estimate: f64 = session.value(left);
        let taken = load::milliseconds(|| {
            session.wait_for("SELECT graves_waiting = 0 FROM lazy_drop.stats")
        });
        lab.results.record(case, pool, Lazy, estimate * 1e3 / taken);
    }
    lab.results.judge_figure(case, pool, 0.75..=1.25);
}

/// The files are holes on tmpfs, so the CPU time is that of choosing among the graves.
fn pace_with_many_graves(lab: &mut Lab, pool: u64) {
    let server = lab.server(Lazy, pool, Place::Memory).set("lazy_drop.shrink_rate", "200MB");
    let db = &server.set("max_locks_per_transaction", 2048).start();
    let [rate, cpu] = ["MB freed a second, from 50,000 tables", "worker CPU meanwhile (%)"];
    let mut session = db.connect();
    let tables = for_each(lab.scale(50_000, 200), "CREATE TABLE many.t# ()");
    session.run(&format!("CREATE SCHEMA many; {tables}"));
    let paths =
        "SELECT pg_relation_filepath(oid) FROM pg_class WHERE relnamespace = 'many'::regnamespace";
    // Each gets between 1 and 2 MB, in no order.
    for (n, path) in (0..).zip(session.run(paths)) {
        let file = File::options().write(true).open(db.data_dir().join(path)).unwrap();
        file.set_len((1 << 20) + n * 37 % 128 * 8192).unwrap();
    }
    session.run("DROP SCHEMA many CASCADE");
    session.wait_for("SELECT bool_and(state = 'shrinking') IS NOT false FROM lazy_drop.graveyard");
    for _ in 0..lab.few_rounds() {
        let (start, before) = (Instant::now(), db.stat("bytes_freed"));
        let busy = worker_cpu(db, || std::thread::sleep(Duration::from_secs(lab.scale(2, 0))));
        let freed = ((db.stat("bytes_freed") - before) >> 20) as f64;
        lab.results.record(rate, pool, Lazy, freed / start.elapsed().as_secs_f64());
        lab.results.record(cpu, pool, Lazy, busy);
    }
    lab.results.judge_figure(rate, pool, 180.0..=220.0);
}

/// The worker's CPU time while `work` runs, in percent of one core.
fn worker_cpu<T>(db: &Cluster, work: impl FnOnce() -> T) -> f64 {
    let pid = db.pid_of("lazy_drop worker");
    let before = load::cpu_seconds(pid);
    let elapsed = load::milliseconds(work) / 1e3;
    (load::cpu_seconds(pid) - before) / elapsed * 100.0
}

pub fn million(lab: &mut Lab) {
    let [idle, busy] = ["worker CPU when idle (%)", "worker CPU at 1,000 drops a second (%)"];
    for pool in lab.sizes(&[16 * GB]) {
        let db = lab
            .server(Lazy, pool, Place::Memory)
            .set("autovacuum", "on")
            .set("autovacuum_naptime", "10s")
            .start();
        let seconds = lab.scale(5, 1);
        let cpu = worker_cpu(&db, || std::thread::sleep(Duration::from_secs(seconds.into())));
        lab.results.record(idle, pool, Lazy, cpu);
        for _ in 0..lab.few_rounds() {
            let mut pgbench = pgbench::command(&db, Some("create_drop"), 2);
            let cpu = worker_cpu(&db, || pgbench::rate(pgbench.arg("--rate=1000"), seconds));
            lab.results.record(busy, pool, Lazy, cpu);
        }
        lab.results.judge_figure(busy, pool, ..=10.0);

        let worker = Process::new(db.pid_of("lazy_drop worker")).unwrap();
        let private_megabytes = || worker.status().unwrap().rssanon.unwrap() as f64 / 1024.0;
        let mut backlog = 0;
        let mut drop_many = |count: u32| {
            let mut pgbench = pgbench::command(&db, Some("create_drop"), 4);
            pgbench.args(["--transactions", &(count / 4).to_string()]);
            std::thread::scope(|scope| {
                let (load, mut session) = (scope.spawn(|| run(&mut pgbench)), db.connect());
                while !load.is_finished() {
                    backlog = backlog
                        .max(session.value::<u32>("SELECT graves_waiting FROM lazy_drop.stats"));
                    std::thread::sleep(Duration::from_millis(100));
                }
            });
            private_megabytes()
        };
        let tenth = lab.scale(100_000, 200);
        let (early, late) = (drop_many(tenth), drop_many(9 * tenth));
        lab.results.record("worker memory after a tenth of the drops (MB)", pool, Lazy, early);
        lab.results.record("worker memory at the end (MB)", pool, Lazy, late);
        lab.results.record("most graves waiting", pool, Lazy, backlog.into());
        let checkpoints = db.log().matches("checkpoint complete").count();
        lab.results.record("checkpoints meanwhile", pool, Lazy, checkpoints as f64);
        lab.results.judge("fallbacks", (db.stat("fallbacks") as f64).into(), ..=0.0);
        let what = "worker memory at the end / after a tenth";
        lab.results.judge(what, (late / early).into(), ..=1.5);
    }
}

pub fn full_graveyard(lab: &mut Lab) {
    let [commit, checkpoint] = ["the COMMIT that drops it all (ms)", "CHECKPOINT after it (ms)"];
    let [stop, start] = ["fast shutdown after it (ms)", "start-up after that (ms)"];
    let graves = lab.scale(65536, 200);
    for pool in lab.sizes(&[8 * GB]) {
        let mut pair = lab.pair(pool, Place::Memory, |server| {
            server.set("max_locks_per_transaction", 2048).set("max_wal_size", "4GB")
        });
        pair.run(&for_each(graves, "CREATE SEQUENCE s#"));
        for side in lab.few_turns() {
            let db = &mut pair.0[side.index()];
            let drop_all = |lab: &mut Lab, db: &Cluster| {
                let mut session = db.connect();
                // Each sequence gets new storage of one block, and its old becomes a grave.
                session.run(&format!("BEGIN; {}", for_each(graves, "ALTER SEQUENCE s# RESTART")));
                db.run(if db.lazy { "CHECKPOINT; SELECT lazy_drop.pause()" } else { "CHECKPOINT" });
                lab.results.record(commit, pool, side, load::time(&mut session, "COMMIT"));
                assert!(!db.lazy || db.stat("graves_waiting") as u64 == graves);
            };
            drop_all(lab, db);
            lab.results.record(checkpoint, pool, side, load::time(&mut db.connect(), "CHECKPOINT"));
            load::tidy(db);
            drop_all(lab, db);
            lab.results.record(stop, pool, side, load::milliseconds(|| db.stop(Shutdown::Fast)));
            lab.results.record(start, pool, side, load::milliseconds(|| db.start()));
        }
        for case in [checkpoint, stop, start] {
            let median = |case, side| lab.results.samples(case, pool, side).median();
            let added = (median(case, Lazy) - median(case, Stock)) / median(commit, Stock);
            lab.results.judge(format!("{case}: time added / stock's COMMIT"), added.into(), ..=1.0);
        }
    }
}
