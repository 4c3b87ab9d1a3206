//! ext4, XFS and btrfs, on volumes of their own: what freeing writes, what fits, and what waits.

use std::fs::{self, File};

use harness::{Builder, Cluster, FileSystem, Tolerate, Volume, wait_until};

use crate::support::*;

const SHORT: Tolerate =
    Tolerate { warnings: &["below the reserve", "leaves no room"], ..Tolerate::CRASH };

fn on(volume: &Volume, builder: Builder) -> Cluster {
    let db = builder.set("wal_level", "minimal").set("max_wal_senders", 0).start();
    create_tablespace_on(&db, "space", volume);
    db.reload("default_tablespace", "space");
    db
}

/// Gives a new table so many megabytes of empty blocks, far sooner than SQL could.
fn grow(db: &Cluster, table: &str, megabytes: u64) -> std::io::Result<File> {
    db.run(&format!("CREATE TABLE {table} ()"));
    let path = db.data_dir().join(path_of(&mut db.connect(), table));
    let mut file = File::options().append(true).open(path)?;
    (0..megabytes).try_for_each(|_| std::io::Write::write_all(&mut file, &[0; MB as usize]))?;
    Ok(file)
}

fn grow_on_disk(db: &Cluster, table: &str, megabytes: u64) {
    grow(db, table, megabytes).unwrap().sync_all().unwrap();
}

/// Returns what the device is given to write from the filling of a table of 100 MB until it is freed.
///
/// Any program on this machine can make the kernel write all dirty files, by calling `sync`. A
/// witness, a dirty file that the server knows nothing of, shows when that has happened. There is then
/// no measurement, whatever the count says.
fn written_for_table(db: &Cluster, volume: &Volume, kind: FileSystem) -> Option<u64> {
    grow_on_disk(db, "earlier", 2);
    db.run("DROP TABLE earlier");
    wait_for_grave(db, "earlier", "shrinking");
    // Unlogged, so that its commit syncs nothing.
    db.run("CREATE UNLOGGED TABLE t (id int, pad char(450)) WITH (fillfactor = 10)");
    let witness = tempfile::NamedTempFile::new_in(volume.path()).unwrap();
    std::io::Write::write_all(&mut witness.as_file(), &[1; 65536]).unwrap();
    let unfilled = volume.bytes_written();
    db.run(&fill_sql("t", 100 * 128));
    // A little is written, as by the background writer. btrfs goes on from there to the file's end.
    let start = if kind == FileSystem::Btrfs { "101888k" } else { "80m" };
    let file = db.data_dir().join(path_of(&mut db.connect(), "t"));
    let write = format!("sync_range -wa {start} 512k");
    harness::run(std::process::Command::new("xfs_io").args(["-c", &write]).arg(file));
    db.run("DROP TABLE t");
    let is_cut =
        "SELECT bool_and(relation = 'earlier' OR bytes_left < 4e6) FROM lazy_drop.graveyard";
    harness::wait_until("it is cut or written", || {
        db.connect().holds(is_cut) || volume.bytes_written() - unfilled >= 5 * MB
    });
    db.drain();
    let extents =
        harness::run(std::process::Command::new("filefrag").arg("-v").arg(witness.path()));
    volume.sync();
    extents.contains("delalloc").then(|| volume.bytes_written() - unfilled)
}

#[test]
fn a_table_that_never_reached_the_disk_is_not_written_also_behind_other_graves() {
    for kind in FileSystem::ALL {
        let Some(volume) = Volume::new(kind, 2000) else { continue };
        // The background writer would have parts of the table written, at times of its own choosing.
        let builder = crawling(Cluster::lazy()).set("bgwriter_lru_maxpages", 0);
        let db = on(&volume, builder.set("fsync", "on"));
        // The first measurement decides.
        let mut written = None;
        wait_until("the kernel has left the volume alone during a drop", || {
            written = written_for_table(&db, &volume, kind);
            written.is_some()
        });
        assert!(written.unwrap() < 5 * MB, "{written:?} on {kind:?}");
        assert_eq!(db.stat("fallbacks"), 0);
        db.check();
    }
}

