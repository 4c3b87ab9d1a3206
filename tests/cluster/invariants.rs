//! A test for each invariant of `docs/design.md`. `make test-guards` takes out the code that each
//! depends on, and sees it fail. Invariant 6 has `faults::error`, and 7 has the tests in `disk`.

use harness::{Background, Cluster, Fault, Shutdown, Tolerate, run};

use crate::support::*;

#[test]
fn no_buffer_outlives_its_file() {
    let db = Cluster::lazy().set("lazy_drop.batch_size", 7).set("lazy_drop.batch_pause", 0).start();
    let mut session = db.connect();
    session.run(&create_sql("survivor", 100));
    let path = create(&mut session, "t", 2);
    session.run("VACUUM t");
    // The sweep must not go by the size of the files.
    session.run("DELETE FROM t; UPDATE survivor SET pad = pad");
    std::fs::write(db.data_dir().join(&path), "").unwrap();
    assert!(buffers(&db, &path) > 256 + 3);

    let swept = db.stop_at("swept");
    session.run("DROP TABLE t");
    swept.reached();
    assert_eq!(buffers(&db, &path), 0);
    assert!(db.bytes_of(&path) > 0, "the maps were unlinked before the sweep had ended");
    swept.release();
    assert_survivor(&mut session);
    db.check();
}

#[test]
fn no_checkpoint_completes_past_an_unreaped_grave() {
    let mut db = with_graves(Cluster::lazy());
    pause(&db);
    let swept = db.stop_at("swept");
    let checkpoint = begin_checkpoint(&db);
    swept.reached();
    assert_checkpoint_is_held(&db, &checkpoint);
    swept.release();
    checkpoint.finish().unwrap();
    db.restart(Shutdown::Immediate);
    assert_survivor(&mut db.connect());
    db.check_with(Tolerate::CRASH);
}

#[test]
fn a_checkpoint_does_not_wait_for_graves_that_came_after_it() {
    let db = Cluster::lazy().start();
    pause(&db);
    create_and_drop(&mut db.connect(), "earlier", 1);
    let swept = db.stop_at("swept");
    let checkpoint = begin_checkpoint(&db);
    swept.reached();
    create_and_drop(&mut db.connect(), "later", 1);
    swept.release();
    checkpoint.finish().unwrap();
    wait_for_grave(&db, "later", "waiting");
    db.check();
}

/// Stops a drop between its commit record and its hand-over. Then begins a checkpoint, and stops the
/// worker in the round for an earlier grave, which holds it.
fn drop_that_lags(db: &Cluster) -> ([Fault; 2], [Background; 2]) {
    pause(db);
    let mut session = db.connect();
    create_and_drop(&mut session, "earlier", 1);
    create(&mut session, "lagging", 1);
    let measured = db.stop_at("measured");
    let statement = session.spawn("DROP TABLE lagging");
    measured.reached();
    let swept = db.stop_at("swept");
    let checkpoint = begin_checkpoint(db);
    swept.reached();
    ([measured, swept], [statement, checkpoint])
}

#[test]
fn a_checkpoint_that_is_held_already_waits_for_an_overdue_drop_too() {
    let mut db = Cluster::lazy().start();
    let ([measured, swept], [statement, checkpoint]) = drop_that_lags(&db);
    measured.release();
    statement.finish().unwrap();
    assert_eq!(db.stat("fallbacks"), 0);

    let swept = swept.again();
    swept.reached();
    wait_for_grave(&db, "lagging", "sweeping");
    assert_checkpoint_is_held(&db, &checkpoint);
    swept.release();
    checkpoint.finish().unwrap();
    db.restart(Shutdown::Immediate);
    db.check_with(Tolerate::CRASH);
}

#[test]
fn a_drop_that_a_checkpoint_has_got_past_is_left_to_core() {
    let mut db = Cluster::lazy().start();
    let ([measured, swept], [statement, checkpoint]) = drop_that_lags(&db);
    // This keeps the flag up, so that the checkpoint passes by a change of the id.
    create_and_drop(&mut db.connect(), "later", 1);
    swept.release();
    checkpoint.finish().unwrap();
    measured.release();
    statement.finish().unwrap();
    assert_eq!(db.stat("fallbacks_overdue"), 1);
    db.restart(Shutdown::Immediate);
    db.check_with(Tolerate::CRASH);
}

