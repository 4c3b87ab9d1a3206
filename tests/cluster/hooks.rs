//! The hooks change nothing that a client can see.

use harness::Cluster;

use crate::support::*;

#[test]
fn errors_of_utility_statements_are_stock_s_in_every_field() {
    let (stock, lazy) = (Cluster::stock().start(), Cluster::lazy().start());
    let mut pair = Pair::connect(&stock, &lazy);
    pair.run(
        "CREATE TABLE parent (id int PRIMARY KEY);
         CREATE TABLE child (id int REFERENCES parent);
         INSERT INTO parent VALUES (1); INSERT INTO child VALUES (1), (1);
         CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN RAISE SQLSTATE 'ZZ123' USING HINT = 'é', TABLE = 'x', CONSTRAINT = 'y'; END $$;
         CREATE TRIGGER refuse BEFORE TRUNCATE ON child EXECUTE FUNCTION refuse()",
    );
    let errors = [
        "CREATE TABLE t (id no_such_type)",
        "DROP TABLE parent",
        "ALTER TABLE child ADD CONSTRAINT once UNIQUE (id)",
        "TRUNCATE child",
        "DO $$ BEGIN EXECUTE 'TRUNCATE parent'; END $$",
        "DROP TABLE \"Missing\"",
        "TRUNCATE pg_class",
        "DROP DATABASE postgres",
        "DROP TABLESPACE pg_default",
        "ALTER DATABASE missing SET TABLESPACE pg_default",
        "ALTER DATABASE template1 TABLESPACE DEFAULT CONNECTION LIMIT 1",
        "CREATE DATABASE d STRATEGY 7",
        "CREATE TABLE t (id int) ON COMMIT DELETE ROWS",
    ]
    .map(|sql| pair.send(sql).expect_err(sql));
    assert!(errors[0].position.is_some() && errors[1].detail.is_some() && errors[1].hint.is_some());
    assert_eq!(
        (errors[2].table.as_deref(), errors[2].constraint.as_deref()),
        (Some("child"), Some("once"))
    );
    assert!(errors[3].code == "ZZ123" && errors[4].context.is_some());
    lazy.check();
}

#[test]
fn event_triggers_see_the_same_drops() {
    let (stock, lazy) = (Cluster::stock().start(), Cluster::lazy().start());
    let mut pair = Pair::connect(&stock, &lazy);
    pair.run(
        "CREATE TABLE seen (tag text, object text);
         CREATE FUNCTION note() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO seen SELECT tg_tag, object_identity FROM pg_event_trigger_dropped_objects(); END $$;
         CREATE EVENT TRIGGER note ON sql_drop EXECUTE FUNCTION note();
         CREATE TABLE t (id serial PRIMARY KEY)",
    );
    pair.run("DROP TABLE t");
    assert!(
        pair.run("SELECT * FROM seen ORDER BY 2").contains(&"DROP TABLE|public.t_pkey".to_owned())
    );
    lazy.check();
}

#[test]
fn log_drops_spells_names_as_sql_does() {
    let db = Cluster::lazy().set("lazy_drop.log_drops", "on").start();
    let mut session = db.connect();
    for name in ["plain", "Mixed", "select", "a.b", r#"a"."b"#, "é 100%s"] {
        let quoted: String = session.value(&format!("SELECT quote_ident('{name}')"));
        let table = format!("{quoted}.{quoted}");
        session.run(&format!("CREATE SCHEMA {quoted}; CREATE TABLE {table} ()"));
        session.run(&format!("DROP TABLE {table}"));
        assert!(db.log().contains(&format!("DETAIL:  DROP TABLE {table} in ")), "{table}");
    }
    db.check();
}

/// A standby would hold the lock until the whole transaction ends.
#[test]
fn trim_table_refuses_a_block_of_code_as_it_does_a_transaction_block() {
    let db = Cluster::lazy().start();
    let mut session = db.connect();
    let trim = "PERFORM lazy_drop.trim_table('t')";
    session.run_each(&[
        &create_sql("t", 10),
        "DELETE FROM t",
        "VACUUM (TRUNCATE off) t",
        &format!("CREATE PROCEDURE p() LANGUAGE plpgsql AS $$ BEGIN {trim}; END $$"),
    ]);
    for sql in [
        &format!("DO $$ BEGIN {trim}; END $$"),
        &format!("DO $$ BEGIN COMMIT; {trim}; END $$"),
        &format!("DO $$ BEGIN {trim}; EXCEPTION WHEN division_by_zero THEN END $$"),
        "CALL p()",
        "SELECT 1; SELECT lazy_drop.trim_table('t')",
    ] {
        assert_eq!(session.error(sql).code, "25001", "{sql}");
    }
    assert_eq!(session.run("SELECT lazy_drop.trim_table('t')"), ["10"]);
    db.check();
}

/// An open transaction still has the old table in its caches when it looks the name up.
#[test]
fn truncate_follows_a_name_that_another_connection_has_dropped_or_reused() {
    let (stock, lazy) = (Cluster::stock().start(), Cluster::lazy().start());
    let [mut pair, mut other] = [(); 2].map(|()| Pair::connect(&stock, &lazy));
    let create = "CREATE TABLE t (id int PRIMARY KEY, pad text); INSERT INTO t VALUES (1)";
    other.run(create);
    for (change, is_back) in [(&*format!("DROP TABLE t; {create}"), true), ("DROP TABLE t", false)]
    {
        pair.run("TABLE t");
        pair.run("BEGIN");
        other.run(change);
        assert_eq!(pair.send("TRUNCATE t").is_ok(), is_back);
        pair.run("COMMIT");
    }
    lazy.check();
}
