//! Settings and features of PostgreSQL that change how storage is made and dropped.

use std::fs;

use harness::{Cluster, Shutdown, Tolerate, wait_until};

use crate::support::*;

#[test]
fn minimal_wal_with_a_crash() {
    let mut db = with_graves(Cluster::lazy().set("wal_level", "minimal").set("max_wal_senders", 0));
    let mut session = db.connect();
    session.run(&format!("BEGIN; {}; ROLLBACK", create_sql("undone", 300)));
    session.run(&format!("TRUNCATE survivor; {}", fill_sql("survivor", 100)));
    assert_eq!(db.stat("fallbacks"), 0);
    db.restart(Shutdown::Immediate);
    assert_survivor(&mut db.connect());
    db.check();
}

#[test]
fn without_full_page_writes_sweeps_are_unpaced_until_a_checkpoint_has_had_them() {
    let mut db = with_graves(Cluster::lazy());
    let all_reaped = "SELECT bool_and(state = 'shrinking') FROM lazy_drop.graveyard";
    db.reload("full_page_writes", "off");
    db.wait_for(all_reaped);
    db.run("UPDATE survivor SET pad = pad");
    db.reload("full_page_writes", "on");
    create_and_drop(&mut db.connect(), "unpaced", 2);
    db.wait_for(all_reaped);

    db.run("CHECKPOINT");
    let batches = db.stat("batches");
    create_and_drop(&mut db.connect(), "paced", 2);
    db.wait_for(&format!("SELECT batches > {batches} FROM lazy_drop.stats"));
    wait_for_grave(&db, "paced", "sweeping");
    db.restart(Shutdown::Immediate);
    assert_survivor(&mut db.connect());
    db.check();
}

#[test]
fn prepared_transactions_stay_with_core() {
    let mut db = with_graves(Cluster::lazy().set("max_prepared_transactions", 4));
    let mut session = db.connect();
    let path = create(&mut session, "t", 1);
    let graves = db.stat("graves_waiting");
    session.run("BEGIN; DROP TABLE t; PREPARE TRANSACTION 'commits'");
    session.run(&format!(
        "BEGIN; DROP TABLE survivor; {}; PREPARE TRANSACTION 'aborts'",
        create_sql("new", 10)
    ));
    assert_eq!(db.stat("graves_waiting"), graves);
    session.run("COMMIT PREPARED 'commits'");
    assert_eq!(db.bytes_of(&path), 0);
    db.drain();
    db.restart(Shutdown::Immediate);
    db.run("ROLLBACK PREPARED 'aborts'");
    assert_survivor(&mut db.connect());
    db.check();
}

#[test]
fn logical_replication_of_truncate() {
    let builder = Cluster::lazy().set("wal_level", "logical").set("shared_buffers", "1GB");
    let [publisher, subscriber] = [(); 2].map(|()| with_graves(builder.clone()));
    publisher.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); CREATE PUBLICATION p FOR TABLE t");
    subscriber.run("CREATE TABLE t (id int PRIMARY KEY)");
    subscriber
        .run(&format!("CREATE SUBSCRIPTION s CONNECTION '{}' PUBLICATION p", publisher.conninfo()));
    subscriber.wait_for("SELECT srsubstate = 'r' FROM pg_subscription_rel");

    let old: u32 = subscriber.value("SELECT pg_relation_filenode('t')");
    publisher.run("TRUNCATE t; INSERT INTO t VALUES (2); TRUNCATE t; INSERT INTO t VALUES (3)");
    assert_eq!(publisher.stat("repeated_truncates"), 1);
    subscriber.wait_for("SELECT array_agg(id) = '{3}' FROM t");
    subscriber.wait_for(&format!("SELECT true FROM lazy_drop.graveyard WHERE relfilenode = {old}"));
    subscriber.run("DROP SUBSCRIPTION s");
    publisher.check();
    subscriber.check();
}

