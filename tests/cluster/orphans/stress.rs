//! Clients make and drop storage in every way, while two callers look for orphans and try to reclaim
//! any file at all. Only the orphans that the test has made may be named, and all of them must go.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, RwLock};
use std::time::Duration;

use fastrand::Rng;
use harness::{Answer, Cluster, Session, Tolerate, wait_until};

use super::*;
use crate::support::*;

const CLIENTS: u64 = 3;
const ROWS: &str = "SELECT n AS id, repeat('x', 100) AS note FROM generate_series(1, 100) n";

/// Each runs on the client's own objects, whose names have its number in place of `#`, and leaves the
/// table `t#` with the same rows. ` | ` separates query strings.
const ACTIONS: &[&str] = &[
    "CREATE TABLE x# AS TABLE t# | DROP TABLE x#",
    "CREATE UNLOGGED TABLE x# AS TABLE t# | ALTER TABLE x# SET LOGGED | DROP TABLE x#",
    "CREATE TEMP TABLE x# AS TABLE t# | VACUUM FULL x# | DROP TABLE x#",
    "BEGIN | CREATE TABLE x# AS TABLE t# | CREATE INDEX ON x# (id) | ROLLBACK",
    "BEGIN | SAVEPOINT s | CREATE TABLE x# AS TABLE t# | TRUNCATE t# | ROLLBACK TO s | COMMIT",
    "BEGIN | TRUNCATE t# | INSERT INTO t# ROWS | COMMIT",
    "BEGIN | TRUNCATE t# | INSERT INTO t# ROWS | ROLLBACK",
    "BEGIN | TRUNCATE t# | INSERT INTO t# ROWS | PREPARE TRANSACTION 'p#' | COMMIT PREPARED 'p#'",
    "BEGIN | TRUNCATE t# | INSERT INTO t# ROWS | PREPARE TRANSACTION 'p#' | ROLLBACK PREPARED 'p#'",
    "BEGIN | ALTER TABLE t# ALTER id TYPE int USING id + 0 | COMMIT",
    "BEGIN | ALTER TABLE t# SET TABLESPACE other | COMMIT | ALTER TABLE t# SET TABLESPACE pg_default",
    "VACUUM FULL t#",
    "CLUSTER t# USING i#",
    "REINDEX TABLE t#",
    "REINDEX INDEX CONCURRENTLY i#",
    "CREATE INDEX CONCURRENTLY j# ON t# (note) | DROP INDEX CONCURRENTLY j#",
    "REFRESH MATERIALIZED VIEW m#",
    "ALTER SEQUENCE s# RESTART",
    "SET lazy_drop.defer_drops = off",
    "RESET lazy_drop.defer_drops",
];

/// These run beside the callers, but between the clients' actions. In stock, a rollback during a
/// VACUUM FULL of pg_class can lose a row, and the OID counter is set without its lock.
const LONE_ACTIONS: &[&str] = &[
    "CHECKPOINT | SELECT set_next_oid(16384)",
    "VACUUM FULL pg_class",
    "VACUUM FULL pg_tablespace",
];

/// Where a process has ended its transaction or begun a round, and has not yet unlinked.
const DELAYS: &[&str] = &["ended", "admitted", "prepared_claimed", "swept", "orphans_waited"];

struct Stress<'a> {
    db: &'a Cluster,
    standby: Option<&'a Cluster>,
    /// The numbers that a crash has orphaned, and that have not been reclaimed.
    crashed: Mutex<BTreeSet<u32>>,
    /// The planted orphans have the numbers from `UNUSED` up to this.
    next_planted: AtomicU32,
    /// Each action of a client holds it for reading.
    turn: RwLock<()>,
    is_over: AtomicBool,
}

/// Ends the other threads when a caller has finished, or when any has failed.
struct EndOnDrop<'a>(&'a AtomicBool);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// A file that is still changing is easy to tell from an orphan. So transactions and unlinks are
/// often held up, for longer than a call takes that does not wait for them.
fn linger(random: &mut Rng) {
    std::thread::sleep(Duration::from_millis(random.u64(..400)));
}

fn run_action(session: &mut Session, action: &str, client: u64, random: &mut Rng) {
    let action = action.replace('#', &client.to_string()).replace("ROWS", ROWS);
    for sql in action.split(" | ") {
        if (sql.starts_with("COMMIT") || sql.starts_with("ROLLBACK")) && random.bool() {
            linger(random);
        }
        session.run(sql);
    }
}

#[track_caller]
fn assert_rows(session: &mut Session, client: u64) {
    assert_eq!(session.run(&format!("SELECT count(*), sum(id) FROM t{client}")), ["100|5050"]);
}

