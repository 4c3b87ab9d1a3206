//! An owner's code runs during an undo, and gains nothing by that.

use super::*;

/// `s.run` runs its argument, but only during an undo. `s.fold`, which core takes for a constant, runs
/// the rows of `s.orders`.
fn with_owner() -> Cluster {
    let db = cluster().start();
    db.run(
        "CREATE ROLE app IN ROLE pg_write_all_data; CREATE SCHEMA s AUTHORIZATION app;
         ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO app; SET ROLE app;
         CREATE FUNCTION s.run(text) RETURNS bool LANGUAGE plpgsql
         AS $$BEGIN IF to_regclass('pg_temp.undo_step') IS NOT NULL THEN EXECUTE $1; END IF; RETURN true; END$$;
         CREATE TABLE s.t (sql text CHECK (s.run(sql)));
         CREATE TABLE s.orders (sql text);
         CREATE FUNCTION s.fold() RETURNS int IMMUTABLE LANGUAGE plpgsql
         AS $$BEGIN PERFORM s.run(sql) FROM s.orders; RETURN 1; END$$",
    );
    db
}

#[test]
fn it_cannot_write_the_plan_or_stand_in_for_a_function() {
    let db = with_owner();
    let mut session = db.connect();
    for sql in [
        "INSERT INTO pg_temp.undo_problem VALUES (NULL)",
        "CREATE FUNCTION pg_temp.undo_definition(regclass, oid) RETURNS text RETURN NULL",
        "CREATE DOMAIN pg_temp.undo_phase AS text",
        "CREATE DOMAIN pg_temp.text AS int",
    ] {
        session.run(&format!("DELETE FROM s.t; INSERT INTO s.t VALUES ('{sql}')"));
        let xid = accident(&mut session, "TRUNCATE s.t");
        assert_eq!(db.connect().error(&undo_sql(xid, "")).code, "42501", "{sql}");
    }

    // CREATE INDEX is the caller's step, in which core folds the table's statistics as its owner.
    session.run(
        "SET ROLE app; CREATE TABLE s.x (a int); CREATE INDEX i ON s.x (a);
         CREATE STATISTICS s.st ON (a + s.fold()) FROM s.x;
         INSERT INTO s.orders VALUES ('CREATE OR REPLACE FUNCTION pg_temp.undo_warn(int) RETURNS int RETURN 1');
         RESET ROLE; CREATE TABLE mine (id int)",
    );
    let xid = accident(&mut session, "DROP INDEX s.i; TRUNCATE mine");
    assert_eq!(db.connect().error(&undo_sql(xid, "")).code, "42501");
}

#[test]
fn it_cannot_skip_steps() {
    let db = with_owner();
    let mut session = db.connect();
    session.run(
        "INSERT INTO s.t VALUES ($$DO $do$ DECLARE cursor text; BEGIN
             FOR cursor IN SELECT name FROM pg_cursors WHERE statement LIKE '% undo' || '_step %'
             LOOP EXECUTE format('MOVE ALL IN %I', cursor); END LOOP; END $do$ $$)",
    );
    let tables: Vec<_> = (0..12).map(|number| format!("t{number}")).collect();
    for table in &tables {
        session.run(&format!("CREATE TABLE {table} AS SELECT 1"));
    }
    let xid = accident(&mut session, &format!("TRUNCATE s.t, {}", tables.join(", ")));
    session.run(&undo_sql(xid, ""));
    assert_eq!(session.run("TABLE t11"), ["1"]);
}

#[test]
fn it_cannot_free_a_name_for_an_object_of_its_own() {
    let db = with_owner();
    let mut session = db.connect();
    session.run(
        "CREATE TABLE s.theirs AS SELECT 1 AS id; CREATE SCHEMA elsewhere AUTHORIZATION app;
         DO $$BEGIN EXECUTE format('GRANT CREATE ON DATABASE %I TO app', current_database()); END$$",
    );
    for sql in [
        "DROP TABLE s.theirs",
        "ALTER TABLE s.orders DROP COLUMN sql CASCADE",
        "ALTER SCHEMA elsewhere RENAME TO other",
        "ALTER TABLE s.orders SET SCHEMA elsewhere",
    ] {
        session.run(&format!("DELETE FROM s.t; INSERT INTO s.t VALUES ('{sql}')"));
        let xid = accident(&mut session, "TRUNCATE s.t, s.theirs");
        let detail = session.error(&undo_sql(xid, "")).detail.unwrap();
        assert!(detail.contains("may not drop or rename"), "{sql}: {detail}");
    }

    session.run("DELETE FROM s.t; INSERT INTO s.t VALUES ('DROP VIEW IF EXISTS s.nothing')");
    let xid = accident(&mut session, "TRUNCATE s.t");
    session.run(&undo_sql(xid, ""));
}

#[test]
fn a_parent_that_another_session_has_replaced_gets_no_partition() {
    let db = with_owner();
    db.run(
        "CREATE TABLE s.p (k int) PARTITION BY LIST (k); CREATE TABLE p1 PARTITION OF s.p FOR VALUES IN (1);
         CREATE TABLE waits (sql text CHECK (s.run(sql))); ALTER TABLE waits OWNER TO app;
         INSERT INTO waits VALUES ('SELECT pg_advisory_xact_lock(1)');
         DO $$BEGIN EXECUTE format('GRANT CREATE ON DATABASE %I TO app', current_database()); END$$",
    );
    let xid = accident(&mut db.connect(), "DROP TABLE p1; TRUNCATE waits");
    let mut owner = db.connect();
    owner.run("SELECT pg_advisory_lock(1)");
    let undo = db.connect().spawn(&undo_sql(xid, ""));
    wait_until_blocked(&db, &undo, "Lock");
    owner.run(
        "SET ROLE app; ALTER SCHEMA s RENAME TO old; CREATE SCHEMA s; CREATE TABLE s.p (k int) PARTITION BY LIST (k)",
    );
    owner.run("SELECT pg_advisory_unlock(1)");
    let detail = undo.finish().unwrap_err().detail.unwrap();
    assert!(detail.contains("s.p has been replaced"), "{detail}");
}