#[test]
fn a_file_with_a_second_link_keeps_its_contents() {
    let db = Cluster::lazy().start();
    let mut session = db.connect();
    session.run(&format!("{}; {}; CHECKPOINT", create_sql("big", 300), create_sql("small", 3)));
    let twins = ["big", "small"].map(|name| {
        let twin = db.home().join(name);
        fs::hard_link(db.data_dir().join(path_of(&mut session, name)), &twin).unwrap();
        (fs::read(&twin).unwrap(), twin)
    });
    session.run("DROP TABLE big, small");
    db.check();
    assert!(
        twins
            .iter()
            .all(|(contents, twin)| !contents.is_empty() && fs::read(twin).unwrap() == *contents)
    );
}

#[test]
fn every_segment_of_every_fork_is_freed() {
    const GB: u64 = 1024 * MB;
    let db = crawling(Cluster::lazy()).set("lazy_drop.min_free_space", 0).start();
    let mut session = db.connect();
    session.run_each(&[&create_sql("t", 10), "ALTER TABLE t SET UNLOGGED", "VACUUM t"]);
    db.drain();
    let path = path_of(&mut session, "t");
    // Sparse files stand in for gigabytes of rows: three segments, and one that a VACUUM emptied.
    let file = |suffix: &str| db.data_dir().join(format!("{path}{suffix}"));
    for (suffix, size) in [(".1", GB), (".2", 5 * MB), (".3", 0), ("", GB)] {
        if !suffix.is_empty() {
            harness::run(db.installation.server_command("/bin/cp").args([file(""), file(suffix)]));
        }
        let segment = fs::File::options().write(true).open(file(suffix)).unwrap();
        segment.set_len(size).unwrap();
        // A hole at the end would be cut at once.
        if size > 0 {
            std::os::unix::fs::FileExt::write_all_at(&segment, &[0; 8192], size - 8192).unwrap();
            segment.sync_data().unwrap();
        }
    }
    let bytes = db.bytes_of(&path);
    session.run("SELECT lazy_drop.pause(), lazy_drop.stats_reset(); DROP TABLE t");
    assert_eq!(
        session.value::<u64>("SELECT bytes_left FROM lazy_drop.graveyard WHERE relation = 't'"),
        bytes
    );
    session.run("CHECKPOINT");
    assert_eq!((db.bytes_of(&path), db.graveyard_files().len()), (0, 3));
    db.check();
    assert_eq!(db.stat("bytes_freed") as u64, bytes);
}

#[test]
fn a_segment_that_cannot_be_renamed_is_freed_at_once() {
    let db = crawling(Cluster::lazy()).start();
    let obstacle = db.data_dir().join("base/pgsql_tmp");
    pause(&db);
    let path = create_and_drop(&mut db.connect(), "t", 2);
    // An obstacle that was there at the commit would have left the drop to core.
    fs::remove_dir(&obstacle).unwrap();
    fs::write(&obstacle, "").unwrap();
    db.run("SELECT lazy_drop.resume()");
    wait_until("the file is empty", || db.bytes_of(&path) == 0);
    assert_eq!(db.stat("errors"), 1);
    fs::remove_file(obstacle).unwrap();
    db.check_with(Tolerate::warnings(&["could not rename file"]));
}

#[test]
fn the_smallest_pool() {
    let db = Cluster::lazy().set("shared_buffers", "256kB").start();
    let mut session = db.connect();
    session.run(&create_sql("survivor", 100));
    for _ in 0..30 {
        session.run(&format!("{}; DROP TABLE t", create_sql("t", 20)));
    }
    assert_survivor(&mut session);
    assert_eq!(db.stat("fallbacks"), 0);
    db.check();
}

#[test]
fn a_drop_cancels_autovacuum_and_takes_its_buffers() {
    let db = (Cluster::lazy().set("autovacuum", "on").set("autovacuum_naptime", "1s"))
        .set("deadlock_timeout", "10ms")
        .start();
    let mut session = db.connect();
    for statement in ["TRUNCATE t", "DROP TABLE t"] {
        session.run(&format!("DROP TABLE IF EXISTS t; {}", create_sql("t", 1000)));
        session.run("ALTER TABLE t SET (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1)");
        session.run("DELETE FROM t; SELECT pg_stat_force_next_flush()");
        session.wait_for("SELECT true FROM pg_stat_progress_vacuum WHERE relid = 't'::regclass");
        session.run(statement);
    }
    assert_eq!(db.log().matches("canceling autovacuum task").count(), 2);
    db.reload("autovacuum", "off");
    db.check();
}
