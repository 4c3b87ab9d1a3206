//! `undo`: what recording the definitions costs a drop, and how fast it all comes back.

use harness::{Cluster, Session, run as run_command};
use procfs::process::Process;

use crate::lab::{GB, Lab, Place};
use crate::load;
use crate::results::Side::{Lazy, Stock};

const COLUMNS: &str = "id int PRIMARY KEY, amount numeric CHECK (amount >= 0), note text, at timestamptz DEFAULT now()";
const UNDO: &str = "SELECT count(*) FROM lazy_drop.undo((SELECT xid FROM lazy_drop.kept LIMIT 1))";

pub fn run(lab: &mut Lab) {
    for pool in lab.sizes(&[GB]) {
        let db = lab.server(Lazy, pool, Place::Disk).set("max_locks_per_transaction", 1024).start();
        drops(lab, &db, pool, 0);
        drops(lab, &db, pool, lab.scale(1000, 10));
        against_pg_restore(lab, &db, pool);
        memory(lab, &db, pool);
    }
}

fn purge_all(db: &Cluster) {
    db.run("SELECT lazy_drop.purge(id) FROM lazy_drop.kept");
    db.drain();
}

fn drops(lab: &mut Lab, db: &Cluster, pool: u64, partitions: u64) {
    let mut create = format!("CREATE TABLE t ({COLUMNS})");
    let mut what = "one table".to_owned();
    if partitions > 0 {
        what = format!("{partitions} partitions");
        create += " PARTITION BY LIST (id)";
        for number in 0..partitions {
            create += &format!("; CREATE TABLE t{number} PARTITION OF t FOR VALUES IN ({number})");
        }
    }
    let cases = ["0", "1h"]
        .map(|keep_for| (keep_for, format!("DROP of {what}, keep_for = {keep_for} (ms)")));
    let mut session = db.connect();
    for side in lab.many_turns(if partitions == 0 { 8 } else { 1 }) {
        let (keep_for, case) = &cases[usize::from(side == Lazy)];
        session.run_each(&[&create, &format!("SET lazy_drop.keep_for = '{keep_for}'")]);
        lab.results.record(case, pool, Lazy, load::time(&mut session, "DROP TABLE t"));
        purge_all(db);
    }
    let [without, with] = cases.map(|(_, case)| lab.results.samples(&case, pool, Lazy).clone());
    lab.results.judge(format!("DROP of {what}: with keep_for / without"), &with / &without, ..=2.0);
}

fn fill(session: &mut Session, rows: u64) {
    session.run(&format!(
        "SET lazy_drop.keep_for = 0; DROP SCHEMA IF EXISTS shop CASCADE; CREATE SCHEMA shop;
         CREATE TABLE shop.orders ({COLUMNS}); CREATE TABLE shop.lines (LIKE shop.orders INCLUDING ALL);
         INSERT INTO shop.orders SELECT n, n / 7.0, md5(n::text) FROM generate_series(1, {rows}) n;
         INSERT INTO shop.lines TABLE shop.orders; ALTER TABLE shop.lines ADD FOREIGN KEY (id) REFERENCES shop.orders;
         SET lazy_drop.keep_for = '1h'"
    ));
}

/// `pg_restore` does not analyze, so that is added to its time.
fn against_pg_restore(lab: &mut Lab, db: &Cluster, pool: u64) {
    let (mut session, rows) = (db.connect(), lab.scale(500_000, 1000));
    let case = format!("2 tables of {rows} rows with keys: pg_restore and ANALYZE, or undo (ms)");
    let dump = db.home().join("shop.dump");
    fill(&mut session, rows);
    run_command(db.client("pg_dump").args(["-Fc", "-Z0", "-n", "shop", "-f"]).arg(&dump));
    for side in lab.turns() {
        session.run("DROP SCHEMA shop CASCADE");
        db.drain();
        let time = load::milliseconds(|| {
            if side == Stock {
                run_command(db.client("pg_restore").args(["-1", "-d", "postgres"]).arg(&dump));
                session.run("ANALYZE shop.orders, shop.lines");
            } else {
                session.run(UNDO);
            }
        });
        lab.results.record(&case, pool, side, time);
        purge_all(db);
    }
    lab.results.judge_cost(&case, pool, 1.0);
}

fn memory(lab: &mut Lab, db: &Cluster, pool: u64) {
    let peaks = [1, 10].map(|times| {
        let (mut session, rows) = (db.connect(), times * lab.scale(80_000, 100));
        fill(&mut session, rows);
        session.run("DROP SCHEMA shop CASCADE");
        let mut session = db.connect();
        let process = Process::new(session.pid()).unwrap();
        let undo = session.spawn(&format!("SET maintenance_work_mem = '1MB'; {UNDO}"));
        let mut peak = 0;
        while !undo.is_finished() {
            peak = peak.max(process.status().unwrap().rssanon.unwrap());
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        undo.finish().unwrap();
        purge_all(db);
        let case = format!(
            "undo's private memory for 2 tables of {rows} rows, maintenance_work_mem = 1MB (MB)"
        );
        lab.results.record(&case, pool, Lazy, peak as f64 / 1024.0);
        peak as f64
    });
    lab.results.judge(
        "undo's memory at ten times the size / at the usual",
        (peaks[1] / peaks[0]).into(),
        ..=1.5,
    );
}