#[test]
fn of_a_table_that_is_half_written_only_that_half_waits() {
    for volume in FileSystem::ALL.into_iter().filter_map(|kind| Volume::new(kind, 2000)) {
        let db = on(&volume, crawling(Cluster::lazy()));
        let mut file = grow(&db, "t", 20).unwrap();
        file.sync_all().unwrap();
        std::io::Write::write_all(&mut file, &vec![0; 60 * MB as usize]).unwrap();
        let before = volume.bytes_written();
        db.run("DROP TABLE t");
        db.wait_for(&format!(
            "SELECT bytes_waiting BETWEEN {} AND {} FROM lazy_drop.stats",
            19 * MB,
            20 * MB
        ));
        db.drain();
        volume.sync();
        assert!(volume.bytes_written() - before < 3 * MB);
        db.check();
    }
}

#[test]
fn ext4_is_not_made_to_discard_the_same_space_at_every_step() {
    let Some(volume) = Volume::new(FileSystem::Ext4, 2000) else { return };
    volume.administer("mount", &["-o", "remount,discard"]);
    let builder = Cluster::lazy().set("fsync", "on").set("lazy_drop.shrink_step", "1MB");
    let db = on(&volume, builder.set("lazy_drop.max_disk_share", 100));
    grow_on_disk(&db, "t", 100);
    let before = volume.bytes_discarded();
    let (mut step, mut seen) = (db.stop_at("shrunk"), before);
    db.run("DROP TABLE t");
    // A thread of the kernel sends the discards. If it is late, each takes the later steps' space
    // with it, so the worker is held until it has sent them.
    loop {
        step.reached();
        wait_until("the step is discarded", || volume.bytes_discarded() > seen);
        seen = volume.bytes_discarded();
        if db.stat("bytes_freed") as u64 >= 100 * MB {
            break;
        }
        step = step.again();
    }
    step.release();
    db.wait_for("SELECT graves_reaped = 1 AND graves_waiting = 0 FROM lazy_drop.stats");
    wait_until("the table is discarded", || {
        volume.sync();
        volume.bytes_discarded() - before >= 100 * MB
    });
    // Each extent may take the rest of its block group with it. Truncations would discard gigabytes.
    let discarded = volume.bytes_discarded() - before;
    assert!(discarded < 500 * MB, "{discarded}");
    assert_eq!(db.stat("bytes_freed") as u64, 100 * MB);
    db.check();
}

#[test]
fn a_hole_counts_as_freed_once_whichever_worker_frees_the_rest() {
    for is_killed in [false, true] {
        let Some(volume) = Volume::new(FileSystem::Ext4, 2000) else { return };
        let db = on(&volume, crawling(Cluster::lazy()).set("remove_temp_files_after_crash", "off"));
        grow_on_disk(&db, "t", 4);
        let file = || db.graveyard_files().pop().unwrap();
        db.run("DROP TABLE t");
        db.wait_for("SELECT bytes_freed > 0 FROM lazy_drop.stats");
        db.run("CHECKPOINT");
        assert_eq!(file().metadata().unwrap().len(), 4 * MB);
        let mut expected = 4 * MB;
        if is_killed {
            let step = db.stop_at("trash_opened");
            step.reached();
            expected = unfreed_bytes(&file());
            db.crash(worker(&db));
            step.release();
        } else {
            db.run("SELECT pg_terminate_backend(worker_pid) FROM lazy_drop.stats");
        }
        db.drain();
        db.wait_for(&format!("SELECT bytes_freed >= {expected} FROM lazy_drop.stats"));
        assert_eq!(db.stat("bytes_freed") as u64, expected);
        db.wait_for_worker();
        db.check_with(Tolerate::CRASH);
    }
}

