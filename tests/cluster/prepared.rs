//! `lazy_drop.defer_prepared`.

use harness::{Builder, Cluster, Session, Shutdown, Tolerate};

use crate::support::*;

const LOST: &str = "will not free what prepared transaction";

fn cluster() -> Builder {
    Cluster::lazy().set("max_prepared_transactions", 4).set("lazy_drop.defer_prepared", "on")
}

fn start(builder: Builder) -> Cluster {
    let db = builder.start();
    db.run(&create_sql("survivor", 100));
    pause(&db);
    db
}

/// Returns the table's path.
fn prepare_drop(session: &mut Session, table: &str, name: &str) -> String {
    let path = create(session, table, 2);
    session.run(&format!("BEGIN; DROP TABLE {table}; PREPARE TRANSACTION '{name}'"));
    path
}

#[test]
fn another_connection_commits_and_a_standby_without_the_library_follows() {
    let db = start(cluster());
    let standby = Cluster::stock().set("max_prepared_transactions", 4).standby_of(&db);
    let path = prepare_drop(&mut db.connect(), "t", "p");
    let xid: u32 = db.value("SELECT transaction FROM pg_prepared_xacts");
    db.run("BEGIN; TRUNCATE survivor; PREPARE TRANSACTION 'undecided'");
    db.connect().run_each(&["SET lazy_drop.defer_prepared = off", "COMMIT PREPARED 'p'"]);
    let graves = "SELECT relation, cause, xid, state FROM lazy_drop.graveyard";
    assert_eq!(db.connect().run(graves), [format!("t|DROP TABLE|{xid}|waiting")]);
    assert!(db.bytes_of(&path) >= 2 * MB && db.stat("fallbacks") == 0);

    // Its name now means a transaction that commits.
    db.run("ROLLBACK PREPARED 'undecided'");
    prepare_drop(&mut db.connect(), "u", "undecided");
    db.run("COMMIT PREPARED 'undecided'");
    assert_eq!(db.stat("graves_waiting"), 2);
    standby.catch_up(&db);
    standby.promote();
    for db in [db, standby] {
        assert_survivor(&mut db.connect());
        db.check();
    }
}

#[test]
fn a_prepare_that_fails_and_another_database_s_commit_delete_nothing() {
    let mut db = start(cluster());
    db.run("CREATE DATABASE other");
    let mut session = db.connect();
    session.run("BEGIN; PREPARE TRANSACTION 'taken'");
    session.error("BEGIN; DROP TABLE survivor; PREPARE TRANSACTION 'taken'");
    let mut other = db.connect_to("other");
    prepare_drop(&mut other, "t", "theirs");
    // Theirs has committed, and its deletes are there for the taking.
    let committed = db.stop_at("prepared_committed");
    let commit = other.spawn("COMMIT PREPARED 'theirs'");
    committed.reached();
    session.run("COMMIT PREPARED 'taken'");
    assert_eq!(db.stat("graves_waiting"), 0);
    committed.release();
    commit.finish().unwrap();
    assert_eq!(db.stat("graves_waiting"), 1);
    db.restart(Shutdown::Fast);
    assert_survivor(&mut db.connect());
    db.check();
}

#[test]
fn it_waits_for_a_synchronous_standby_only_once() {
    let db = start(cluster());
    let mut session = db.connect();
    prepare_drop(&mut session, "t", "p");
    let committed = db.stop_at("prepared_committed");
    db.reload("synchronous_standby_names", "absent");
    session.run("SET synchronous_commit = on");
    let commit = session.spawn("COMMIT PREPARED 'p'");
    wait_until_blocked(&db, &commit, "IPC");
    db.run(&format!("SELECT pg_cancel_backend({})", commit.pid));
    committed.reached();
    committed.release();
    let (answer, mut session) = commit.finish_with_session();
    answer.unwrap();
    assert_eq!(
        session.run("SHOW synchronous_commit; SELECT relation FROM lazy_drop.graveyard"),
        ["on", "t"]
    );
    db.reload("synchronous_standby_names", "");
    db.check_with(Tolerate::warnings(&["canceling wait for synchronous replication"]));
}