#[test]
fn without_full_page_writes_a_checkpoint_ends_after_the_round() {
    // A checkpoint that is spread out, so that it still counts on the table's buffers.
    let mut db = Cluster::lazy().set("full_page_writes", "off").start();
    let mut session = db.connect();
    let path = create(&mut session, "t", 4);
    let backup = db.connect().spawn("SELECT pg_backup_start('spread', false)");
    db.wait_for("SELECT wait_event = 'CheckpointWriteDelay' FROM pg_stat_activity WHERE backend_type = 'checkpointer'");
    session.run("UPDATE t SET id = -id");
    let swept = db.stop_at("swept");
    session.run("DROP TABLE t");
    swept.reached();
    assert_eq!(
        db.value::<String>("SELECT unpaced_because FROM lazy_drop.stats"),
        "full_page_writes"
    );

    // This hurries the first checkpoint to its end.
    let hurry = db.connect().spawn("CHECKPOINT");
    assert_checkpoint_is_held(&db, &backup);
    assert!(db.bytes_of(&path) > 0);

    swept.release();
    backup.finish().unwrap();
    hurry.finish().unwrap();
    db.restart(Shutdown::Immediate);
    db.check_with(Tolerate { warnings: &["aborting backup"], ..Tolerate::CRASH });
}

#[test]
fn wal_is_flushed_before_a_file_is_touched() {
    let db = Cluster::lazy().start();
    let wal_writer = Frozen::new(&db, "walwriter");
    let swept = db.stop_at("swept");
    let mut session = db.connect();
    session.run(&format!("BEGIN; {}", create_sql("small", 3)));
    let before_abort: String = session.value("SELECT pg_current_wal_insert_lsn()");
    session.run("ROLLBACK");
    swept.reached();
    assert!(session.holds(&format!("SELECT pg_current_wal_flush_lsn() > '{before_abort}'")));
    wal_writer.crash(&db);
    db.check();
}

#[test]
fn a_big_rollback_survives_a_crash() {
    let db = Cluster::lazy().start();
    pause(&db);
    let mut session = db.connect();
    session.run("BEGIN; CREATE TABLE big AS SELECT generate_series(1, 100000) AS id");
    db.run("CHECKPOINT");
    let wal_writer = Frozen::new(&db, "walwriter");
    session.run("ROLLBACK");
    wait_for_grave(&db, "big", "waiting");
    wal_writer.crash(&db);
    db.check();
}

#[test]
fn a_file_number_is_not_reused_while_its_grave_lives() {
    let mut db = crawling(Cluster::lazy()).start();
    let paths = ["a", "b"].map(|name| create(&mut db.connect(), name, 2));
    let first: u32 = db.value("SELECT 'a'::regclass::oid");
    // As after a wrap-around, the next OIDs are those of the two tables.
    db.stop(Shutdown::Fast);
    run(db
        .installation
        .server_command("pg_resetwal")
        .args(["-o", &first.to_string()])
        .arg(db.data_dir()));
    db.start();

    let mut session = db.connect();
    session.run("DROP TABLE a");
    wait_for_grave(&db, "a", "shrinking");
    pause(&db);
    // Dead rows of pg_class would keep the OIDs taken.
    session.run_each(&["DROP TABLE b", "VACUUM pg_class"]);
    for n in 0..20 {
        session.run(&format!("CREATE SEQUENCE s{n} START {}; SELECT nextval('s{n}')", n + 1));
        assert!(!paths.contains(&path_of(&mut session, &format!("s{n}"))));
    }
    assert!(session.holds(&format!("SELECT 's0'::regclass::oid BETWEEN {first} AND {first} + 5")));
    db.drain();
    assert_eq!(session.run("SELECT sum(last_value) FROM pg_sequences"), ["210"]);
    db.check();
}

#[test]
fn under_minimal_wal_a_savepoint_rollback_is_left_to_core() {
    let db = (Cluster::lazy().set("wal_level", "minimal").set("max_wal_senders", 0))
        .set("wal_skip_threshold", "1GB")
        .start();
    stall_sweeps(&db);
    let mut session = db.connect();
    session.run(&format!("BEGIN; SAVEPOINT s; {}; ROLLBACK TO s", create_sql("t", 1000)));
    // If it became a grave, the commit comes in mid-sweep and reads it back into buffers.
    db.wait_for("SELECT fallbacks_rollback = 1 OR buffers_evicted > 0 FROM lazy_drop.stats");
    session.run("COMMIT");
    db.check();
    assert_eq!(db.stat("fallbacks_rollback"), 1);
}
