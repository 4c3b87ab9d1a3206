//! The tables that PostgreSQL's own regression tests leave behind, dropped and truncated and undone.

use std::process::Command;

use super::*;

const TABLES: &str = "SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class
    WHERE relkind IN ('r', 'p') AND oid >= 16384 AND relpersistence <> 't' ORDER BY oid";

fn start() -> Cluster {
    let mut db = cluster().set("max_locks_per_transaction", 1024).set("shared_buffers", "128MB").create();
    let loaded = std::env::var("LAZY_DROP_REGRESSION_DATA").expect("scripts/test-undo sets it");
    let settings = ["postgresql.conf", "postgresql.auto.conf"].map(|name| db.data_dir().join(name));
    let saved = settings.each_ref().map(|path| std::fs::read(path).unwrap());
    std::fs::remove_dir_all(db.data_dir()).unwrap();
    harness::run(Command::new("cp").arg("-a").arg(loaded).arg(db.data_dir()));
    settings.iter().zip(saved).for_each(|(path, text)| std::fs::write(path, text).unwrap());
    db.start();
    db.connect_to("regression").run("CREATE EXTENSION lazy_drop");
    db
}

fn fresh_copy(db: &Cluster) -> Session {
    db.connect().run_each(&["DROP DATABASE IF EXISTS copy (FORCE)", "CREATE DATABASE copy TEMPLATE regression STRATEGY file_copy"]);
    db.connect_to("copy")
}

/// An entry may differ only if the undo has named its object with a note.
fn assert_no_silent_difference(db: &Cluster, before: &Dump, noted: &[String]) {
    let mut silent = differences(before, &dump(db, "copy"));
    silent.retain(|heading, _| {
        let name = heading.split(": ").nth(1).unwrap().split([';', ' ']).next().unwrap();
        let is_named = |object: &String| object.split([' ', '.', '"']).any(|word| word == name);
        heading.starts_with("-- Data") || !noted.iter().any(is_named)
    });
    assert!(silent.is_empty(), "{silent:#?}");
}

fn noted_sql(xid: u64) -> String {
    format!("SELECT object FROM lazy_drop.undo('{xid}') WHERE note IS NOT NULL")
}

/// A refusal leaves the copy without some tables. So that one dump can judge all the others, the round
/// is repeated on a fresh copy without the refused ones, until there is none.
#[test]
#[ignore = "needs PostgreSQL's regression database: scripts/test-undo"]
fn each_of_core_s_tables_is_dropped_and_undone() {
    let db = start();
    let before = dump(&db, "regression");
    let mut tables = fresh_copy(&db).run(TABLES);
    let all = tables.len();
    loop {
        let (mut session, tried) = (fresh_copy(&db), tables.len());
        let (mut noted, mut with_notes) = (Vec::new(), 0);
        tables.retain(|table| {
            let drop = format!("DROP TABLE {table} CASCADE; SELECT pg_current_xact_id()");
            if session.holds(&format!("SELECT to_regclass($${table}$$) IS NULL")) {
                session = fresh_copy(&db);
            }
            let xid = session.try_run(&drop).map(|rows| rows[0].parse().unwrap());
            let result = xid.and_then(|xid| session.try_run(&noted_sql(xid)));
            session.run("SELECT lazy_drop.purge(id) FROM lazy_drop.kept");
            match &result {
                Ok(objects) => {
                    with_notes += usize::from(!objects.is_empty());
                    noted.extend_from_slice(objects);
                }
                Err(error) => println!("{table}: {}: {:.300}", error.message, error.detail.as_deref().unwrap_or("")),
            }
            result.is_ok()
        });
        println!("{} of {all} came back, {with_notes} of them with a note: {noted:?}", tables.len());
        if tables.len() == tried {
            assert_no_silent_difference(&db, &before, &noted);
            assert!((tables.len() - with_notes) * 10 >= all * 9);
            return;
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL's regression database: scripts/test-undo"]
fn all_of_core_s_tables_are_truncated_and_undone() {
    let db = start();
    let before = dump(&db, "regression");
    let mut tables = fresh_copy(&db).run(TABLES);
    let all = tables.len();
    loop {
        let mut session = fresh_copy(&db);
        let partitioned = session.run(&TABLES.replace("'r', 'p'", "'p'"));
        let plain = tables.iter().filter(|table| !partitioned.contains(table));
        let list: Vec<_> = plain.map(|table| format!("ONLY {table}")).collect();
        let xid = accident(&mut session, &format!("TRUNCATE {} RESTART IDENTITY CASCADE", list.join(", ")));
        let Err(error) = session.try_run(&noted_sql(xid)) else { break };
        let (detail, tried) = (error.detail.clone().unwrap_or_default(), tables.len());
        println!("{detail}");
        tables.retain(|table| !detail.contains(&format!(" {table}: ")));
        assert!(tables.len() < tried, "{error:?}");
    }
    println!("{} of {all} came back", tables.len());
    assert_no_silent_difference(&db, &before, &[]);
    assert!(tables.len() * 10 >= all * 9);
}
