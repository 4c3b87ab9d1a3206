//! Answers after the fact: whose a grave is, the view `history`, and the log.

use harness::{Cluster, Tolerate};

use crate::support::*;

const PARTITION: &str = r#"
    CREATE ROLE "Job"; CREATE SCHEMA "Sales" AUTHORIZATION "Job"; SET ROLE "Job";
    CREATE TABLE "Sales".events (id int PRIMARY KEY, body text) PARTITION BY LIST (id);
    CREATE TABLE "Sales".old PARTITION OF "Sales".events DEFAULT;
    INSERT INTO "Sales".events SELECT 1, string_agg(md5(n::text), '') FROM generate_series(1, 9000) n"#;

#[test]
fn each_grave_and_one_row_of_history_name_the_table_the_role_and_the_transaction() {
    let db = Cluster::lazy().start();
    let mut session = db.connect();
    session.run(PARTITION);
    pause(&db);
    for (sql, cause) in [
        (r#"TRUNCATE "Sales".old"#, "TRUNCATE TABLE"),
        (r#"ALTER TABLE "Sales".events ALTER body TYPE text USING body || ''"#, "ALTER TABLE"),
        (r#"DROP TABLE "Sales".old"#, "DROP TABLE"),
    ] {
        let xid: u64 = session.value(&format!("{sql}; SELECT pg_current_xact_id()"));
        let graves = "SELECT table_schema, table_name, role, xid, count(*), count(DISTINCT schema)
                      FROM lazy_drop.graveyard GROUP BY 1, 2, 3, 4";
        assert_eq!(db.connect().run(graves), [format!("Sales|old|Job|{xid}|4|2")], "{sql}");
        let bytes: u64 =
            db.value("SELECT sum(bytes_left) FROM lazy_drop.graveyard WHERE table_name = 'old'");
        let row = format!(
            "SELECT database, schema, role, cause, bytes, outcome, freed_at >= dropped_at
             FROM lazy_drop.history WHERE xid = '{xid}' AND table_name = 'old'"
        );
        let expected = format!("postgres|Sales|Job|{cause}|{bytes}|deferred|");
        assert_eq!(db.connect().run(&row), [&*expected]);
        db.drain();
        assert_eq!(db.connect().run(&row), [expected + "t"]);
    }
    db.run("BEGIN; CREATE TABLE new (id int PRIMARY KEY, body text); ROLLBACK");
    let graves = "SELECT table_name, cause, count(*) FROM lazy_drop.graveyard GROUP BY 1, 2";
    assert_eq!(db.connect().run(graves), ["new|ROLLBACK|4"]);
    db.check();
}

#[test]
fn history_says_why_a_drop_was_not_deferred() {
    let db = Cluster::lazy().set("lazy_drop.max_graves", 1).start();
    db.run("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b AS SELECT 1");
    db.connect().run_each(&["DROP TABLE a", "SET lazy_drop.defer_drops = off", "DROP TABLE b"]);
    assert_eq!(
        db.connect()
            .run("SELECT table_name, bytes, outcome, freed_at IS NOT NULL FROM lazy_drop.history"),
        ["a|8192|the graveyard is full|t", "b|8192|lazy_drop.defer_drops is off|t"]
    );
    db.check_with(Tolerate::warnings(&["the graveyard is full"]));
}

#[test]
fn tiny_drops_push_out_no_large_one_here_or_on_a_standby() {
    let db = Cluster::lazy().start();
    let standby = Cluster::lazy().standby_of(&db);
    let mut session = db.connect();
    create(&mut session, "large", 2);
    let xid: u64 = session.value("DROP TABLE large; SELECT pg_current_xact_id()");
    session.run("DO $$ BEGIN FOR n IN 1..3500 LOOP EXECUTE format('CREATE SEQUENCE s%1$s; DROP SEQUENCE s%1$s', n); COMMIT; END LOOP; END $$");
    standby.catch_up(&db);
    for (server, name) in [(&db, "large|DROP TABLE"), (&standby, "|replay")] {
        server.drain();
        let large = format!(
            "SELECT table_name, cause, database, outcome, freed_at IS NOT NULL FROM lazy_drop.history
             WHERE xid = '{xid}' AND bytes >= 2 * {MB}"
        );
        assert_eq!(server.connect().run(&large), [format!("{name}|postgres|deferred|t")]);
        assert_eq!(server.value::<u32>("SELECT count(*) FROM lazy_drop.history"), 1025);
    }
    assert_eq!(
        db.value::<String>("SELECT table_name FROM lazy_drop.history ORDER BY xid DESC LIMIT 1"),
        "s3500"
    );
    db.check();
}

#[test]
fn a_large_drop_is_logged_when_it_is_handed_over_and_when_it_is_gone() {
    let db = crawling(Cluster::lazy()).set("lazy_drop.log_min_size", "3MB").start();
    let standby = Cluster::lazy().set("lazy_drop.log_min_size", "3MB").standby_of(&db);
    let mut session = db.connect();
    create_and_drop(&mut session, "small", 2);
    for name in ["a", "b"] {
        create(&mut session, name, 2);
    }
    let xid: u64 = session.value("DROP TABLE a, b; SELECT pg_current_xact_id()");
    wait_for_grave(&db, "a", "shrinking");
    let lines = |db: &Cluster| -> Vec<_> {
        let verdict = |line: &str| {
            Some(line.split_once("LOG:  lazy_drop: 2 relations, ")?.1.split(' ').nth(2)?.to_owned())
        };
        db.log().lines().filter_map(verdict).collect()
    };
    assert_eq!(lines(&db), ["deferred"]);
    session.run("SET lazy_drop.log_min_size = -1");
    create_and_drop(&mut session, "quiet", 4);
    standby.catch_up(&db);
    for server in [&db, &standby] {
        server.drain();
        harness::wait_until("the end is logged", || lines(server) == ["deferred", "freed"]);
        assert_eq!(server.log().matches(&format!("Transaction {xid}")).count(), 2);
        assert_eq!(server.log().matches("has started, and lazy_drop.enabled is on").count(), 1);
    }
    assert!(!db.log().contains("1 relation,"));
    db.check();
}
