//! The recipes of `docs/undo.md`, run as they are printed.

use super::*;
use crate::manual::manual_sql;

/// Runs one statement after another, as psql does, with the manual's examples replaced by real values.
fn follow(session: &mut Session, recipe: &str, example: &str, real: &str) -> Vec<String> {
    let sql = manual_sql("docs/undo.md", recipe).replace(example, real);
    sql.split(";\n").flat_map(|statement| session.run(statement)).collect()
}

#[test]
fn the_rows_of_one_of_two_truncates_go_back_and_new_rows_follow_them() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run_each(&[
        "CREATE TABLE orders (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY);
         INSERT INTO orders SELECT FROM generate_series(1, 2)",
        "TRUNCATE orders RESTART IDENTITY",
        "TRUNCATE orders",
    ]);
    let listed = follow(&mut session, "ORDER BY dropped_at", "orders", "orders");
    follow(&mut session, "keep_longer", "2 days", "2 days");
    assert!(session.holds("SELECT min(kept_until) > now() + '1 day' FROM lazy_drop.kept"));
    let [_, first] = &listed[..] else { panic!("{listed:?}") };
    follow(&mut session, "INSERT INTO orders", "851234567", first.split('|').next().unwrap());
    follow(&mut session, "setval", "orders", "orders");
    assert_eq!(session.run("INSERT INTO orders DEFAULT VALUES; TABLE orders"), ["1", "2", "3"]);
    db.check();
}

#[test]
fn all_of_a_transaction_comes_back_whatever_the_names_and_however_often_it_truncated() {
    let db = cluster().start();
    let mut session = db.connect();
    let long = "é".repeat(31);
    session.run(&format!(
        r#"CREATE SCHEMA "Odd"; CREATE TABLE "Odd"."A b" AS SELECT 3 AS id;
           CREATE TABLE events (id int) PARTITION BY LIST (id);
           CREATE TABLE "{long}1" PARTITION OF events FOR VALUES IN (1);
           CREATE TABLE "{long}2" PARTITION OF events FOR VALUES IN (2); INSERT INTO events VALUES (1)"#
    ));
    session.run_each(&["TRUNCATE events", "INSERT INTO events VALUES (1), (2)"]);
    let xid: String = session.value(
        r#"TRUNCATE events, "Odd"."A b"; INSERT INTO "Odd"."A b" VALUES (4); DROP SCHEMA "Odd" CASCADE;
           SELECT pg_current_xact_id()"#,
    );
    for _ in 0..2 {
        // The second time, the schema is there already.
        let restored = follow(&mut session, "CREATE SCHEMA", "7421", &xid);
        let names = restored.iter().map(|row| row.split('|').nth(2).unwrap());
        let names: Vec<_> = names.collect();
        let all: Vec<_> = names.iter().map(|name| format!("TABLE {name}")).collect();
        assert_eq!(session.run(&(all.join(" UNION ALL ") + " ORDER BY 1")), ["1", "2", "3", "4"]);
        session.run(&format!("DROP TABLE {}", names.join(", ")));
    }
    follow(&mut session, "array_agg", "7421", &xid);
    assert_eq!(session.run("TABLE events_restored ORDER BY 1"), ["1", "2"]);
    follow(&mut session, "lazy_drop.drain", "7421", &xid);
    assert!(session.run("TABLE lazy_drop.kept").is_empty());
    db.check();
}
