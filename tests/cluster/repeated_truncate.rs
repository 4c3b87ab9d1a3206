//! TRUNCATE of storage that the same transaction made, beside stock.

use harness::{Builder, Cluster, Shutdown};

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
fn minimal_wal_keeps_the_rows_through_a_crash() {
    for threshold in ["0", "1GB"] {
        let builder =
            big_pool(Cluster::lazy()).set("wal_level", "minimal").set("max_wal_senders", 0);
        let mut db = builder.set("wal_skip_threshold", threshold).start();
        let mut session = db.connect();
        let reload = format!("TRUNCATE t; {INSERT}; TRUNCATE t; {INSERT}; {INSERT}");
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
fn past_its_bounds_it_is_done_in_place() {
    let db = big_pool(Cluster::lazy()).start();
    let mut session = db.connect();
    let mut renewed_by = |setup: &str, sql: &str| {
        session.run(&format!(
            "SELECT lazy_drop.stats_reset(); BEGIN; {}; {setup}",
            create_sql("t", 1)
        ));
        session.run(&format!("{sql}; ROLLBACK"));
        db.stat("repeated_truncates")
    };
    let reload = format!("{}; TRUNCATE t", fill_sql("t", 50 * 128));
    assert_eq!(renewed_by("", &[reload.as_str(); 3].join(";")), 2);
    let many = "DO $$ BEGIN FOR n IN 1..1010 LOOP TRUNCATE bare; END LOOP; END $$";
    assert_eq!(renewed_by("CREATE TABLE bare ()", many), 1000);
    assert_eq!(renewed_by("SET LOCAL lazy_drop.repeated_truncate = off", "TRUNCATE t"), 0);
    assert_eq!(renewed_by("CREATE TEMP TABLE scratch ()", "TRUNCATE scratch"), 0);
    db.check();

    let small_pool = Cluster::lazy().start();
    small_pool.run(&format!("{TABLE}; TRUNCATE t"));
    assert_eq!(small_pool.stat("repeated_truncates"), 0);
    small_pool.check();
}
