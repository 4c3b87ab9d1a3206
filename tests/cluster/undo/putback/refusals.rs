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

#[test]
fn nothing_is_lost_or_merged_in_silence() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run(
        "CREATE TABLE users (id serial PRIMARY KEY); CREATE TABLE orgs (founder int REFERENCES users);
         INSERT INTO users DEFAULT VALUES; INSERT INTO orgs VALUES (1);
         CREATE TABLE g AS SELECT 1 AS id; CREATE TABLE h (id int); CREATE TABLE c (id int); CREATE UNIQUE INDEX ci ON c (id);
         CREATE TABLE e (id int) PARTITION BY LIST (id); CREATE TABLE e1 PARTITION OF e DEFAULT; INSERT INTO e VALUES (1);
         CREATE TABLE secret (id int); ALTER TABLE secret ENABLE ROW LEVEL SECURITY; CREATE TABLE theirs (id int);
         CREATE TABLE g2 AS TABLE g; CREATE TABLE live AS TABLE g; CREATE TABLE stage AS TABLE g;
         CREATE TABLE people (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE rest PARTITION OF people DEFAULT;
         CREATE TABLE pets (keeper int REFERENCES people); INSERT INTO people VALUES (1); INSERT INTO pets VALUES (1)",
    );
    let xid = accident(&mut session, "TRUNCATE users RESTART IDENTITY CASCADE");
    session.run("INSERT INTO users DEFAULT VALUES");
    assert!(session.try_run(&undo_sql(xid, ", skip => '{public.users}'")).is_err());
    session.run(&skipping_problems(xid));
    assert!(session.run("TABLE orgs").is_empty());

    let xid = accident(&mut session, "TRUNCATE e");
    session.run(&undo_sql(xid, ", skip => '{public.e}'"));
    assert!(session.run("TABLE e").is_empty());

    for (sql, then, problem) in [
        (
            "ALTER TABLE g ALTER id TYPE bigint; TRUNCATE g, h",
            "",
            "table public.g: its rows are not kept",
        ),
        (
            "ALTER TABLE g2 ALTER id TYPE bigint; TRUNCATE g2; DROP TABLE g2",
            "",
            "table public.g2: its rows are not kept",
        ),
        (
            "TRUNCATE stage; DROP TABLE live; ALTER TABLE stage RENAME TO live",
            "",
            "table public.live: its rows and those of another table",
        ),
        (
            "DROP TABLE pets, people",
            "CREATE TABLE people (id int PRIMARY KEY) PARTITION BY LIST (id);
             CREATE TABLE rest PARTITION OF people DEFAULT; INSERT INTO people VALUES (1)",
            "table public.pets: it refers to table public.rest",
        ),
        (
            "ALTER TABLE c ADD PRIMARY KEY USING INDEX ci; DROP TABLE c",
            "",
            "index public.ci: its definition",
        ),
        (
            "DROP TABLE secret",
            "CREATE TABLE secret (id int)",
            "table public.secret: it was made again without",
        ),
        (
            "DROP TABLE theirs",
            "CREATE TABLE theirs (id int); ALTER TABLE theirs OWNER TO pg_database_owner",
            "table public.theirs: its name is taken",
        ),
    ] {
        let xid = accident(&mut session, sql);
        session.run(then);
        let listed = problems(&mut session, xid);
        assert!(listed.iter().any(|one| one.starts_with(problem)), "{sql}: {listed:?}");
    }
}

/// As the worker does to a table that it has had to give up. A big one has no checksum to show that.
#[test]
fn a_file_that_is_freed_while_it_is_read_is_not_taken_for_empty() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run("CREATE TABLE t AS SELECT generate_series(1, 100000) AS id");
    let xid = accident(&mut session, "TRUNCATE t");
    let loading = db.stop_at("undo_batch_loaded");
    let undo = db.connect().spawn(&undo_sql(xid, ""));
    loading.reached();
    let id = id_of(&mut session, "t");
    let heap = kept_folder(&db).join(format!("5.{id}.heap.0"));
    harness::run(
        std::process::Command::new("fallocate").args(["--punch-hole", "--length=2MiB"]).arg(heap),
    );
    loading.release();
    assert!(undo.finish().unwrap_err().detail.unwrap().contains("has changed since it was opened"));
}
