//! When a statement waits in the lock queue in spite of the setting, when it need not, and what the
//! log says of it.

use harness::{Background, Cluster, wait_until};

use super::{cluster, holding, retries, wait_for_retries, wait_until_queued, waiting};

fn logging_cluster() -> harness::Builder {
    cluster().set("log_lock_waits", "on").set("deadlock_timeout", "100ms")
}

fn wait_until_waiting_for(db: &Cluster, statement: &Background, lock_type: &str) {
    db.wait_for(&format!(
        "SELECT count(*) > 0 FROM pg_locks
         WHERE pid = {} AND locktype = '{lock_type}' AND NOT granted",
        statement.pid
    ));
}

/// The index build waits for the statement's snapshot, the ALTER for the index build, and the
/// statement for the ALTER, which holds nothing. Core's deadlock check lets the statement go first.
#[test]
fn a_cycle_through_a_waiter_is_left_to_core_to_untie() {
    let db = logging_cluster().start();
    db.run(
        "CREATE TABLE customers (id int PRIMARY KEY) PARTITION BY LIST (id);
         CREATE TABLE leaving PARTITION OF customers FOR VALUES IN (1);
         CREATE TABLE orders (id int, customer int REFERENCES customers) PARTITION BY LIST (id);
         CREATE TABLE orders_1 PARTITION OF orders DEFAULT",
    );
    for sql in [
        "ALTER TABLE customers DETACH PARTITION leaving",
        "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1;
         LOCK customers, orders_1 IN ROW EXCLUSIVE MODE; COMMIT",
    ] {
        let mut report = holding(&db, "LOCK customers IN SHARE MODE");
        let statement = waiting(&db, db.connect(), sql);
        let build = db.connect().spawn("CREATE INDEX CONCURRENTLY ON orders_1 (id)");
        wait_until_waiting_for(&db, &build, "virtualxid");
        let alter = db
            .connect()
            .spawn("SET lazy_drop.max_lock_stall = 0; ALTER TABLE orders_1 ALTER id SET DEFAULT 1");
        wait_until_queued(&db, &alter, "orders_1");
        // Their own checks for a deadlock, which come once, must not be what unties it.
        db.wait_for_log(&format!("process {} still waiting", alter.pid));
        report.run("COMMIT");
        for one in [statement, build, alter] {
            one.finish().unwrap();
        }
    }
    db.check();
}

#[test]
fn a_new_logical_slot_is_no_reason_to_join_the_queue() {
    let db = logging_cluster().set("wal_level", "logical").start();
    db.run("CREATE TABLE t (); CREATE TABLE written ()");
    for earlier in ["", "INSERT INTO written DEFAULT VALUES"] {
        let mut report = holding(&db, "TABLE t");
        let truncate = waiting(&db, holding(&db, earlier), "TRUNCATE t; COMMIT");
        let slot =
            db.connect().spawn("SELECT pg_create_logical_replication_slot('s', 'pgoutput', true)");
        wait_until_waiting_for(&db, &slot, "transactionid");
        wait_for_retries(&db, 3);
        db.connect().spawn("TABLE t").finish().unwrap();
        report.run("COMMIT");
        truncate.finish().unwrap();
        slot.finish().unwrap();
        db.wait_for("SELECT count(*) = 0 FROM pg_replication_slots");
    }
    assert!(!db.log().contains("joins the lock queue"));
    db.check();
}

#[test]
fn a_transaction_that_has_written_to_the_table_lets_no_writer_overtake() {
    let db = logging_cluster().start();
    db.run("CREATE TABLE t (id int); CREATE TABLE u ()");
    for (earlier, sql, busy) in [
        ("UPDATE t SET id = 2", "TRUNCATE t", "t"),
        ("UPDATE t SET id = 2", "ALTER TABLE t ADD added int", "t"),
        ("CREATE INDEX ON t (id)", "ALTER TABLE t DROP added", "t"),
        ("UPDATE t SET id = 2", "TRUNCATE t, u", "u"),
    ] {
        db.run("INSERT INTO t VALUES (1)");
        let mut report = holding(&db, &format!("TABLE {busy}"));
        let job = holding(&db, earlier).spawn(&format!("{sql}; COMMIT"));
        wait_until_queued(&db, &job, busy);
        let client = db.connect().spawn("BEGIN; TABLE t; UPDATE t SET id = 3; COMMIT");
        wait_until_queued(&db, &client, "t");
        db.wait_for_log(&format!("process {} waits in the lock queue", job.pid));
        report.run("COMMIT");
        job.finish().unwrap();
        client.finish().unwrap();
    }
    assert_eq!(db.log().matches("already holds a weaker lock").count(), 4);
    assert_eq!(retries(&db), 0);
    db.check();
}

