//! Accidents to an application's schema, each of which one call undoes.

use super::*;

#[test]
fn each_accident_is_undone_by_one_call() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run(SHOP);
    let before = dump(&db, "postgres");
    for sql in [
        "TRUNCATE shop.users RESTART IDENTITY CASCADE",
        "DROP TABLE shop.orders CASCADE",
        "DROP TABLE shop.events_march",
        "DROP TABLE shop.events",
        "DROP TABLE shop.old_notes",
        "ALTER TABLE shop.orders DROP net CASCADE; ALTER TABLE shop.orders DROP CONSTRAINT orders_buyer_fkey; DROP TABLE shop.orders CASCADE",
        "TRUNCATE shop.carts RESTART IDENTITY; DROP TABLE shop.carts",
        "DROP SCHEMA shop CASCADE",
    ] {
        session.run("SET DateStyle = 'SQL, DMY'; SET search_path = shop");
        let xid = accident(&mut session, sql);
        session.run("SET DateStyle = 'SQL, MDY'; RESET search_path");
        assert_eq!(problems(&mut session, xid), [""; 0], "{sql}");
        let result = session.run(&undo_sql(xid, ""));
        assert!(result.iter().all(|row| row.ends_with('|')), "{sql}: {result:#?}");
        assert_same(&before, &dump(&db, "postgres"), sql);
        assert!(session.error(&undo_sql(xid, "")).message.contains("has undone it already"));
    }
    assert_eq!(session.run("SELECT count(*) FROM shop.sales"), ["2"]);
    assert!(
        session.holds("SELECT count(*) = 0 FROM pg_proc WHERE pronamespace = pg_my_temp_schema()")
    );
    db.check_with(harness::Tolerate::warnings(&["wal_level", "does not keep table shop.notes"]));
}

#[test]
fn new_rows_stay_or_are_set_aside_but_never_merge() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run(SHOP);
    let xid = accident(&mut session, "TRUNCATE shop.users RESTART IDENTITY CASCADE");
    session.run(
        "INSERT INTO shop.users (email) VALUES ('new@one'), ('new@two');
         INSERT INTO shop.orgs (founder, name) VALUES (2, 'two');
         CREATE TABLE visits (who int REFERENCES shop.users); INSERT INTO visits VALUES (1); DELETE FROM shop.log",
    );
    let detail = session.error(&undo_sql(xid, "")).detail.unwrap();
    assert!(
        detail.contains("table shop.users: 2 of") && detail.contains("table shop.orgs: 2 of"),
        "{detail}"
    );
    let set_aside = undo_sql(xid, ", new_rows => 'set_aside'");
    let detail = session.error(&set_aside).detail.unwrap();
    assert!(detail.contains("visits: a row refers to one that would be set aside"), "{detail}");
    session.run("DELETE FROM visits");
    let result = session.run(&set_aside);
    assert!(
        result.contains(&format!("table shop.users_set_aside_{xid}|set aside|2|")),
        "{result:#?}"
    );
    assert_eq!(
        session.run("SELECT count(*) FROM shop.users UNION ALL SELECT count(*) FROM shop.log"),
        ["4", "0"]
    );
    assert!(session.holds(&format!(
        "SELECT NOT has_table_privilege('Odd Role', 'shop.users_set_aside_{xid}', 'SELECT')"
    )));
    assert_eq!(session.run("INSERT INTO shop.users (email) VALUES ('x@y') RETURNING id"), ["6"]);

    // Without RESTART the new rows conflict with none, and the sequence stays where they have left it.
    let xid = accident(&mut session, "TRUNCATE shop.carts");
    session.run("INSERT INTO shop.carts (during) VALUES ('[7,8)')");
    session.run(&undo_sql(xid, ""));
    session.run("INSERT INTO shop.carts (during) VALUES ('[8,9)')");
    assert_eq!(session.run("SELECT id FROM shop.carts ORDER BY 1"), ["-7", "-5", "-3", "-1"]);

    let xid = accident(&mut session, "TRUNCATE shop.lines");
    session.run("DELETE FROM shop.orders WHERE id = 2");
    let detail = session.error(&undo_sql(xid, "")).detail.unwrap();
    assert!(
        detail.contains("lines_order_fkey on shop.lines: the rows would violate it"),
        "{detail}"
    );
}

