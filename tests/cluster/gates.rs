//! Statements that remove, move or copy directories while graves lie in them.

use harness::{Cluster, Session};

use crate::support::*;

/// A cluster with graves in every state in database `app`, in tablespace `space`.
fn start() -> (Cluster, Session) {
    let db = crawling(Cluster::lazy()).start();
    create_tablespace(&db, "space");
    db.run("CREATE DATABASE app");
    let mut session = db.connect_to("app");
    session.run("SET default_tablespace = space");
    fill_graveyard(&db, &mut session);
    session.run("ALTER TABLE survivor SET TABLESPACE pg_default");
    pause(&db);
    (db, session)
}

/// Cancels the statement while it waits for the worker, and then runs it to its end.
fn cancel_then_run(db: &Cluster, sql: &str) {
    let swept = db.stop_at("swept");
    let statement = db.connect().spawn(sql);
    swept.reached();
    wait_until_blocked(db, &statement, "Extension");
    db.run(&format!("SELECT pg_cancel_backend({})", statement.pid));
    let (result, mut session) = statement.finish_with_session();
    assert_eq!(result.unwrap_err().code, "57014");
    swept.release();

    // The gate is open again.
    let fallbacks = db.stat("fallbacks_gate");
    db.connect_to("app")
        .run("CREATE TABLE t (id int) TABLESPACE space; INSERT INTO t VALUES (1); DROP TABLE t");
    assert_eq!(db.stat("fallbacks_gate"), fallbacks);
    session.run(sql);
}

#[test]
fn drop_database() {
    let (db, session) = start();
    drop(session);
    cancel_then_run(&db, "DROP DATABASE app");
    db.check();
}

#[test]
fn drop_database_by_force_while_it_is_dropping_tables() {
    let (db, mut session) = start();
    session.run(&format!("BEGIN; {}", create_sql("cut_off", 300)));
    let mut other = db.connect_to("app");
    let swept = db.stop_at("swept");
    let statement = db.connect().spawn("DROP DATABASE app (FORCE)");
    swept.reached();
    let path = create_and_drop(&mut other, "behind_the_gate", 1);
    assert_eq!(db.bytes_of(&path), 0);
    swept.release();
    statement.finish().unwrap();
    assert_eq!(db.stat("fallbacks_gate"), 2);
    db.check();
}

#[test]
fn create_database_by_file_copy() {
    let (db, session) = start();
    drop(session);
    cancel_then_run(&db, "CREATE DATABASE copy TEMPLATE app STRATEGY 'FILE_COPY'");
    assert_survivor(&mut db.connect_to("copy"));
    db.check();
}

#[test]
fn create_database_by_wal_log_needs_no_drain() {
    let (db, session) = start();
    drop(session);
    let graves = db.stat("graves_waiting");
    db.run("CREATE DATABASE copy TEMPLATE app STRATEGY wal_log");
    assert_eq!(db.stat("graves_waiting"), graves);
    assert_survivor(&mut db.connect_to("copy"));

    let mut blocker = db.connect();
    blocker.run("BEGIN; LOCK pg_catalog.pg_shdepend");
    let statement = db.connect().spawn("CREATE DATABASE cancelled TEMPLATE app STRATEGY wal_log");
    wait_until_blocked(&db, &statement, "Lock");
    db.run(&format!("SELECT pg_cancel_backend({})", statement.pid));
    assert_eq!(statement.finish().unwrap_err().code, "57014");
    blocker.run("COMMIT");
    db.check();
}

#[test]
fn move_database_into_a_tablespace_where_it_has_graves() {
    let (db, session) = start();
    drop(session);
    cancel_then_run(&db, r#"ALTER DATABASE "app" SET TABLESPACE Space"#);
    assert_survivor(&mut db.connect_to("app"));
    db.check();
}

#[test]
fn drop_tablespace() {
    let (db, mut session) = start();
    session.run("REINDEX (TABLESPACE pg_default) TABLE survivor");
    cancel_then_run(&db, "DROP TABLESPACE space");
    assert_eq!(std::fs::read_dir(db.home().join("space")).unwrap().count(), 0);
    assert_survivor(&mut session);
    db.check();
}

#[test]
fn a_gate_opens_when_its_backend_is_terminated() {
    let (db, mut session) = start();
    let swept = db.stop_at("swept");
    let statement = db.connect().spawn("DROP DATABASE app");
    swept.reached();
    db.run(&format!("SELECT pg_terminate_backend({}, 100000)", statement.pid));
    swept.release();
    create_and_drop(&mut session, "t", 1);
    assert_eq!(db.stat("fallbacks_gate"), 0);
    db.check();
}

#[test]
fn a_user_whom_core_refuses_forces_no_drain() {
    let (db, session) = start();
    drop(session);
    db.connect().run_each(&[
        "CREATE ROLE stranger LOGIN",
        "CREATE ROLE owner LOGIN",
        "ALTER DATABASE app OWNER TO owner",
    ]);
    let graves = db.connect().run("SELECT * FROM lazy_drop.graveyard WHERE state <> 'shrinking'");
    for (user, sql, code) in [
        ("stranger", "DROP DATABASE app", "42501"),
        ("stranger", "DROP TABLESPACE space", "42501"),
        ("stranger", "ALTER DATABASE app SET TABLESPACE space", "42501"),
        ("stranger", "CREATE DATABASE copy TEMPLATE app STRATEGY file_copy", "42501"),
        ("owner", "ALTER DATABASE app SET TABLESPACE space", "42501"),
        ("postgres", "BEGIN; ALTER DATABASE app SET TABLESPACE space", "25001"),
        ("postgres", "DO $$ BEGIN ALTER DATABASE app SET TABLESPACE space; END $$", "25001"),
        ("postgres", "ALTER DATABASE app SET TABLESPACE missing", "42704"),
    ] {
        assert_eq!(db.try_connect("postgres", user).unwrap().error(sql).code, code, "{sql}");
    }
    assert_eq!(db.try_connect("app", "owner").unwrap().error("DROP DATABASE app").code, "55006");
    db.connect().run_each(&[
        "ALTER DATABASE app SET TABLESPACE pg_default",
        "ALTER DATABASE app IS_TEMPLATE true",
    ]);
    assert_eq!(db.connect().error("DROP DATABASE app").code, "42809");
    assert_eq!(
        db.connect().run("SELECT * FROM lazy_drop.graveyard WHERE state <> 'shrinking'"),
        graves
    );
    db.check();
}

#[test]
fn a_gate_gives_up_on_a_stopped_worker_and_lets_connections_in_again() {
    let (db, mut session) = start();
    db.connect().run_each(&["CREATE DATABASE model", "CREATE DATABASE unused"]);
    let frozen = Frozen::new(&db, "lazy_drop worker");
    let statements = [
        "DROP DATABASE app",
        "DROP DATABASE unused",
        "DROP TABLESPACE space",
        "CREATE DATABASE copy TEMPLATE model STRATEGY file_copy",
    ];
    for statement in statements.map(|sql| db.connect().spawn(sql)) {
        let error = statement.finish().unwrap_err();
        assert!(error.code == "55006" && error.message.starts_with("lazy_drop"), "{error:?}");
    }
    assert_survivor(&mut db.connect_to("app"));
    assert_survivor(&mut session);
    db.connect_to("unused");
    drop(frozen);
    db.check_with(harness::Tolerate::warnings(&["has stalled"]));
}
