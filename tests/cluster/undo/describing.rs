//! What a description records of a table's past, and what the client is told where it falls short.

use std::fs;

use harness::Tolerate;

use super::*;

fn restored(db: &Cluster, table: &str, columns: &str) -> (String, String) {
    let id = id_of(&mut db.connect(), table);
    psql(
        db,
        &format!(
            "BEGIN; DO $$ BEGIN PERFORM lazy_drop.restore({id}, 'r'); END $$; SELECT {columns} FROM r"
        ),
    )
}

#[test]
fn a_column_that_the_same_transaction_dropped_first_comes_back() {
    let db = cluster().start();
    let create = "CREATE TYPE mood AS ENUM ('ok');
        CREATE TABLE t (id int, gone int, note text, mood mood); ALTER TABLE t DROP gone;
        INSERT INTO t SELECT 1, string_agg(md5(n::text), ''), 'ok' FROM generate_series(1, 300) n;
        ALTER TABLE t ADD late int DEFAULT 7";
    let all = "id, length(note), mood, late";
    // What comes before DROP TABLE, what is read, what that gives, and any warning of the two steps.
    for (first, columns, rows, warning) in [
        ("ALTER TABLE t DROP note CASCADE; ALTER TABLE t DROP late", all, "1|9600|ok|7", ""),
        ("ALTER TABLE t DROP mood; ALTER TABLE t ALTER note TYPE varchar", all, "1|9600|ok|7", ""),
        ("SAVEPOINT a; DROP TYPE mood CASCADE; RELEASE a", all, "1|9600|ok|7", ""),
        (
            "ALTER TABLE t ADD helper int; ALTER TABLE t DROP helper, DROP note",
            "r::text ~ ',ok,7.$'",
            "t",
            "",
        ),
        ("ALTER TABLE t DROP late; ALTER TABLE t ADD late text", "late_dropped, late", "7|", ""),
        ("UPDATE t SET id = 2, mood = NULL; ALTER TABLE t DROP mood", all, "2|9600||7", ""),
        ("ALTER TABLE t DROP mood; UPDATE t SET id = 2", all, "2|9600||7", "in 1 of its rows"),
        (
            "ALTER TABLE t DROP note, ALTER id TYPE bigint",
            "*",
            "1|ok|7",
            "not keep column \"note\"",
        ),
    ] {
        db.run(&format!("DROP TYPE IF EXISTS mood; {create}"));
        let (_, at_drop) = psql(&db, &format!("BEGIN; {first}; DROP TABLE t; COMMIT"));
        let (output, at_restore) = restored(&db, "t", columns);
        let said = at_drop + &at_restore;
        assert_eq!(output.trim(), rows, "{first}: {said}");
        assert!(said.contains(warning) && said.contains("WARNING") != warning.is_empty(), "{said}");
    }
    db.check_with(Tolerate::warnings(&["does not keep column", "comes back with NULL"]));
}

#[test]
fn a_row_that_lost_a_dropped_column_in_moving_to_another_partition_is_warned_of() {
    let db = cluster().start();
    db.run(
        "CREATE TABLE t (id int, note text) PARTITION BY LIST (id);
         CREATE TABLE one PARTITION OF t FOR VALUES IN (1); CREATE TABLE other PARTITION OF t DEFAULT;
         INSERT INTO t VALUES (1, 'lost'), (3, NULL)",
    );
    db.run("ALTER TABLE t DROP note; UPDATE t SET id = 2 WHERE id = 1; DROP TABLE t");
    let (rows, said) = restored(&db, "other", "*");
    assert!(rows == "3|\n2|\n" && said.contains("in 1 of its rows"), "{rows}{said}");
    db.check_with(Tolerate::warnings(&["comes back with NULL"]));
}

#[test]
fn a_drop_that_is_rolled_back_leaves_the_descriptions_around_it_whole() {
    let db = cluster().start();
    db.run(
        "CREATE TABLE a AS SELECT 1; CREATE TABLE twin AS SELECT 2; CREATE TABLE b AS SELECT 'b'::text;
         CREATE TABLE c AS SELECT 3.0",
    );
    db.run("BEGIN; DROP TABLE a, twin; SAVEPOINT s; DROP TABLE b, c; ROLLBACK TO s; DROP TABLE c; COMMIT");
    assert_eq!(
        ["a", "twin", "c"].map(|table| restored(&db, table, "*").0),
        ["1\n", "2\n", "3.0\n"]
    );
    db.check();
}