#[test]
fn a_table_that_a_migration_has_made_again_gets_its_rows() {
    let db = cluster().start();
    let mut session = db.connect();
    let migration = "CREATE TYPE mood AS ENUM ('a', 'b'); CREATE TABLE t (id serial PRIMARY KEY, mood mood, kind varchar CHECK (kind IN ('x', 'y')))";
    session.run(&format!("{migration}; INSERT INTO t (mood) VALUES ('b'), ('a'); CREATE VIEW v AS TABLE t; CREATE INDEX extra ON t (mood)"));
    let xid = accident(&mut session, "DROP TABLE t CASCADE; DROP TYPE mood");
    session.run(migration);
    let result = session.run(&undo_sql(xid, ""));
    assert!(
        result.contains(&"index public.extra|left||its table was made again without it".into()),
        "{result:#?}"
    );
    assert_eq!(
        session.run("INSERT INTO t DEFAULT VALUES; TABLE v ORDER BY 1"),
        ["1|b|", "2|a|", "3||"]
    );

    // Core prints such a check in a form that it parses into another tree.
    session.run(
        "CREATE TABLE p (kind varchar CHECK (kind IN ('x', 'y'))) PARTITION BY LIST (kind);
         CREATE TABLE px PARTITION OF p FOR VALUES IN ('x'); INSERT INTO p VALUES ('x')",
    );
    for sql in ["DROP TABLE px", "DROP TABLE p"] {
        let xid = accident(&mut session, sql);
        session.run(&undo_sql(xid, ""));
        assert_eq!(session.run("TABLE p"), ["x"]);
    }
    db.check();
}

#[test]
fn no_code_of_an_owner_runs_as_the_superuser() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run(
        "CREATE ROLE app; CREATE SCHEMA s; GRANT ALL ON SCHEMA s TO app; SET ROLE app;
         CREATE FUNCTION s.f(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$BEGIN
             ASSERT current_user = 'app'; PERFORM set_config('search_path', 's', false); RETURN $1; END$$;
         CREATE DOMAIN s.d AS int CHECK (s.f(VALUE) > 0);
         CREATE TABLE s.t (a s.d PRIMARY KEY CHECK (a >= s.f(1)), b s.d[] DEFAULT '{1}', c int GENERATED ALWAYS AS (s.f(a) + s.f(1)) STORED);
         CREATE UNIQUE INDEX ON s.t ((a + s.f(1))); CREATE TABLE s.u (a int REFERENCES s.t);
         CREATE MATERIALIZED VIEW s.m AS SELECT s.f(a), '{2}'::s.d[] FROM s.t;
         CREATE POLICY p ON s.t USING (b = '{3}');
         INSERT INTO s.t VALUES (1); INSERT INTO s.u VALUES (1); RESET ROLE; RESET search_path",
    );
    let xid = accident(&mut session, "TRUNCATE s.t CASCADE");
    session.run("SET ROLE app; INSERT INTO s.t VALUES (2)");
    assert_eq!(session.error(&undo_sql(xid, "")).code, "42501");
    session.run("RESET ROLE; RESET search_path");
    session.run(&undo_sql(xid, ""));
    let xid = accident(&mut session, "REVOKE CREATE ON SCHEMA s FROM app; DROP SCHEMA s CASCADE");
    session.run(&undo_sql(xid, ""));
    assert_eq!(
        session.run("SELECT count(*) FROM s.m; SHOW search_path"),
        ["2", "\"$user\", public"]
    );
    assert!(session.holds("SELECT NOT has_schema_privilege('app', 's', 'CREATE')"));
    db.check();
}

