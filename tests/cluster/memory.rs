//! Running out of memory is an ERROR or a fallback. The check of the log finds any death by a signal.

use std::fs;

use harness::{Cluster, Session, Tolerate, limit_memory, unlimit_memory, wait_until};

use crate::support::*;

const OUT_OF_MEMORY: &str = "53200";
const SHORT_OF_MEMORY: Tolerate =
    Tolerate { empty_files: false, orphans: &[], warnings: &["out of memory"] };

fn start() -> Cluster {
    let db = Cluster::lazy().set("max_locks_per_transaction", 256).start();
    db.run(&create_sql("survivor", 100));
    db.run(
        "CREATE FUNCTION fail_allocations_after(bigint) RETURNS bigint
            AS 'lazy_drop', 'lazy_drop_fail_allocations_after' LANGUAGE c",
    );
    db
}

fn create_schema_sql(tables: u32) -> String {
    format!(
        "CREATE SCHEMA many;
         DO $$ BEGIN FOR i IN 1..{tables} LOOP EXECUTE format('CREATE TABLE many.t%s ()', i); END LOOP; END $$"
    )
}

/// From this point on, `malloc` fails for all of the library's allocations in the process that reaches it.
fn starve_at(db: &Cluster, point: &str) -> impl Fn() + use<> {
    fs::write(db.data_dir().join(format!("fault.{point}.starve")), "").unwrap();
    let reached = db.data_dir().join(format!("fault.{point}.reached"));
    move || {
        wait_until("the process is starved", || reached.exists());
        fs::remove_file(&reached).unwrap();
    }
}

/// Runs `sql` while all allocations after the first `allowed` fail. Returns whether any did.
fn run_starved(session: &mut Session, sql: &str, allowed: i64) -> bool {
    session.run(&format!("SELECT fail_allocations_after({allowed})"));
    if let Err(error) = session.try_run(sql) {
        assert_eq!(error.code, OUT_OF_MEMORY, "{sql} after {allowed}: {error:?}");
        return true;
    }
    session.value::<i64>("SELECT fail_allocations_after(NULL)") < 0
}

#[test]
fn allocations_fail_from_every_point_of_a_drop_and_a_rollback() {
    let db = start();
    let table = format!("{}; CREATE INDEX ON t (id)", create_sql("t", 130));
    let many = create_schema_sql(100);
    for (before, sql, growth) in [
        (table.clone(), "DROP TABLE t", 1),
        (table.clone(), "TRUNCATE t", 1),
        (format!("BEGIN; {table}"), "ROLLBACK", 1),
        (format!("BEGIN; SAVEPOINT a; {table}"), "ROLLBACK TO a", 1),
        // These repeat the same steps for each table, but need more than the standing reserve.
        (many.clone(), "DROP SCHEMA many CASCADE", 3),
        (format!("BEGIN; {many}"), "ROLLBACK", 3),
    ] {
        let mut allowed = 0;
        loop {
            let mut session = db.connect();
            session.run("SET client_min_messages = warning; DROP TABLE IF EXISTS t; DROP SCHEMA IF EXISTS many CASCADE");
            session.run(&before);
            if !run_starved(&mut session, sql, allowed) {
                break;
            }
            allowed = allowed * growth + 1;
        }
        assert!(allowed > 10, "{sql} made only {allowed} allocations");
    }
    assert!(db.stat("fallbacks_error") > 0);
    assert_survivor(&mut db.connect());
    db.check_with(SHORT_OF_MEMORY);
}

#[test]
fn allocations_fail_from_every_point_of_a_round() {
    let db = start();
    db.reload("lazy_drop.batch_size", 64);
    for point in WORKER_POINTS {
        let (pid, starved) = (worker(&db), starve_at(&db, point));
        create_and_drop(&mut db.connect(), "t", 2);
        starved();
        db.drain();
        assert_eq!(worker(&db), pid, "{point}");
        if point != "shrunk" {
            db.run(&format!("SELECT pg_terminate_backend({pid})"));
            db.wait_for(&format!("SELECT worker_pid <> {pid} FROM lazy_drop.stats"));
        }
    }
    // This round is too large for the standing reserve.
    db.run(&create_schema_sql(4000));
    db.run("SET client_min_messages = warning; DROP SCHEMA many CASCADE");
    assert_eq!(db.stat("errors + fallbacks"), 0);
    db.check();
}

