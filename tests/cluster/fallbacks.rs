//! Invariant 5: when lazy_drop cannot take a drop, core does it on the spot, and the reason is
//! counted.

use harness::{Cluster, Session, Shutdown, Tolerate, wait_until};

use crate::support::*;

fn assert_dropped_by_core(db: &Cluster, session: &mut Session) {
    let path = create_and_drop(session, "by_core", 1);
    assert_eq!((db.bytes_of(&path), buffers(db, &path)), (0, 0));
}

#[test]
fn a_full_graveyard_takes_none_of_a_transaction() {
    let db = Cluster::lazy().set("lazy_drop.max_graves", 3).start();
    pause(&db);
    let mut session = db.connect();
    create_and_drop(&mut session, "first", 1);
    // Three graves each: the heap, TOAST and its index.
    for _ in 0..2 {
        session.run("CREATE TABLE t AS SELECT 'x' AS pad");
        let path = path_of(&mut session, "t");
        session.run("DROP TABLE t");
        assert_eq!((db.bytes_of(&path), buffers(&db, &path)), (0, 0));
    }
    assert_eq!(
        session.run("SELECT graves_waiting, fallbacks, fallbacks_full FROM lazy_drop.stats"),
        ["1|2|2"]
    );
    assert_eq!(db.log().matches("not deferring drops because the graveyard is full").count(), 1);
    assert!(db.log().contains("HINT:  Resume the worker"));

    db.drain();
    session.run("CREATE TABLE fits (pad text); DROP TABLE fits");
    assert_eq!(db.stat("graves_waiting"), 3);
    db.check_with(Tolerate::warnings(&["the graveyard is full"]));
}

#[test]
fn no_free_worker_slot() {
    let db = Cluster::lazy().set("max_worker_processes", 0).start();
    // Only the first fallback of a minute warns, and it warns the log alone.
    let output = db.client("psql").args(["-Xqc", "CREATE TABLE t (); DROP TABLE t"]).output();
    assert_eq!(String::from_utf8_lossy(&output.unwrap().stderr), "");
    assert!(db.log().contains("raise max_worker_processes"));

    assert_dropped_by_core(&db, &mut db.connect());
    assert_eq!(
        db.connect().run("SELECT state, worker_pid, fallbacks_no_worker FROM lazy_drop.stats"),
        ["no worker||2"]
    );
    db.check_with(Tolerate::warnings(&["the worker is not running"]));
}

#[test]
fn a_stopped_worker_is_given_no_more_until_it_goes_on() {
    let db = Cluster::lazy().start();
    let mut session = db.connect();
    let frozen = Frozen::new(&db, "lazy_drop worker");
    wait_until("drops fall back", || {
        session.run("CREATE TABLE t AS SELECT 1; DROP TABLE t");
        db.stat("fallbacks_stalled") > 0
    });
    assert_dropped_by_core(&db, &mut session);

    drop(frozen);
    wait_until_empty(&db);
    pause(&db);
    let path = create_and_drop(&mut session, "t", 1);
    assert!(db.bytes_of(&path) >= MB);
    db.check_with(Tolerate::warnings(&["worker has stalled"]));
}

#[test]
fn switching_off_empties_the_graveyard() {
    let db = with_graves(Cluster::lazy());
    pause(&db);
    db.reload("lazy_drop.enabled", "off");
    wait_until_empty(&db);
    assert_dropped_by_core(&db, &mut db.connect());
    assert_eq!(db.connect().run("SELECT state, fallbacks FROM lazy_drop.stats"), ["disabled|0"]);
    db.check();
}

const CREATE_MANY: &str = "CREATE SCHEMA many; DO $$ BEGIN
    FOR n IN 1..1500 LOOP EXECUTE format('CREATE SEQUENCE many.s%s', n); END LOOP; END $$";