/// The tables in which Citus and TimescaleDB list theirs, with the columns that lazy_drop reads.
const EXTENSION_CATALOGS: &str = "
    SET allow_system_table_mods = on;
    CREATE TABLE pg_catalog.pg_dist_partition (logicalrelid regclass NOT NULL);
    CREATE UNIQUE INDEX pg_dist_partition_logical_relid_index ON pg_dist_partition (logicalrelid);
    CREATE SCHEMA _timescaledb_catalog;
    CREATE TABLE _timescaledb_catalog.chunk (id int, schema_name name, table_name name, status int)";

#[test]
fn a_table_whose_rows_lie_elsewhere_never_looks_as_if_it_were_kept_whole() {
    let db = cluster().start();
    db.run(EXTENSION_CATALOGS);
    db.run(
        "CREATE TABLE distributed AS SELECT 1; INSERT INTO pg_dist_partition VALUES ('distributed');
         CREATE TABLE hypertable (id int); CREATE TABLE chunk () INHERITS (hypertable);
         CREATE TABLE compressed () INHERITS (hypertable); CREATE TABLE partly () INHERITS (hypertable);
         INSERT INTO chunk VALUES (1); INSERT INTO partly VALUES (2);
         INSERT INTO _timescaledb_catalog.chunk
         VALUES (1, 'public', 'chunk', 0), (2, 'public', 'compressed', 1), (3, 'public', 'partly', 9);
         CREATE TABLE parent AS SELECT 3 AS id; CREATE TABLE child () INHERITS (parent);
         CREATE TABLE childless (); CREATE TABLE former () INHERITS (childless);
         ALTER TABLE former NO INHERIT childless",
    );
    db.run(&format!(
        "CREATE EXTENSION postgres_fdw; CREATE UNLOGGED TABLE far (id int);
         CREATE SERVER here FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '{}', options '-clazy_drop.keep_for=0');
         CREATE USER MAPPING FOR postgres SERVER here OPTIONS (user 'postgres');
         CREATE FOREIGN TABLE near (id int) SERVER here OPTIONS (table_name 'far')",
        db.home().display()
    ));
    // TimescaleDB drops the chunks, and forgets them, before the hypertable's turn comes.
    let (_, said) = psql(
        &db,
        "DELETE FROM _timescaledb_catalog.chunk; DROP TABLE chunk, compressed, partly;
         DROP TABLE hypertable, childless; TRUNCATE distributed, parent, near",
    );
    for warning in [
        "does not keep table public.distributed because Citus holds its rows in shards",
        "does not keep table public.hypertable because its rows lay in tables that inherit from it",
        "does not keep table public.compressed because its rows lay in a compressed chunk",
        "does not keep table public.near because it is a foreign table",
        "keeps table public.partly without the rows that lay in a compressed chunk",
        "keeps table public.parent without the rows that lay in tables that inherit from it",
    ] {
        assert!(said.contains(warning), "{said}");
    }
    assert_eq!(
        db.connect().run("SELECT table_name, cause FROM lazy_drop.kept ORDER BY 1"),
        [
            "child|TRUNCATE TABLE",
            "childless|DROP TABLE",
            "chunk|DROP TABLE",
            "parent|TRUNCATE TABLE (in part)",
            "partly|DROP TABLE (in part)"
        ]
    );
    let (rows, said) = restored(&db, "parent", "id");
    assert!(rows == "3\n" && said.contains("public.parent comes back without the rows"), "{said}");
    db.check_with(Tolerate::warnings(&["does not keep", "without the rows"]));
}

