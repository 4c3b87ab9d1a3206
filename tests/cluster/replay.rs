//! Replay of drops by look-up. A wrong size would leave a buffer behind, which the checker finds.

use harness::{Cluster, Shutdown};

use crate::support::*;

/// Big enough that core takes the look-up path for these tests' tables.
fn builder() -> harness::Builder {
    Cluster::lazy().set("shared_buffers", "256MB").set("max_prepared_transactions", 2)
}

#[test]
fn every_kind_of_record_is_replayed_without_a_scan() {
    let mut db = builder().start();
    let mut session = db.connect();
    session.run(
        "CREATE TABLE empty (id int); CREATE MATERIALIZED VIEW nothing AS SELECT 1 WHERE false",
    );
    session.run(&format!("{}; {}", create_sql("old", 20), create_sql("old_too", 20)));
    session.run_each(&[
        "SELECT lazy_drop.drain()",
        "CHECKPOINT",
        "TRUNCATE empty",
        "REFRESH MATERIALIZED VIEW nothing",
        "DROP TABLE old",
        "BEGIN; TRUNCATE empty; ROLLBACK",
        "BEGIN; SAVEPOINT s; TRUNCATE empty; ROLLBACK TO s; COMMIT",
        "BEGIN; DROP TABLE old_too; PREPARE TRANSACTION 'p'",
        "COMMIT PREPARED 'p'",
        "BEGIN; CREATE TABLE new AS SELECT 1; PREPARE TRANSACTION 'p'",
        "ROLLBACK PREPARED 'p'",
    ]);
    db.restart(Shutdown::Immediate);
    assert_eq!(db.stat("replayed_drops"), 7);
    db.check();

    db.run("TRUNCATE empty");
    db.configure("lazy_drop.fast_replay", "off");
    db.restart(Shutdown::Immediate);
    assert_eq!(db.stat("replayed_drops"), 0);
    db.check();
}

#[test]
fn from_a_checkpoint_older_than_the_file_s_extension() {
    let mut db = builder().start();
    pause(&db);
    let mut session = db.connect();
    session.run_each(&[
        &create_sql("t", 10),
        "CHECKPOINT",
        &fill_sql("t", 200),
        "DELETE FROM t WHERE id > 100",
    ]);
    session.run_each(&["VACUUM t", &fill_sql("t", 50), "DROP TABLE t"]);
    db.restart(Shutdown::Immediate);
    assert_eq!(db.stat("replayed_drops"), 1);
    db.check();
}

#[test]
fn unlogged_relations_and_their_init_forks() {
    let mut db = builder().start();
    let standby = builder().standby_of(&db);
    pause(&db);
    // No unlogged sequence: stock 15.18 too cannot read one after a promotion.
    db.connect().run_each(&[
        "CREATE UNLOGGED TABLE kept (id int DEFAULT 1 PRIMARY KEY); CREATE UNLOGGED TABLE old (LIKE kept INCLUDING INDEXES)",
        "INSERT INTO kept DEFAULT VALUES; INSERT INTO old VALUES (1)",
        "CHECKPOINT",
        "BEGIN; CREATE UNLOGGED TABLE undone (id int PRIMARY KEY); INSERT INTO undone VALUES (1); ROLLBACK",
        "DROP TABLE old",
        "TRUNCATE kept",
    ]);
    standby.catch_up(&db);
    standby.promote();
    db.restart(Shutdown::Immediate);
    for db in [db, standby] {
        assert_eq!(db.stat("replayed_drops"), 3);
        assert_eq!(db.connect().run("INSERT INTO kept DEFAULT VALUES RETURNING id"), ["1"]);
        db.check();
    }
}

#[test]
fn buffers_that_only_a_standby_s_readers_loaded_are_dropped() {
    let primary = builder().start();
    primary.connect().run_each(&[
        &create_sql("t", 50),
        "CREATE INDEX ON t (id); CREATE EXTENSION pg_buffercache",
        "VACUUM t",
    ]);
    let path = path_of(&mut primary.connect(), "t");
    let standby = builder().standby_of(&primary);
    standby.run("SELECT sum(length(pad)) FROM t; SET enable_seqscan = off; SELECT count(id) FROM t WHERE id > 0");
    let cached = format!(
        "SELECT count(*) FROM pg_buffercache WHERE relfilenode = {}",
        path.rsplit('/').next().unwrap()
    );
    assert!(standby.value::<u32>(&cached) > 50);
    primary.run("DROP TABLE t");
    standby.catch_up(&primary);
    assert_eq!((standby.value(&cached), standby.stat("replayed_drops")), (0, 1));
    standby.promote();
    standby.check();
}

#[test]
fn a_crash_during_crash_recovery() {
    let mut db = builder().start();
    db.run(&create_sql("survivor", 100));
    pause(&db);
    for _ in 0..2 {
        create_and_drop(&mut db.connect(), "t", 2);
    }
    db.stop(Shutdown::Immediate);
    let first = db.stop_at("replay_measured");
    db.launch();
    first.reached();
    let second = first.again();
    second.reached();
    db.restart(Shutdown::Immediate);
    assert_survivor(&mut db.connect());
    db.check();
}
