//! Backups, point-in-time recovery and the offline tools, with graves in every state.

use std::fs;

use harness::{Cluster, Shutdown, Tolerate, run};

use crate::support::*;

#[test]
fn a_base_backup_verifies_and_holds_no_graveyard() {
    let db = with_graves(Cluster::lazy().initdb_arg("--data-checksums"));
    let mut backup = Cluster::stock().backup_of(&db, &[]);
    assert!(!db.graveyard_files().is_empty());
    assert!(backup.graveyard_files().is_empty());
    run(db.client("pg_verifybackup").arg("--ignore=postgresql.conf").arg(backup.data_dir()));
    backup.start();
    assert_survivor(&mut backup.connect());
    backup.check_with(Tolerate::CRASH);
    db.check();
}

#[test]
fn a_base_backup_may_race_with_drops() {
    let db = Cluster::lazy()
        .initdb_arg("--data-checksums")
        .set("lazy_drop.shrink_step", "256kB")
        .set("lazy_drop.shrink_rate", "20MB")
        .start();
    db.run(&create_sql("survivor", 100));
    create(&mut db.connect(), "t", 3);
    let mut backup = std::thread::scope(|scope| {
        let backup = scope.spawn(|| Cluster::lazy().backup_of(&db, &["--max-rate=20M"]));
        let mut session = db.connect();
        while !backup.is_finished() {
            session.run(&format!("TRUNCATE t; {}", fill_sql("t", 384)));
            wait_until_empty(&db);
        }
        backup.join().unwrap()
    });
    run(db.client("pg_verifybackup").arg("--ignore=postgresql.conf").arg(backup.data_dir()));
    backup.start();
    assert_survivor(&mut backup.connect());
    assert_eq!(backup.value::<u32>("SELECT count(*) FROM t"), 384);
    assert!(db.stat("graves_reaped") > 0, "no grave was reaped during the backup");
    // The backup may end within a transaction, whose new storage stock too would keep.
    let cut_off: Vec<_> = backup.orphans().into_iter().collect();
    assert!(cut_off.len() <= 2, "{cut_off:?}");
    backup.check_with(Tolerate { orphans: &cut_off, ..Tolerate::CRASH });
    db.check();
}

#[test]
fn point_in_time_recovery_to_before_and_after_a_drop() {
    let db = crawling(Cluster::lazy()).set("wal_keep_size", "1GB").start();
    let mut session = db.connect();
    create(&mut session, "t", 3);
    let backups = ["before", "after"].map(|target| (target, Cluster::lazy().backup_of(&db, &[])));
    session.run_each(&[
        "UPDATE t SET id = -id",
        "SELECT pg_create_restore_point('before')",
        "DROP TABLE t",
    ]);
    fill_graveyard(&db, &mut session);
    session.run_each(&["SELECT pg_create_restore_point('after')", "SELECT pg_switch_wal()"]);

    for (target, mut restored) in backups {
        restored
            .configure("restore_command", format!("cp {}/pg_wal/%f %p", db.data_dir().display()));
        restored.configure("recovery_target_name", target);
        restored.configure("recovery_target_action", "promote");
        restored.configure("recovery_target_timeline", "current");
        restored.create_signal_file("recovery.signal");
        restored.start();
        restored.wait_for("SELECT NOT pg_is_in_recovery()");
        match target {
            "before" => {
                assert_eq!(restored.value::<u32>("SELECT count(*) FROM t WHERE id < 0"), 384)
            }
            _ => assert!(
                restored
                    .connect()
                    .holds("SELECT to_regclass('t') IS NULL AND count(*) = 100 FROM survivor")
            ),
        }
        restored.check();
    }
    db.check();
}

#[test]
fn pg_rewind_brings_back_what_the_old_primary_dropped() {
    let builder = crawling(Cluster::lazy()).set("wal_log_hints", "on").set("wal_keep_size", "1GB");
    let mut old = builder.clone().start();
    create(&mut old.connect(), "t", 3);
    let new = builder.standby_of(&old);
    new.catch_up(&old);
    new.promote();
    new.run("CHECKPOINT");
    old.run("DROP TABLE t");
    fill_graveyard(&old, &mut old.connect());
    fill_graveyard(&new, &mut new.connect());
    old.stop(Shutdown::Fast);

    let settings = old.data_dir().join("postgresql.conf");
    let own_settings = fs::read(&settings).unwrap();
    let mut rewind = old.installation.server_command("pg_rewind");
    run(rewind.args(["--no-sync", "--source-server", &new.conninfo(), "-D"]).arg(old.data_dir()));
    fs::write(&settings, own_settings).unwrap();
    old.follow(&new);
    old.start();
    old.catch_up(&new);
    old.promote();
    assert_eq!(old.value::<u32>("SELECT count(*) FROM t"), 384);
    assert_survivor(&mut old.connect());
    old.check_with(Tolerate::CRASH);
    new.check();
}

#[test]
fn pg_checksums_passes_over_the_graveyard() {
    let mut db = with_graves(Cluster::lazy().initdb_arg("--data-checksums"));
    db.stop(Shutdown::Fast);
    assert!(!db.graveyard_files().is_empty());
    for action in ["--check", "--disable", "--enable", "--check"] {
        run(db
            .installation
            .server_command("pg_checksums")
            .args([action, "--no-sync"])
            .arg(db.data_dir()));
    }
    db.start();
    assert_survivor(&mut db.connect());
    db.check();
}