#[test]
fn a_warning_reaches_a_client_whose_encoding_cannot_spell_the_name() {
    let db = cluster().start();
    db.run("CREATE DATABASE app TEMPLATE template0 ENCODING 'UTF8' LOCALE 'C'");
    db.connect_to("app").run(
        "CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler; CREATE SCHEMA s;
         CREATE TABLE s.да () USING other; CREATE TABLE s.café () USING other;
         CREATE PROCEDURE нет() LANGUAGE plpgsql AS 'BEGIN DROP SCHEMA s CASCADE; COMMIT; END';
         CREATE PROCEDURE migrate() LANGUAGE plpgsql AS 'BEGIN CALL нет(); END'",
    );
    // The warning's CONTEXT would name the inner procedure.
    let drop = ["-Xqc", "SET client_min_messages = warning", "-c", "CALL migrate()", "app"];
    let mut psql = db.client("psql");
    let output = psql.env("PGCLIENTENCODING", "LATIN1").args(drop).output().unwrap();
    let said: String = output.stderr.iter().map(|&byte| char::from(byte)).collect();
    assert!(output.status.success(), "{said}");
    assert!(said.contains(r#"s."\u0434\u0430""#) && said.contains(r#"s."café""#), "{said}");
    db.check_with(Tolerate::warnings(&["does not keep"]));
}

#[test]
fn partitions_with_a_big_enum_take_little_memory_and_describe_it_once() {
    let db = cluster().set("max_locks_per_transaction", 256).start();
    let mut session = db.connect();
    let labels: Vec<_> = (0..1000).map(|number| format!("'label {number}'")).collect();
    session.run(&format!(
        "CREATE TYPE big AS ENUM ({});
         CREATE TABLE t (id int, a big, b big, c big, d big) PARTITION BY LIST (id);
         DO $$ BEGIN FOR n IN 1..500 LOOP
             EXECUTE format('CREATE TABLE t%s PARTITION OF t FOR VALUES IN (%s)', n, n);
         END LOOP; END $$;
         INSERT INTO t VALUES (500, 'label 999')",
        labels.join(", ")
    ));
    harness::limit_memory(session.pid(), 20 * MB);
    session.run("TRUNCATE t");
    assert_eq!(session.run("SELECT count(*) FROM lazy_drop.kept"), ["500"]);
    assert_eq!(restored(&db, "t500", "id, a").0, "500|label 999\n");
    let id = id_of(&mut session, "t500");
    let description = fs::read_to_string(kept_folder(&db).join(format!("5.{id}.table"))).unwrap();
    assert_eq!(description.matches("label 999").count(), 1);
    db.check();
}

#[test]
fn whichever_allocation_fails_a_table_is_kept_or_warned_of_and_a_restore_is_whole_or_an_error() {
    let db = cluster().start();
    db.run(
        "CREATE FUNCTION fail_after(bigint) RETURNS bigint LANGUAGE c AS 'lazy_drop', 'lazy_drop_fail_allocations_after';
         CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id int, moods mood[], body text)",
    );
    let mut session = db.connect();
    let fill = "DELETE FROM t; INSERT INTO t SELECT 1, '{ok}', string_agg(md5(n::text), '') FROM generate_series(1, 200) n";
    // Runs a statement and its commit, and says whether any allocation failed.
    let starved = |session: &mut Session, after: u64, sql: &str| {
        let answer = session.try_run(&format!("SELECT fail_after({after}); {sql}"));
        (answer, session.holds("SELECT fail_after(NULL) < 0"))
    };
    let warnings = || db.log().matches("lazy_drop does not keep").count();
    let kept = |session: &mut Session| session.value::<u64>("SELECT count(*) FROM lazy_drop.kept");
    for after in 0.. {
        session.run(fill);
        let before = (kept(&mut session), warnings());
        let (answer, has_failed) = starved(&mut session, after, "TRUNCATE t");
        match answer {
            Ok(_) => assert_ne!((kept(&mut session), warnings()), before, "after {after}"),
            Err(error) => assert_eq!(error.code, "53200", "{error:?}"),
        }
        if !has_failed {
            break;
        }
    }

    session.run(fill);
    let rows = digest(&mut session, "t");
    session.run_each(&[
        "SELECT lazy_drop.purge(id) FROM lazy_drop.kept",
        "DROP TABLE t; DROP TYPE mood; CREATE TYPE mood AS ENUM ('ok')",
    ]);
    let id = id_of(&mut session, "t");
    assert_restores(&mut session, id, &rows);
    for after in 0.. {
        let (answer, has_failed) = starved(&mut session, after, &restore_sql(id));
        match answer {
            Ok(_) => {
                assert_eq!(digest(&mut session, "restored"), rows);
                session.run("SET LOCAL lazy_drop.keep_for = 0; DROP TABLE restored");
            }
            Err(error) => assert!(error.message.contains("out of memory"), "{error:?}"),
        }
        if !has_failed {
            break;
        }
    }
    db.check_with(Tolerate::warnings(&["does not keep", "out of memory", "met an error"]));
}
