//! Power cuts, which unlike a crash of the server lose what the kernel has not written. The data
//! directory, WAL and a tablespace each have a volume, so that no sync of one covers another.

use std::fs;
use std::process::Command;
use std::time::Duration;

use fastrand::Rng;
use harness::{Cluster, FileSystem, Journal, Shutdown, Tolerate, Volume, run};

use crate::support::*;

const FILE_SYSTEMS: [FileSystem; 2] = [FileSystem::Ext4, FileSystem::Xfs];
const ALL_LOST: [Journal; 3] = [Journal::Lost; 3];
/// The worst case for invariant 3: what happened to the files is kept, and unflushed WAL is not.
const WAL_LOST: [Journal; 3] = [Journal::Committed, Journal::Lost, Journal::Committed];

struct Machine {
    db: Cluster,
    /// For the data directory, WAL and the tablespace.
    volumes: [Volume; 3],
}

impl Machine {
    fn start(kind: FileSystem) -> Option<Self> {
        println!("{kind:?}");
        let volume = || Volume::new(kind, 400);
        let volumes = [volume()?, volume()?, volume()?];
        let [data, wal, space] = &volumes;
        let mut db = (Cluster::lazy().under(data.path()).set("fsync", "on"))
            .set("recovery_init_sync_method", "syncfs")
            .set("max_wal_size", "160MB")
            .set("lazy_drop.min_free_space", 0)
            .set("lazy_drop.batch_size", 64)
            .set("lazy_drop.batch_pause", 0)
            .set("lazy_drop.shrink_step", "1MB")
            .create();
        let pg_wal = db.data_dir().join("pg_wal");
        run(Command::new("mv").arg(&pg_wal).arg(wal.path()));
        std::os::unix::fs::symlink(wal.path().join("pg_wal"), pg_wal).unwrap();
        db.start();
        create_tablespace_on(&db, "space", space);
        db.run("CREATE EXTENSION lazy_drop; CREATE EXTENSION pg_buffercache");
        db.run(&format!("SET default_tablespace = space; {}", create_sql("survivor", 100)));
        let machine = Self { db, volumes };
        machine.sync();
        Some(machine)
    }

    fn sync(&self) {
        self.volumes.iter().for_each(Volume::sync);
    }

    /// An immediate shutdown ends every process where it stands, and syncs nothing.
    fn cut_power(&mut self, journals: [Journal; 3]) {
        self.db.stop(Shutdown::Immediate);
        self.volumes.iter().zip(journals).for_each(|(volume, journal)| volume.cut_power(journal));
        // The file that armed a fault point may be back.
        for file in fs::read_dir(self.db.data_dir()).unwrap().flatten() {
            if file.file_name().to_string_lossy().starts_with("fault.") {
                fs::remove_file(file.path()).unwrap();
            }
        }
        self.db.start();
        assert_survivor(&mut self.db.connect());
    }

    /// Makes the table `victim`, all of it on disk, and returns the paths of its relations.
    fn create_victim(&self, tablespace: &str, blocks: u64, with_maps: bool) -> Vec<String> {
        let mut session = self.db.connect();
        session.run(&format!("SET default_tablespace = {tablespace}"));
        session.run(&create_sql("victim", blocks));
        let mut paths = vec![path_of(&mut session, "victim")];
        if with_maps {
            session.run_each(&["CREATE INDEX victim_id ON victim (id)", "VACUUM victim"]);
            paths.push(path_of(&mut session, "victim_id"));
        }
        session.run("CHECKPOINT");
        self.sync();
        paths
    }

    #[track_caller]
    fn assert_freed(&self, paths: &[String]) {
        for path in paths {
            assert_eq!(self.db.bytes_of(path), 0, "{path} has leaked");
        }
    }
}

/// The tests below would pass on anything if a cut lost nothing.
#[test]
fn a_cut_loses_what_was_not_synced() {
    for volume in FILE_SYSTEMS.into_iter().filter_map(|kind| Volume::new(kind, 400)) {
        let file = |name| volume.path().join(name);
        fs::write(file("synced"), "kept").unwrap();
        volume.sync();
        fs::write(file("named"), "lost").unwrap();
        volume.cut_power(Journal::Committed);
        fs::remove_file(file("synced")).unwrap();
        volume.cut_power(Journal::Lost);
        assert_eq!(fs::read(file("synced")).unwrap(), b"kept");
        assert_ne!(fs::read(file("named")).unwrap(), b"lost");
    }
}

