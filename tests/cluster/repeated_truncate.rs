//! TRUNCATE of storage that the same transaction made, beside stock.

use harness::{Builder, Cluster, Shutdown, Tolerate};

use crate::support::*;

const TABLE: &str = "CREATE TABLE t (id serial PRIMARY KEY, pad text)";
const INSERT: &str =
    "INSERT INTO t (pad) SELECT string_agg(md5(n::text), '') FROM generate_series(1, 300) n";
const CONTENTS: &str = "SELECT id, md5(pad) FROM t ORDER BY id";

fn big_pool(builder: Builder) -> Builder {
    builder.set("shared_buffers", "1GB")
}

fn start() -> (Cluster, Cluster, Pair) {
    let (stock, lazy) = (Cluster::stock().start(), big_pool(Cluster::lazy()).start());
    let pair = Pair::connect(&stock, &lazy);
    (stock, lazy, pair)
}

#[test]
fn savepoints_identity_and_cascade_are_as_in_stock() {
    let (_stock, lazy, mut pair) = start();
    for sql in [
        "BEGIN",
        TABLE,
        "CREATE TABLE child (id int REFERENCES t)",
        INSERT,
        "INSERT INTO child VALUES (1)",
        "TRUNCATE t CASCADE",
        INSERT,
        "SAVEPOINT s",
        "TRUNCATE t, child RESTART IDENTITY",
        INSERT,
        "TRUNCATE t, child, t",
        INSERT,
        "ROLLBACK TO s",
        "SAVEPOINT released",
        "TRUNCATE t, child",
        "RELEASE released",
        "TRUNCATE t, child RESTART IDENTITY",
        INSERT,
        "COMMIT",
    ] {
        pair.run(sql);
        if sql != "BEGIN" {
            pair.run(CONTENTS);
        }
    }
    assert_eq!(pair.run("SELECT id FROM t UNION ALL SELECT id FROM child"), ["1"]);
    assert_eq!(lazy.stat("repeated_truncates"), 6);
    lazy.check();
}

#[test]
fn a_table_is_still_new_after_a_truncate_that_failed() {
    let (_stock, lazy, mut pair) = start();
    let failing = "CREATE TABLE child (id int REFERENCES t); TRUNCATE t";
    pair.send(&format!("{TABLE}; {failing}")).unwrap_err();
    pair.run("BEGIN; SAVEPOINT s");
    pair.send(&format!("{TABLE}; {failing}")).unwrap_err();
    pair.run("ROLLBACK TO s");
    pair.run(&format!("{TABLE}; {INSERT}; COMMIT"));
    assert_eq!((pair.run(CONTENTS).len(), lazy.stat("repeated_truncates")), (1, 0));
    lazy.check();
}

#[test]
fn copy_freeze_works_after_it_and_inside_its_triggers() {
    let (_stock, lazy, mut pair) = start();
    pair.run(
        "BEGIN; CREATE TABLE t (id int); CREATE TABLE audit (event text);
         CREATE FUNCTION load() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             COPY t FROM PROGRAM 'echo 7' (FREEZE);
             BEGIN PERFORM 1 / 0; EXCEPTION WHEN division_by_zero THEN END;
             INSERT INTO audit SELECT tg_when || count(*) FROM t;
             RETURN NULL;
         END $$",
    );
    pair.run("TRUNCATE t; COPY t FROM PROGRAM 'echo 1' (FREEZE)");
    pair.run("CREATE TRIGGER after AFTER TRUNCATE ON t EXECUTE FUNCTION load(); TRUNCATE t");
    assert_eq!(lazy.stat("repeated_truncates"), 2);
    pair.run(
        "CREATE TRIGGER before BEFORE TRUNCATE ON t EXECUTE FUNCTION load(); TRUNCATE t; COMMIT",
    );
    assert_eq!(
        pair.run("SELECT event FROM audit UNION ALL SELECT id::text FROM t"),
        ["AFTER1", "BEFORE2", "AFTER1", "7"]
    );
    lazy.check();
}

#[test]
fn the_rows_survive_a_crash_at_any_wal_level() {
    for (level, threshold) in [("minimal", "0"), ("minimal", "1GB"), ("replica", "0")] {
        let builder = big_pool(Cluster::lazy()).set("wal_level", level).set("max_wal_senders", 0);
        let mut db = builder.set("wal_skip_threshold", threshold).start();
        let mut session = db.connect();
        // These rows fill pages that the later ones do not overwrite.
        let doomed = "INSERT INTO t (pad) SELECT 'x' FROM generate_series(1, 1000)";
        let reload = format!("TRUNCATE t; {doomed}; {INSERT}; TRUNCATE t; {INSERT}; {INSERT}");
        session.run(&format!("{TABLE}; {INSERT}; {reload}"));
        session.run(&format!(
            "{reload}; CREATE TABLE u (id int); TRUNCATE u; INSERT INTO u VALUES (1)"
        ));
        assert_eq!(db.stat("repeated_truncates"), 4);
        let contents = session.run(CONTENTS);
        db.restart(Shutdown::Immediate);
        assert_eq!((db.connect().run(CONTENTS), db.value("SELECT id FROM u")), (contents, 1));
        db.check();
    }
}