#[test]
fn operators_that_are_printed_without_their_schema_keep_their_meaning() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run(
        "CREATE EXTENSION citext; CREATE TABLE b (e citext);
         CREATE TABLE a (e citext, differs bool GENERATED ALWAYS AS (e IS DISTINCT FROM 'x') STORED);
         INSERT INTO a VALUES ('X'); INSERT INTO b VALUES ('x');
         CREATE VIEW v AS SELECT e, count(*) FROM a JOIN b USING (e) GROUP BY e;
         CREATE TRIGGER t BEFORE UPDATE ON a FOR EACH ROW WHEN (OLD.e IS DISTINCT FROM NEW.e)
             EXECUTE FUNCTION suppress_redundant_updates_trigger()",
    );
    let xid = accident(&mut session, "DROP TABLE a CASCADE");
    session.run(&undo_sql(xid, ""));
    assert_eq!(session.run("TABLE a"), ["X|f"]);
    assert_eq!(session.run("TABLE v"), ["X|1"]);

    // Such a check is dropped for the load, and added again.
    session.run("ALTER TABLE b ADD CONSTRAINT c CHECK (e IS DISTINCT FROM 'x') NOT VALID");
    let xid = accident(&mut session, "TRUNCATE b");
    session.run("BEGIN; CREATE ROLE third; ALTER OPERATOR = (citext, citext) OWNER TO third");
    assert!(session.error(&undo_sql(xid, "")).detail.unwrap().contains("with other operators: c"));
    session.run("ROLLBACK");
    session.run(&undo_sql(xid, ""));
    assert_eq!(session.error("INSERT INTO b VALUES ('X')").code, "23514");
}

#[test]
fn rows_go_back_under_unusual_indexes_and_publications() {
    let db = cluster().set("wal_level", "logical").start();
    let mut session = db.connect();
    // From 17 on, an index's function must have a path of its own.
    let path = if db.major() >= 17 { "SET search_path = public" } else { "" };
    session.run(&format!(
        "CREATE FUNCTION inner_one(int) RETURNS int IMMUTABLE RETURN $1;
         CREATE FUNCTION outer_one(int) RETURNS int IMMUTABLE LANGUAGE sql {path} AS 'SELECT inner_one($1)';
         CREATE TABLE t (id int); CREATE UNIQUE INDEX ON t (outer_one(id)); INSERT INTO t VALUES (1)"
    ));
    let xid = accident(&mut session, "TRUNCATE t");
    session.run(
        "ALTER TABLE t ADD gone bool; CREATE UNIQUE INDEX ON t (id) WHERE gone IS NULL; INSERT INTO t VALUES (2)",
    );
    session.run(&undo_sql(xid, ""));
    assert_eq!(session.run("SELECT id FROM t ORDER BY id"), ["1", "2"]);

    let xid = accident(&mut session, "TRUNCATE t");
    session.run("CREATE PUBLICATION p FOR TABLE t; INSERT INTO t VALUES (3)");
    let undo = undo_sql(xid, ", new_rows => 'set_aside'");
    assert!(session.error(&undo).detail.unwrap().contains("it has no replica identity"));
    session.run("ALTER TABLE t REPLICA IDENTITY FULL");
    session.run(&undo);
    assert_eq!(session.run("SELECT id FROM t ORDER BY id"), ["1", "2"]);
}

