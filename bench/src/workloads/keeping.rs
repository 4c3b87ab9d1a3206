//! `keep_for`: how the worker's cost grows with the number of tables, and what keeping one with dirty
//! pages costs other queries.

use std::os::unix::fs::MetadataExt;

use harness::{Cluster, wait_until};

use super::bystanders::Oltp;
use crate::lab::{GB, Lab, Place};
use crate::load;
use crate::results::Side::Lazy;

const FOLDER: &str = "base/pgsql_tmp_kept/pgsql_tmp";

const CPU: &str = "the worker's CPU time for DROP SCHEMA";
const CHECKPOINT: &str = "a checkpoint just after DROP SCHEMA";
const PURGE: &str = "purging one by one";

pub fn many_tables(lab: &mut Lab) {
    let counts = lab.scale([400, 4000], [5, 50]);
    let case = |what, count| format!("{what}, {count} tables (ms)");
    for pool in lab.sizes(&[GB]) {
        let db =
            lab.server(Lazy, pool, Place::Memory).set("max_locks_per_transaction", 512).start();
        let (mut session, worker) = (db.connect(), db.pid_of("lazy_drop worker"));
        session.run("SET lazy_drop.keep_for = '1h'");
        for side in lab.few_turns() {
            let count = counts[usize::from(side == Lazy)];
            let create =
                "CREATE TABLE s.t# (id int PRIMARY KEY, note text); INSERT INTO s.t# VALUES (1)";
            session.run(&format!("CREATE SCHEMA s; {}", load::for_each(count, create)));
            load::tidy(&db);

            let cpu_before = load::cpu_seconds(worker);
            session.run("DROP SCHEMA s CASCADE");
            let checkpoint = load::time(&mut session, "CHECKPOINT");
            wait_until_published(&db);
            let cpu = (load::cpu_seconds(worker) - cpu_before) * 1e3;
            assert_eq!(session.value::<u64>("SELECT count(*) FROM lazy_drop.kept"), count);
            let purge = load::time(&mut session, "SELECT lazy_drop.purge(id) FROM lazy_drop.kept");
            for (what, time) in [(CPU, cpu), (CHECKPOINT, checkpoint), (PURGE, purge)] {
                lab.results.record(&case(what, count), pool, Lazy, time);
            }
        }
        load::assert_no_fallbacks(&db);
        for what in [CPU, CHECKPOINT, PURGE] {
            let [few, many] =
                counts.map(|count| lab.results.samples(&case(what, count), pool, Lazy).clone());
            lab.results.judge(
                format!("{what}: ten times the tables / the usual"),
                &many / &few,
                ..=15.0,
            );
        }
    }
}

fn wait_until_published(db: &Cluster) {
    let folder = db.data_dir().join(FOLDER);
    wait_until("all is published", || {
        let mut files = std::fs::read_dir(&folder).unwrap().map(|file| file.unwrap().path());
        !files.any(|file| file.extension().is_some_and(|suffix| suffix == "new"))
    });
}

/// Stock discards the table's dirty pages. Keeping has to write them, and to sync its files.
pub fn beside_dirty_table(lab: &mut Lab) {
    let megabytes = lab.scale(256, 8);
    for pool in lab.sizes(&[2 * GB]) {
        let mut oltp = Oltp::start(lab, pool, Place::Disk);
        for side in lab.few_turns() {
            oltp.switch(lab, side);
            let db = &oltp.db;
            load::create_big_table(db, megabytes);
            // This dirties every page.
            db.run("UPDATE big SET id = -id");
            let keep_for = if side == Lazy { "1h" } else { "0" };
            let statement = format!("SET lazy_drop.keep_for = '{keep_for}'; DROP TABLE big");
            oltp.observe(lab, Some(side), lab.scale(8, 2), &statement, &[lab.scale(2, 1)]);
            if side == Lazy {
                wait_until_published(db);
                let case = format!("until {megabytes} MB of dirty pages are safe from a crash (s)");
                lab.results.record(&case, pool, Lazy, seconds_until_published(db));
                db.run("SELECT lazy_drop.purge(id) FROM lazy_drop.kept");
                db.drain();
            }
            load::assert_no_fallbacks(db);
        }
        lab.results.judge_cost("p99 (ms)", pool, 2.0);
    }
}

/// The rename of the one kept table's description is its last change.
fn seconds_until_published(db: &Cluster) -> f64 {
    let name: String = db.value(
        "SELECT format('%s.%s.table', oid, id) FROM lazy_drop.kept, pg_database WHERE datname = current_database()",
    );
    let file = db.data_dir().join(FOLDER).join(name).metadata().unwrap();
    let dropped_at: f64 = db.value("SELECT extract(epoch FROM dropped_at) FROM lazy_drop.kept");
    file.ctime() as f64 + file.ctime_nsec() as f64 / 1e9 - dropped_at
}
