//! Recording never fails, blocks or changes a DROP.

use super::*;

#[test]
fn what_cannot_be_recorded_is_listed_and_the_drop_goes_on() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run(
        "CREATE TABLE a AS SELECT 1 AS id; CREATE TABLE busy (id int); CREATE VIEW v AS TABLE a UNION TABLE busy;
         CREATE TABLE b (id int); CREATE TABLE c (id int); CREATE TABLE d (id int); CREATE TABLE e (id int)",
    );
    let mut holder = db.connect();
    holder.run("BEGIN; LOCK busy");
    let xid = accident(&mut session, "DROP TABLE a CASCADE");
    holder.run("COMMIT");
    let [problem] = &problems(&mut session, xid)[..] else { panic!() };
    assert!(
        problem.starts_with("view public.v: its definition could not be recorded"),
        "{problem}"
    );
    session.run(&skipping_problems(xid));

    session.run("CREATE VIEW v AS TABLE a UNION TABLE busy");
    session.run("BEGIN; DROP TABLE a CASCADE");
    assert!(session.holds("SELECT count(*) = 0 FROM pg_locks WHERE relation = 'busy'::regclass"));
    assert_eq!(session.run("SHOW lock_timeout; ROLLBACK"), ["0"]);

    let fault = db.fail_at("undo_recording");
    let xid = accident(&mut session, "DROP TABLE b");
    fault.disarm();
    assert!(!problems(&mut session, xid).is_empty());

    // Only what stays dropped, and was there before, comes back.
    let xid = accident(
        &mut session,
        "BEGIN; SAVEPOINT s; DROP TABLE c; ROLLBACK TO s; CREATE TABLE new (id serial); DROP TABLE new, d",
    );
    session.run("COMMIT");
    assert_eq!(session.run(&undo_sql(xid, "")), ["table public.d|created|0|"]);

    let xid = accident(
        &mut session,
        "SET lazy_drop.keep_for = 0; DROP VIEW v; RESET lazy_drop.keep_for; DROP TABLE e",
    );
    assert!(problems(&mut session, xid)[0].starts_with("unrecorded objects"));
}

#[test]
fn names_in_another_encoding_come_back() {
    let db = cluster().start();
    db.run("CREATE DATABASE latin ENCODING LATIN1 LOCALE 'C' TEMPLATE template0");
    let mut session = db.connect_to("latin");
    session.run(r#"CREATE EXTENSION lazy_drop; CREATE TABLE "é%s" ("ü""" text DEFAULT 'ß\' PRIMARY KEY); INSERT INTO "é%s" DEFAULT VALUES"#);
    let before = dump(&db, "latin");
    let xid = accident(&mut session, r#"DROP TABLE "é%s""#);
    session.run(&undo_sql(xid, ""));
    assert_same(&before, &dump(&db, "latin"), "LATIN1");
    db.check();
}
