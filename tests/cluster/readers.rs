//! Storage that can still be read when it is dropped: by a cursor or a suspended function that
//! outlives a savepoint, or through a pin that no lock covers.

use harness::{Cluster, Session, Tolerate};

use crate::support::*;

const OBJECTS: &str = "
    CREATE SEQUENCE s;
    CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY, pad text);
    INSERT INTO t (pad) SELECT repeat('x', 500) FROM generate_series(1, 1000);
    CREATE INDEX t_id ON t (id);
    CREATE MATERIALIZED VIEW m AS SELECT id, repeat('x', 500) AS pad FROM generate_series(1, 1000) id;
    SET check_function_bodies = off;
    CREATE FUNCTION of_t() RETURNS SETOF int LANGUAGE sql AS 'SELECT id FROM t';
    CREATE FUNCTION of_m() RETURNS SETOF int LANGUAGE sql AS 'SELECT id FROM m';
    CREATE FUNCTION of_new() RETURNS SETOF int LANGUAGE sql AS 'SELECT id FROM new';
    CREATE FUNCTION by_index() RETURNS SETOF int LANGUAGE sql
        AS 'SELECT id FROM t ORDER BY id';
    CREATE FUNCTION of_s() RETURNS SETOF bigint LANGUAGE sql AS 'SELECT last_value FROM s'";

/// A cursor's query, and a change that gives what it reads new storage. A function in the select
/// list opens its table at the first FETCH, and is suspended between rows.
const CASES: &[(&str, &str)] = &[
    ("SELECT last_value FROM s", "ALTER SEQUENCE s RESTART"),
    ("SELECT last_value FROM s", "ALTER SEQUENCE s RESTART; ALTER SEQUENCE s CYCLE"),
    ("SELECT last_value FROM t_id_seq", "ALTER TABLE t ALTER id RESTART"),
    ("SELECT last_value FROM t_id_seq", "TRUNCATE t RESTART IDENTITY"),
    ("SELECT of_s()", "ALTER SEQUENCE s RESTART"),
    ("SELECT of_t()", "CLUSTER t USING t_id"),
    ("SELECT of_t()", "TRUNCATE t; INSERT INTO t (pad) SELECT pad FROM m"),
    ("SELECT of_t()", "ALTER TABLE t SET TABLESPACE space"),
    ("SELECT of_t()", "ALTER TABLE t ALTER pad TYPE text USING pad || pad"),
    ("SELECT of_m()", "REFRESH MATERIALIZED VIEW m"),
    ("SELECT by_index()", "REINDEX INDEX t_id"),
];

fn start() -> [Cluster; 2] {
    [false, true].map(|lazy| {
        let db = Cluster::builder(lazy).set("enable_sort", "off").start();
        create_tablespace(&db, "space");
        db.run(OBJECTS);
        db
    })
}

/// Stock fails the rollback in that one connection, and checkpoints go on.
fn roll_back_under_a_cursor(script: impl Fn(&str) -> [String; 2]) {
    let [stock, lazy] = start();
    for (query, change) in CASES {
        println!("{query}; {change}");
        let mut pair = Pair::connect(&stock, &lazy);
        let [prelude, rollback] = script(change);
        pair.run(&format!("BEGIN; DECLARE c CURSOR FOR {query}; {prelude}"));
        let error = pair.send(&rollback).expect_err("the cursor has no pin");
        assert_eq!(error.message, "buffer is pinned in InvalidateBuffer");
        lazy.connect().spawn("CHECKPOINT").finish().unwrap();
        pair.run("ROLLBACK");
        pair.run("SELECT last_value FROM s; SELECT sum(id) FROM t; SELECT sum(id) FROM m");
    }
    assert!(lazy.stat("fallbacks_in_use") >= CASES.len() as i64);
    check_beside(&stock, &lazy, PINNED_ROLLBACK);
}

