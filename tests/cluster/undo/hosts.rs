//! Keeping on a host that fails writes, or runs out of inodes or memory.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use harness::{FileSystem, Restriction, Shutdown, Tolerate, Volume, wait_until};

use super::*;

/// Drops a table with dirty pages, which a paused worker has yet to write. Returns its first segment.
fn drop_dirty(db: &Cluster, session: &mut Session) -> PathBuf {
    pause(db);
    create_rich(session, "t");
    let file = db.data_dir().join(path_of(session, "t"));
    session.run("DROP TABLE t");
    file
}

fn replace_worker(db: &Cluster) {
    let old = worker(db);
    db.run(&format!("SELECT pg_terminate_backend({old})"));
    db.wait_for(&format!("SELECT worker_pid <> {old} FROM lazy_drop.stats"));
}

#[test]
fn a_write_that_fails_as_the_worker_exits_holds_up_neither_a_checkpoint_nor_a_shutdown() {
    let mut db = cluster().start();
    chmod("400", &drop_dirty(&db, &mut db.connect()));
    db.restart(Shutdown::Fast);
    db.wait_for_log(r#"given up kept table "public"."t" because could not open file"#);

    chmod("400", &drop_dirty(&db, &mut db.connect()));
    replace_worker(&db);
    db.run("CHECKPOINT");
    assert_eq!((kept_names(&db), db.stat("kept_tables_lost")), (vec![], 1));

    // The description stays, and all files have their sizes. Still no later worker may publish it.
    chmod("400", &drop_dirty(&db, &mut db.connect()));
    chmod("500", &kept_folder(&db));
    let swept = db.stop_at("swept");
    let old = worker(&db);
    db.run(&format!("SELECT pg_terminate_backend({old})"));
    swept.reached();
    chmod("700", &kept_folder(&db));
    assert_eq!((kept_files(&db).len(), kept_names(&db)), (1, vec![]));
    swept.release();
    db.wait_for(&format!("SELECT worker_pid <> {old} FROM lazy_drop.stats"));
    wait_until("the folder is empty", || kept_files(&db).is_empty());
    db.check_with(Tolerate::warnings(&["given up kept table", "Permission denied"]));
}

#[test]
fn a_volume_that_turns_read_only_after_a_drop_lets_the_server_stop_and_start() {
    let Some(volume) = Volume::new(FileSystem::Ext4, 64) else { return };
    let mut db = cluster().set("lazy_drop.min_free_space", 0).start();
    create_tablespace_on(&db, "space", &volume);
    let mut session = db.connect();
    session.run("SET default_tablespace = space");
    drop_dirty(&db, &mut session);
    volume.turn_read_only();
    let before = worker(&db);
    db.drain();
    db.run("CHECKPOINT");
    assert_eq!((worker(&db), kept_names(&db)), (before, vec![]));
    db.restart(Shutdown::Fast);
    assert!(kept_names(&db).is_empty() && !db.log().contains("automatic recovery"));
    db.check_log(&["Read-only file system"]);
}

#[test]
fn the_oldest_tables_give_way_when_inodes_run_short() {
    const RESERVE: u64 = 2048;
    let Some(volume) = Volume::with_inodes(64, 2400) else { return };
    let db = cluster().set("lazy_drop.min_free_space", "1MB").start();
    create_tablespace_on(&db, "space", &volume);
    let mut session = db.connect();
    session.run("SET default_tablespace = space");
    for number in 0..20 {
        session.run(&format!("CREATE TABLE t{number} AS SELECT 1"));
        session.run(&format!("DROP TABLE t{number}"));
    }
    db.drain();
    db.run("CHECKPOINT");
    // Each table has a description and a segment.
    let frozen = Frozen::new(&db, "lazy_drop worker");
    for number in 0..volume.free_inodes() - (RESERVE - 10) {
        File::create(volume.path().join(format!("ballast{number}"))).unwrap();
    }
    drop(frozen);
    wait_until("the inodes are back", || volume.free_inodes() >= RESERVE);
    let kept = kept_names(&db);
    // The trash needs an inode for its folder.
    assert!(matches!(kept.len(), 14 | 15) && kept.last().unwrap() == "t19", "{kept:?}");
    db.check_with(Tolerate::warnings(&["given up kept table", "freeing space at once"]));
}

#[test]
fn recovery_needs_neither_the_kept_folder_nor_a_filtered_system_call() {
    let mut db = cluster().restrict(Restriction::SystemCallFilter).start();
    let (id, rows) = keep_rich(&mut db.connect(), "t");
    wait_until_published(&db);
    db.connect().run_each(&["CREATE DATABASE app", "DROP DATABASE app"]);
    chmod("000", &kept_folder(&db));
    db.restart(Shutdown::Immediate);
    chmod("700", &kept_folder(&db));
    assert_restores(&mut db.connect(), id, &rows);
    // Stock says the same as it replays DROP DATABASE.
    db.check_with(Tolerate {
        warnings: &["could not open directory", "useless files"],
        ..Tolerate::CRASH
    });
}

#[test]
fn a_lack_of_memory_kills_no_process_and_loses_no_table() {
    let db = cluster().start();
    let mut session = db.connect();
    for point in ["undo_put_aside", "undo_publishing"] {
        let reached = db.data_dir().join(format!("fault.{point}.reached"));
        fs::write(reached.with_extension("starve"), "").unwrap();
        let (id, rows) = keep_rich(&mut session, "t");
        wait_until("the worker's allocations fail", || reached.exists());
        replace_worker(&db);
        assert_restores(&mut session, id, &rows);
    }

    session.run("CREATE FUNCTION fail_after(bigint) RETURNS bigint AS 'lazy_drop', 'lazy_drop_fail_allocations_after' LANGUAGE c");
    let work = "TABLE lazy_drop.kept_by_database; SELECT lazy_drop.keep_longer(id, '2h') FROM lazy_drop.kept";
    let fails_after = |&count: &u32| {
        session.run(&format!("SELECT fail_after({count})"));
        let answer = session.try_run(work);
        session.run("SELECT fail_after(NULL)");
        answer
            .inspect_err(|error| assert!(error.message.contains("out of memory"), "{error:?}"))
            .is_err()
    };
    assert!((0..).step_by(3).take_while(fails_after).count() > 0);
    assert_eq!(kept_names(&db), ["t", "t"]);
    db.check_with(Tolerate::warnings(&["out of memory"]));
}

/// A backend that crashes may have overwritten any part of shared memory, as it does here.
#[test]
fn the_postmaster_trusts_no_pointer_in_the_list_of_prepared_drops() {
    let db = cluster().set("max_prepared_transactions", 1).set("lazy_drop.max_graves", 8).start();
    let mut session = db.connect();
    let pid = session.pid();
    let region = "FROM pg_shmem_allocations WHERE name = 'lazy_drop prepared'";
    let offset: u64 = session.value(&format!("SELECT off {region}"));
    let size: usize = session.value(&format!("SELECT size {region}"));
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let shared =
        maps.lines().find(|line| line.contains("/dev/zero") || line.contains("/anon_hugepage"));
    let start = u64::from_str_radix(shared.unwrap().split('-').next().unwrap(), 16).unwrap();
    let memory = File::options().write(true).open(format!("/proc/{pid}/mem")).unwrap();
    memory.write_all_at(&vec![0x55; size], start + offset).unwrap();
    db.crash(pid);
    db.check_with(Tolerate { warnings: &["will not free"], ..Tolerate::CRASH });
}