#[test]
fn what_used_an_extension_comes_back_once_that_is_made_again() {
    const EXTENSIONS: &str =
        "CREATE EXTENSION citext; CREATE EXTENSION pg_trgm; CREATE EXTENSION btree_gist; CREATE EXTENSION bloom;
         CREATE EXTENSION hstore; CREATE EXTENSION IF NOT EXISTS plpgsql;
         CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler; ALTER EXTENSION bloom ADD ACCESS METHOD other";
    let db = cluster().start();
    db.run(EXTENSIONS);
    db.run(
        "CREATE DOMAIN email AS citext CHECK (VALUE <> '');
         CREATE FUNCTION twice(int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN 2 * $1; END';
         CREATE TABLE people (id int CHECK (twice(id) > 0), address email UNIQUE, name text, tags hstore, stay int4range,
                              EXCLUDE USING gist (id WITH =, name WITH <>, stay WITH &&));
         CREATE INDEX ON people USING gin (name gin_trgm_ops); CREATE INDEX ON people USING gin (tags);
         CREATE INDEX ON people USING bloom (id, name); CREATE INDEX ON people ((tags -> 'a'));
         INSERT INTO people VALUES (1, 'A@example.org', 'a', 'a => 1', '[1, 2)');
         CREATE MATERIALIZED VIEW one USING other AS SELECT 1 AS id;
         CREATE TABLE by_name (name citext PRIMARY KEY) PARTITION BY LIST (name);
         CREATE TABLE by_name_a PARTITION OF by_name FOR VALUES IN ('a'); INSERT INTO by_name VALUES ('A')",
    );
    let before = dump(&db, "postgres");
    db.run("ALTER OPERATOR FAMILY gin_trgm_ops USING gin ADD FUNCTION 6 (int, int) int4pl");
    let xid = accident(
        &mut db.connect(),
        "DROP TABLE people, by_name;
         DROP EXTENSION citext, pg_trgm, btree_gist, bloom, hstore, plpgsql CASCADE",
    );
    db.run("CREATE EXTENSION plpgsql");
    let found = problems(&mut db.connect(), xid);
    assert!(
        found.iter().all(|problem| problem.contains("extension") || problem.contains("depends on")),
        "{found:#?}"
    );

    db.run(EXTENSIONS);
    let own_member =
        "function of access method function 6 (integer, integer) of public.gin_trgm_ops USING gin";
    let why = "an undo cannot make this kind of object";
    assert_eq!(problems(&mut db.connect(), xid), [format!("{own_member}: {why}")]);
    db.connect().run(&undo_sql(xid, &format!(", skip => ARRAY['{own_member}']")));
    let mut after = dump(&db, "postgres");
    // pg_dump leaves plpgsql out only while it is the one that initdb made.
    after.retain(|heading, _| !heading.contains("plpgsql"));
    assert_same(&before, &after, "the undo");
}

#[test]
fn a_member_that_a_living_operator_family_has_lost_is_reported() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run(
        "CREATE TABLE t (id int); CREATE OPERATOR FAMILY f USING btree;
         ALTER OPERATOR FAMILY f USING btree ADD FUNCTION 1 (int, bigint) btint48cmp(int, bigint)",
    );
    let drop = "DROP TABLE t; ALTER OPERATOR FAMILY f USING btree DROP FUNCTION 1 (int, bigint)";
    let xid = accident(&mut session, drop);
    session.run("ALTER OPERATOR FAMILY f USING btree RENAME TO g");
    let member = "function of access method function 1 (integer, bigint) of public.f USING btree";
    let why = "an undo cannot make this kind of object";
    assert_eq!(problems(&mut session, xid), [format!("{member}: {why}")]);
}

#[test]
fn one_that_is_back_with_its_extension_is_not() {
    const EXTENSION: &str = "CREATE EXTENSION lo;
         CREATE FUNCTION compare(int, numeric) RETURNS int IMMUTABLE RETURN sign($1 - $2)::int;
         ALTER EXTENSION lo ADD FUNCTION compare;
         ALTER OPERATOR FAMILY integer_ops USING btree ADD FUNCTION 1 (int, numeric) compare(int, numeric)";
    let db = cluster().start();
    let mut session = db.connect();
    session.run(&format!("CREATE TABLE t AS SELECT 1 AS id; {EXTENSION}"));
    let xid = accident(&mut session, "DROP TABLE t; DROP EXTENSION lo");
    session.run(EXTENSION);
    session.run(&undo_sql(xid, ""));
    assert_eq!(session.run("TABLE t"), ["1"]);
}