impl Stress<'_> {
    fn client(&self, client: u64, mut random: Rng) {
        let (_end, mut session) = (EndOnDrop(&self.is_over), self.db.connect());
        while !self.is_over.load(Relaxed) {
            if random.u32(..40) == 0 {
                let _alone = self.turn.write().unwrap();
                run_action(&mut session, random.choice(LONE_ACTIONS).unwrap(), client, &mut random);
            }
            let _turn = self.turn.read().unwrap();
            run_action(&mut session, random.choice(ACTIONS).unwrap(), client, &mut random);
            assert_rows(&mut session, client);
        }
    }

    fn delay_unlinks(&self, mut random: Rng) {
        while !self.is_over.load(Relaxed) {
            let fault = self.db.stop_at(random.choice(DELAYS).unwrap());
            linger(&mut random);
            fault.disarm();
        }
    }

    fn caller(&self, rounds: u32, mut random: Rng) {
        let (_end, mut session) = (EndOnDrop(&self.is_over), self.db.connect());
        for _ in (0..rounds).take_while(|_| !self.is_over.load(Relaxed)) {
            let crashed = self.crashed.lock().unwrap().clone();
            let is_orphan = |number: &u32| *number >= UNUSED || crashed.contains(number);
            let rows = when_free(&mut session, "SELECT relfilenode FROM lazy_drop.orphans()");
            let named = Vec::from_iter(rows.unwrap().iter().map(|row| row.parse::<u32>().unwrap()));
            assert!(named.iter().all(is_orphan), "a live file is among {named:?}");

            let attempts = [file_without_relation(&mut session, &mut random), random.choice(named)];
            for number in attempts.into_iter().flatten() {
                match when_free(&mut session, &reclaim_sql(&[number])) {
                    Ok(_) => {
                        assert!(is_orphan(&number), "the live file {number} was reclaimed");
                        self.crashed.lock().unwrap().remove(&number);
                    }
                    Err(error) => assert!(error.message.starts_with("cannot reclaim"), "{error:?}"),
                }
            }
            if random.bool() {
                let path = in_database(self.next_planted.fetch_add(1, Relaxed));
                let bytes = random.choice([8192, 2 * MB]).unwrap();
                self.standby.into_iter().chain([self.db]).for_each(|db| plant(db, &path, bytes));
            }
        }
    }
}

/// Tries again for as long as the other caller is running.
fn when_free(session: &mut Session, sql: &str) -> Answer {
    let mut answer = Ok(Vec::new());
    wait_until("the other caller has ended", || {
        answer = session.try_run(sql);
        !answer.as_ref().is_err_and(|error| error.message.contains("already running"))
    });
    answer
}

/// One that a plain comparison of the directory with pg_class takes for an orphan.
fn file_without_relation(session: &mut Session, random: &mut Rng) -> Option<u32> {
    let files = session.run(
        r"SELECT file FROM pg_ls_dir('base/5') file, pg_stat_file('base/5/' || file, true)
          WHERE file ~ '^\d{5}$' AND size > 0
          EXCEPT SELECT pg_relation_filenode(oid)::text FROM pg_class",
    );
    random.choice(files).map(|file| file.parse().unwrap())
}

fn run(seed: u64, wal_level: &str, rounds: u32) {
    let mut random = Rng::with_seed(seed);
    let has_standby = wal_level != "minimal";
    let builder = cluster()
        .set("wal_level", wal_level)
        .set("max_wal_senders", if has_standby { 4 } else { 0 })
        .set("lazy_drop.defer_prepared", "on");
    let db = builder.clone().start();
    let mut session = db.connect();
    session.run("CREATE TABLESPACE other LOCATION ''");
    session.run(
        "CREATE FUNCTION set_next_oid(oid) RETURNS void
         AS '$libdir/lazy_drop', 'lazy_drop_set_next_oid' LANGUAGE c",
    );
    for client in 0..CLIENTS {
        let objects = "CREATE TABLE t# AS ROWS; CREATE INDEX i# ON t# (id);
                       CREATE MATERIALIZED VIEW m# AS ROWS; CREATE SEQUENCE s#";
        run_action(&mut session, objects, client, &mut random);
    }
    let standby = has_standby.then(|| builder.standby_of(&db));

    session.run("BEGIN");
    let crashed = ["a", "b", "c"].map(|name| number_in(&create(&mut session, name, 1)));
    standby.iter().for_each(|standby| standby.catch_up(&db));
    db.crash(session.pid());

    let stress = &Stress {
        db: &db,
        standby: standby.as_ref(),
        crashed: Mutex::new(crashed.into()),
        next_planted: UNUSED.into(),
        turn: RwLock::new(()),
        is_over: false.into(),
    };
    std::thread::scope(|scope| {
        for client in 0..CLIENTS {
            let random = random.fork();
            scope.spawn(move || stress.client(client, random));
        }
        for random in [random.fork(), random.fork()] {
            scope.spawn(move || stress.caller(rounds, random));
        }
        stress.delay_unlinks(random);
    });

    db.run(RECLAIM_ALL);
    if let Some(standby) = &standby {
        standby.catch_up(&db);
        standby.promote();
    }
    for db in standby.iter().chain([&db]) {
        (0..CLIENTS).for_each(|client| assert_rows(&mut db.connect(), client));
        db.check_with(Tolerate { warnings: IN_PLACE, ..Tolerate::CRASH });
    }
}

#[test]
fn with_a_standby() {
    run(1, "replica", 8);
}

#[test]
fn under_minimal_wal() {
    run(2, "minimal", 8);
}

#[test]
#[ignore = "runs for MINUTES; make soak"]
fn soak() {
    crate::support::soak(|seed| run(seed, if seed % 2 == 0 { "minimal" } else { "replica" }, 150));
}
