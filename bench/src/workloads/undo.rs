//! `keep_for`: what keeping costs a drop, and how fast a restore is.

use harness::{Cluster, Session};
use procfs::process::Process;

use super::loops;
use crate::lab::{GB, Lab, Place};
use crate::load;
use crate::results::Side::{Lazy, Stock};

pub fn run(lab: &mut Lab) {
    for pool in lab.sizes(&[GB]) {
        let db = lab.server(Lazy, pool, Place::Disk).start();
        big_drops(lab, &db, pool);
        restores(lab, &db, pool);
        loops::with_setting(lab, pool, ("lazy_drop.keep_for", "1h"), 0.9);
    }
}

/// A statement of a few milliseconds needs many turns, so the table's 3 GB are holes.
fn big_drops(lab: &mut Lab, db: &Cluster, pool: u64) {
    let mut session = db.connect();
    for verb in ["DROP TABLE", "TRUNCATE"] {
        let cases = ["0", "1h"]
            .map(|keep_for| (keep_for, format!("{verb} of 3 GB, keep_for = {keep_for} (ms)")));
        for side in lab.many_turns(4) {
            let (keep_for, case) = &cases[usize::from(side == Lazy)];
            session.run("SET lazy_drop.keep_for = 0; DROP TABLE IF EXISTS big");
            session.run(
                "CREATE TABLE big (id int PRIMARY KEY, amount numeric, note text, at timestamptz)",
            );
            load::grow_by_holes(db, "big", lab.scale(3 * GB, 16));
            session.run(&format!("SET lazy_drop.keep_for = '{keep_for}'"));
            lab.results.record(case, pool, Lazy, load::time(&mut session, &format!("{verb} big")));
            purge_all(db);
        }
        let [without, with] = cases.map(|(_, case)| lab.results.samples(&case, pool, Lazy).clone());
        lab.results.judge(format!("{verb}: with keep_for / without"), &with / &without, ..=2.0);
    }
}

fn purge_all(db: &Cluster) {
    db.run("SELECT lazy_drop.purge(id) FROM lazy_drop.kept");
    db.drain();
}

/// Makes the tables `source` and `kept` with the same rows, and drops the second.
fn keep(session: &mut Session, rows: u64, note: &str) {
    session.run_each(&[
        &format!(
            "SET lazy_drop.keep_for = 0; DROP TABLE IF EXISTS source;
             CREATE UNLOGGED TABLE source (id int, amount numeric, note text); ALTER TABLE source ALTER note SET STORAGE EXTERNAL;
             INSERT INTO source SELECT n, n / 7.0, {note} FROM generate_series(1, {rows}) n;
             CREATE UNLOGGED TABLE kept (LIKE source INCLUDING STORAGE); INSERT INTO kept TABLE source"
        ),
        "SET lazy_drop.keep_for = '1h'; DROP TABLE kept",
        "SET lazy_drop.keep_for = 0; SELECT count(*) FROM source",
    ]);
}

const RESTORE: &str = "SELECT lazy_drop.restore(id, 'copy') FROM lazy_drop.kept";

fn restores(lab: &mut Lab, db: &Cluster, pool: u64) {
    let (mut session, toasted) = (db.connect(), "repeat(md5(n::text), 70)");
    let kinds = [
        ("narrow rows", lab.scale(1_500_000, 1000), "md5(n::text)"),
        ("TOASTed rows", lab.scale(40_000, 100), toasted),
    ];
    for (kind, rows, note) in kinds {
        let case = format!("copying {rows} {kind}: CREATE TABLE AS, or restore (ms)");
        keep(&mut session, rows, note);
        session.run_each(&[RESTORE, "DROP TABLE copy"]);
        for side in lab.turns() {
            let sql = if side == Stock { "CREATE TABLE copy AS TABLE source" } else { RESTORE };
            lab.results.record(&case, pool, side, load::time(&mut session, sql));
            session.run("DROP TABLE copy");
            db.drain();
        }
        lab.results.judge_cost(&case, pool, 1.5);
        purge_all(db);
    }
    let peaks = [1, 10].map(|times| {
        keep(&mut session, times * kinds[1].1, toasted);
        let mut restorer = db.connect();
        let process = Process::new(restorer.pid()).unwrap();
        let (restore, mut peak) =
            (restorer.spawn(&format!("SET maintenance_work_mem = '1MB'; {RESTORE}")), 0);
        while !restore.is_finished() {
            peak = peak.max(process.status().unwrap().rssanon.unwrap());
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        restore.finish().unwrap();
        session.run("DROP TABLE copy");
        purge_all(db);
        let case = format!(
            "restore's private memory for {} TOASTed rows, maintenance_work_mem = 1MB (MB)",
            times * kinds[1].1
        );
        lab.results.record(&case, pool, Lazy, peak as f64 / 1024.0);
        peak as f64
    });
    lab.results.judge(
        "memory at ten times the size / at the usual",
        (peaks[1] / peaks[0]).into(),
        ..=1.5,
    );
}