#[test]
fn what_is_left_to_core_is_counted() {
    let minimal = cluster().set("wal_level", "minimal").set("max_wal_senders", 0);
    let off = cluster().set("lazy_drop.defer_prepared", "off");
    let no_room = cluster().set("lazy_drop.max_graves", 4);
    for (builder, more) in [
        (minimal, ""),
        (off, ""),
        (no_room, "DROP SEQUENCE s"),
        (cluster(), "ALTER SEQUENCE s RESTART"),
    ] {
        let db = start(builder);
        let mut session = db.connect();
        session.run("CREATE SEQUENCE s");
        let path = create(&mut session, "t", 1);
        session.run_each(&[
            &format!("BEGIN; DROP TABLE t; {more}; PREPARE TRANSACTION 'p'"),
            "COMMIT PREPARED 'p'",
        ]);
        assert_eq!(
            (db.bytes_of(&path), db.stat("fallbacks_prepared"), db.stat("graves_waiting")),
            (0, 1, 0)
        );
        db.check();
    }
}

#[test]
fn an_error_does_not_fail_the_commit_and_the_next_one_makes_up_for_it() {
    let db = start(cluster());
    let mut session = db.connect();
    for point in ["prepared_committed", "prepared_claimed"] {
        let path = prepare_drop(&mut session, "t", "p");
        let _fault = db.fail_at(point);
        session.run_each(&[
            "COMMIT PREPARED 'p'",
            "BEGIN; PREPARE TRANSACTION 'q'",
            "COMMIT PREPARED 'q'",
        ]);
        db.drain();
        assert_eq!(db.bytes_of(&path), 0);
    }
    db.check_with(Tolerate::warnings(&["injected fault"]));
}

/// The files that `orphans()` lists must be exactly these.
#[track_caller]
fn check_with_orphans(db: &Cluster, orphans: &[String]) {
    assert_survivor(&mut db.connect());
    db.drain();
    // An orphan is not listed while the checkpoint after a promotion is writing its buffers.
    db.run("CHECKPOINT");
    assert_eq!(db.connect().run("SELECT path FROM lazy_drop.orphans()"), orphans);
    db.check_with(Tolerate { orphans, warnings: &[LOST], empty_files: true });
}

#[test]
fn a_restart_after_prepare_loses_no_data_and_names_the_orphans() {
    for shutdown in [Shutdown::Fast, Shutdown::Immediate] {
        let mut db = start(cluster());
        let path = prepare_drop(&mut db.connect(), "t", "p");
        db.run("BEGIN; DROP TABLE survivor; PREPARE TRANSACTION 'q'");
        db.restart(shutdown);
        assert!(db.log().split_once(LOST).unwrap().1.contains(&path));
        db.connect().run_each(&["COMMIT PREPARED 'p'", "ROLLBACK PREPARED 'q'"]);
        check_with_orphans(&db, &[path]);
    }
}

#[test]
fn a_crash_or_a_failover_at_each_step() {
    // With whether the drop has committed by then, and whether its files are orphaned.
    for (point, is_dropped, is_orphaned) in [
        ("prepared_taken", false, false),
        ("prepared_committed", true, true),
        ("prepared_claimed", true, true),
        ("ended", true, false),
        ("admitted", true, false),
    ] {
        let db = start(cluster());
        let standby = cluster().standby_of(&db);
        let mut session = db.connect();
        let path = create(&mut session, "t", 2);
        let fault = db.stop_at(point);
        let mut statement = session.spawn("BEGIN; DROP TABLE t; PREPARE TRANSACTION 'p'");
        if is_dropped {
            statement = statement.finish_with_session().1.spawn("COMMIT PREPARED 'p'");
        }
        assert_eq!(fault.reached(), statement.pid);
        standby.catch_up(&db);
        standby.promote();
        db.crash(statement.pid);
        for db in [&db, &standby] {
            assert_eq!(
                db.connect().holds("SELECT to_regclass('t') IS NULL"),
                is_dropped,
                "{point}"
            );
            check_with_orphans(db, Vec::from_iter(is_orphaned.then(|| path.clone())).as_slice());
        }
        assert!(!is_orphaned || db.log().split_once(LOST).unwrap().1.contains(&path));
    }
}
