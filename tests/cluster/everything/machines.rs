//! A primary and its standby, each on a volume whose power can be cut, and what befalls them.

use fastrand::Rng;
use harness::{Builder, Cluster, FileSystem, Journal, Shutdown, Tolerate, Volume};

/// What the disturbances make lazy_drop and PostgreSQL warn of.
const WARNINGS: &[&str] = &[
    "terminating connection because of crash",
    "terminating connection due to immediate shutdown",
    "lazy_drop does not keep table",
    "because the worker is not running",
    "before it was published",
    "leaves no room",
    "will not free what prepared transaction",
    "is not a PostgreSQL backend process",
    "no transaction in progress",
    // Core says these two when it replays a DROP DATABASE a second time.
    "startup WARNING:  could not open directory \"base/",
    "startup WARNING:  some useless files may be left behind",
];

/// How a round ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    KillOnPrimary,
    KillOnStandby,
    PowerCutOnPrimary,
    PowerCutOnStandby,
    Promotion,
}

impl Ending {
    pub const ALL: [Self; 5] = [
        Self::KillOnPrimary,
        Self::KillOnStandby,
        Self::PowerCutOnPrimary,
        Self::PowerCutOnStandby,
        Self::Promotion,
    ];
}

struct Machine {
    db: Cluster,
    volume: Volume,
}

impl Machine {
    fn builder(volume: &Volume) -> Builder {
        (Cluster::lazy().under(volume.path()).initdb_arg("--data-checksums"))
            .set("fsync", "on")
            .set("recovery_init_sync_method", "syncfs")
            .set("max_wal_size", "128MB")
            .set("wal_keep_size", "400MB")
            // Every query ends soon, and with a limit replay could cancel those of the checks.
            .set("max_standby_streaming_delay", -1)
            .set("max_prepared_transactions", 10)
            .set("autovacuum", "on")
            .set("autovacuum_naptime", "1s")
            .set("lazy_drop.min_free_space", "100MB")
            .set("lazy_drop.keep_for", "5s")
            .set("lazy_drop.defer_prepared", "on")
            .set("lazy_drop.max_lock_stall", "10ms")
            .set("lazy_drop.max_replay_lock_stall", "10ms")
            .set("lazy_drop.log_drops", "on")
    }

    fn standby_of(primary: &Cluster, kind: FileSystem) -> Option<Self> {
        let volume = Volume::new(kind, 2000)?;
        let db = Self::builder(&volume).standby_of(primary);
        volume.sync();
        Some(Self { db, volume })
    }

    fn kill_a_process(&self, random: &mut Rng) {
        // These two never exit by themselves, unlike a worker that has just been told to.
        let victim = random.choice(["checkpointer", "background writer"]).unwrap();
        self.db.crash(self.db.pid_of(victim));
    }

    fn cut_power(&mut self, random: &mut Rng) {
        self.db.stop(Shutdown::Immediate);
        self.volume.cut_power(random.choice([Journal::Lost, Journal::Committed]).unwrap());
        self.db.start();
    }
}

pub struct Machines {
    standby: Machine,
    primary: Machine,
    kind: FileSystem,
}

impl Machines {
    pub fn start(seed: u64) -> Option<Self> {
        let kind = [FileSystem::Ext4, FileSystem::Xfs][seed as usize % 2];
        let volume = Volume::new(kind, 2000)?;
        let db = Machine::builder(&volume).start();
        volume.sync();
        let standby = Machine::standby_of(&db, kind)?;
        Some(Self { standby, primary: Machine { db, volume }, kind })
    }

    pub fn primary(&self) -> &Cluster {
        &self.primary.db
    }

    pub fn standby(&self) -> &Cluster {
        &self.standby.db
    }

    /// Brings about the part of an ending that comes while the clients work.
    pub fn strike(&mut self, ending: Ending, random: &mut Rng) {
        // A change of settings that a power cut tore would keep the server from starting.
        for machine in [&self.primary, &self.standby] {
            let settings = machine.db.data_dir().join("postgresql.conf");
            std::fs::File::open(settings).unwrap().sync_all().unwrap();
        }
        match ending {
            Ending::KillOnPrimary => self.primary.kill_a_process(random),
            Ending::KillOnStandby => self.standby.kill_a_process(random),
            Ending::PowerCutOnPrimary => self.primary.cut_power(random),
            Ending::PowerCutOnStandby => self.standby.cut_power(random),
            Ending::Promotion => {}
        }
    }

    /// Promotes the standby, with whatever graves it has, and gives it a new standby.
    pub fn fail_over(&mut self) {
        self.standby().catch_up(self.primary());
        self.primary.db.stop(Shutdown::Immediate);
        self.primary().check_log(WARNINGS);
        self.standby().promote();
        let standby = Machine::standby_of(self.standby(), self.kind).unwrap();
        self.primary = std::mem::replace(&mut self.standby, standby);
    }

    pub fn check(self) {
        // As in stock, a DROP DATABASE that was cut off leaves a database which can only be dropped.
        let invalid = "SELECT datname FROM pg_database WHERE datconnlimit = -2";
        for name in self.primary().connect().run(invalid) {
            self.primary().run(&format!("DROP DATABASE {name}"));
        }
        self.standby().catch_up(self.primary());
        self.standby().promote();
        for db in [self.primary(), self.standby()] {
            db.configure("autovacuum", "off");
            db.reload("lazy_drop.keep_for", 0);
            db.wait_for("SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_type = 'autovacuum worker'");
            db.wait_for("SELECT count(*) = 0 FROM lazy_drop.kept");
            db.drain();
            // As in stock, a transaction that a crash cuts off leaves its storage.
            db.run("SELECT lazy_drop.reclaim(ARRAY(SELECT relfilenode FROM lazy_drop.orphans() WHERE reclaimable))");
            db.drain();
            let orphans = beyond_reclaim(db);
            db.check_with(Tolerate { orphans: &orphans, warnings: WARNINGS, ..Tolerate::CRASH });
        }
    }
}

/// The orphans that `reclaim` does not take: the files of a CREATE DATABASE that was cut off, and the
/// maps of a relation whose main fork is empty.
fn beyond_reclaim(db: &Cluster) -> Vec<String> {
    let folders = db.connect().run("SELECT 'base/' || oid || '/' FROM pg_database");
    let has_database = |path: &String| folders.iter().any(|folder| path.starts_with(folder));
    let has_blocks =
        |path: &String| db.data_dir().join(path).metadata().is_ok_and(|file| file.len() > 0);
    db.orphans().into_iter().filter(|path| !has_database(path) || !has_blocks(path)).collect()
}
