//! Drops that the worker does not get. Their tables are kept all the same, or the client is told.

use harness::{Restriction, Shutdown, Tolerate, wait_until};

use super::*;

/// Runs a statement whose commit record a whole checkpoint passes before the hand-over.
fn run_overdue(db: &Cluster, sql: &str) {
    db.drain();
    let measured = db.stop_at("measured");
    let statement = db.connect().spawn(sql);
    measured.reached();
    db.run("CHECKPOINT");
    measured.release();
    statement.finish().unwrap();
}

#[test]
fn a_sequence_in_use_or_a_checkpoint_costs_no_table() {
    let db = cluster().initdb_arg("--data-checksums").start();
    let (mut session, mut other) = (db.connect(), db.connect());
    create_rich(&mut session, "t");
    let rows = digest(&mut session, "t");
    session.run("CREATE SEQUENCE s");
    session.run("BEGIN; TRUNCATE t; ALTER SEQUENCE s RESTART 7");
    other.run("BEGIN");
    let next = other.spawn("SELECT nextval('s')");
    wait_until_blocked(&db, &next, "Lock");
    let (value, _other) = {
        session.run("COMMIT");
        next.finish_with_session()
    };
    assert_eq!((value.unwrap(), db.stat("fallbacks_in_use")), (vec!["7".into()], 1));
    let truncated = id_of(&mut session, "t");
    assert_restores(&mut session, truncated, &rows);

    // A checkpoint writes no page of an unlogged table, so the backend has to.
    session
        .run("CREATE UNLOGGED TABLE u AS SELECT n, md5(n::text) FROM generate_series(1, 30000) n");
    let unlogged_rows = digest(&mut session, "u");
    run_overdue(&db, "DROP TABLE u");
    assert_eq!(db.stat("fallbacks_overdue"), 1);
    let dropped = id_of(&mut session, "u");
    assert_restores(&mut session, dropped, &unlogged_rows);
    db.check();

    db.crash(worker(&db));
    assert_restores(&mut db.connect(), truncated, &rows);
    assert_restores(&mut db.connect(), dropped, &unlogged_rows);
}

#[test]
fn a_shutdown_while_a_backend_puts_a_table_aside_loses_none() {
    let mut db = cluster().start();
    create_rich(&mut db.connect(), "t");
    let rows = digest(&mut db.connect(), "t");
    db.drain();
    let (measured, put_aside) = (db.stop_at("measured"), db.stop_at("undo_put_aside"));
    let _drop = db.connect().spawn("DROP TABLE t");
    measured.reached();
    db.run("CHECKPOINT");
    measured.release();
    put_aside.reached();
    let worker_waits = db.stop_at("undo_awaits_backend");
    db.request_stop(Shutdown::Fast);
    worker_waits.reached();
    drop((worker_waits, put_aside));
    db.wait_until_stopped();
    db.start();
    let id = id_of(&mut db.connect(), "t");
    assert_restores(&mut db.connect(), id, &rows);
    db.check();
}

/// They are more than the worker can be told of one by one, and have no segments to show in the folder.
#[test]
fn the_worker_catches_up_with_a_thousand_tables_that_a_backend_has_put_aside_or_purged() {
    let db = cluster().start();
    db.run(
        "CREATE SCHEMA s;
         DO $$ BEGIN FOR n IN 1..1100 LOOP EXECUTE format('CREATE TABLE s.t%s ()', n); END LOOP; END $$",
    );
    let frozen = Frozen::new(&db, "lazy_drop worker");
    run_overdue(&db, "DROP SCHEMA s CASCADE");
    drop(frozen);
    wait_until_published(&db);
    assert_eq!(kept_files(&db).len(), 1100);

    let frozen = Frozen::new(&db, "lazy_drop worker");
    db.run("SELECT lazy_drop.purge(id) FROM lazy_drop.kept");
    drop(frozen);
    wait_for_an_expiry(&db);
    wait_until("the folder is empty", || kept_files(&db).is_empty());
    assert_eq!(db.stat("kept_tables_lost"), 0);
    db.check();
}

#[test]
fn the_client_is_warned_where_files_cannot_be_linked() {
    let db = cluster().restrict(Restriction::NoHardLinks).start();
    let said = said_to_client(&db, &["CREATE TABLE t AS SELECT 1", "DROP TABLE t"]);
    assert!(
        said.contains("does not keep table public.t because its files cannot be linked"),
        "{said}"
    );
    assert!(kept_files(&db).is_empty());
    db.check_with(Tolerate::warnings(&["does not keep"]));
}

#[test]
fn a_permanent_table_that_goes_with_a_temporary_object_is_kept_or_warned_of() {
    let db = cluster().start();
    let said = said_to_client(
        &db,
        &[
            "CREATE TYPE pg_temp.pair AS (a int, b int); CREATE TABLE typed OF pg_temp.pair",
            "INSERT INTO typed VALUES (1, 2)",
            "DISCARD TEMP",
        ],
    );
    assert_eq!((said, kept_names(&db)), (String::new(), vec!["typed".into()]));
    let mut session = db.connect();
    let id = id_of(&mut session, "typed");
    assert_eq!(session.run(&format!("{}; TABLE restored", restore_sql(id))), ["1", "1|2"]);
    db.check();
}
