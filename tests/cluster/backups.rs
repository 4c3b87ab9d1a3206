//! Backups, point-in-time recovery and the offline tools, with graves in every state.

use std::fs;
use std::process::Command;

use harness::{Cluster, Installation, Shutdown, Tolerate, run};

use crate::manual::manual_sql;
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

/// A stopped cluster with no data directory, and its settings, for [`start_restored`].
fn restore_target() -> (Cluster, Vec<u8>) {
    let target = Cluster::stock().create();
    let settings = fs::read(target.data_dir().join("postgresql.conf")).unwrap();
    fs::remove_dir_all(target.data_dir()).unwrap();
    (target, settings)
}

/// Recovers a restored copy of a cluster [`with_graves`], without the library, and checks it.
fn start_restored(target: &mut Cluster, settings: &[u8]) {
    assert!(target.graveyard_files().is_empty(), "the backup holds the graveyard");
    fs::write(target.data_dir().join("postgresql.conf"), settings).unwrap();
    target.start();
    target.wait_for("SELECT NOT pg_is_in_recovery()");
    assert_survivor(&mut target.connect());
    target.check_with(Tolerate::CRASH);
}

/// Between two backups: one table is dropped, one is reloaded, and the graveyard fills anew.
fn change_between_backups(db: &Cluster) {
    let mut session = db.connect();
    session.run(&format!("DROP TABLE gone; TRUNCATE reloaded; {}", fill_sql("reloaded", 200)));
    fill_graveyard(db, &mut session);
}

fn assert_changed(restored: &Cluster) {
    let changed = "SELECT to_regclass('gone') IS NULL AND count(*) = 200 FROM reloaded";
    assert!(restored.connect().holds(changed));
}

#[test]
fn an_incremental_backup_combines_and_holds_no_graveyard() {
    let db = with_graves(Cluster::lazy().initdb_arg("--data-checksums"));
    db.reload("summarize_wal", "on");
    db.run(&[create_sql("gone", 384), create_sql("reloaded", 384)].join(";"));
    let backups = db.make_dir("backups");
    let back_up = |name: &str, args: &[&str]| {
        let mut command = db.installation.server_command("pg_basebackup");
        command.current_dir(&backups).args(["--no-sync", "--checkpoint=fast", "--pgdata", name]);
        run(command.args(["--dbname", &db.conninfo()]).args(args));
        assert!(!db.graveyard_files().is_empty());
        run(db.client("pg_verifybackup").arg(backups.join(name)));
    };
    back_up("full", &[]);
    change_between_backups(&db);
    back_up("changes", &["--incremental=full/backup_manifest"]);

    let (mut restored, settings) = restore_target();
    let mut combine = db.installation.server_command("pg_combinebackup");
    combine.current_dir(&backups).args(["--no-sync", "full", "changes", "--output"]);
    run(combine.arg(restored.data_dir()));
    start_restored(&mut restored, &settings);
    assert_changed(&restored);
    db.check();
}

#[test]
fn debian_pgbackrest_needs_no_option_and_skips_the_graveyard() {
    let tools = Installation::from_env("LAZY_DROP_TOOLS");
    let mut db = crawling(Cluster::lazy()).initdb_arg("--data-checksums").start();
    let (home, config) = (db.make_dir("pgbackrest"), db.home().join("pgbackrest.conf"));
    let (home, socket, data) = (home.display(), db.home().display(), db.data_dir());
    let text = format!(
        "[global]\nrepo1-path={home}/repo\nlock-path={home}\nspool-path={home}\n\
         log-level-file=off\nlog-level-console=warn\ncompress-type=lz4\nstart-fast=y\n\
         repo1-retention-full=1\nrepo1-bundle=y\n\
         [test]\npg1-path={}\npg1-socket-path={socket}\npg1-user=postgres\n",
        data.display()
    );
    fs::write(&config, text).unwrap();
    let common = [format!("--config={}", config.display()), "--stanza=test".into()];
    let pgbackrest = |args: &[&str]| {
        let warnings = run(tools.server_command("pgbackrest").args(&common).args(args));
        assert_eq!(warnings, "", "pgbackrest {args:?}");
    };
    let program = tools.bindir.join("pgbackrest");
    db.configure("archive_mode", "on");
    db.configure(
        "archive_command",
        format!("{} {} archive-push %p", program.display(), common.join(" ")),
    );
    db.restart(Shutdown::Fast);
    pgbackrest(&["stanza-create"]);

    db.run(&[create_sql("gone", 384), create_sql("reloaded", 384)].join(";"));
    fill_graveyard(&db, &mut db.connect());
    pgbackrest(&["--type=full", "backup"]);
    change_between_backups(&db);
    pgbackrest(&["--type=incr", "backup"]);
    assert!(!db.graveyard_files().is_empty());

    let (mut restored, settings) = restore_target();
    let path = format!("--pg1-path={}", restored.data_dir().display());
    pgbackrest(&[&path, "--type=immediate", "--target-action=promote", "restore"]);
    start_restored(&mut restored, &settings);
    assert_changed(&restored);
    db.check();
}

#[test]
fn debian_rsync_with_the_manual_s_exclusion_copies_a_running_cluster() {
    let db = with_graves(Cluster::lazy().set("wal_keep_size", "1GB"));
    let exclusion = "--exclude='pgsql_tmp*'";
    let manual = fs::read_to_string(repository().join("docs/backups.md")).unwrap();
    assert!(manual.contains(exclusion));

    let (mut restored, settings) = restore_target();
    let rsync = |part: &str| {
        let mut command = Command::new("rsync");
        command.args([
            "--archive",
            "--ignore-times",
            "--exclude=postmaster.pid",
            &exclusion.replace('\'', ""),
        ]);
        run(command.arg(db.data_dir().join(part)).arg(restored.data_dir()));
    };
    let mut session = db.connect();
    session.run("SELECT pg_backup_start('rsync', fast => true)");
    // A shrinking file is what makes rsync fail without the exclusion.
    db.configure("lazy_drop.shrink_step", "8kB");
    db.reload("lazy_drop.shrink_rate", "64kB");
    rsync("");
    let label: String = session.value("SELECT labelfile FROM pg_backup_stop(false)");
    rsync("pg_wal");
    assert!(!db.graveyard_files().is_empty());
    restored.create_signal_file("backup_label");
    fs::write(restored.data_dir().join("backup_label"), label).unwrap();
    start_restored(&mut restored, &settings);
    db.check();
}

#[test]
fn the_manual_s_query_tells_graves_from_spills() {
    let db = with_graves(Cluster::lazy());
    let mut sorter = db.connect();
    sorter.run(
        "SET work_mem = '64kB'; BEGIN;
         DECLARE c CURSOR FOR SELECT * FROM generate_series(1, 100000); FETCH c",
    );
    let kinds = db.connect().run(&manual_sql("docs/backups.md", "pg_ls_tmpdir"));
    let kinds: Vec<_> =
        kinds.iter().map(|row| row.split('|').take(2).collect::<Vec<_>>()).collect();
    assert_eq!(kinds, [["lazy_drop", "1"], ["queries", "1"]]);
    drop(sorter);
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
