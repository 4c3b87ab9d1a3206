//! Making tables, and taking times.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use harness::{Cluster, Session};
use procfs::process::Process;
use rustix::fs::{Advice, fadvise};
use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_getcpu, sched_setaffinity};

pub fn milliseconds<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e3
}

/// The time that the client waits for one query string, in milliseconds.
pub fn time(session: &mut Session, sql: &str) -> f64 {
    milliseconds(|| session.run(sql))
}

pub fn cpu_seconds(pid: i32) -> f64 {
    Process::new(pid).and_then(|process| process.schedstat()).unwrap().sum_exec_runtime as f64 / 1e9
}

/// Keeps a single client and the backend that it starts on one core. They take turns anyway, and
/// apart, the time that it takes to wake an idle core would vary by more than all that is measured.
/// The worker is running already, and keeps all cores.
pub fn on_one_core<T>(db: &Cluster, work: impl FnOnce() -> T) -> T {
    let all = sched_getaffinity(None).unwrap();
    let mut one = CpuSet::new();
    one.set(sched_getcpu());
    let allow = |cores: &CpuSet| {
        for process in [None, Pid::from_raw(db.postmaster_pid())] {
            sched_setaffinity(process, cores).unwrap();
        }
    };
    allow(&one);
    let result = work();
    allow(&all);
    result
}

/// One statement that runs `sql` `count` times, with 0, 1, ... in place of each `#`.
pub fn for_each(count: u64, sql: &str) -> String {
    format!(
        "DO $do$ BEGIN FOR n IN 0..{count} - 1 LOOP EXECUTE replace($sql${sql}$sql$, '#', n::text); END LOOP; END $do$"
    )
}

/// Runs `sql` as [`for_each`] does, but each time as a query and a transaction of its own.
pub fn one_by_one(session: &mut Session, count: u64, sql: &str) {
    for n in 0..count {
        session.run(&sql.replace('#', &n.to_string()));
    }
}

/// Clears away what a run has left, so that the next starts as this one did.
pub fn tidy(db: &Cluster) {
    db.drain();
    db.connect().run_each(&["VACUUM pg_class, pg_attribute, pg_type, pg_depend", "CHECKPOINT"]);
}

/// A figure says nothing about lazy_drop if its drops were left to core.
pub fn assert_no_fallbacks(db: &Cluster) {
    // A checkpoint that begins just as a transaction ends takes that one drop, by design.
    assert!(
        !db.lazy || db.stat("fallbacks - fallbacks_overdue") == 0,
        "drops fell back:\n{}",
        db.log()
    );
}

/// Makes the table `big`, which is cached as far as the pool allows, and written to disk.
pub fn create_big_table(db: &Cluster, megabytes: u64) {
    create_big_table_in(&mut db.connect(), megabytes);
}

/// One row to a block: the cost of a drop depends on blocks, and these are made soonest.
pub fn create_big_table_in(session: &mut Session, megabytes: u64) {
    session.run_each(&[
        "CREATE TABLE big (id int, pad char(450)) WITH (fillfactor = 10)",
        &format!("INSERT INTO big SELECT n, 'x' FROM generate_series(1, {megabytes} * 128) n"),
        "CHECKPOINT",
    ]);
}

/// The first segment of a relation.
fn file_of(db: &Cluster, relation: &str) -> PathBuf {
    db.data_dir().join(db.value::<String>(&format!("SELECT pg_relation_filepath('{relation}')")))
}

fn segment(first: &Path, number: usize) -> PathBuf {
    if number == 0 { first.into() } else { first.with_extension(number.to_string()) }
}

/// Takes a relation's files out of the kernel's cache.
pub fn uncache(db: &Cluster, relation: &str) {
    let first = file_of(db, relation);
    for file in (0..).map_while(|number| File::open(segment(&first, number)).ok()) {
        fadvise(file, 0, None, Advice::DontNeed).unwrap();
    }
}

/// Waits, for a minute at most, until no small flush has stalled for five seconds. After a big table
/// is made or dropped, a disk may stay busy for longer than `sync` does.
pub fn wait_for_calm_disk(folder: &Path) {
    let probe = tempfile::tempfile_in(folder).unwrap();
    let (start, mut last_stall) = (Instant::now(), Instant::now());
    while last_stall.elapsed().as_secs() < 5 && start.elapsed().as_secs() < 60 {
        probe.write_all_at(&[0; 8192], 0).unwrap();
        if milliseconds(|| probe.sync_data().unwrap()) > 15.0 {
            last_stall = Instant::now();
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Fills the pool with a table of empty blocks, in sparse files that take no space.
pub fn fill_pool(db: &Cluster, megabytes: u64) {
    db.run("CREATE EXTENSION pg_prewarm; CREATE TABLE filler () WITH (autovacuum_enabled = off)");
    grow_by_holes(db, "filler", megabytes);
    read_filler(db);
}

/// Fills the pool again after a restart.
pub fn read_filler(db: &Cluster) {
    db.run("SELECT pg_prewarm('filler')");
    uncache(db, "filler");
}

pub fn grow_by_holes(db: &Cluster, table: &str, megabytes: u64) {
    let first = file_of(db, table);
    let owner = fs::metadata(&first).unwrap();
    for (number, start) in (0..megabytes).step_by(1024).enumerate() {
        let path = segment(&first, number);
        File::create(&path).unwrap().set_len((megabytes - start).min(1024) << 20).unwrap();
        std::os::unix::fs::chown(path, Some(owner.uid()), Some(owner.gid())).unwrap();
    }
}
