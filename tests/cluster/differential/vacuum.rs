//! VACUUM's truncation: after each statement, every file and statistic is as in stock.

use fastrand::Rng;
use harness::Cluster;

use super::pick;
use crate::support::Pair;

const STEPS: usize = 250;

/// A row fills a block, except in `toasted`, where it fills one of the TOAST table.
const TABLES: &str = "
    CREATE TABLE indexed (id int, pad char(450)) WITH (fillfactor = 10); CREATE INDEX ON indexed (id);
    CREATE UNLOGGED TABLE unlogged (id int, pad char(450)) WITH (fillfactor = 10);
    CREATE TABLE toasted (id int, pad char(7000)); ALTER TABLE toasted ALTER pad SET STORAGE EXTERNAL;
    CREATE TABLE parted (id int, pad char(450)) PARTITION BY HASH (id);
    CREATE TABLE parted_0 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0) WITH (fillfactor = 10);
    CREATE TABLE parted_1 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1) WITH (fillfactor = 10);
    CREATE SEQUENCE ids";

const STATEMENTS: &[(u32, &str)] = &[
    (6, "INSERT INTO $a SELECT nextval('ids'), 'x' FROM generate_series(1, least($n, 300))"),
    (8, "BEGIN; INSERT INTO $a SELECT 0, 'x' FROM generate_series(1, least($n, 100)); ROLLBACK"),
    (
        8,
        "DELETE FROM $a WHERE id IN (SELECT id FROM $a ORDER BY ctid DESC, id LIMIT least($n, 60))",
    ),
    (3, "DELETE FROM $a WHERE id = (SELECT id FROM $a ORDER BY ctid DESC, id OFFSET $n LIMIT 1)"),
    (
        3,
        "UPDATE $a SET pad = 'y' WHERE id = (SELECT id FROM $a ORDER BY ctid DESC, id OFFSET $n LIMIT 1)",
    ),
    (14, "VACUUM $a"),
    (3, "VACUUM (FREEZE) $a"),
    (2, "VACUUM (DISABLE_PAGE_SKIPPING) $a"),
    (2, "VACUUM (INDEX_CLEANUP off) $a"),
    (4, "VACUUM (TRUNCATE off) $a"),
    (1, "VACUUM (TRUNCATE on, PROCESS_TOAST off) $a"),
    (1, "ALTER TABLE toasted SET (toast.vacuum_truncate = off)"),
    (1, "ALTER TABLE indexed SET (vacuum_truncate = off)"),
    (3, "ALTER TABLE $a RESET (vacuum_truncate, toast.vacuum_truncate)"),
];

/// A standby has no unlogged files, and makes its free space map in its own time.
fn state(columns: &str, condition: &str) -> String {
    format!(
        "SELECT t.relname, c.relkind, pg_relation_size(c.oid), c.relpages, c.reltuples, c.relallvisible {columns}
         FROM pg_class t JOIN pg_class c ON c.oid IN (t.oid, t.reltoastrelid)
         WHERE t.relnamespace = 'public'::regnamespace AND t.relkind = 'r' AND {condition} ORDER BY 1, 2"
    )
}

pub fn run(seed: u64) {
    let mut random = Rng::with_seed(seed);
    // A page that the background writer has pinned is not pruned, which would be left to chance.
    let start = |lazy| {
        Cluster::builder(lazy)
            .set("shared_buffers", "256MB")
            .set("bgwriter_lru_maxpages", 0)
            .start()
    };
    let [stock, lazy] = [false, true].map(start);
    let standby = Cluster::builder(seed & 1 == 0).standby_of(&lazy);
    let mut pair = Pair::connect(&stock, &lazy);
    pair.run(TABLES);
    let names = ["indexed", "unlogged", "toasted", "parted"];
    for name in names {
        pair.run(&format!(
            "INSERT INTO {name} SELECT nextval('ids'), 'x' FROM generate_series(1, 400)"
        ));
    }
    let on_primary =
        state(", pg_relation_size(c.oid, 'fsm'), pg_relation_size(c.oid, 'vm')", "true");
    for _ in 0..STEPS {
        let sql = pick(&mut random, STATEMENTS, &names);
        _ = pair.send(&sql);
        // A commit that wrote no WAL is flushed late, and until then no page becomes all-visible.
        pair.run("SELECT FROM pg_logical_emit_message(true, '', '')");
        assert_eq!(pair.lazy.run(&on_primary), pair.stock.run(&on_primary), "after: {sql}");
    }
    assert!(lazy.stat("blocks_trimmed") > 0, "seed {seed} cut nothing");

    standby.catch_up(&lazy);
    let mut replayed = Pair::connect(&stock, &standby);
    replayed.run(&state(", pg_relation_size(c.oid, 'vm')", "t.relpersistence = 'p'"));
    for name in names {
        let rows = format!("SELECT md5(string_agg(t::text, '' ORDER BY t::text)) FROM {name} t");
        pair.run(&rows);
        if name != "unlogged" {
            replayed.run(&rows);
        }
    }
    lazy.check();
}
