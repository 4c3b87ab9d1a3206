//! An undo is all or nothing, and never silent.

use harness::Shutdown;

use super::*;

#[test]
fn all_problems_are_listed_at_once_and_skip_leaves_them_out() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run(
        "CREATE ROLE gone; CREATE FUNCTION f() RETURNS int RETURN 1; CREATE TYPE pair AS (a int);
         CREATE TABLE a (id int DEFAULT f()); INSERT INTO a VALUES (1); CREATE TABLE b (id int);
         CREATE TABLE c (p pair); CREATE VIEW v AS TABLE c; CREATE TABLE d (id int); GRANT SELECT ON d TO gone;
         CREATE TABLE e (id int); CREATE TABLE lives (p pair); CREATE TABLE n (x numeric(3, 2)); INSERT INTO n VALUES (1.55);
         CREATE TABLE taken (id int); INSERT INTO taken VALUES (1)",
    );
    let xid = accident(
        &mut session,
        "TRUNCATE n; DROP TABLE a, b, c, d, e, taken CASCADE; DROP TYPE pair CASCADE",
    );
    session.run(
        "DROP FUNCTION f; CREATE FUNCTION f() RETURNS int RETURN 2; CREATE VIEW b AS SELECT; DROP ROLE gone; ALTER TABLE n ALTER x TYPE int;
         CREATE ROLE thief; CREATE TABLE taken (id int); ALTER TABLE taken OWNER TO thief;
         SELECT lazy_drop.purge(id) FROM lazy_drop.kept WHERE table_name = 'e'",
    );
    let expected = [
        "default value for public.a.id: it depends on function public.f(), which has been dropped or renamed since",
        "table column public.lives.p: a column cannot be brought back into a table that lives on",
        "table public.b: its name is taken",
        "table public.c: it depends on type public.pair, which does not come back",
        "table public.d: role gone has been dropped or renamed",
        "table public.e: its rows are not kept, or not all of them, or they cannot be read",
        "table public.n: column x was numeric(3,2), and is now integer",
        "table public.taken: its name is taken",
        "type public.pair: of types, an undo can make only enums and domains",
        "view public.v: it depends on type public.pair, which does not come back",
    ];
    let mut listed = problems(&mut session, xid);
    listed.sort();
    assert_eq!(listed, expected);
    assert_eq!(session.error(&undo_sql(xid, "")).detail.unwrap().lines().count(), expected.len());
    assert!(session.error(&undo_sql(xid, ", skip => '{tpyo}'")).message.contains("'tpyo'"));
    session.run(&skipping_problems(xid));
    assert_eq!(session.run("TABLE a UNION ALL TABLE taken"), ["1"]);
    assert_eq!(session.error(&undo_sql(3, "")).code, "42704");
    db.check();
}

#[test]
fn what_would_come_back_otherwise_is_refused() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run(
        "CREATE TABLE t (id int); CREATE FUNCTION meddle() RETURNS event_trigger LANGUAGE plpgsql
         AS $$BEGIN IF to_regclass('public.t') IS NOT NULL THEN COMMENT ON TABLE public.t IS 'new'; END IF; END$$",
    );
    let xid = accident(&mut session, "DROP TABLE t");
    session.run("CREATE EVENT TRIGGER meddle ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION meddle()");
    assert!(session.error(&undo_sql(xid, "")).detail.unwrap().ends_with("differ in: comments"));
}

#[test]
fn only_an_undo_that_commits_counts() {
    let mut db = cluster().start();
    let mut session = db.connect();
    session.run("CREATE TABLE t AS SELECT generate_series(1, 30000) AS id");
    let xid = accident(&mut session, "TRUNCATE t");
    let undo = undo_sql(xid, "");
    session.run(&format!("BEGIN; SAVEPOINT s; {undo}; ROLLBACK TO s; COMMIT"));

    let fault = db.stop_at("undo_batch_loaded");
    let running = db.connect().spawn(&undo);
    session.run(&format!("SELECT pg_cancel_backend({})", fault.reached()));
    fault.release();
    assert_eq!(running.finish().unwrap_err().code, "57014");

    session.run(&format!("BEGIN; {undo}"));
    db.restart(Shutdown::Immediate);
    let mut session = db.connect();
    session.run(&format!("BEGIN; {undo}"));
    let second = db.connect().spawn(&undo);
    wait_until_blocked(&db, &second, "Lock");
    session.run("COMMIT");
    assert!(second.finish().unwrap_err().message.contains("has undone it already"));
    assert_eq!(session.run("SELECT count(*) FROM t"), ["30000"]);
}