#[test]
fn a_cursor_that_outlives_a_savepoint() {
    roll_back_under_a_cursor(|change| {
        [format!("SAVEPOINT a; {change}; FETCH c"), "ROLLBACK TO a".to_owned()]
    });
}

#[test]
fn a_cursor_that_outlives_a_savepoint_around_a_released_one() {
    roll_back_under_a_cursor(|change| {
        let inner = format!("SAVEPOINT b; {change}; RELEASE b; SAVEPOINT d; FETCH c; RELEASE d");
        [format!("SAVEPOINT a; {inner}"), "ROLLBACK TO a".to_owned()]
    });
}

#[test]
fn a_cursor_that_outlives_an_exception_block() {
    roll_back_under_a_cursor(|change| {
        let body = format!("{change}; MOVE c; RAISE 'undo'; EXCEPTION WHEN raise_exception THEN");
        [String::new(), format!("DO $$ DECLARE c refcursor = 'c'; BEGIN {body} END $$")]
    });
}

/// Core cannot rebuild the cache entry of an open relation while it aborts, so the entry still names
/// the storage that was rolled back. Only a sequence can get new storage while it is open.
#[test]
fn a_cursor_that_first_runs_after_the_rollback() {
    let [stock, lazy] = start();
    pause(&lazy);
    for (query, change) in CASES {
        println!("{query}; {change}");
        let mut pair = Pair::connect(&stock, &lazy);
        pair.run(&format!("BEGIN; DECLARE c CURSOR FOR {query}; SAVEPOINT a; {change}"));
        pair.run("ROLLBACK TO a");
        pair.run("FETCH c");
        lazy.connect().spawn("CHECKPOINT").finish().unwrap();
        pair.run("ROLLBACK");
    }
    lazy.check();
}

#[test]
fn a_cursor_on_a_table_that_the_savepoint_made() {
    let [stock, lazy] = start();
    let mut pair = Pair::connect(&stock, &lazy);
    pair.run("BEGIN; DECLARE c CURSOR FOR SELECT of_new()");
    pair.run("SAVEPOINT a; CREATE TABLE new AS TABLE t; FETCH c");
    pair.send("ROLLBACK TO a").unwrap_err();
    lazy.connect().spawn("CHECKPOINT").finish().unwrap();
    pair.run("ROLLBACK");
    check_beside(&stock, &lazy, PINNED_ROLLBACK);
}

/// From PostgreSQL 17 on, the scan's read stream goes on loading the storage that it began with.
/// Behind the sweep, those buffers would outlive their file.
#[test]
fn a_cursor_loads_no_buffer_behind_the_sweep() {
    let db = (Cluster::lazy().set("shared_buffers", "128MB"))
        .set("lazy_drop.batch_size", 256)
        .set("lazy_drop.batch_pause", 0)
        .start();
    db.run(OBJECTS);
    let mut session = db.connect();
    // The pool now hands out its buffers from the last to the first.
    create_and_drop(&mut session, "filler", 40);
    db.drain();
    session.run(
        "BEGIN; DECLARE c CURSOR FOR SELECT of_t(); SAVEPOINT a;
         INSERT INTO t (pad) SELECT pad FROM m, generate_series(1, 30);
         CLUSTER t USING t_id; MOVE 5000 IN c",
    );
    let path = path_of(&mut session, "t");
    let mut batch = db.stop_at("batch_done");
    // Core refuses to roll back under the pin. If the storage is taken for a grave instead, the
    // cursor reads on between the batches.
    if session.try_run("ROLLBACK TO a").is_ok() && db.stat("graves_waiting") > 0 {
        for _ in 0..4 {
            batch.reached();
            session.run("MOVE 4000 IN c");
            batch = batch.again();
        }
    }
    batch.disarm();
    session.run("ROLLBACK");
    db.drain();
    assert!(db.bytes_of(&path) > 0 || buffers(&db, &path) == 0, "buffers outlive their file");
    let orphans = Vec::from_iter(db.orphans());
    db.check_with(Tolerate { empty_files: true, orphans: &orphans, warnings: PINNED_ROLLBACK });
}

