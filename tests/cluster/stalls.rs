//! A worker that is stuck shows as stalled, and holds a checkpoint for `max_checkpoint_wait` at most.

use harness::{Background, Builder, Cluster, Shutdown, Tolerate, wait_until};

use crate::support::*;

const RELEASE: &str = "let a checkpoint pass";
const TOLERATE: Tolerate = Tolerate { warnings: &[RELEASE, "stalled"], ..Tolerate::CRASH };

fn start(builder: Builder, max_wait: &str) -> Cluster {
    let db = builder.set("lazy_drop.max_checkpoint_wait", max_wait).start();
    assert_eq!(db.stat("checkpoints_released"), 0);
    db.run(&format!("{}; CREATE TABLE traffic (id int)", create_sql("survivor", 100)));
    db
}

/// Stops the worker, and then gives it a grave. Returns the grave's path too.
fn freeze_with_a_grave(db: &Cluster) -> (Frozen, String) {
    let path = create(&mut db.connect(), "t", 2);
    let frozen = Frozen::new(db, "lazy_drop worker");
    db.run("DROP TABLE t");
    (frozen, path)
}

/// Repeats `sql` until the checkpoint has ended.
fn finish_beside(db: &Cluster, checkpoint: Background, sql: &str) {
    let mut session = db.connect();
    wait_until("the checkpoint has ended", || {
        session.run(sql);
        checkpoint.is_finished()
    });
    checkpoint.finish().unwrap();
}

#[test]
fn the_views_show_it_without_a_further_drop() {
    let state = |db: &Cluster| db.value::<String>("SELECT state FROM lazy_drop.stats");
    let idle = Cluster::lazy().start();
    let db = Cluster::lazy().start();
    pause(&db);
    let (frozen, _) = freeze_with_a_grave(&db);
    let seen_at: String = db.value("SELECT worker_seen_at FROM lazy_drop.stats");
    db.wait_for("SELECT state = 'stalled' FROM lazy_drop.stats");
    assert!(db.connect().holds(&format!(
        "SELECT worker_seen_at = '{seen_at}' AND clock_timestamp() - worker_seen_at > '2.9 s'
         FROM lazy_drop.stats"
    )));

    // The other worker has slept for longer, with nothing to do.
    assert_eq!(state(&idle), "running");
    create_and_drop(&mut idle.connect(), "t", 1);
    assert_eq!((state(&idle), idle.stat("fallbacks")), ("running".to_owned(), 0));

    drop(frozen);
    db.wait_for(&format!(
        "SELECT state = 'paused' AND worker_seen_at > '{seen_at}' FROM lazy_drop.stats"
    ));
    db.check_with(Tolerate::warnings(&["stalled"]));
}

#[test]
fn any_transaction_or_a_look_at_the_views_lets_the_checkpoint_through() {
    for sql in [
        "INSERT INTO traffic VALUES (1)",
        "BEGIN; INSERT INTO traffic VALUES (1); ROLLBACK",
        "SELECT 1",
        "BEGIN; TABLE lazy_drop.stats",
        "BEGIN; TABLE lazy_drop.graveyard",
    ] {
        println!("{sql}");
        let db = start(Cluster::lazy(), "50ms");
        let (frozen, path) = freeze_with_a_grave(&db);
        finish_beside(&db, begin_checkpoint(&db), sql);
        assert_eq!(db.stat("checkpoints_released"), 1);
        let log = db.log();
        let (before, after) = log.split_once(RELEASE).expect("no warning");
        assert!(before.lines().last().unwrap().contains("WARNING:") && after.contains(&path));
        drop(frozen);
        db.check_with(Tolerate { warnings: &[RELEASE, "stalled", "in progress"], ..TOLERATE });
    }
}

#[test]
fn the_client_that_lets_it_through_is_told_nothing() {
    let db = start(Cluster::lazy(), "50ms");
    let (frozen, _) = freeze_with_a_grave(&db);
    let checkpoint = begin_checkpoint(&db);
    wait_until("the checkpoint has ended", || {
        let output = db.client("psql").args(["-Xqc", "INSERT INTO traffic VALUES (1)"]).output();
        assert_eq!(String::from_utf8_lossy(&output.unwrap().stderr), "");
        checkpoint.is_finished()
    });
    assert!(db.log().contains(RELEASE));
    drop(frozen);
    db.check_with(TOLERATE);
}