#[test]
fn it_leaves_the_wal_files_and_statistics_that_stock_does() {
    let (_stock, lazy, mut pair) = start();
    for extension in ["pg_walinspect", "btree_gist", "pg_buffercache"] {
        pair.run(&format!("CREATE EXTENSION {extension}"));
    }
    pair.run(
        "BEGIN; CREATE TABLE t (id int PRIMARY KEY, pad text, spot point, EXCLUDE USING gist (id WITH =));
         CREATE INDEX ON t USING hash (id); CREATE INDEX ON t USING brin (id);
         CREATE INDEX ON t USING gin ((ARRAY[id])); CREATE INDEX ON t USING gist (spot) WHERE id > 5;
         CREATE UNLOGGED TABLE u (LIKE t INCLUDING ALL);
         CREATE VIEW storage AS SELECT * FROM pg_class c WHERE relfilenode > 0 AND age(c.xmin) = 0",
    );
    let load = "SELECT n, string_agg(md5(m::text), ''), point(n, n)
                FROM generate_series(1, 400) n, generate_series(1, n) m GROUP BY n";
    let load = format!("INSERT INTO t {load}; INSERT INTO u {load}");
    pair.run(&format!("{load}; ANALYZE t"));
    let mark = |name| {
        format!("SELECT set_config('wal.{name}', pg_current_wal_insert_lsn()::text, false) > ''")
    };
    pair.run(&format!("{}; TRUNCATE t, u; {}", mark("start"), mark("end")));
    assert_eq!(lazy.stat("repeated_truncates"), 2);

    pair.run(
        "SELECT relfilenode = oid, relpages, reltuples, pg_relation_size(oid), pg_relation_size(oid, 'fsm'),
                (SELECT count(*) FROM pg_buffercache b WHERE b.relfilenode = s.relfilenode)
         FROM storage s ORDER BY oid",
    );
    pair.run(&format!("{load}; COMMIT"));
    // The background writer logs RUNNING_XACTS on its own clock.
    let records = pair.run(
        "SELECT resource_manager, record_type, main_data_length
         FROM pg_get_wal_records_info(current_setting('wal.start')::pg_lsn, current_setting('wal.end')::pg_lsn)
         WHERE record_type <> 'RUNNING_XACTS' ORDER BY start_lsn",
    );
    assert_eq!(records.iter().filter(|record| record.starts_with("Storage|TRUNCATE")).count(), 9);
    lazy.check();
}

/// In stock the last INSERT fails.
#[test]
fn an_spgist_index_forgets_its_old_pages() {
    let db = big_pool(Cluster::lazy()).start();
    let load = "INSERT INTO t SELECT point(n, n) FROM generate_series(1, 400) n";
    db.run(&format!(
        "CREATE TABLE t (spot point); CREATE INDEX ON t USING spgist (spot); {load}; TRUNCATE t"
    ));
    db.run(load);
    let found = "SET enable_seqscan = off; SELECT count(*) FROM t WHERE spot << point(101, 0)";
    assert_eq!(db.connect().run(found), ["100"]);
    db.check();
}

#[test]
fn triggers_find_the_table_as_it_is() {
    let (_stock, lazy, mut pair) = start();
    pair.run("CREATE EXTENSION pgstattuple; CREATE TABLE other ()");
    // The first refuses a table under another access method, and the second one with no index.
    let actions = [
        ("BEFORE", "PERFORM pgstattuple('t')"),
        ("AFTER", "INSERT INTO t VALUES (1), (1) ON CONFLICT (id) DO NOTHING"),
    ];
    for (when, action) in actions {
        for rights in ["INVOKER", "DEFINER"] {
            pair.run(&format!(
                "BEGIN; CREATE TABLE t (id int PRIMARY KEY);
                 CREATE FUNCTION act() RETURNS trigger SECURITY {rights} LANGUAGE plpgsql
                     AS $$ BEGIN {action}; RETURN NULL; END $$;
                 CREATE TRIGGER act {when} TRUNCATE ON other EXECUTE FUNCTION act();
                 TRUNCATE other, t"
            ));
            pair.run("SET LOCAL enable_seqscan = off; SELECT * FROM t WHERE id = 1; ROLLBACK");
        }
    }
    assert_eq!(lazy.stat("repeated_truncates"), 2);
    lazy.check();
}

