//! DDL, DML, savepoints, checkpoints and crashes.
//!
//! Three teams work at once, each in its own schema. A team is two connections that take turns on
//! the same tables, so that they conflict in the same way on both clusters.

use std::sync::mpsc;
use std::time::Duration;

use fastrand::Rng;
use harness::{Answer, Cluster, Session, Shutdown, Tolerate};

use super::pick;
use crate::support::Pair;

const TEAMS: usize = 3;
const PHASES: usize = 4;
const STATEMENTS_PER_PHASE: usize = 150;

const STATEMENTS: &[(u32, &str)] = &[
    (12, "CREATE TABLE $a (id serial PRIMARY KEY, pad text)"),
    (3, "CREATE UNLOGGED TABLE $a (id serial, pad text)"),
    (2, "CREATE TABLE $a AS SELECT * FROM $b"),
    (
        2,
        "CREATE TABLE $a (id serial, pad text) PARTITION BY LIST (id); CREATE TABLE $a_all PARTITION OF $a DEFAULT",
    ),
    (8, "DROP TABLE $a CASCADE"),
    (8, "TRUNCATE $a"),
    (3, "TRUNCATE $a, $b RESTART IDENTITY"),
    (
        4,
        "TRUNCATE $a; INSERT INTO $a (pad) VALUES ('gone'); TRUNCATE $a; INSERT INTO $a (pad) VALUES ('$n')",
    ),
    (
        16,
        "INSERT INTO $a (id, pad) SELECT n, repeat('x', 900) FROM generate_series($n * 7, $n * 8) n",
    ),
    (
        2,
        "INSERT INTO $a (id, pad) SELECT -$n, string_agg(md5(n::text), '') FROM generate_series(1, 400) n",
    ),
    (3, "UPDATE $a SET pad = md5(pad) WHERE id % 3 = 0"),
    (5, "DELETE FROM $a WHERE id > $n"),
    (8, "SELECT count(*), md5(string_agg(pad, '' ORDER BY id, pad)) FROM $a"),
    (2, "CREATE INDEX IF NOT EXISTS $a_by_id ON $a (id)"),
    (1, "DROP INDEX $a_by_id"),
    (2, "REINDEX TABLE $a"),
    (2, "VACUUM FULL $a"),
    (3, "VACUUM (TRUNCATE off) $a"),
    (3, TRIM),
    (1, "ALTER TABLE $a ALTER id TYPE bigint USING id + 0"),
    (1, "ALTER TABLE $a SET LOGGED"),
    (2, "CREATE MATERIALIZED VIEW $a_view AS SELECT id FROM $a"),
    (2, "REFRESH MATERIALIZED VIEW $a_view"),
    (8, "BEGIN"),
    (4, "SAVEPOINT s"),
    (4, "ROLLBACK TO s"),
    (1, "RELEASE s"),
    (10, "COMMIT"),
    (5, "ROLLBACK"),
    (1, "CHECKPOINT"),
];

/// Where lazy_drop trims, stock does nothing. Only the rows are compared, and they must not change.
const TRIM: &str = "SELECT CASE WHEN public.can_trim('$a') THEN $trim('$a') END * 0";

const TRIM_FUNCTIONS: &str = "
    CREATE FUNCTION public.no_trim(regclass) RETURNS bigint RETURN 0;
    CREATE FUNCTION public.can_trim(t regclass) RETURNS boolean
        RETURN now() = statement_timestamp() AND (SELECT relkind = 'r' FROM pg_class WHERE oid = t)
           AND NOT EXISTS (SELECT FROM pg_locks WHERE relation = t)";

fn start(seed: u64, lazy: bool) -> Cluster {
    let minimal = seed & 2 != 0;
    let db = (Cluster::builder(lazy)
        .set("shared_buffers", if seed & 1 == 0 { "1GB" } else { "2MB" }))
    .set("wal_level", if minimal { "minimal" } else { "replica" })
    .set("max_wal_senders", if minimal { 0 } else { 2 })
    .set("full_page_writes", seed & 4 == 0)
    .set("client_min_messages", "error")
    .set("lazy_drop.max_graves", 48)
    .set("lazy_drop.batch_size", 32)
    .set("lazy_drop.batch_pause", "1ms")
    .set("lazy_drop.shrink_rate", "16MB")
    .start();
    db.run(TRIM_FUNCTIONS);
    (0..TEAMS).for_each(|team| db.run(&format!("CREATE SCHEMA team{team}")));
    db
}