/// The checkpoint has made the drop's record unreplayable, so the reaping must be on disk by then.
#[test]
fn after_a_checkpoint() {
    // A table of one block has no maps, so freeing it changes no directory.
    let cases = [
        ("space", 300, true, "SELECT lazy_drop.pause()", ""),
        ("space", 300, true, "", "SELECT lazy_drop.drain()"),
        ("space", 1, false, "SELECT lazy_drop.pause()", ""),
        ("space", 1, false, "", "SELECT lazy_drop.drain()"),
        ("pg_default", 300, true, "SELECT lazy_drop.pause()", ""),
    ];
    for mut machine in FILE_SYSTEMS.into_iter().filter_map(Machine::start) {
        for case @ (tablespace, blocks, with_maps, before, after) in cases {
            println!("{case:?}");
            let paths = machine.create_victim(tablespace, blocks, with_maps);
            machine.db.connect().run_each(&[before, "DROP TABLE victim", after, "CHECKPOINT"]);
            assert_eq!(machine.db.stat("fallbacks"), 0);
            machine.cut_power(ALL_LOST);
            machine.assert_freed(&paths);
        }
        machine.db.check_with(Tolerate::CRASH);
    }
}

/// Freeing these changes no directory, and the last one's file does not change either.
#[test]
fn after_small_graves_and_then_an_empty_one() {
    for mut machine in FILE_SYSTEMS.into_iter().filter_map(Machine::start) {
        let mut session = machine.db.connect();
        session.run("SET default_tablespace = space; CREATE TABLE empty (id int)");
        let indexes = Vec::from_iter((0..10).map(|n| format!("index_{n}")));
        let paths = Vec::from_iter(indexes.iter().map(|index| {
            session.run(&format!("CREATE INDEX {index} ON survivor (id)"));
            path_of(&mut session, index)
        }));
        session.run("CHECKPOINT");
        machine.sync();
        let drop = format!("DROP INDEX {}", indexes.join(", "));
        session.run_each(&["SELECT lazy_drop.pause()", &drop, "DROP TABLE empty", "CHECKPOINT"]);
        machine.cut_power(ALL_LOST);
        machine.assert_freed(&paths);
    }
}

#[test]
fn after_a_clean_shutdown() {
    for mut machine in FILE_SYSTEMS.into_iter().filter_map(Machine::start) {
        let paths = machine.create_victim("space", 300, true);
        machine.db.connect().run_each(&["SELECT lazy_drop.pause()", "DROP TABLE victim"]);
        machine.db.stop(Shutdown::Fast);
        machine.volumes.iter().for_each(|volume| volume.cut_power(Journal::Lost));
        machine.db.start();
        machine.assert_freed(&paths);
        machine.db.check_with(Tolerate::CRASH);
    }
}

fn cut_at(machine: &mut Machine, point: &str, journals: [Journal; 3]) {
    println!("{point}, {journals:?}");
    let paths = machine.create_victim("space", 300, true);
    let fault = machine.db.stop_at(point);
    let session = machine.db.connect();
    let _drop = session.spawn("UPDATE survivor SET pad = pad; DROP TABLE victim");
    fault.reached();
    machine.cut_power(journals);
    assert!(machine.db.connect().holds("SELECT to_regclass('victim') IS NULL"));
    machine.assert_freed(&paths);
}

fn fault_points() -> impl Iterator<Item = &'static str> {
    HAND_OVER_POINTS.into_iter().chain(WORKER_POINTS)
}

/// The file systems take turns here. The soak has each point on both.
#[test]
fn at_each_fault_point() {
    for (turn, mut machine) in FILE_SYSTEMS.into_iter().filter_map(Machine::start).enumerate() {
        for (n, point) in fault_points().skip(turn).step_by(2).enumerate() {
            cut_at(&mut machine, point, [ALL_LOST, WAL_LOST][n % 2]);
        }
        machine.db.check_with(Tolerate::CRASH);
    }
}