#[test]
fn later_checkpoints_pass_too_and_a_crash_leaks_only_what_the_warning_named() {
    let db = start(Cluster::lazy(), "50ms");
    let (frozen, path) = freeze_with_a_grave(&db);
    for _ in 0..3 {
        finish_beside(&db, begin_checkpoint(&db), "UPDATE survivor SET pad = pad WHERE id = 1");
    }
    frozen.crash(&db);
    assert_eq!(Vec::from_iter(db.orphans()), std::slice::from_ref(&path));
    assert_survivor(&mut db.connect());
    db.check_with(Tolerate { orphans: &[path], ..TOLERATE });
}

/// A standby from a backup of that time has the old file, and must never see its number again.
#[test]
fn the_first_segment_of_a_grave_that_was_passed_stays_for_good() {
    let mut db = start(Cluster::lazy(), "50ms");
    let (frozen, passed) = freeze_with_a_grave(&db);
    finish_beside(&db, begin_checkpoint(&db), "INSERT INTO traffic VALUES (1)");
    drop(frozen);
    db.reload("lazy_drop.max_checkpoint_wait", 0);
    db.wait_for("SELECT state = 'running' FROM lazy_drop.stats");
    let ordinary = create_and_drop(&mut db.connect(), "t", 2);
    db.check_with(TOLERATE);
    db.restart(Shutdown::Fast);
    let exists = |path: &str| db.data_dir().join(path).exists();
    assert_eq!((exists(&passed), db.bytes_of(&passed), exists(&ordinary)), (true, 0, false));
}

#[test]
fn wherever_the_worker_is_stuck() {
    let db = start(Cluster::lazy().set("lazy_drop.batch_size", 64), "50ms");
    for point in WORKER_POINTS {
        println!("{point}");
        let fault = db.stop_at(point);
        create_and_drop(&mut db.connect(), "t", 3);
        fault.reached();
        finish_beside(&db, begin_checkpoint(&db), "INSERT INTO traffic VALUES (1)");
        fault.release();
        db.drain();
        db.wait_for("SELECT state = 'running' FROM lazy_drop.stats");
    }
    assert_survivor(&mut db.connect());
    db.check_with(TOLERATE);
}

/// Ends transactions and reads the views for as long as the checkpoint is watched.
fn assert_held_beside_traffic(db: &Cluster, checkpoint: &Background) {
    let traffic = db.connect().spawn(
        "DO $$ BEGIN LOOP
             INSERT INTO traffic SELECT graves_waiting FROM lazy_drop.stats; COMMIT;
             PERFORM pg_sleep(0.01);
         END LOOP; END $$",
    );
    db.wait_for("SELECT count(*) > 10 FROM traffic");
    assert_checkpoint_is_held(db, checkpoint);
    db.run(&format!("SELECT pg_terminate_backend({})", traffic.pid));
}

#[test]
fn zero_is_no_limit_and_a_reload_applies_to_a_wait_that_has_begun() {
    let db = start(Cluster::lazy(), "0");
    let (frozen, _) = freeze_with_a_grave(&db);
    let checkpoint = begin_checkpoint(&db);
    assert_held_beside_traffic(&db, &checkpoint);
    db.reload("lazy_drop.max_checkpoint_wait", "1h");
    assert_held_beside_traffic(&db, &checkpoint);
    assert_eq!(db.stat("checkpoints_released"), 0);
    db.reload("lazy_drop.max_checkpoint_wait", "1ms");
    finish_beside(&db, checkpoint, "INSERT INTO traffic VALUES (1)");
    drop(frozen);
    db.check_with(TOLERATE);
}

/// That hold protects data, not space.
#[test]
fn without_full_page_writes_a_round_that_has_dropped_buffers_never_yields() {
    let mut db = start(Cluster::lazy().set("full_page_writes", "off"), "1ms");
    let swept = db.stop_at("swept");
    create_and_drop(&mut db.connect(), "t", 2);
    swept.reached();
    let checkpoint = begin_checkpoint(&db);
    assert_held_beside_traffic(&db, &checkpoint);
    swept.release();
    checkpoint.finish().unwrap();
    db.restart(Shutdown::Immediate);
    assert_survivor(&mut db.connect());
    db.check_with(TOLERATE);
}