#[test]
fn the_log_says_why_a_statement_waits_as_stock() {
    let db = logging_cluster().start();
    db.run(
        "CREATE TABLE t (id int); CREATE INDEX i ON t (id); CREATE TABLE fires (); CREATE TABLE granted ();
         CREATE FUNCTION empty() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN TRUNCATE t; RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER empty AFTER INSERT ON fires INITIALLY DEFERRED
             FOR EACH ROW EXECUTE FUNCTION empty();
         CREATE FUNCTION nothing() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';
         CREATE EVENT TRIGGER nothing ON ddl_command_start WHEN TAG IN ('ALTER INDEX')
             EXECUTE FUNCTION nothing()",
    );
    for (blocker, sql, reason) in [
        ("LOCK t", "REINDEX INDEX CONCURRENTLY i", "does not cover CONCURRENTLY"),
        ("TABLE t", "VACUUM FULL t", "does not cover the statement or function"),
        ("TABLE t", "BEGIN; INSERT INTO fires DEFAULT VALUES; COMMIT", "is being committed"),
        ("REINDEX INDEX i", "ALTER INDEX i RENAME TO j", "event trigger"),
        ("GRANT SELECT ON granted TO PUBLIC", "DROP TABLE granted", "such as a GRANT"),
        ("ALTER INDEX j RENAME TO i", "CLUSTER t USING j", "only after it has begun"),
    ] {
        // From 18 on a GRANT locks the table, and is waited for like any query.
        if blocker.starts_with("GRANT") && db.major() >= 18 {
            continue;
        }
        let mut report = holding(&db, blocker);
        let statement = db.connect().spawn(sql);
        let line = format!("lazy_drop: process {} waits in the lock queue", statement.pid);
        wait_until(&format!("the log says why {sql} waits"), || {
            let log = db.log();
            let detail = log.split_once(&line).and_then(|(_, rest)| rest.lines().nth(1));
            detail.is_some_and(|detail| detail.contains(reason))
        });
        report.run("ROLLBACK");
        statement.finish().unwrap();
    }

    // A query that waits is not the setting's concern.
    let mut report = holding(&db, "LOCK t");
    let reader = db.connect().spawn("TABLE t");
    db.wait_for_log(&format!("process {} still waiting", reader.pid));
    assert!(!db.log().contains(&format!("lazy_drop: process {} ", reader.pid)));
    report.run("COMMIT");
    reader.finish().unwrap();
    db.check();
}

#[test]
fn the_log_says_that_a_subscribers_truncate_waits_as_stock() {
    let publisher = Cluster::lazy().set("wal_level", "logical").start();
    let subscriber = logging_cluster().start();
    publisher.run("CREATE TABLE t (); CREATE PUBLICATION p FOR TABLE t");
    subscriber.connect().run_each(&[
        "CREATE TABLE t ()",
        &format!(
            "CREATE SUBSCRIPTION s CONNECTION '{}' PUBLICATION p WITH (copy_data = off)",
            publisher.conninfo()
        ),
    ]);
    let mut report = holding(&subscriber, "TABLE t");
    publisher.run("TRUNCATE t");
    subscriber.wait_for_log("does not cover the changes that a subscription applies");
    report.run("COMMIT");
    subscriber.run("DROP SUBSCRIPTION s");
    subscriber.check();
}

#[test]
fn a_deadlock_is_logged_with_its_queries() {
    let db = logging_cluster().start();
    db.run("CREATE TABLE t (); CREATE TABLE mine ()");
    let report = holding(&db, "SET deadlock_timeout = '1h'; TABLE t");
    let drop = waiting(&db, holding(&db, "SET lock_timeout = '1h'; LOCK mine"), "DROP TABLE t");
    let report = report.spawn("TABLE mine");
    let queries = [(drop.pid, "DROP TABLE t"), (report.pid, "TABLE mine")];
    assert_eq!(drop.finish().unwrap_err().code, "40P01");
    report.finish().unwrap();
    for (pid, query) in queries {
        assert!(db.log().contains(&format!("Process {pid}: {query}")), "{query}");
    }
    db.check();
}