#[test]
fn through_keeping_publishing_and_expiry() {
    use crate::undo::crashes::{KEEPING_POINTS, assert_whole_or_gone};
    for mut machine in FILE_SYSTEMS.into_iter().filter_map(Machine::start) {
        for (n, point) in KEEPING_POINTS.into_iter().chain(["undo_withdrawn"]).enumerate() {
            let mut session = machine.db.connect();
            session.run("SET default_tablespace = space");
            crate::undo::create_rich(&mut session, "t");
            let rows = crate::undo::digest(&mut session, "t");
            let fault = machine.db.stop_at(point);
            let keep_for = if point == "undo_withdrawn" { "1ms" } else { "1h" };
            let _drop =
                session.spawn(&format!("SET lazy_drop.keep_for = '{keep_for}'; DROP TABLE t"));
            fault.reached();
            machine.cut_power([ALL_LOST, WAL_LOST][n % 2]);
            assert_whole_or_gone(&machine.db, point, &rows);
        }
        machine
            .db
            .check_with(Tolerate { warnings: &["before it was published"], ..Tolerate::CRASH });
    }
}

/// Does some work on the table `t`, and cuts the power in the middle of one more step.
fn cut_at_random(machine: &mut Machine, random: &mut Rng) {
    let mut session = machine.db.connect();
    session.run(&format!("SET default_tablespace = space; {}", create_sql("t", 1)));
    let (mut rows, mut dropped) = (1, Vec::new());
    let next_step = |random: &mut Rng, rows| {
        let blocks = random.choice([1, 20, 200, 400]).unwrap();
        let reload = format!("TRUNCATE t; {}", fill_sql("t", blocks));
        match random.u8(..8) {
            0 | 1 => (reload, blocks),
            2 => (format!("DROP TABLE t; {}", create_sql("t", blocks)), blocks),
            3 => (format!("BEGIN; {reload}; ROLLBACK"), rows),
            4 => (fill_sql("t", blocks), rows + blocks),
            5 => ("VACUUM FULL t".to_owned(), rows),
            _ => ("CHECKPOINT".to_owned(), rows),
        }
    };
    for _ in 0..random.u8(4..12) {
        let (sql, after) = next_step(random, rows);
        dropped.push(path_of(&mut session, "t"));
        session.run(&sql);
        rows = after;
    }
    let live = path_of(&mut session, "t");
    dropped.retain(|path| *path != live);
    assert_eq!(machine.db.stat("fallbacks"), 0);

    let (sql, after) = next_step(random, rows);
    let step = session.spawn(&sql);
    std::thread::sleep(Duration::from_micros(1 << random.u8(8..18)));
    machine
        .cut_power([(); 3].map(|()| random.choice([Journal::Lost, Journal::Committed]).unwrap()));
    let found: u64 = machine.db.value("SELECT count(*) FROM t");
    assert!(found == after || (found == rows && step.finish().is_err()), "{found} rows: {sql}");
    machine.assert_freed(&dropped);
    machine.db.run("DROP TABLE t");
}

fn run_seed(seed: u64, random_cuts: usize, points: impl Iterator<Item = &'static str>) {
    let mut random = Rng::with_seed(seed);
    let Some(mut machine) = Machine::start(FILE_SYSTEMS[seed as usize % 2]) else { return };
    for point in points {
        cut_at(&mut machine, point, random.choice([ALL_LOST, WAL_LOST]).unwrap());
    }
    (0..random_cuts).for_each(|_| cut_at_random(&mut machine, &mut random));
    // As in stock, a transaction that is cut off or whose abort record is lost leaves its storage.
    machine.db.drain();
    let orphans = Vec::from_iter(machine.db.orphans());
    machine.db.check_with(Tolerate { orphans: &orphans, ..Tolerate::CRASH });
}

#[test]
fn at_random() {
    (0..2).for_each(|seed| run_seed(seed, 3, std::iter::empty()));
}

#[test]
#[ignore = "make soak"]
fn soak() {
    crate::support::soak(|seed| run_seed(seed, 20, fault_points()));
}
