//! What `reclaim()` refuses, and how it says so.

use std::fs;

use super::*;
use crate::support::*;

#[test]
fn it_frees_nothing_if_any_number_is_no_orphan() {
    let db = cluster().start();
    let mut session = db.connect();
    let orphan = in_database(UNUSED);
    plant(&db, &orphan, 8192);
    session.run(r#"CREATE TABLE "Größe" AS SELECT 1; CREATE TABLE empty (); CREATE TEMP TABLE mine AS SELECT 1"#);
    // The last two have their file numbers in the relation map, and not in pg_class.
    for relation in [r#"public."Größe""#, "public.empty", "mine", "pg_class", "pg_authid"] {
        let number = session.value(&format!("SELECT pg_relation_filenode('{relation}')"));
        let error = session.error(&reclaim_sql(&[UNUSED, number]));
        let start = format!("cannot reclaim relfilenode {number}, because it belongs to relation ");
        assert!(
            error.message.starts_with(&start) && error.message.ends_with(relation),
            "{error:?}"
        );
    }
    for number in [0, UNUSED + 100] {
        assert_fails(&mut session, &reclaim_sql(&[UNUSED, number]), "no such file");
    }
    assert_fails(&mut session, "SELECT lazy_drop.reclaim('{NULL}')", "must not contain nulls");
    assert_eq!(session.run("SELECT lazy_drop.reclaim('{}'), lazy_drop.reclaim(NULL)"), ["0|0"]);

    // Files that are reported and never taken, and names that PostgreSQL does not write.
    let reported = [
        (in_database(format!("t7_{}", UNUSED + 1)), "it is a temporary relation's"),
        (format!("global/{}", UNUSED + 2), "it is in the tablespace pg_global"),
        (in_database(format!("{}.1", UNUSED + 3)), "its first segment is missing or empty"),
        (in_database(UNUSED + 4), "its first segment is missing or empty"),
        (in_database(UNUSED + 5), "one of its segments is missing"),
        (in_database(UNUSED + 6), "it has another hard link"),
    ];
    let others = [
        in_database(format!("{}_fsm", UNUSED + 4)),
        in_database(format!("{}.2", UNUSED + 5)),
        in_database(format!("0{}", UNUSED + 7)),
        in_database(format!("{}.bak", UNUSED + 7)),
        in_database(format!("{}.0", UNUSED + 7)),
        in_database(format!("{}_old", UNUSED + 7)),
    ];
    let planted = || reported.iter().map(|(path, _)| path).chain(&others);
    planted().for_each(|path| plant(&db, path, 8192));
    plant(&db, &in_database(UNUSED + 4), 0);
    fs::hard_link(db.data_dir().join(in_database(UNUSED + 6)), db.data_dir().join("link")).unwrap();
    assert_eq!(
        session.run("SELECT path, reason FROM lazy_drop.orphans() WHERE NOT reclaimable"),
        Vec::from_iter(reported.iter().map(|(path, reason)| format!("{path}|{reason}")))
    );
    for (number, (_, reason)) in (UNUSED + 1..).zip(&reported) {
        assert_fails(&mut session, &reclaim_sql(&[UNUSED, number]), reason);
    }
    assert_fails(&mut session, &reclaim_sql(&[UNUSED + 7]), "no such file");
    planted().for_each(|path| fs::remove_file(db.data_dir().join(path)).unwrap());

    session.run("CREATE ROLE watcher LOGIN; GRANT USAGE ON SCHEMA lazy_drop TO watcher");
    let mut watcher = db.try_connect("postgres", "watcher").unwrap();
    assert_fails(&mut watcher, PATHS, "permission denied");
    session.run("GRANT EXECUTE ON FUNCTION lazy_drop.orphans, lazy_drop.reclaim TO watcher");
    assert_eq!(watcher.run(PATHS), [orphan.as_str()]);
    assert_fails(&mut watcher, RECLAIM_ALL, "must be superuser");

    // All of that has left the one orphan as it was. It goes with all its forks and segments.
    for suffix in [".1", "_fsm", "_vm", "_init"] {
        plant(&db, &format!("{orphan}{suffix}"), 8192);
    }
    assert_eq!(session.run(RECLAIM_ALL), [(5 * 8192).to_string()]);
    db.check();
}

#[test]
fn it_needs_a_transaction_of_its_own_and_sound_catalogs() {
    let db = cluster().start();
    let mut session = db.connect();
    let (orphan, reclaim) = (in_database(UNUSED), reclaim_sql(&[UNUSED]));
    plant(&db, &orphan, 8192);
    for sql in [PATHS, &reclaim] {
        assert_fails(&mut db.connect(), &format!("BEGIN; {sql}"), "inside a transaction block");
    }
    // A statement can still drop storage before it calls, or call twice.
    let live = create(&mut session, "t", 1);
    let drop_first = format!(
        "DO $$ BEGIN DROP TABLE t; PERFORM lazy_drop.reclaim('{{{}}}'); END $$",
        number_in(&live)
    );
    let twice = format!("{reclaim} FROM generate_series(1, 2)");
    for sql in [drop_first, twice] {
        assert_fails(&mut session, &sql, "this transaction has created, dropped or reclaimed it");
    }
    session.run(&format!("CREATE TABLE found AS {PATHS}"));
    assert_eq!(session.run("TABLE found"), [orphan]);

    let assert_damaged = |number: u32, detail: &str| {
        for sql in [PATHS, &reclaim_sql(&[number])] {
            let error = error_of(&mut db.connect(), sql);
            assert_eq!(error.code, "XX001", "{error:?}");
            assert!(error.detail.unwrap().contains(detail));
        }
    };
    session.run("CREATE TABLE saved AS SELECT oid, relfilenode FROM pg_class WHERE relname = 't'");
    // To the scan of pg_class, a row with another OID and no storage is as good as a lost one.
    session.run("UPDATE pg_class SET oid = 99999, relfilenode = 0 WHERE relname = 't'");
    assert_damaged(number_in(&live), "which pg_class lacks");
    session.run(
        "UPDATE pg_class SET oid = saved.oid, relfilenode = 99999 FROM saved WHERE relname = 't'",
    );
    assert_damaged(number_in(&live), &in_database(99999));
    session
        .run("UPDATE pg_class SET relfilenode = saved.relfilenode FROM saved WHERE relname = 't'");

    assert_eq!(session.run(&reclaim), ["8192"]);
    assert_eq!(session.run("SELECT count(*) FROM t"), ["128"]);
    db.check();
}
