//! Tables and situations that many tests start from.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use harness::{Background, Builder, Cluster, Library, Session, Signal, Volume, signal, wait_until};

pub const MB: u64 = 1 << 20;

/// The fault points of a drop, in the order in which it passes them.
pub const HAND_OVER_POINTS: [&str; 3] = ["ended", "measured", "admitted"];
pub const WORKER_POINTS: [&str; 9] = [
    "round_begun",
    "flushed",
    "batch_done",
    "swept",
    "linked",
    "renamed",
    "unlinked",
    "round_ended",
    "shrunk",
];

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Runs a test on one seed after another for `MINUTES`, beginning with `SEED` if that is set.
pub fn soak(run_seed: impl Fn(u64)) {
    let number = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().expect(name));
    let end = Instant::now() + Duration::from_mins(number("MINUTES").unwrap_or(10));
    for seed in number("SEED").unwrap_or_else(|| fastrand::u32(..).into()).. {
        println!("seed {seed}; to repeat it: make soak SEED={seed} MINUTES=0");
        run_seed(seed);
        if Instant::now() >= end {
            break;
        }
    }
}

/// Compiles `tests/libraries/NAME.c`.
pub fn library(name: &str) -> Library {
    Library::compile(&repository().join(format!("tests/libraries/{name}.c")))
}

/// Statements that make a table of `blocks` blocks, one row to a block, with no TOAST table.
pub fn create_sql(name: &str, blocks: u64) -> String {
    format!(
        "CREATE TABLE {name} (id int, pad char(450)) WITH (fillfactor = 10); {}",
        fill_sql(name, blocks)
    )
}

pub fn fill_sql(name: &str, blocks: u64) -> String {
    format!("INSERT INTO {name} SELECT n, 'x' FROM generate_series(1, {blocks}) n")
}

/// Makes a cached, dirty table, and returns its path. Its blocks are on the disk, and so are freed at
/// the pace.
pub fn create(session: &mut Session, name: &str, megabytes: u64) -> String {
    session.run(&create_sql(name, megabytes * 128));
    let (path, data) = (path_of(session, name), session.value::<PathBuf>("SHOW data_directory"));
    File::open(data.join(&path)).unwrap().sync_data().unwrap();
    path
}

/// Puts a server's big files on the disk, so that they are freed at the pace.
pub fn sync_files(db: &Cluster) {
    let mut find = std::process::Command::new("find");
    find.arg("-L").args(["base", "pg_tblspc"]).current_dir(db.data_dir());
    // The worker may remove a file at any time, and a file that is gone needs no sync.
    let sync = r#"for file; do sync "$file" || [ ! -e "$file" ] || exit; done"#;
    find.args(["-ignore_readdir_race", "-type", "f", "-size", "+1000k"]);
    harness::run(find.args(["-exec", "sh", "-c", sync, "sh", "{}", "+"]));
}

pub fn path_of(session: &mut Session, relation: &str) -> String {
    session.value(&format!("SELECT pg_relation_filepath('{relation}')"))
}

/// Makes and drops a table, and returns its path.
pub fn create_and_drop(session: &mut Session, name: &str, megabytes: u64) -> String {
    let path = create(session, name, megabytes);
    session.run(&format!("DROP TABLE {name}"));
    path
}

/// The size of a file in the trash, without the hole at its front.
pub fn unfreed_bytes(path: &std::path::Path) -> u64 {
    let file = std::fs::File::open(path).unwrap();
    let first_data = nix::unistd::lseek(&file, 0, nix::unistd::Whence::SeekData).unwrap();
    file.metadata().unwrap().len() - first_data as u64
}

pub fn pause(db: &Cluster) {
    db.run("SELECT lazy_drop.pause()");
}

pub fn worker(db: &Cluster) -> i32 {
    db.pid_of("lazy_drop worker")
}

/// The number of buffers of the relation at `path`.
pub fn buffers(db: &Cluster, path: &str) -> u64 {
    let number = path.rsplit('/').next().unwrap();
    db.run("CREATE EXTENSION IF NOT EXISTS pg_buffercache");
    db.value(&format!("SELECT count(*) FROM pg_buffercache WHERE relfilenode = {number}"))
}

pub fn wait_for_grave(db: &Cluster, relation: &str, state: &str) {
    db.wait_for(&format!(
        "SELECT count(*) > 0 FROM lazy_drop.graveyard WHERE relation = '{relation}' AND state = '{state}'"
    ));
}

pub fn wait_until_empty(db: &Cluster) {
    db.wait_for("SELECT graves_waiting = 0 FROM lazy_drop.stats");
}

/// Waits until a query is blocked on a wait event of the given type.
pub fn wait_until_blocked(db: &Cluster, query: &Background, event_type: &str) {
    db.wait_for(&format!(
        "SELECT wait_event_type = '{event_type}' FROM pg_stat_activity WHERE pid = {}",
        query.pid
    ));
}

/// Settings under which the worker gets nowhere unless something hurries it.
pub fn crawling(builder: Builder) -> Builder {
    builder.set("lazy_drop.shrink_rate", "8kB").set("lazy_drop.max_delay", 0)
}

/// Makes each round stop after its first batch.
pub fn stall_sweeps(db: &Cluster) {
    db.configure("lazy_drop.batch_size", 16);
    db.reload("lazy_drop.batch_pause", "1h");
}

