//! `trim_table` beside other transactions, standbys and crashes. `sql/trim.sql` has the basics.

use harness::{Cluster, Shutdown};

use crate::support::*;

const TRIM: &str = "SELECT lazy_drop.trim_table('survivor')";

/// The table `survivor`, with an empty tail that has dirty buffers.
fn with_tail(blocks: u64) -> Cluster {
    let db = Cluster::lazy().set("shared_buffers", "128MB").start();
    db.connect().run_each(&[
        &create_sql("survivor", 100 + blocks),
        "CREATE INDEX ON survivor (id); ALTER TABLE survivor SET (vacuum_truncate = off)",
        "DELETE FROM survivor WHERE id > 100",
        "VACUUM survivor",
    ]);
    db
}

fn blocks(db: &Cluster) -> u64 {
    db.value("SELECT pg_relation_size('survivor') / 8192")
}

#[test]
fn a_short_and_a_long_tail_are_replayed_by_stock_and_after_a_crash() {
    for tail in [20, 2000] {
        let mut db = with_tail(tail);
        let standby = Cluster::stock().standby_of(&db);
        db.run("UPDATE survivor SET id = id");
        assert_eq!(db.value::<u64>(TRIM), tail);
        db.connect()
            .run_each(&[&fill_sql("survivor", 5), "DELETE FROM survivor WHERE ctid >= '(100,0)'"]);
        standby.catch_up(&db);
        standby.promote();
        db.restart(Shutdown::Immediate);
        for db in [db, standby] {
            assert_eq!(blocks(&db), 105);
            assert_survivor(&mut db.connect());
            db.check();
        }
    }
}

#[test]
fn it_gives_up_on_a_busy_table_and_never_blocks_others_meanwhile() {
    let db = with_tail(20);
    let mut reader = db.connect();
    reader.run("BEGIN; SELECT FROM survivor");
    let trim = db.connect().spawn(TRIM);
    wait_until_blocked(&db, &trim, "Extension");
    assert!(db.connect().holds("SET lock_timeout = '1ms'; UPDATE survivor SET id = id; SELECT bool_and(granted) FROM pg_locks"));
    assert_eq!(trim.finish().unwrap(), ["0"]);
    reader.run("COMMIT");
    assert_eq!(db.value::<u64>(TRIM), 20);
    db.check();
}

#[test]
fn it_lets_go_when_someone_waits_and_keeps_what_they_write() {
    let db = with_tail(300);
    let locked = db.stop_at("trim_locked");
    let trim = db.connect().spawn(TRIM);
    locked.reached();
    let writer = db.connect().spawn(&format!("BEGIN; {}", fill_sql("survivor", 300)));
    wait_until_blocked(&db, &writer, "Lock");
    locked.release();
    let (written, mut writer) = writer.finish_with_session();
    written.unwrap();
    writer.run("COMMIT");
    assert_eq!(trim.finish().unwrap(), ["32"]);
    assert_eq!(db.value::<u64>("SELECT count(*) FROM survivor"), 400);
    db.check();
}

#[test]
fn it_leaves_the_estimate_of_a_table_that_has_grown() {
    let db = with_tail(1);
    let mut session = db.connect();
    session.run_each(&[
        &fill_sql("survivor", 1000),
        "BEGIN",
        &fill_sql("survivor", 5),
        "ROLLBACK",
        "VACUUM (INDEX_CLEANUP on) survivor",
    ]);
    // As if the table had last been counted when it was a tenth of its size.
    session.run("UPDATE pg_class SET relpages = 100, reltuples = 100 WHERE relname = 'survivor'");
    assert_eq!(session.value::<u64>(TRIM), 5);
    assert!(session.run("EXPLAIN SELECT FROM survivor")[0].contains("rows=1100 "));
    db.check();
}

#[test]
fn it_names_why_it_refuses() {
    let db = with_tail(1);
    let standby = Cluster::lazy().standby_of(&db);
    assert!(standby.connect().error(TRIM).message.ends_with("the server is a standby in recovery"));
    let mut owner = db.connect();
    let oid: u32 = owner.value("CREATE TEMP TABLE scratch (); SELECT 'scratch'::regclass::oid");
    let error = db.connect().error(&format!("SELECT lazy_drop.trim_table({oid})"));
    assert_eq!(
        error.message,
        "cannot trim \"scratch\" because it is a temporary table of another session"
    );

    db.run("CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0");
    let mut latin = db.connect_to("latin");
    latin.run("CREATE EXTENSION lazy_drop; CREATE VIEW \"Café\" AS SELECT");
    assert_eq!(
        latin.error("SELECT lazy_drop.trim_table('\"Café\"')").message,
        "cannot trim \"Café\" because it is a view"
    );
    db.check();
}

#[test]
fn it_does_nothing_under_old_snapshot_threshold() {
    let mut db = with_tail(20);
    // The setting is gone from 17 on.
    let has_setting = db.major() < 17;
    if has_setting {
        db.configure("old_snapshot_threshold", "1h");
        db.restart(Shutdown::Fast);
    }
    assert_eq!(db.value::<u64>(TRIM), if has_setting { 0 } else { 20 });
    db.check();
}
