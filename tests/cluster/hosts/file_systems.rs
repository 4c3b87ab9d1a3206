//! Hosts whose data directory is not one ordinary file system.

use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::process::Command;

use harness::{Cluster, FileSystem, Shutdown, SmallDisk, Sshfs, Volume, server_dir};

use super::job;
use crate::support::*;

/// Makes the database `app`, with a table of so many megabytes.
fn create_app(db: &Cluster, megabytes: u64) {
    db.run("CREATE DATABASE app");
    db.connect_to("app").run(&create_sql("t", megabytes * 128));
    db.run("CHECKPOINT");
}

/// Moves a folder of a stopped cluster to `place`, and leaves a symbolic link to it.
fn move_and_link(db: &Cluster, folder: &str, place: &Path) {
    let (old, new) = (db.data_dir().join(folder), place.join("moved"));
    harness::run(Command::new("mv").arg(&old).arg(&new));
    symlink(new, old).unwrap();
}

#[test]
fn on_sshfs_a_drop_database_that_fails_leaves_the_rows() {
    let Some(sshfs) = Sshfs::new() else { return };
    let mut servers = [false, true].map(|lazy| {
        // The catalogs stay local, since copying them through FUSE would take most of the time.
        let db = Cluster::builder(lazy).start();
        let folder = server_dir(sshfs.path()).keep();
        db.run(&format!("CREATE TABLESPACE space LOCATION '{}'", folder.display()));
        db.reload("default_tablespace", "space");
        db
    });

    // The test is about a file system that counts no links.
    let [first, second] = ["first", "second"].map(|name| sshfs.path().join(name));
    std::fs::write(&first, "").unwrap();
    std::fs::hard_link(&first, &second).unwrap();
    assert_eq!(second.metadata().unwrap().nlink(), 1);

    servers.iter().for_each(|db| create_app(db, 2));
    let users = servers.each_ref().map(|db| db.connect_to("app"));
    let drops = servers.each_ref().map(|db| db.connect().spawn("DROP DATABASE app"));
    let [of_stock, of_lazy] = drops.map(|statement| statement.finish().unwrap_err());
    assert_eq!(of_stock.code, "55006");
    assert_eq!(of_lazy, of_stock);
    servers[1].drain();
    drop(users);
    for db in &mut servers {
        // A restart empties shared_buffers, which could hide the loss.
        db.restart(Shutdown::Fast);
        assert_eq!(db.connect_to("app").run("SELECT count(*) FROM t"), ["256"]);
        db.run("DROP DATABASE app");
    }
    assert!(job::run(&mut servers).graves_reaped > 0);
}

#[test]
fn on_overlayfs_a_drop_copies_nothing_up() {
    const TABLE: u64 = 16;
    let Some(volume) = Volume::new(FileSystem::Ext4, 2000) else { return };
    let mut servers = [false, true].map(|lazy| {
        let mut db = Cluster::builder(lazy).under(volume.path()).start();
        create_app(&db, TABLE);
        db.run(&create_sql("in_the_image", TABLE * 128));
        db.stop(Shutdown::Fast);
        db
    });
    volume.cover_with_overlay();

    // The first write copies a segment of WAL up.
    for db in &mut servers {
        db.start();
        db.run("CREATE TABLE first_write (); DROP TABLE first_write; CHECKPOINT");
    }
    for statement in ["DROP DATABASE app", "DROP TABLE in_the_image"] {
        let [by_stock, by_lazy] = servers.each_ref().map(|db| {
            volume.sync();
            let before = volume.bytes_written();
            db.run(statement);
            db.drain();
            volume.sync();
            volume.bytes_written() - before
        });
        assert!(by_lazy < by_stock + TABLE * MB / 2, "{statement}: {by_lazy}, stock {by_stock}");
    }
    assert!(job::run(&mut servers).graves_reaped > 0);
}

#[test]
fn with_few_inodes_new_tables_fit_as_in_stock() {
    let [Some(stock_volume), Some(lazy_volume)] = [(); 2].map(|()| Volume::with_inodes(500, 1200))
    else {
        return;
    };
    let mut servers = [false, true].map(|lazy| Cluster::builder(lazy).start());
    let [stock, lazy] = &servers;
    for (db, volume) in [(stock, &stock_volume), (lazy, &lazy_volume)] {
        create_tablespace_on(db, "space", volume);
        db.reload("default_tablespace", "space");
    }
    let mut pair = Pair::connect(stock, lazy);
    let create_tables = |prefix: &str, count: u64| {
        format!(
            "DO $$ BEGIN FOR n IN 1..{count} LOOP
                 EXECUTE format('CREATE TABLE {prefix}%s AS SELECT 1', n);
             END LOOP; END $$"
        )
    };
    // A vacuumed table has three files, of which a drop leaves one until the next checkpoint.
    let count = (lazy_volume.free_inodes() - 20) / 3;
    let tables = Vec::from_iter((1..=count).map(|n| format!("old{n}"))).join(", ");
    pair.run(&create_tables("old", count));
    pair.run(&format!("VACUUM {tables}"));
    assert!(lazy_volume.free_inodes() < 30);
    pause(lazy);
    pair.run(&format!("DROP TABLE {tables}"));
    pair.run(&create_tables("new", 200));

    lazy.run("SELECT lazy_drop.resume()");
    assert!(job::run_with(&mut servers, SHORT_OF_ROOM, || {}).fallbacks > 0);
}

/// What lazy_drop says when it stops deferring for lack of room.
const SHORT_OF_ROOM: &[&str] = &["below the reserve", "leaves no room"];

#[test]
fn a_database_folder_that_is_a_link_to_another_volume_has_that_volume_s_room() {
    let disks = [(); 2].map(|()| SmallDisk::new("40m"));
    let mut servers = [false, true].map(|lazy| {
        let mut db = Cluster::builder(lazy).start();
        let folder = format!(
            "base/{}",
            db.value::<u32>("SELECT oid FROM pg_database WHERE datname = 'postgres'")
        );
        db.stop(Shutdown::Fast);
        move_and_link(&db, &folder, &disks[usize::from(lazy)].path());
        db.start();
        db
    });
    let [stock, lazy] = &servers;
    let mut pair = Pair::connect(stock, lazy);
    pair.run(&create_sql("t", 20 * 128));
    let shown: u64 =
        lazy.value("SELECT min(free_bytes) FROM lazy_drop.volumes WHERE tablespace = 'pg_default'");
    assert!(shown.abs_diff(disks[1].free_bytes()) < MB, "{shown} bytes are shown as free");

    // Only one copy of the table fits.
    pause(lazy);
    pair.run("TRUNCATE t");
    pair.run(&fill_sql("t", 20 * 128));
    pair.run("DROP TABLE t");
    lazy.run("SELECT lazy_drop.resume()");
    job::run_with(&mut servers, SHORT_OF_ROOM, || {});
}

#[test]
fn with_pgsql_tmp_on_another_file_system_there_is_no_warning_and_no_error() {
    let disks = [(); 2].map(|()| SmallDisk::new("40m"));
    let mut servers = [false, true].map(|lazy| {
        let mut db = Cluster::builder(lazy).create();
        symlink(disks[usize::from(lazy)].path(), db.data_dir().join("base/pgsql_tmp")).unwrap();
        db.start();
        db
    });
    servers[1].run("CREATE EXTENSION lazy_drop");
    assert!(job::run(&mut servers).graves_reaped > 0);
}
