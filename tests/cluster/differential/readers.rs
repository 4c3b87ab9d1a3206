//! Cursors, holdable cursors, set-returning functions and sequences, across savepoints and EXCEPTION
//! blocks, with a reader on a standby.
//!
//! One connection does all the work: core would wait for another's pin, and could not be cancelled.

use std::collections::BTreeSet;

use fastrand::Rng;
use harness::{Answer, Cluster, Session};

use super::{pick, standby_reader};
use crate::support::{PINNED_ROLLBACK, Pair, check_beside};

const TRANSACTIONS: usize = 60;
const NAMES: &[&str] = &["0", "1"];

const OBJECTS: &str = "
    CREATE SEQUENCE s$a;
    CREATE TABLE t$a AS SELECT id, repeat('x', 900) AS pad FROM generate_series(1, 1500) id;
    CREATE INDEX t$a_id ON t$a (id);
    CREATE FUNCTION scan$a() RETURNS SETOF int STABLE LANGUAGE sql AS 'SELECT id FROM t$a';
    CREATE FUNCTION sort$a() RETURNS SETOF int STABLE LANGUAGE sql
        AS 'SELECT id FROM t$a ORDER BY id';
    CREATE FUNCTION all$a() RETURNS SETOF int STABLE LANGUAGE plpgsql
        AS 'BEGIN RETURN QUERY SELECT id FROM t$a; END'";

const QUERIES: &[(u32, &str)] = &[
    (3, "SELECT last_value FROM s$a"),
    (1, "SELECT id FROM t$a"),
    (3, "SELECT scan$a()"),
    (1, "SELECT sort$a()"),
    (1, "SELECT * FROM scan$a()"),
    (1, "SELECT all$a()"),
];

/// What an EXCEPTION block can do too.
const STEPS: &[(u32, &str)] = &[
    (6, "MOVE $n IN c$a"),
    (4, "MOVE 1 IN c$a"),
    (5, "ALTER SEQUENCE s$a RESTART $n"),
    (1, "SELECT nextval('s$a')"),
    (2, "CLUSTER t$a USING t$a_id"),
    (1, "REINDEX TABLE t$a"),
    (1, "ALTER TABLE t$a ALTER pad TYPE text USING pad || ''"),
    (2, "TRUNCATE t$a; INSERT INTO t$a SELECT id, repeat('y', 900) FROM generate_series(1, $n) id"),
    (2, "INSERT INTO t$a SELECT id, repeat('z', 900) FROM generate_series(1, $n) id"),
];

const CONTROL: &[(u32, &str)] =
    &[(3, "FETCH 3 FROM c$a"), (2, "SAVEPOINT p"), (5, "ROLLBACK TO p"), (1, "RELEASE p")];

fn start(seed: u64, lazy: bool) -> Cluster {
    let db = (Cluster::builder(lazy))
        .set("shared_buffers", if seed & 1 == 0 { "256MB" } else { "4MB" })
        .set("synchronize_seqscans", "off")
        .set("enable_sort", "off")
        .set("client_min_messages", "error")
        // A checkpoint that is stuck is a difference, not a hang.
        .set("statement_timeout", "60s")
        .set("lazy_drop.batch_size", 32)
        .set("lazy_drop.batch_pause", "1ms")
        .start();
    NAMES.iter().for_each(|name| db.run(&OBJECTS.replace("$a", name)));
    db
}

pub fn run(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let [stock, lazy] = [false, true].map(|lazy| start(seed, lazy));
    let standby = Cluster::lazy().set("max_standby_streaming_delay", -1).standby_of(&lazy);
    let mut committed = BTreeSet::new();
    let seen = standby_reader::beside(&standby, NAMES, || {
        let mut pair = Pair::connect(&stock, &lazy);
        for _ in 0..TRANSACTIONS {
            committed.extend(NAMES.iter().flat_map(|name| pair.run(&standby_reader::digest(name))));
            transaction(&mut pair, &mut random);
        }
        committed.extend(NAMES.iter().flat_map(|name| pair.run(&standby_reader::digest(name))));
        standby.catch_up(&lazy);
    });
    let wrong: Vec<_> = seen.difference(&committed).collect();
    assert!(wrong.is_empty(), "the standby showed what stock never committed: {wrong:?}");

    assert!(lazy.stat("graves_reaped + graves_waiting") > 0, "seed {seed} made no graves");
    // Core warns of what a cursor still holds from a savepoint, in stock too.
    check_beside(&stock, &lazy, &[PINNED_ROLLBACK, &[" leak: ", "was not closed"]].concat());
    standby.promote();
    standby.check();
}

fn transaction(pair: &mut Pair, random: &mut Rng) {
    let mut script = vec!["BEGIN; CLOSE ALL".to_owned()];
    for name in NAMES {
        let hold = if random.u8(..4) == 0 { "WITH HOLD" } else { "" };
        script.push(format!("DECLARE c{name} CURSOR {hold} FOR {}", pick(random, QUERIES, NAMES)));
    }
    script.push("SAVEPOINT p".to_owned());
    for _ in 0..random.u8(2..10) {
        script.push(match random.u8(..10) {
            0..6 => pick(random, STEPS, NAMES),
            6..9 => pick(random, CONTROL, NAMES),
            _ => exception_block(random),
        });
    }
    let mut sent = Vec::new();
    for sql in &script {
        // After this error core has dropped some of the cursor's buffers, and which is by chance.
        match send(pair, sql, &mut sent) {
            Err(error) if error.message.contains("is pinned") => break,
            Err(_) if send(pair, "ROLLBACK TO p", &mut sent).is_err() => break,
            _ => {}
        }
    }
    let ending = if random.u8(..4) == 0 { "ROLLBACK" } else { "COMMIT" };
    for sql in
        [ending, "FETCH 3 FROM c0", "SELECT last_value FROM s0 UNION ALL SELECT last_value FROM s1"]
    {
        let _ = send(pair, sql, &mut sent);
    }
    if random.u8(..16) == 0 {
        pair.run("CHECKPOINT");
    }
}

fn exception_block(random: &mut Rng) -> String {
    let mut steps: Vec<_> = (0..3).map(|_| pick(random, STEPS, NAMES)).collect();
    // Stock itself can crash when an EXCEPTION block inside a savepoint rolls back pinned storage.
    steps.sort_by_key(|step| !step.starts_with("MOVE"));
    let steps: String = steps.iter().map(|step| format!("EXECUTE $_${step}$_$; ")).collect();
    let raise = if random.u8(..4) == 0 { "" } else { "RAISE 'undo';" };
    format!("DO $$ BEGIN {steps}{raise} EXCEPTION WHEN OTHERS THEN END $$")
}

/// Returns the answer that both gave. `sent` is the transaction so far, for the report.
fn send(pair: &mut Pair, sql: &str, sent: &mut Vec<String>) -> Answer {
    // An error may name a file, whose number differs.
    let ask = |session: &mut Session| {
        session.try_run(sql).map_err(|mut error| {
            error.message.retain(|letter| !letter.is_ascii_digit());
            error
        })
    };
    sent.push(sql.to_owned());
    let (expected, answer) = (ask(&mut pair.stock), ask(&mut pair.lazy));
    assert_eq!(answer, expected, "lazy_drop (left) differs from stock at the end of: {sent:#?}");
    answer
}
