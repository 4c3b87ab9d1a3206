//! Beside autovacuum, prepared transactions, a standby, and pg_partman.

use harness::Cluster;

use super::*;
use crate::support::{create_sql, pause, wait_for_grave};

#[test]
fn a_blocking_autovacuum_is_cancelled() {
    let db = (cluster().set("autovacuum", "on").set("autovacuum_naptime", 1))
        .set("deadlock_timeout", "300ms")
        .start();
    // At this pace it would take an hour.
    db.run(&format!(
        "{}; DELETE FROM t;
         ALTER TABLE t SET (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1)",
        create_sql("t", 10_000)
    ));
    db.wait_for("SELECT count(*) > 0 FROM pg_stat_progress_vacuum WHERE relid = 't'::regclass");
    db.connect().spawn("DROP TABLE t").finish().unwrap();
    assert!(db.log().contains("canceling autovacuum task"));
    assert!(retries(&db) > 0);
    db.check();
}

#[test]
fn a_prepared_transaction_blocks_like_any_other_also_after_a_restart() {
    let mut db = (cluster().set("max_prepared_transactions", 2).set("log_lock_waits", "on"))
        .set("deadlock_timeout", "100ms")
        .start();
    for restarts in [false, true] {
        db.run("CREATE TABLE t (id int)");
        let mut origin = holding(&db, "INSERT INTO t VALUES (1); PREPARE TRANSACTION 'p'");
        if restarts {
            db.restart(harness::Shutdown::Fast);
            origin = db.connect();
        }
        let named = || db.log().matches("The lock is held by a prepared transaction.").count();
        let drop = waiting(&db, db.connect(), "DROP TABLE t");
        harness::wait_until("the log names it", || named() > usize::from(restarts));
        origin.run_each(&["TABLE t", "COMMIT PREPARED 'p'"]);
        drop.finish().unwrap();
    }
    db.check();
}

#[test]
fn a_standby_holds_the_locks_of_the_winning_try_and_of_no_other() {
    let primary = cluster().start();
    let standby = Cluster::lazy().standby_of(&primary);
    primary.run("CREATE TABLE a (); CREATE TABLE b (); CREATE TABLE filler ()");
    let locked_on_standby = || {
        // A commit flushes the WAL before it.
        primary.run("INSERT INTO filler DEFAULT VALUES");
        standby.catch_up(&primary);
        standby.connect().run(
            "SELECT relation::regclass FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND relation IS NOT NULL
             AND relation::regclass::text IN ('a', 'b') ORDER BY 1",
        )
    };
    let mut early = holding(&primary, "TABLE b");
    let truncate = waiting(&primary, holding(&primary, ""), "TRUNCATE a, b");
    assert_eq!(locked_on_standby(), [""; 0]);

    // The next try gets one lock, and fails on the other.
    let mut late = holding(&primary, "TABLE b");
    let blocker = late.pid();
    early.run("COMMIT");
    primary.wait_for(&format!(
        "SELECT pg_blocking_pids(pid) = '{{{blocker}}}' AND wait_event = 'virtualxid'
         FROM pg_stat_activity WHERE pid = {}",
        truncate.pid
    ));
    assert_eq!(locked_on_standby(), [""; 0]);

    late.run("COMMIT");
    let (answer, mut session) = truncate.finish_with_session();
    answer.unwrap();
    assert_eq!(locked_on_standby(), ["a", "b"]);
    session.run("COMMIT");
    assert_eq!(locked_on_standby(), [""; 0]);
    primary.check();
}

#[test]
fn debian_pg_partman_keeps_no_one_waiting() {
    let db = cluster().start();
    pause(&db);
    db.run(
        "CREATE EXTENSION pg_partman;
         CREATE TABLE events (id int NOT NULL) PARTITION BY RANGE (id);
         SELECT create_parent('public.events', 'id', 'native', '10');
         INSERT INTO events SELECT generate_series(0, 45);
         SELECT run_maintenance();
         UPDATE part_config SET retention = '20', retention_keep_table = false",
    );
    let mut report = holding(&db, "SELECT count(*) FROM events");
    let maintenance = waiting(&db, db.connect(), "CALL run_maintenance_proc()");
    db.connect().spawn("INSERT INTO events VALUES (46)").finish().unwrap();
    assert!(!maintenance.is_finished());
    report.run("COMMIT");
    maintenance.finish().unwrap();
    wait_for_grave(&db, "events_p0", "waiting");
    wait_for_grave(&db, "events_p10", "waiting");
    assert_eq!(db.connect().run("SELECT min(id), count(*) FROM events"), ["20|27"]);

    // A night with nothing to drop, and with partitions to attach.
    db.run("UPDATE part_config SET retention = NULL; INSERT INTO events VALUES (75)");
    report.run("BEGIN; SELECT count(*) FROM events");
    let maintenance = waiting(&db, db.connect(), "CALL run_maintenance_proc()");
    db.connect().spawn("SELECT count(*) FROM events").finish().unwrap();
    assert!(!maintenance.is_finished());
    report.run("COMMIT");
    maintenance.finish().unwrap();
    db.run("TABLE events_p110");
    db.check();
}