#[test]
fn a_reload_fits_under_a_btrfs_quota_and_a_small_table_still_waits() {
    let Some(volume) = Volume::new(FileSystem::Btrfs, 6000) else { return };
    volume.administer("btrfs", &["quota", "enable"]);
    volume.administer("btrfs", &["quota", "rescan", "-W"]);
    volume.administer("btrfs", &["qgroup", "limit", "700M"]);
    let db = on(&volume, crawling(Cluster::lazy()));
    pause(&db);
    let free: u64 = db.value("SELECT free_bytes FROM lazy_drop.volumes WHERE tablespace = 'space'");
    assert!((690 * MB..=700 * MB).contains(&free), "{free}");
    grow_on_disk(&db, "small", 10);
    db.run("DROP TABLE small");
    assert_eq!((db.stat("graves_waiting"), db.stat("fallbacks")), (1, 0));

    db.run(&create_sql("t", 350 * 128));
    db.connect().run_each(&["TRUNCATE t", &fill_sql("t", 350 * 128)]);
    assert_eq!(db.stat("fallbacks_low_disk"), 1);
    db.check_with(SHORT);
}

#[test]
fn on_btrfs_the_reserve_sees_pages_that_are_not_yet_written() {
    let Some(volume) = Volume::new(FileSystem::Btrfs, 1500) else { return };
    let db = on(&volume, crawling(Cluster::lazy()));
    pause(&db);
    let room = volume.free_bytes() / MB;
    grow_on_disk(&db, "old", 350);
    db.run("DROP TABLE old");
    assert_eq!((db.stat("graves_waiting"), db.stat("fallbacks")), (1, 0));
    db.run("CREATE UNLOGGED TABLE new (id int, pad char(450)) WITH (fillfactor = 10)");
    db.run(&fill_sql("new", (room - 150) * 128));
    db.run("DROP TABLE new");
    db.check_with(SHORT);
}

#[test]
fn a_small_volume_defers_what_it_has_room_for_and_says_how_much_that_is() {
    let Some(volume) = Volume::new(FileSystem::Ext4, 3000) else { return };
    let db = on(&volume, crawling(Cluster::lazy()));
    grow_on_disk(&db, "t", 400);
    let ballast = |name: &str, leave: u64| {
        let file = File::create(volume.path().join(name)).unwrap();
        nix::fcntl::posix_fallocate(file, 0, (volume.free_bytes() - leave * MB) as i64).unwrap();
    };
    ballast("first", 1300);
    let column = |name: &str| {
        db.value::<u64>(&format!("SELECT {name} FROM lazy_drop.volumes WHERE tablespace = 'space'"))
            / MB
    };
    assert!((900..960).contains(&column("largest_deferred_drop")));
    // Otherwise the worker's first step may come before the view is read.
    pause(&db);
    db.run("DROP TABLE t");
    assert_eq!((db.stat("fallbacks"), column("pending_bytes") / 10), (0, 40));
    assert!(column("free_bytes") - column("reserve_bytes") - column("largest_deferred_drop") <= 2);

    ballast("second", 500);
    wait_until_empty(&db);
    let log = db.log();
    let (_, detail) = log.split_once(" MB free, and its reserve is ").expect("no warning");
    assert!(detail.split(' ').next().unwrap().parse::<u64>().unwrap() > 700);
    db.check_with(SHORT);
}

#[test]
fn max_pending_size_bounds_what_waits_also_after_a_reload() {
    let db = crawling(Cluster::lazy()).set("lazy_drop.max_pending_size", "5MB").start();
    let mut session = db.connect();
    create_and_drop(&mut session, "fits", 3);
    let path = create_and_drop(&mut session, "too_much", 3);
    assert_eq!(
        (db.bytes_of(&path), db.stat("graves_waiting"), db.stat("fallbacks_quota")),
        (0, 1, 1)
    );
    assert!(db.log().contains("and lazy_drop.max_pending_size is 5 MB."));
    db.reload("lazy_drop.max_pending_size", "500kB");
    wait_until_empty(&db);
    db.check_with(SHORT);
}

#[test]
fn a_write_that_finds_no_space_frees_everything_but_a_raised_error_does_not() {
    let db = with_graves(Cluster::lazy().set("lazy_drop.min_free_space", 0));
    let disk = harness::SmallDisk::new("2m");
    db.run(&format!("CREATE TABLESPACE small LOCATION '{}'", disk.path().display()));
    pause(&db);
    let mut session = db.connect();
    session.error("DO $$ BEGIN CREATE TABLE w AS SELECT 1; RAISE disk_full; END $$");
    assert!(session.holds("SELECT largest_deferred_drop IS NULL FROM lazy_drop.volumes LIMIT 1"));
    let error =
        session.error(&format!("SET default_tablespace = small; {}", create_sql("t", 1000)));
    assert_eq!(error.code, "53100");
    wait_until_empty(&db);
    db.wait_for_log("A write has failed for lack of space");
    db.check_with(SHORT);
}