pub fn run(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let mut clusters = [false, true].map(|lazy| start(seed, lazy));
    let mut cut_off = [Vec::new(), Vec::new()];
    let mut reaped = 0;
    for _ in 0..PHASES {
        let [stock, lazy] = &clusters;
        let mut connections: Vec<Pair> = std::thread::scope(|scope| {
            let spawn = |team| {
                let random = random.fork();
                scope.spawn(move || work(team, random, stock, lazy))
            };
            let teams: Vec<_> = (0..TEAMS).map(spawn).collect();
            teams.into_iter().flat_map(|team| team.join().expect("a team failed")).collect()
        });
        reaped += lazy.stat("graves_reaped + graves_waiting");

        let leave_transactions_open = random.bool();
        if !leave_transactions_open {
            connections.iter_mut().for_each(|pair| drop(pair.send("COMMIT")));
        }
        let checkpoint = random.bool();
        for (db, cut_off) in clusters.iter_mut().zip(&mut cut_off) {
            if checkpoint {
                db.run("CHECKPOINT");
            }
            if leave_transactions_open {
                cut_off.extend(uncommitted_storage(db));
            }
            // A commit that flushes the abort records before it, which a crash may lose otherwise.
            db.run("CREATE TYPE flush; DROP TYPE flush");
            db.restart(Shutdown::Immediate);
        }

        let [stock, lazy] = &clusters;
        compare_contents(&mut Pair::connect(stock, lazy));
        for (db, orphans) in clusters.iter().zip(&cut_off) {
            let warnings = &["graveyard is full", "transaction in progress", "skipping"];
            db.check_with(Tolerate { empty_files: true, orphans, warnings });
        }
    }
    assert!(reaped > 0, "seed {seed} made no graves");
}

fn work(team: usize, mut random: Rng, stock: &Cluster, lazy: &Cluster) -> [Pair; 2] {
    let mut connections = [(); 2].map(|()| Pair::connect(stock, lazy));
    for pair in &mut connections {
        pair.run(&format!("SET search_path = team{team}; SET application_name = team{team}"));
    }
    let mut referees = Pair::connect(stock, lazy);
    let mut turn = 0;
    for _ in 0..STATEMENTS_PER_PHASE {
        turn ^= usize::from(random.u8(..8) == 0);
        let sql = pick(&mut random, STATEMENTS, &["t0", "t1", "t2", "t3"]);
        let pair = &mut connections[turn];
        let stock_sql = sql.replace("$trim", "public.no_trim");
        let sql = sql.replace("$trim", "lazy_drop.trim_table");
        let expected = send(&mut pair.stock, &stock_sql, &mut referees.stock, team);
        let answer = send(&mut pair.lazy, &sql, &mut referees.lazy, team);
        assert_eq!(answer, expected, "lazy_drop (left) differs from stock on: {sql}");
        if answer.is_err() && random.u8(..4) > 0 && pair.send("ROLLBACK TO s").is_err() {
            pair.run("ROLLBACK");
        }
    }
    connections
}

/// Runs a statement, and cancels it if it waits for the team's other connection, which is idle.
fn send(session: &mut Session, sql: &str, referee: &mut Session, team: usize) -> Answer {
    let cancel_if_blocked = format!(
        "SELECT pg_cancel_backend(a.pid) FROM pg_stat_activity a JOIN pg_stat_activity b USING (application_name)
         WHERE application_name = 'team{team}' AND b.pid = ANY (pg_blocking_pids(a.pid))"
    );
    let mut answer = std::thread::scope(|scope| {
        let (sender, receiver) = mpsc::channel();
        scope.spawn(move || sender.send(session.try_run(sql)));
        loop {
            match receiver.recv_timeout(Duration::from_millis(10)) {
                Ok(answer) => break answer,
                Err(_) if referee.holds(&cancel_if_blocked) => break receiver.recv().unwrap(),
                Err(_) => {}
            }
        }
    });
    // These name rows' places and OIDs, which depend on how the teams' work interleaves.
    if let Err(error) = &mut answer {
        (error.context, error.detail) = (None, None);
        if error.message.starts_with("cache lookup failed") {
            error.message.retain(|letter| !letter.is_ascii_digit());
        }
    }
    answer
}

/// The storage of open transactions, which a crash leaves behind in stock too. Graves are not of
/// it.
fn uncommitted_storage(db: &Cluster) -> Vec<String> {
    let graves = if db.lazy {
        db.connect().run("SELECT relfilenode FROM lazy_drop.graveyard")
    } else {
        Vec::new()
    };
    let is_grave =
        |path: &String| graves.iter().any(|number| path.ends_with(&format!("/{number}")));
    db.orphans().into_iter().filter(|path| !is_grave(path)).collect()
}

fn compare_contents(pair: &mut Pair) {
    let relations = "FROM pg_class WHERE relnamespace::regnamespace::text LIKE 'team%'";
    pair.run(&format!(
        "SELECT oid::regclass::text, relkind, relpersistence {relations} ORDER BY 1"
    ));
    for table in pair.run(&format!(
        "SELECT oid::regclass::text {relations} AND relkind IN ('r', 'm') ORDER BY 1"
    )) {
        pair.run(&format!("SELECT md5(string_agg(t::text, '' ORDER BY t::text)) FROM {table} t"));
    }
    // After a crash a sequence may have skipped more or fewer values, depending on checkpoints.
    for sequence in
        pair.run(&format!("SELECT oid::regclass::text {relations} AND relkind = 'S' ORDER BY 1"))
    {
        pair.run(&format!("SELECT setval('{sequence}', 100000)"));
    }
}