#[test]
fn thousands_of_relations_go_lazy_beside_temporary_tables_too() {
    let db = Cluster::lazy().set("shared_buffers", "1GB").start();
    pause(&db);
    let mut session = db.connect();
    session.run("CREATE TEMP TABLE read AS SELECT 1; CREATE TEMP TABLE dropped AS SELECT 1");
    let dropped = db.data_dir().join(path_of(&mut session, "dropped"));
    let others =
        "DROP TABLE dropped; CREATE TEMP TABLE new AS SELECT 2; CREATE TABLE t AS SELECT 3";
    for beside in ["", "TABLE read", others] {
        session.run(CREATE_MANY);
        session.run(&format!("{beside}; DROP SCHEMA many CASCADE"));
        assert_eq!((db.stat("graves_waiting"), db.stat("fallbacks")), (1500, 0), "{beside}");
        db.drain();
    }
    assert!(!dropped.exists());

    // A rollback must delete the new temporary table, and keep the old one.
    session.run(&format!("BEGIN; {CREATE_MANY}; DROP TABLE read; CREATE TEMP TABLE undone ()"));
    let undone = db.data_dir().join(path_of(&mut session, "undone"));
    session.run("ROLLBACK");
    assert_eq!((db.stat("graves_waiting"), db.stat("fallbacks")), (1500, 0));
    assert!(!undone.exists());
    assert_eq!(session.run("TABLE read; TABLE new; TABLE t"), ["1", "2", "3"]);
    db.check();
}

#[test]
fn a_savepoint_with_thousands_of_relations_goes_lazy_or_warns() {
    let db = Cluster::lazy().start();
    pause(&db);
    let mut session = db.connect();
    session.run(&format!("BEGIN; {}; SAVEPOINT s", create_sql("survivor", 100)));
    session.run_each(&[CREATE_MANY, "ROLLBACK TO s", "COMMIT"]);
    let warnings = db.log().matches("WARNING:  lazy_drop is not deferring").count();
    let outcome = (db.stat("graves_waiting"), db.stat("fallbacks_too_many"), warnings);
    assert!(matches!(outcome, (1500, 0, 0) | (0, 1, 1)), "{outcome:?}");
    assert_survivor(&mut session);
    db.check_with(Tolerate::warnings(&["is not deferring"]));
}

#[test]
fn a_sequence_that_someone_still_reads_is_left_to_core() {
    let db = Cluster::lazy().start();
    pause(&db);
    db.connect().run_each(&["CREATE SEQUENCE s", "ALTER SEQUENCE s RESTART"]);
    assert_eq!((db.stat("graves_waiting"), db.stat("fallbacks")), (1, 0));

    // The cursor pins the old storage's only block. Core waits for it, and checkpoints must not.
    let mut reader = db.connect();
    reader.run("BEGIN; DECLARE c CURSOR FOR SELECT * FROM s; FETCH c");
    let alter = db.connect().spawn("ALTER SEQUENCE s RESTART");
    wait_until("the hand-over is decided", || alter.is_finished() || db.stat("fallbacks") > 0);
    assert_eq!(db.stat("fallbacks_in_use"), 1);
    db.run("CHECKPOINT");
    reader.run("COMMIT");
    alter.finish().unwrap();
    db.check();
}

#[test]
fn single_user_mode() {
    let mut db = Cluster::lazy().start();
    let path = create(&mut db.connect(), "t", 2);
    // Recovery, and the replay of a drop, then run in the same process.
    create_and_drop(&mut db.connect(), "replayed", 2);
    db.stop(Shutdown::Immediate);
    let script = db.home().join("script.sql");
    std::fs::write(
        &script,
        "DROP TABLE t\nSELECT lazy_drop.drain(), fallbacks_no_worker FROM lazy_drop.stats\n",
    )
    .unwrap();
    let mut postgres = db.installation.server_command("postgres");
    postgres.args(["--single", "-D"]).arg(db.data_dir()).arg("postgres");
    let output = harness::run(postgres.stdin(std::fs::File::open(script).unwrap()));
    assert!(
        output.contains(r#"drain = "t""#) && output.contains(r#"fallbacks_no_worker = "1""#),
        "{output}"
    );
    assert_eq!(db.bytes_of(&path), 0);
    db.start();
    db.check();
}
