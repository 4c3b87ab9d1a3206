//! The tables that PostgreSQL's own regression tests leave behind, dropped and truncated and undone.

use std::process::Command;

use super::*;

const TABLES: &str = "SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class
    WHERE relkind IN ('r', 'p') AND oid >= 16384 AND relpersistence <> 't' ORDER BY oid";

fn start() -> Cluster {
    let mut db =
        cluster().set("max_locks_per_transaction", 1024).set("shared_buffers", "128MB").create();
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
    db.connect().run_each(&[
        "DROP DATABASE IF EXISTS copy (FORCE)",
        "CREATE DATABASE copy TEMPLATE regression STRATEGY file_copy",
    ]);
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

/// Each transaction drops every so-manyth table, so that a partition and its parent seldom go together.
const TRANSACTIONS: usize = 24;

/// For each table, itself, all that inherit from it and their indexes, which CASCADE takes with it.
type Families = BTreeMap<String, Vec<String>>;

fn families(session: &mut Session) -> Families {
    let name = |oid| format!("(pg_identify_object('pg_class'::regclass, {oid}, 0)).identity");
    let pairs = session.run(&format!(
        "WITH RECURSIVE family (head, member) AS (
             SELECT oid, oid FROM pg_class WHERE relkind IN ('r', 'p')
             UNION SELECT head, inhrelid FROM family JOIN (
                 SELECT inhparent, inhrelid FROM pg_inherits UNION ALL SELECT indrelid, indexrelid FROM pg_index
             ) parts ON inhparent = member)
         SELECT {}, {} FROM family",
        name("head"),
        name("member")
    ));
    let mut families = Families::new();
    for (head, member) in pairs.iter().filter_map(|pair| pair.split_once('|')) {
        families.entry(head.into()).or_default().push(member.into());
    }
    families
}

/// Returns the objects with a note, or those of the tables that a refusal names.
fn drop_and_undo(
    session: &mut Session,
    tables: &[&String],
    family: &Families,
) -> Result<Vec<String>, Vec<String>> {
    let drops: String =
        tables.iter().map(|table| format!("DROP TABLE IF EXISTS {table} CASCADE;")).collect();
    let xid = session.try_run(&format!("{drops} SELECT pg_current_xact_id()"));
    let result = xid.and_then(|xid| session.try_run(&noted_sql(xid[0].parse().unwrap())));
    result.map_err(|error| {
        let said = format!("{}: {}", error.message, error.detail.unwrap_or_default());
        println!("{said:.400}");
        let is_named = |table: &str| {
            said.split([' ', ':', '\n'])
                .any(|word| word == table || word.starts_with(&format!("{table}.")))
        };
        let is_blamed = |table: &String| family[table].iter().any(|member| is_named(member));
        tables.iter().filter(|table| is_blamed(table)).map(|&table| table.clone()).collect()
    })
}

/// For a refusal that names none of the tables, but for instance a column that had one for its type.
/// Returns those that are refused on their own, or else all.
fn refused_alone(db: &Cluster, tables: &[&String], family: &Families) -> Vec<String> {
    let mut session = fresh_copy(db);
    let mut refused = Vec::new();
    for &table in tables {
        if drop_and_undo(&mut session, &[table], family).is_err() {
            refused.push(table.clone());
            session = fresh_copy(db);
        }
    }
    if refused.is_empty() { tables.iter().map(|&table| table.clone()).collect() } else { refused }
}

/// A refusal leaves the copy without some tables. So that one dump can judge all the others, the round
/// is repeated on a fresh copy without the refused ones, until there is none.
#[test]
#[ignore = "needs PostgreSQL's regression database: scripts/test-undo"]
fn each_of_core_s_tables_is_dropped_and_undone() {
    let db = start();
    let before = dump(&db, "regression");
    let all = fresh_copy(&db).run(TABLES);
    let family = families(&mut db.connect_to("regression"));
    let mut refused = Vec::new();
    loop {
        let (mut session, mut noted, refused_before) = (fresh_copy(&db), Vec::new(), refused.len());
        let mut first = 0;
        while first < TRANSACTIONS {
            let tables = all.iter().skip(first).step_by(TRANSACTIONS);
            let tables: Vec<_> = tables.filter(|table| !refused.contains(*table)).collect();
            match drop_and_undo(&mut session, &tables, &family) {
                Ok(objects) => {
                    noted.extend(objects);
                    first += 1;
                }
                Err(_) if tables.is_empty() => first += 1,
                Err(named) => {
                    let blamed =
                        if named.is_empty() { refused_alone(&db, &tables, &family) } else { named };
                    refused.extend(blamed);
                    session = fresh_copy(&db);
                }
            }
        }
        noted.sort();
        noted.dedup();
        println!("of {} tables {} were refused; with a note: {noted:?}", all.len(), refused.len());
        if refused.len() == refused_before {
            assert_no_silent_difference(&db, &before, &noted);
            assert!((refused.len() + noted.len()) * 10 <= all.len());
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
    let noted = loop {
        let mut session = fresh_copy(&db);
        let partitioned = session.run(&TABLES.replace("'r', 'p'", "'p'"));
        let plain = tables.iter().filter(|table| !partitioned.contains(table));
        let list: Vec<_> = plain.map(|table| format!("ONLY {table}")).collect();
        let xid = accident(
            &mut session,
            &format!("TRUNCATE {} RESTART IDENTITY CASCADE", list.join(", ")),
        );
        let error = match session.try_run(&noted_sql(xid)) {
            Ok(noted) => break noted,
            Err(error) => error,
        };
        let (detail, tried) = (error.detail.clone().unwrap_or_default(), tables.len());
        println!("{detail}");
        tables.retain(|table| !detail.contains(&format!(" {table}: ")));
        assert!(tables.len() < tried, "{error:?}");
    };
    println!("{} of {all} came back; with a note: {noted:?}", tables.len());
    assert_no_silent_difference(&db, &before, &noted);
    assert!((all - tables.len() + noted.len()) * 10 <= all);
}