#[test]
fn a_rollback_that_nothing_can_read_stays_lazy() {
    let db = Cluster::lazy().start();
    db.run(OBJECTS);
    db.drain();
    pause(&db);
    let block = "BEGIN CREATE TABLE new AS SELECT 1; PERFORM FROM new; RAISE 'undo';
                 EXCEPTION WHEN raise_exception THEN END";
    let savepoint = "SAVEPOINT a; CREATE TABLE new AS SELECT 1 AS id";
    db.run(&format!("CREATE FUNCTION undo() RETURNS void LANGUAGE plpgsql AS $$ {block} $$"));
    for sql in [
        &format!("DO $$ {block} $$"),
        "SELECT undo()",
        "SELECT undo() FROM s",
        "DO $$ DECLARE n int; BEGIN FOR n IN SELECT 1 LOOP PERFORM undo(); END LOOP; END $$",
        &format!("BEGIN; {savepoint}; DECLARE c CURSOR FOR TABLE new; FETCH c; ROLLBACK TO a; END"),
        "BEGIN; DECLARE c CURSOR FOR SELECT of_new(); CREATE TABLE new AS SELECT 1 AS id; FETCH c;
         ROLLBACK",
        "BEGIN; DECLARE c CURSOR WITH HOLD FOR TABLE s; ALTER SEQUENCE s RESTART; FETCH c; COMMIT",
    ] {
        db.run(sql);
        assert_eq!((db.stat("graves_waiting"), db.stat("fallbacks")), (1, 0), "{sql}");
        db.drain();
    }
    db.check();
}

/// Drops two tables together, with a pin on one of them. Returns the pin's holder and that path.
fn drop_under_a_stray_pin(db: &Cluster) -> (Session, String) {
    let library = library("stray_pin");
    let mut holder = db.connect();
    holder.run(&format!(
        "CREATE FUNCTION pin(regclass) RETURNS void LANGUAGE c AS '{}'",
        library.path().display()
    ));
    let path = create(&mut holder, "pinned", 2);
    create(&mut holder, "other", 2);
    holder.run("BEGIN; SELECT pin('pinned')");
    db.run("DROP TABLE pinned, other");
    db.wait_for("SELECT array_agg(relation) = '{pinned}' FROM lazy_drop.graveyard");
    (holder, path)
}

#[test]
fn the_worker_passes_over_a_pinned_grave_and_comes_back_to_it() {
    let db = Cluster::lazy().start();
    let (mut holder, path) = drop_under_a_stray_pin(&db);
    create_and_drop(&mut db.connect(), "later", 2);
    db.wait_for("SELECT graves_reaped = 2 FROM lazy_drop.stats");
    assert!(db.bytes_of(&path) >= 2 * MB && buffers(&db, &path) > 0);

    let checkpoint = begin_checkpoint(&db);
    assert_checkpoint_is_held(&db, &checkpoint);
    holder.run("ROLLBACK");
    checkpoint.finish().unwrap();
    assert_eq!((db.bytes_of(&path), db.stat("fallbacks")), (0, 0));
    db.check_with(Tolerate::warnings(&["pinned"]));
}

#[test]
fn a_pinned_grave_holds_a_checkpoint_no_longer_than_the_bound() {
    let db = Cluster::lazy().set("lazy_drop.max_checkpoint_wait", "100ms").start();
    let (mut holder, path) = drop_under_a_stray_pin(&db);
    let checkpoint = begin_checkpoint(&db);
    db.wait_for("SELECT checkpoints_released > 0 FROM lazy_drop.stats");
    checkpoint.finish().unwrap();
    assert!(db.bytes_of(&path) >= 2 * MB);
    holder.run("ROLLBACK");
    db.check_with(Tolerate { warnings: &["pinned", "let a checkpoint pass"], ..Tolerate::CRASH });
}
