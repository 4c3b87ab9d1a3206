//! Invariant 7: work that fits on the disk with stock fits with lazy_drop.

use std::fs;

use harness::{Cluster, SmallDisk, Tolerate};

use crate::support::*;

const EXPECTED: &[&str] = &["below the reserve", "the worker is not running"];

fn small_tablespace(db: &Cluster, size: &str) -> SmallDisk {
    let disk = SmallDisk::new(size);
    db.run(&format!("CREATE TABLESPACE small LOCATION '{}'", disk.path().display()));
    db.reload("default_tablespace", "small");
    disk
}

fn reload(db: &Cluster, megabytes: u64) {
    db.connect().run_each(&["TRUNCATE t", &fill_sql("t", megabytes * 128)]);
}

#[test]
fn a_table_that_takes_most_of_its_tablespace_is_reloaded_while_paused() {
    let db = crawling(Cluster::lazy()).start();
    let _disk = small_tablespace(&db, "50m");
    pause(&db);
    create(&mut db.connect(), "t", 30);
    for _ in 0..3 {
        reload(&db, 30);
    }
    assert_eq!(db.stat("fallbacks_low_disk"), 3);
    db.check_with(Tolerate::warnings(EXPECTED));
}

#[test]
fn the_same_in_a_small_data_directory_while_the_worker_is_terminated() {
    let disk = SmallDisk::new("400m");
    let db = crawling(Cluster::lazy()).under(disk.path()).start();
    let megabytes = (disk.free_bytes() / MB - 48) * 6 / 10;
    create(&mut db.connect(), "t", megabytes);
    db.run("CHECKPOINT");
    for _ in 0..2 {
        db.wait_for_worker();
        db.run(&format!("SELECT pg_terminate_backend({})", worker(&db)));
        reload(&db, megabytes);
        db.run("CHECKPOINT");
    }
    db.wait_for_worker();
    db.check_with(Tolerate::warnings(EXPECTED));
}

#[test]
fn graves_are_freed_at_once_when_the_disk_falls_below_the_reserve() {
    let db = crawling(Cluster::lazy()).set("lazy_drop.min_free_space", "40MB").start();
    let disk = small_tablespace(&db, "64m");
    fill_graveyard(&db, &mut db.connect());
    pause(&db);
    assert_eq!(db.stat("fallbacks"), 0);

    // So much that freeing the graves cannot restore the reserve.
    let ballast = disk.path().join("ballast");
    fs::write(&ballast, vec![1; 30 * MB as usize]).unwrap();
    wait_until_empty(&db);
    assert!(db.log().contains("lazy_drop is freeing space at once"));
    fs::remove_file(ballast).unwrap();
    db.check_with(Tolerate::warnings(EXPECTED));
}

#[test]
fn a_reload_that_outgrows_the_free_space_gets_the_old_table_s() {
    let db = crawling(Cluster::lazy()).set("lazy_drop.min_free_space", "30MB").start();
    let disk = small_tablespace(&db, "100m");
    pause(&db);
    create(&mut db.connect(), "t", 60);
    let mut session = db.connect();
    session.run("TRUNCATE t");
    assert_eq!((db.stat("fallbacks"), db.stat("graves_waiting")), (0, 1));
    // The reserve is what the worker has to react in. A real one is gigabytes; here the load waits.
    for _ in 0..6 {
        session.run(&fill_sql("t", 10 * 128));
        harness::wait_until("the reserve is back", || disk.free_bytes() >= 30 * MB);
    }
    db.check_with(Tolerate::warnings(EXPECTED));
}

#[test]
fn graves_are_reaped_on_a_disk_that_is_completely_full() {
    let db = crawling(Cluster::lazy()).set("lazy_drop.min_free_space", 0).start();
    let disk = small_tablespace(&db, "32m");
    fill_graveyard(&db, &mut db.connect());
    let ballast = disk.path().join("ballast");
    assert!(fs::write(&ballast, vec![1; 32 * MB as usize]).is_err());
    assert_eq!(db.connect().error(&fill_sql("survivor", 1000)).code, "53100");
    db.run("CHECKPOINT");
    db.drain();
    assert!(disk.free_bytes() >= 11 * MB);
    assert_survivor(&mut db.connect());
    fs::remove_file(ballast).unwrap();
    db.run("VACUUM survivor");
    db.check_with(Tolerate::warnings(EXPECTED));
}