#[test]
fn a_disk_that_hangs_holds_up_neither_another_nor_a_checkpoint() {
    let Some(volume) = Volume::new(FileSystem::Ext4, 1000) else { return };
    let db = on(&volume, crawling(Cluster::lazy()));
    grow_on_disk(&db, "slow", 50);
    db.connect().run_each(&["DROP TABLE slow", "CHECKPOINT", "CHECKPOINT"]);
    struct Thaw<'a>(&'a Volume);
    impl Drop for Thaw<'_> {
        fn drop(&mut self) {
            self.0.administer("fsfreeze", &["--unfreeze"]);
        }
    }
    volume.administer("fsfreeze", &["--freeze"]);
    let frozen = Thaw(&volume);
    db.configure("default_tablespace", "");
    db.reload("lazy_drop.shrink_rate", "1GB");
    let threads = format!("/proc/{}/task", worker(&db));
    wait_until("a step hangs", || fs::read_dir(&threads).unwrap().count() > 1);

    create_and_drop(&mut db.connect(), "elsewhere", 8);
    db.connect().spawn("CHECKPOINT").finish().unwrap();
    db.wait_for("SELECT array_agg(relation) = '{slow}' FROM lazy_drop.graveyard");
    assert_eq!(db.stat("checkpoints_released + fallbacks"), 0);
    drop(frozen);
    db.check();
}

/// tmpfs shows no extents, so these holes are freed by steps as data would be.
#[test]
fn max_delay_raises_the_step_for_a_huge_table() {
    let db = (Cluster::lazy().set("lazy_drop.shrink_step", "8kB").set("lazy_drop.max_delay", "2s"))
        .set("lazy_drop.min_free_space", 0)
        .start();
    let disk = harness::SmallDisk::new("10m");
    db.run(&format!("CREATE TABLESPACE small LOCATION '{}'", disk.path().display()));
    db.run("CREATE TABLE huge () TABLESPACE small");
    let first = db.data_dir().join(path_of(&mut db.connect(), "huge"));
    let owner = std::os::unix::fs::MetadataExt::uid(&first.metadata().unwrap());
    for path in (1..4096).map(|n| first.with_extension(n.to_string())).chain([first.clone()]) {
        File::create(&path).unwrap().set_len(1024 * MB).unwrap();
        std::os::unix::fs::chown(path, Some(owner), None).unwrap();
    }
    db.run("DROP TABLE huge");
    // By steps of `shrink_step`, that would be 500 million of them.
    wait_until_empty(&db);
    assert_eq!(db.stat("bytes_freed") as u64, 4096 * 1024 * MB);
    db.check();
}

#[test]
fn freed_by_follows_the_rate_a_pause_and_max_delay() {
    let db = crawling(Cluster::lazy()).start();
    let mut session = db.connect();
    create_and_drop(&mut session, "large", 8);
    create_and_drop(&mut session, "small", 2);
    session.wait_for("SELECT bool_and(state = 'shrinking') FROM lazy_drop.graveyard");
    let at_rate = |view: &str, bytes: &str| {
        format!(
            "SELECT abs(extract(epoch FROM freed_by - clock_timestamp()) * 8192 / {bytes} - 1) < 0.05 FROM lazy_drop.{view}"
        )
    };
    assert!(session.holds(&(at_rate("graveyard", "bytes_left") + " WHERE relation = 'small'")));
    assert!(session.holds(&(at_rate("volumes", "pending_bytes") + " WHERE current_rate = 8192")));
    pause(&db);
    session
        .wait_for("SELECT bool_and(freed_by IS NULL AND current_rate = 0) FROM lazy_drop.volumes");
    db.reload("lazy_drop.max_delay", "1h");
    db.wait_for("SELECT bool_and(freed_by - dropped_at BETWEEN '59 min' AND '61 min') FROM lazy_drop.graveyard");
    db.check();
}