/// Leaves, in a [`crawling`] cluster, three dirty graves made through `session`: one shrinking, one
/// in a round that is half done, and one waiting. Beside them stands the table `survivor`.
pub fn fill_graveyard(db: &Cluster, session: &mut Session) {
    db.configure("lazy_drop.batch_size", 4096);
    db.reload("lazy_drop.batch_pause", 0);
    session.run(&format!("DROP TABLE IF EXISTS survivor; {}", create_sql("survivor", 100)));
    db.drain();
    create_and_drop(session, "shrinking", 8);
    wait_for_grave(db, "shrinking", "shrinking");
    stall_sweeps(db);
    let batches = db.stat("batches");
    create_and_drop(session, "sweeping", 2);
    db.wait_for(&format!("SELECT batches > {batches} FROM lazy_drop.stats"));
    create_and_drop(session, "waiting", 2);
    let graves = db.connect().run("SELECT relation = state FROM lazy_drop.graveyard");
    assert_eq!(graves, ["t"; 3]);
}

/// A running cluster after [`fill_graveyard`].
pub fn with_graves(builder: Builder) -> Cluster {
    let db = crawling(builder).start();
    fill_graveyard(&db, &mut db.connect());
    db
}

pub fn assert_survivor(session: &mut Session) {
    assert_eq!(session.run("SELECT count(*), sum(id) FROM survivor"), ["100|5050"]);
}

/// Starts a CHECKPOINT, and returns once it has fixed its redo pointer.
pub fn begin_checkpoint(db: &Cluster) -> Background {
    let begun = || db.log().matches("checkpoint starting").count();
    let before = begun();
    let checkpoint = db.connect().spawn("CHECKPOINT");
    wait_until("the checkpoint has begun", || begun() > before);
    checkpoint
}

/// A delayed checkpoint shows no wait event in every version, but it sleeps between its polls.
#[track_caller]
pub fn assert_checkpoint_is_held(db: &Cluster, statement: &Background) {
    let status = format!("/proc/{}/status", db.pid_of("checkpointer"));
    let sleeps = || {
        let status = std::fs::read_to_string(&status).unwrap();
        let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
        count.unwrap().trim().parse::<u64>().unwrap()
    };
    let before = sleeps();
    wait_until("the checkpoint polls or ends", || {
        sleeps() > before + 100 || statement.is_finished()
    });
    assert!(!statement.is_finished(), "the checkpoint has completed");
}

/// A server process that is stopped by SIGSTOP, and goes on when this is dropped.
pub struct Frozen(pub i32);

impl Frozen {
    /// Stops a process while it sleeps, and so holds no lock.
    pub fn new(db: &Cluster, backend_type: &str) -> Self {
        let pid = db.pid_of(backend_type);
        let asleep = format!(
            "SELECT wait_event_type IN ('Activity', 'Extension') FROM pg_stat_activity WHERE pid = {pid}"
        );
        let mut session = db.connect();
        wait_until("the process is frozen in its sleep", || {
            signal(pid, Signal::SIGCONT);
            session.wait_for(&asleep);
            signal(pid, Signal::SIGSTOP);
            let stopped =
                || std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ");
            wait_until("the process has stopped", stopped);
            session.holds(&asleep)
        });
        Self(pid)
    }

    /// Crashes the server through the frozen process.
    pub fn crash(self, db: &Cluster) {
        db.crash(self.0);
        std::mem::forget(self);
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        signal(self.0, Signal::SIGCONT);
    }
}

/// Makes a tablespace in a new folder.
pub fn create_tablespace(db: &Cluster, name: &str) {
    db.run(&format!("CREATE TABLESPACE {name} LOCATION '{}'", db.make_dir(name).display()));
}

/// Makes a tablespace that has a volume to itself.
pub fn create_tablespace_on(db: &Cluster, name: &str, volume: &Volume) {
    db.run(&format!("CREATE TABLESPACE {name} LOCATION '{}'", volume.path().display()));
}

/// What core logs when it rolls back storage on which its own backend has a pin. It then leaks the
/// files.
pub const PINNED_ROLLBACK: &[&str] = &[
    "AbortSubTransaction while in ABORT state",
    "did not find subXID",
    "cannot remove relcache entry",
];

/// Checks a cluster that may have leaked storage, but no more than stock did after the same work.
#[track_caller]
pub fn check_beside(stock: &Cluster, lazy: &Cluster, warnings: &[&str]) {
    lazy.drain();
    let orphans = Vec::from_iter(lazy.orphans());
    assert!(orphans.len() <= stock.orphans().len(), "more orphans than stock has: {orphans:?}");
    lazy.check_with(harness::Tolerate { empty_files: true, orphans: &orphans, warnings });
}

/// A connection to stock and one to lazy_drop, which must answer alike.
pub struct Pair {
    pub stock: Session,
    pub lazy: Session,
}

impl Pair {
    pub fn connect(stock: &Cluster, lazy: &Cluster) -> Self {
        Self { stock: stock.connect(), lazy: lazy.connect() }
    }

    /// Returns the answer that both gave.
    #[track_caller]
    pub fn send(&mut self, sql: &str) -> harness::Answer {
        let expected = self.stock.try_run(sql);
        assert_eq!(
            self.lazy.try_run(sql),
            expected,
            "lazy_drop (left) differs from stock on: {sql}"
        );
        expected
    }

    /// The same, for statements that must succeed.
    #[track_caller]
    pub fn run(&mut self, sql: &str) -> harness::Rows {
        self.send(sql).unwrap_or_else(|error| panic!("{sql}\nfailed on both: {error:?}"))
    }
}
