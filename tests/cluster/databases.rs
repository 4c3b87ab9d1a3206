//! DROP DATABASE leaves its big files to the worker.

use std::os::unix::fs::MetadataExt;

use harness::{Cluster, Session, Tolerate, wait_until};

use crate::support::*;

/// Database `app` has a table of 4 MB in each of two tablespaces.
fn with_database(db: &Cluster) {
    db.run("CREATE DATABASE app");
    let mut session = db.connect_to("app");
    session.run(&create_sql("survivor", 100));
    create(&mut session, "here", 4);
    session.run("SET default_tablespace = space");
    create(&mut session, "there", 4);
}

fn start() -> Cluster {
    let db = crawling(Cluster::lazy()).set("allow_in_place_tablespaces", "on").start();
    db.run("CREATE TABLESPACE space LOCATION ''");
    with_database(&db);
    db
}

#[track_caller]
fn assert_unharmed(db: &Cluster, session: &mut Session) {
    wait_until("the links are gone", || db.graveyard_files().is_empty());
    assert_survivor(session);
    for table in ["here", "there"] {
        let file = db.data_dir().join(path_of(session, table)).metadata().unwrap();
        assert_eq!((file.len(), file.nlink()), (4 * MB, 1));
        assert_eq!(session.value::<u32>(&format!("SELECT count(*) FROM {table}")), 512);
    }
}

#[test]
fn the_big_files_wait_under_the_database_s_name_here_and_on_a_standby() {
    let db = start();
    let standby = crawling(Cluster::lazy()).set("allow_in_place_tablespaces", "on").standby_of(&db);
    sync_files(&standby);
    db.run("DROP DATABASE app");
    standby.catch_up(&db);
    let graves = format!(
        "SELECT database, cause, tablespace, relfilenode, bytes_left > 3 * {MB} FROM lazy_drop.graveyard ORDER BY 3"
    );
    assert_eq!(
        db.connect().run(&graves),
        ["app|DROP DATABASE|pg_default||t", "app|DROP DATABASE|space||t"]
    );
    assert_eq!(standby.connect().run(&graves), ["|replay|pg_default||t", "|replay|space||t"]);
    db.run("DROP TABLESPACE space");
    db.drain();
    let history =
        "SELECT database, cause, bytes >> 20, outcome, freed_at IS NOT NULL FROM lazy_drop.history";
    assert_eq!(db.connect().run(history), ["app|DROP DATABASE|8|deferred|t"]);
    standby.catch_up(&db);
    standby.promote();
    db.check();
    standby.check_with(Tolerate::warnings(&["unexpected directory entry"]));
}

#[test]
fn one_that_fails_is_cancelled_or_crashes_harms_no_file() {
    let db = start();
    let statement = |sql| db.connect().spawn(sql);
    let linked = db.fail_at("database_linked");
    assert!(statement("DROP DATABASE app").finish().is_err());
    assert_unharmed(&db, &mut db.connect_to("app"));
    drop(linked);

    // A new worker removes the links, while someone still uses the files.
    let mut user = db.connect_to("app");
    let linked = db.stop_at("database_linked");
    let drop_database = statement("DROP DATABASE app");
    linked.reached();
    assert_eq!(db.graveyard_files().len(), 2);
    db.run(&format!("SELECT pg_terminate_backend({})", worker(&db)));
    assert_unharmed(&db, &mut user);
    linked.release();
    db.run(&format!("SELECT pg_cancel_backend({})", drop_database.pid));
    assert!(drop_database.finish().is_err());
    drop(user);

    db.wait_for_worker();
    let linked = db.stop_at("database_linked");
    let _cut_off = statement("DROP DATABASE app");
    db.crash(linked.reached());
    drop(linked);
    assert_unharmed(&db, &mut db.connect_to("app"));

    let dropped = db.stop_at("database_dropped");
    let _cut_off = statement("DROP DATABASE app");
    db.crash(dropped.reached());
    // Replay finds the folders gone, in stock too.
    db.check_with(Tolerate {
        warnings: &["could not open directory", "useless files"],
        ..Tolerate::CRASH
    });
}

#[test]
fn two_that_free_the_same_trash_spare_a_backup_s_link() {
    let db = start();
    let mut session = db.connect_to("app");
    let backup = db.make_dir("backup").join("here");
    let file = db.data_dir().join(path_of(&mut session, "here"));
    std::fs::File::open(file).unwrap().sync_all().unwrap();
    let opened = db.stop_at("trash_opened");
    session.run("DROP TABLE here");
    // The first step only looks for a tail that has not been written.
    opened.reached();
    let opened = opened.again();
    opened.reached();
    std::fs::rename(&db.graveyard_files()[0], &backup).unwrap();
    opened.release();
    db.drain();
    assert_eq!(unfreed_bytes(&backup), 4 * MB);
    db.check();
}

#[test]
fn a_file_that_core_has_not_removed_gets_into_no_trash() {
    let db = start();
    let mut session = db.connect_to("app");
    let file = db.data_dir().join(path_of(&mut session, "here"));
    drop(session);
    // `remove_dbtablespaces` skips a folder that is a symbolic link.
    let (folder, moved) = (file.parent().unwrap(), db.data_dir().join("moved"));
    std::fs::rename(folder, &moved).unwrap();
    std::os::unix::fs::symlink(&moved, folder).unwrap();
    db.run("DROP DATABASE app");
    assert_eq!(db.value::<u64>("SELECT bytes >> 20 FROM lazy_drop.history"), 4);
    assert_eq!(file.metadata().map(|file| (file.len(), file.nlink())).unwrap(), (4 * MB, 1));
    std::fs::remove_file(folder).unwrap();
    db.check();
}

#[test]
fn it_is_stock_s_when_switched_off_or_short_of_room_and_spares_a_linked_file() {
    let db = start();
    let backup = db.make_dir("backup").join("here");
    std::fs::hard_link(db.data_dir().join(path_of(&mut db.connect_to("app"), "here")), &backup)
        .unwrap();
    db.run("DROP DATABASE app");
    db.drain();
    assert_eq!(backup.metadata().unwrap().len(), 4 * MB);

    with_database(&db);
    db.connect().run_each(&["SET lazy_drop.defer_drops = off", "DROP DATABASE app"]);
    with_database(&db);
    db.reload("lazy_drop.max_pending_size", "2MB");
    db.run("DROP DATABASE app");
    assert_eq!(
        (db.stat("graves_waiting"), db.stat("fallbacks_quota"), db.graveyard_files().len()),
        (0, 1, 0)
    );
    db.check_with(Tolerate::warnings(&["leaves no room"]));
}