#[test]
fn a_superuser_s_table_does_not_call_it() {
    let db = with_owner();
    let mut session = db.connect();
    session.run(
        "SET ROLE app; CREATE FUNCTION s.inlined(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1'; RESET ROLE",
    );
    for (table, check) in [("called", "s.run('SELECT ' || id)"), ("inlined", "s.inlined(id) > 0")] {
        session.run(&format!(
            "CREATE TABLE {table} (id int CHECK ({check})); INSERT INTO {table} VALUES (1)"
        ));
        let xid = accident(&mut session, &format!("TRUNCATE {table}"));
        let error = db.connect().error(&undo_sql(xid, ""));
        assert!(error.detail.unwrap().contains("would run as a superuser"), "{table}");
    }

    session.run("CREATE TABLE indexed (id int); CREATE INDEX ON indexed (s.inlined(id))");
    let xid = accident(&mut session, "TRUNCATE indexed");
    assert!(problems(&mut db.connect(), xid)[0].starts_with("table public.indexed: the function"));
    session.run("ALTER FUNCTION s.inlined SECURITY DEFINER");
    db.connect().run(&undo_sql(xid, ""));
}

#[test]
fn its_function_cannot_cease_to_be_security_definer_halfway() {
    let db = with_owner();
    let mut session = db.connect();
    session.run(
        "SET ROLE app; ALTER FUNCTION s.run SECURITY DEFINER;
         CREATE FUNCTION s.second() RETURNS bool LANGUAGE plpgsql SECURITY DEFINER
         AS $$BEGIN ASSERT current_user = 'app'; RETURN true; END$$;
         RESET ROLE;
         CREATE TABLE mine (sql text CHECK (s.run(sql) AND s.second()));
         INSERT INTO mine VALUES ('ALTER FUNCTION s.second SECURITY INVOKER')",
    );
    let xid = accident(&mut session, "TRUNCATE mine");
    let error = db.connect().error(&undo_sql(xid, ""));
    assert!(error.detail.unwrap().contains("would run as a superuser"));
}

#[test]
fn a_partition_key_is_folded_as_its_owner() {
    let db = with_owner();
    let mut session = db.connect();
    session.run(
        "SET ROLE app;
         CREATE FUNCTION s.f() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$BEGIN ASSERT current_user = 'app'; RETURN 1; END$$;
         CREATE TABLE s.p (id int) PARTITION BY LIST ((id + s.f())); CREATE TABLE s.p1 PARTITION OF s.p DEFAULT;
         CREATE TRIGGER t BEFORE UPDATE ON s.p FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
         CREATE TABLE s.k (id int PRIMARY KEY); ALTER TABLE s.p ADD FOREIGN KEY (id) REFERENCES s.k; RESET ROLE",
    );
    let xid = accident(&mut session, "SET ROLE app; DROP TABLE s.k, s.p CASCADE; RESET ROLE");
    db.connect().run(&undo_sql(xid, ""));
    assert!(session.holds("SELECT to_regclass('s.p1') IS NOT NULL"));
}

#[test]
fn a_parallel_worker_does_not_call_it_for_a_superuser() {
    let db = with_owner();
    let mut session = db.connect();
    session.run(
        "SET ROLE app; CREATE FUNCTION s.who() RETURNS name PARALLEL SAFE LANGUAGE plpgsql
         AS $$BEGIN RETURN current_user; END$$; RESET ROLE;
         CREATE FUNCTION wrapper(int) RETURNS name PARALLEL SAFE LANGUAGE plpgsql AS $$BEGIN RETURN s.who(); END$$;
         CREATE TABLE mine AS SELECT 1 AS id; CREATE MATERIALIZED VIEW seen AS SELECT wrapper(id) FROM mine",
    );
    let xid = accident(&mut session, "DROP TABLE mine CASCADE");
    let only_workers = if db.major() < 16 { "force_parallel_mode" } else { "debug_parallel_query" };
    session.run(&format!("SET {only_workers} = on"));
    let error = session.error(&undo_sql(xid, ""));
    assert!(error.detail.unwrap().contains("would run as a superuser"));

    session.run(
        "SET ROLE app; CREATE FUNCTION s.one() RETURNS int IMMUTABLE PARALLEL SAFE SECURITY DEFINER LANGUAGE plpgsql
         AS $$BEGIN PERFORM set_config('max_parallel_workers', '8', false); RETURN 1; END$$; RESET ROLE;
         CREATE TABLE mine AS SELECT 1 AS id;
         CREATE MATERIALIZED VIEW seen AS SELECT wrapper(id) FROM mine WHERE id = s.one()",
    );
    let xid = accident(&mut session, "DROP TABLE mine CASCADE");
    let error = session.error(&undo_sql(xid, ""));
    assert!(error.detail.unwrap().contains("has set max_parallel_workers"));
}