#[test]
fn the_condition_of_a_trigger_finds_the_indexes() {
    let (_stock, lazy, mut pair) = start();
    pair.run(
        "CREATE TABLE other (); CREATE TABLE audit (n int);
         CREATE FUNCTION act() RETURNS trigger LANGUAGE plpgsql
             AS $$ BEGIN INSERT INTO audit VALUES (1); RETURN NULL; END $$",
    );
    pair.run(
        "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);
         CREATE TRIGGER act AFTER TRUNCATE ON other WHEN (pg_indexes_size('t') > 0)
             EXECUTE FUNCTION act();
         TRUNCATE other, t; INSERT INTO t VALUES (1)",
    );
    assert_eq!(pair.run("SELECT n FROM audit UNION ALL SELECT id FROM t"), ["1", "1"]);
    lazy.check();
}

/// `brin_summarize_new_values` scans its table as a heap, and passes no hook.
#[test]
fn the_condition_of_a_trigger_finds_the_heap_wherever_the_trigger_is() {
    let (_stock, lazy, mut pair) = start();
    pair.run(
        "CREATE TABLE old (); CREATE TABLE audit (n int);
         CREATE FUNCTION act() RETURNS trigger LANGUAGE plpgsql
             AS $$ BEGIN INSERT INTO audit VALUES (1); RETURN NULL; END $$",
    );
    let triggers = [
        ("b", "b"),
        ("old", "b, old"),
        ("old", "old, b"),
        ("referrer", "b CASCADE"),
        ("heir", "b"),
    ];
    for (when, expected) in [("BEFORE", "> 0"), ("BEFORE", "< 0"), ("AFTER", ">= 0")] {
        for (table, truncated) in triggers {
            let key = if table == "referrer" { "REFERENCES b" } else { "" };
            pair.run(&format!(
                "BEGIN; CREATE TABLE b (id int PRIMARY KEY);
                 CREATE INDEX b_i ON b USING brin (id) WITH (pages_per_range = 1);
                 INSERT INTO b SELECT generate_series(1, 1000);
                 CREATE TABLE referrer (id int {key}); CREATE TABLE heir () INHERITS (b);
                 CREATE TRIGGER act {when} TRUNCATE ON {table}
                     WHEN (brin_summarize_new_values('b_i') {expected}) EXECUTE FUNCTION act()"
            ));
            let audit = pair.run(&format!("TRUNCATE {truncated}; TABLE audit; ROLLBACK"));
            assert_eq!(audit.is_empty(), expected == "< 0");
        }
    }
    lazy.check();
}

#[test]
fn an_error_or_a_crash_in_mid_truncation_leaves_the_old_table_and_its_indexes() {
    let db = big_pool(Cluster::lazy()).start();
    let mut session = db.connect();
    session.run(&format!("{TABLE}; {INSERT}"));
    let contents = session.run(CONTENTS);
    let reload = format!("TRUNCATE t; {INSERT}; TRUNCATE t");
    for (begin, undo) in [("BEGIN", "ROLLBACK"), ("BEGIN; SAVEPOINT s", "ROLLBACK TO s")] {
        let _fault = db.fail_at("indexes_hidden");
        assert_eq!(session.error(&format!("{begin}; {reload}")).code, "XX000");
        session.run(undo);
        assert_eq!(session.run(CONTENTS), contents);
        assert_eq!(session.error("INSERT INTO t VALUES (1)").code, "23505");
    }
    session.run("ROLLBACK");

    let hidden = db.stop_at("indexes_hidden");
    let _cut_off = session.spawn(&reload);
    let backend = hidden.reached();
    db.run("CHECKPOINT");
    db.drain();
    db.run("CHECKPOINT");
    let orphans: Vec<_> = db.orphans().into_iter().collect();
    db.crash(backend);
    assert_eq!(db.connect().run(CONTENTS), contents);
    db.check_with(Tolerate { orphans: &orphans, ..Tolerate::CRASH });
}

#[test]
fn where_it_does_not_apply_core_scans() {
    let db = big_pool(Cluster::lazy()).start();
    let mut session = db.connect();
    let mut spared_by = |setup: &str, sql: &str| {
        session.run(&format!(
            "SELECT lazy_drop.stats_reset(); BEGIN; {}; {setup}",
            create_sql("t", 1)
        ));
        session.run(&format!("{sql}; ROLLBACK"));
        db.stat("repeated_truncates")
    };
    let many = "DO $$ BEGIN FOR n IN 1..1010 LOOP TRUNCATE t; END LOOP; END $$";
    assert_eq!(spared_by("", many), 1010);
    assert_eq!(spared_by(&fill_sql("t", 33 * 128), "TRUNCATE t"), 0);
    assert_eq!(spared_by("SET LOCAL lazy_drop.repeated_truncate = off", "TRUNCATE t"), 0);
    assert_eq!(spared_by("CREATE TEMP TABLE scratch ()", "TRUNCATE scratch"), 0);
    db.check();

    let tiny = Cluster::lazy().set("shared_buffers", "16MB").start();
    tiny.run(&format!("{TABLE}; TRUNCATE t"));
    assert_eq!(tiny.stat("repeated_truncates"), 0);
    tiny.check();
}
