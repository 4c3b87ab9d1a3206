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

/// Waits until someone has waited for a lock longer than a cut holds it in spite of them.
pub fn wait_until_hold_is_over(db: &Cluster) {
    db.wait_for("SELECT EXISTS (SELECT FROM pg_locks WHERE waitstart < now() - interval '20 ms')");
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
    wait_until_hold_is_over(&db);
    locked.release();
    let (written, mut writer) = writer.finish_with_session();
    written.unwrap();
    writer.run("COMMIT");
    assert_eq!(trim.finish().unwrap(), ["32"]);
    assert_eq!(db.value::<u64>("SELECT count(*) FROM survivor"), 400);
    db.check();
}

#[test]
fn it_finishes_a_long_tail_for_as_long_as_it_makes_progress() {
    let db = with_tail(200);
    let mut locked = db.stop_at("trim_locked");
    let trim = db.connect().spawn(TRIM);
    // Together these holds outlast its patience, and a reader gets in after each.
    for (waited, left) in [("2 s", 268), ("20 ms", 236), ("20 ms", 204)] {
        locked.reached();
        let reader = db
            .connect()
            .spawn("BEGIN; SELECT pg_relation_size('survivor') / 8192 FROM survivor LIMIT 1");
        db.wait_for(&format!(
            "SELECT EXISTS (SELECT FROM pg_locks WHERE waitstart < now() - interval '{waited}')"
        ));
        locked = locked.again();
        let (size, mut reader) = reader.finish_with_session();
        assert_eq!(size.unwrap(), [left.to_string()]);
        reader.run("COMMIT");
    }
    locked.reached();
    locked.release();
    assert_eq!(trim.finish().unwrap(), ["200"]);
    assert_survivor(&mut db.connect());
    db.check();
}

/// `parted`, whose partitions `one`, `two` and `three` each have a tail of 10 blocks.
fn with_partitions() -> Cluster {
    let db = Cluster::lazy().start();
    db.connect().run_each(&[
        "CREATE TABLE parted (id int, pad char(450)) PARTITION BY LIST (id);
         CREATE TABLE one PARTITION OF parted FOR VALUES IN (1) WITH (fillfactor = 10);
         CREATE TABLE two PARTITION OF parted FOR VALUES IN (2) WITH (fillfactor = 10);
         CREATE TABLE three PARTITION OF parted FOR VALUES IN (3) WITH (fillfactor = 10);
         INSERT INTO parted SELECT n % 3 + 1, 'x' FROM generate_series(1, 33) n;
         DELETE FROM parted WHERE ctid >= '(1,0)'",
        "VACUUM (TRUNCATE off) parted",
    ]);
    db
}

const TRIM_PARTED: &str = "SELECT lazy_drop.trim_table('parted')";

#[test]
fn a_partition_that_is_done_is_free_on_the_primary_and_the_standby() {
    let db = with_partitions();
    let standby = Cluster::stock().standby_of(&db);
    let wanted = db.stop_at("trim_wanted");
    let trim = db.connect().spawn(TRIM_PARTED);
    wanted.reached();
    let wanted = wanted.again();
    db.wait_for("SELECT pg_relation_size('one') = 8192");
    wanted.reached();
    standby.catch_up(&db);
    assert_eq!(standby.value::<u64>("SET lock_timeout = '1ms'; SELECT count(*) FROM parted"), 3);
    db.run("LOCK ONLY parted, one NOWAIT; DROP TABLE three");
    wanted.release();
    assert_eq!(trim.finish().unwrap(), ["20"]);
    db.check();
}

#[test]
fn a_busy_or_forbidden_partition_does_not_stop_the_others() {
    let db = with_partitions();
    db.run("CREATE ROLE app; ALTER TABLE parted OWNER TO app; ALTER TABLE one OWNER TO app; ALTER TABLE three OWNER TO app");
    let mut reader = db.connect();
    reader.run("BEGIN; SELECT FROM one");
    let output =
        db.client("psql").args(["-XAt", "-c", "SET ROLE app", "-c", TRIM_PARTED]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "SET\n10\n");
    assert_eq!(
        String::from_utf8_lossy(&output.stderr),
        "NOTICE:  stopped trimming \"one\" because it is in use\n\
         NOTICE:  cannot trim \"two\" because permission to vacuum it is denied\n"
    );
    reader.run("COMMIT");
    assert_eq!(db.value::<u64>(TRIM_PARTED), 20);
    db.check();
}

#[test]
fn an_error_under_the_lock_leaves_the_connection_usable() {
    let db = with_tail(20);
    let mut session = db.connect();
    for point in ["trim_wanted", "trim_locked", "trim_cut"] {
        let _fault = db.fail_at(point);
        assert_eq!(session.error(TRIM).message, format!("injected fault at {point}"));
        assert!(
            session
                .holds("SELECT count(*) = 0 FROM pg_locks WHERE relation = 'survivor'::regclass")
        );
    }
    assert_eq!(blocks(&db), 100);
    assert_survivor(&mut session);
    db.check();
}

#[test]
fn it_runs_for_a_client_of_any_protocol_and_inside_no_function() {
    let db = with_tail(20);
    let mut session = db.connect();
    let call = "lazy_drop.trim_table('survivor')";
    session.run(&format!(
        "CREATE FUNCTION in_sql() RETURNS bigint LANGUAGE sql AS $$ SELECT 1; SELECT {call} $$;
         CREATE FUNCTION in_plpgsql() RETURNS bigint LANGUAGE plpgsql AS $$ BEGIN RETURN {call}; END $$;
         CREATE PROCEDURE in_procedure() LANGUAGE plpgsql AS $$ BEGIN COMMIT; PERFORM {call}; END $$"
    ));
    let in_do = format!("DO $$ BEGIN PERFORM {call}; END $$");
    for sql in [&in_do, "SELECT in_sql()", "SELECT in_plpgsql()", "CALL in_procedure()"] {
        let error = session.error(sql);
        assert_eq!(error.code, "25001", "{sql}");
        assert!(error.message.ends_with("inside a function, procedure or DO block"), "{sql}");
    }
    assert_eq!(blocks(&db), 120);

    let script = db.home().join("trim.sql");
    std::fs::write(&script, "SELECT lazy_drop.trim_table(:name)").unwrap();
    for protocol in ["extended", "prepared"] {
        let options = ["-n", "-t", "1", "-D", "name=survivor", "-M", protocol, "-f"];
        harness::run(db.client("pgbench").args(options).arg(&script));
    }
    assert_eq!(blocks(&db), 100);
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