#[test]
fn a_worker_that_gets_no_more_memory_frees_a_schema() {
    let db = start();
    db.run(&create_schema_sql(400));
    create(&mut db.connect(), "many.big", 2);
    limit_memory(worker(&db), 0);
    db.run("DROP SCHEMA many CASCADE");
    db.drain();
    assert_eq!((db.stat("graves_reaped"), db.stat("fallbacks")), (401, 0));
    db.check_with(SHORT_OF_MEMORY);
}

#[test]
fn a_backend_that_gets_no_more_memory_reads_the_views_or_fails() {
    let db = start();
    pause(&db);
    db.run(&create_schema_sql(1000));
    db.run("DROP SCHEMA many CASCADE");
    let mut failures = 0;
    for view in ["graveyard_rows", "history_rows"] {
        for spare in (0..30).map(|step| step * 128 * 1024) {
            let mut session = db.connect();
            let pid = session.pid();
            session.run(&format!("PREPARE reading AS SELECT count(*) FROM lazy_drop.{view}()"));
            limit_memory(pid, spare);
            match session.try_run("EXECUTE reading") {
                Ok(rows) => assert_eq!(rows, ["1000"]),
                Err(error) => {
                    assert_eq!(error.code, OUT_OF_MEMORY, "{error:?}");
                    failures += 1;
                }
            }
            unlimit_memory(pid);
        }
    }
    assert!(failures > 10);
    db.check();
}

#[test]
fn replay_without_memory_leaves_the_drop_to_core() {
    let primary = start();
    let standby = Cluster::lazy().set("max_locks_per_transaction", 256).standby_of(&primary);
    let starved = starve_at(&standby, "replay_measured");
    create_and_drop(&mut primary.connect(), "t", 2);
    starved();
    primary.run(&create_schema_sql(100));
    primary.run("DROP SCHEMA many CASCADE");
    standby.catch_up(&primary);
    assert!(standby.stat("errors") > 0);
    standby.promote();
    standby.check_with(SHORT_OF_MEMORY);
}

#[test]
fn the_first_error_of_a_process_and_the_thousandth_are_caught_without_memory() {
    let db = start();
    db.run(
        "CREATE FUNCTION catch_error(bigint) RETURNS boolean
            AS 'lazy_drop', 'lazy_drop_catch_error_without_memory' LANGUAGE c",
    );
    for earlier in [0, 1000] {
        let mut session = db.connect();
        limit_memory(session.pid(), 8 * MB);
        assert!(session.holds(&format!("SELECT catch_error({earlier})")));
        // Had their copies left anything behind, one would sooner or later need another block.
        assert!(session.holds(
            "SELECT max(total_nblocks) = 1 FROM pg_backend_memory_contexts WHERE name = 'lazy_drop error'"
        ));
    }
    db.check();
}

#[test]
fn a_hand_over_without_memory_falls_back_where_an_error_would_be_fatal() {
    let db = start();
    let starve = "SELECT fail_allocations_after(0)";
    create(&mut db.connect(), "t", 2);
    db.connect().run_each(&["SET exit_on_error = on", &format!("DROP TABLE t; {starve}")]);
    // This one is rolled back as its connection ends.
    db.run(&format!("BEGIN; {}; {starve}", create_sql("t", 300)));
    db.wait_for("SELECT fallbacks_error = 2 FROM lazy_drop.stats");
    db.wait_for("SELECT count(*) = 1 FROM pg_stat_activity WHERE backend_type = 'client backend'");
    db.check_with(SHORT_OF_MEMORY);
}
