//! Beside other extensions that use the same hooks, loaded before and after lazy_drop.

use harness::{Builder, Cluster, run};

use crate::support::*;

fn in_both_orders(library: &str, builder: Builder, test: impl Fn(&mut Cluster)) {
    for order in [format!("lazy_drop, {library}"), format!("{library}, lazy_drop")] {
        let mut db = builder.clone().set("shared_preload_libraries", order).start();
        pause(&db);
        test(&mut db);
        assert_eq!(db.stat("fallbacks"), 0);
        let error = db.connect().error("CREATE TABLE t (id no_such_type)");
        assert!(error.position.is_some());
        db.check();
    }
}

#[test]
fn pg_stat_statements() {
    in_both_orders("pg_stat_statements", Cluster::lazy(), |db| {
        db.run("CREATE EXTENSION pg_stat_statements");
        create_and_drop(&mut db.connect(), "t", 1);
        wait_for_grave(db, "t", "waiting");
        assert_eq!(
            db.value::<u32>("SELECT calls FROM pg_stat_statements WHERE query = 'DROP TABLE t'"),
            1
        );
    });
}

/// As Citus does.
#[test]
fn a_library_that_insists_on_being_first_at_the_utility_hook() {
    let library = library("first_at_the_hook");
    let builder = Cluster::lazy().set("shared_buffers", "64MB");
    in_both_orders(library.path().to_str().unwrap(), builder, |db| {
        create_and_drop(&mut db.connect(), "t", 1);
        assert!(db.log().contains("first_at_the_hook ran: DROP TABLE t"));
        // The cause and the repeated TRUNCATE both need lazy_drop's own utility hook.
        let grave = "SELECT relation, cause FROM lazy_drop.graveyard";
        assert_eq!(db.connect().run(grave), ["t|DROP TABLE"]);
        db.run("CREATE TABLE u (id int); TRUNCATE u");
        assert_eq!(db.stat("repeated_truncates"), 1);
    });
}

#[test]
fn debian_pgaudit() {
    in_both_orders("pgaudit", Cluster::lazy().set("pgaudit.log", "ddl, function"), |db| {
        db.run("CREATE EXTENSION pgaudit; CREATE FUNCTION f() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END'");
        create_and_drop(&mut db.connect(), "t", 1);
        wait_for_grave(db, "t", "waiting");
        assert!(db.log().contains("DDL,DROP TABLE,TABLE,public.t,"));
        // This entry comes from the object-access hook.
        db.run("SELECT f()");
        assert!(db.log().contains("FUNCTION,EXECUTE,FUNCTION,public.f,"));
    });
}

#[test]
fn debian_pg_partman_retention() {
    let builder =
        Cluster::lazy().set("pg_partman_bgw.dbname", "postgres").set("pg_partman_bgw.interval", 1);
    in_both_orders("pg_partman_bgw", builder, |db| {
        db.run(
            "CREATE EXTENSION pg_partman;
             CREATE TABLE events (id int NOT NULL) PARTITION BY RANGE (id);
             SELECT create_parent('public.events', 'id', 'native', '10');
             INSERT INTO events SELECT generate_series(0, 45);
             UPDATE part_config SET retention = '20', retention_keep_table = false",
        );
        wait_for_grave(db, "events_p0", "waiting");
        wait_for_grave(db, "events_p10", "waiting");
        assert_eq!(db.connect().run("SELECT min(id), count(*) FROM events"), ["20|26"]);
    });
}

#[test]
fn debian_pg_cron() {
    in_both_orders("pg_cron", Cluster::lazy().set("cron.use_background_workers", "on"), |db| {
        db.run("CREATE EXTENSION pg_cron; CREATE TABLE t AS SELECT 1");
        // This job runs as the server starts, where any other would wait for the next minute.
        db.run(
            "SELECT cron.schedule('@reboot', $job$ DO $$ BEGIN
                 WHILE (SELECT state <> 'running' FROM lazy_drop.stats) LOOP PERFORM pg_sleep(0.005); END LOOP;
                 DROP TABLE t;
             END $$ $job$)",
        );
        db.restart(harness::Shutdown::Fast);
        db.wait_for("SELECT to_regclass('t') IS NULL AND graves_reaped = 1 FROM lazy_drop.stats");
    });
}

#[test]
fn debian_pg_repack() {
    in_both_orders("pg_repack", Cluster::lazy(), |db| {
        db.run(&format!("CREATE EXTENSION pg_repack; {}", create_sql("survivor", 400)));
        db.run("ALTER TABLE survivor ADD PRIMARY KEY (id); DELETE FROM survivor WHERE id > 100");
        let old: u32 = db.value("SELECT pg_relation_filenode('survivor')");
        run(db.client("pg_repack").args(["--table", "survivor"]));
        assert!(
            db.connect()
                .holds(&format!("SELECT true FROM lazy_drop.graveyard WHERE relfilenode = {old}"))
        );
        db.drain();
        assert_survivor(&mut db.connect());
    });
}
