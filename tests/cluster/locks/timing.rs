//! No lock is taken sooner than core would take it. Each statement is stopped in its first scan,
//! where it must hold the same locks with the setting as without.

use harness::Cluster;

use super::{cluster, holding, waiting};

/// `gate` waits for an advisory lock, and a query on `orders` for the lock on its index.
const SHAPES: &str = "
    CREATE FUNCTION gate(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN $1; END';
    CREATE TABLE kinds (id int PRIMARY KEY);
    CREATE TABLE customers (id int PRIMARY KEY, kind int REFERENCES kinds) PARTITION BY LIST (id);
    CREATE INDEX ON customers (gate(id));
    CREATE TABLE leaving PARTITION OF customers FOR VALUES IN (1);
    CREATE TABLE joining (id int NOT NULL, kind int);
    CREATE TABLE orders (customer int REFERENCES customers);
    CREATE INDEX orders_index ON orders (customer);
    CREATE TABLE invoices (customer int REFERENCES customers);
    CREATE TABLE events (id int, kind int REFERENCES kinds) PARTITION BY LIST (gate(id));
    CREATE TABLE events_rest PARTITION OF events DEFAULT;
    CREATE TABLE plain (id int);
    INSERT INTO joining VALUES (2);
    INSERT INTO events VALUES (0);
    INSERT INTO plain VALUES (NULL), (1);
    INSERT INTO kinds VALUES (1);
    CREATE INDEX gated ON plain (gate(id));
    CREATE MATERIALIZED VIEW stored AS SELECT gate(id) FROM joining;
    CREATE UNIQUE INDEX ON stored (gate)";

const STATEMENTS: &[&str] = &[
    "ALTER TABLE customers DETACH PARTITION leaving",
    "ALTER TABLE customers ATTACH PARTITION joining FOR VALUES IN (2)",
    "ALTER TABLE events ATTACH PARTITION joining FOR VALUES IN (2)",
    "CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1)",
    "ALTER TABLE plain ADD FOREIGN KEY (id) REFERENCES kinds, ADD EXCLUDE (gate(id) WITH =)",
    "ALTER TABLE plain ADD FOREIGN KEY (id) REFERENCES kinds, ADD CHECK (gate(id) > 0)",
    "ALTER TABLE plain ALTER id TYPE int USING gate(id)",
    "REFRESH MATERIALIZED VIEW stored",
    "REFRESH MATERIALIZED VIEW CONCURRENTLY stored",
    "REINDEX INDEX gated",
    "CLUSTER plain USING gated",
];

fn locks_in_first_scan(db: &Cluster, stall: u32, sql: &str) -> Vec<String> {
    let mut gate = holding(
        db,
        "SELECT pg_advisory_xact_lock(1); ALTER INDEX orders_index SET TABLESPACE pg_default",
    );
    let statement = holding(db, &format!("SET lazy_drop.max_lock_stall = {stall}")).spawn(sql);
    let of_statement = format!("FROM pg_locks WHERE pid = {}", statement.pid);
    let mut observer = db.connect();
    observer.wait_for(&format!(
        "SELECT count(*) > 0 {of_statement} AND NOT granted
         AND (locktype = 'advisory' OR relation = 'orders_index'::regclass)"
    ));
    let locks = observer.run(&format!(
        "SELECT relation::regclass::text, mode {of_statement}
         AND relation IN (SELECT oid FROM pg_class WHERE oid >= 16384) ORDER BY 1, 2"
    ));
    gate.run("ROLLBACK");
    let (answer, mut session) = statement.finish_with_session();
    answer.expect(sql);
    session.run("ROLLBACK");
    locks
}

#[test]
fn a_new_key_locks_the_partitions_as_in_stock_and_waits_for_their_writers_outside_the_queue() {
    let db = cluster().start();
    db.run(
        "CREATE TABLE t (id int NOT NULL) PARTITION BY LIST (id);
         CREATE TABLE part PARTITION OF t DEFAULT",
    );
    for key in ["UNIQUE", "PRIMARY KEY"] {
        let modes = |stall: u32| {
            let sql =
                format!("SET lazy_drop.max_lock_stall = {stall}; ALTER TABLE t ADD {key} (id)");
            let mut session = holding(&db, &sql);
            let modes = session
                .run("SELECT mode FROM pg_locks WHERE relation = 'part'::regclass ORDER BY 1");
            session.run("ROLLBACK");
            modes
        };
        assert_eq!(modes(50), modes(0), "{key}");
    }
    let mut writer = holding(&db, "INSERT INTO part VALUES (1)");
    let alter = waiting(&db, db.connect(), "ALTER TABLE t ADD UNIQUE (id)");
    db.connect().spawn("INSERT INTO t VALUES (2)").finish().unwrap();
    writer.run("COMMIT");
    alter.finish().unwrap();
    db.check();
}

#[test]
fn attaching_a_table_that_has_the_foreign_key_lets_readers_of_the_referenced_table_pass() {
    let db = cluster().start();
    db.run(
        "CREATE TABLE kinds (id int PRIMARY KEY);
         CREATE TABLE t (kind int REFERENCES kinds) PARTITION BY LIST (kind);
         CREATE TABLE part (kind int REFERENCES kinds)",
    );
    let mut report = holding(&db, "TABLE kinds");
    let attach = waiting(&db, db.connect(), "ALTER TABLE t ATTACH PARTITION part DEFAULT");
    db.connect().spawn("TABLE kinds").finish().unwrap();
    report.run("COMMIT");
    attach.finish().unwrap();
    db.check();
}

#[test]
fn in_its_first_scan_a_statement_holds_only_what_it_holds_in_stock() {
    let db = cluster().start();
    db.run(SHAPES);
    for sql in STATEMENTS {
        assert_eq!(locks_in_first_scan(&db, 50, sql), locks_in_first_scan(&db, 0, sql), "{sql}");
    }

    // A report that would stop it after the scan is waited for before it.
    let mut report = holding(&db, "TABLE invoices");
    let detach = waiting(&db, db.connect(), STATEMENTS[0]);
    db.connect().spawn("TABLE customers; TABLE invoices").finish().unwrap();
    report.run("COMMIT");
    detach.finish().unwrap();
    db.check();
}
