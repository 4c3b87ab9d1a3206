//! What is kept, for how long, and what is said of the rest.

use harness::{Cluster, Shutdown, SmallDisk, Tolerate, wait_until};

use super::*;

fn kept(session: &mut Session) -> Vec<String> {
    session.run("SELECT table_name, cause FROM lazy_drop.kept ORDER BY table_name, id")
}

#[test]
fn it_keeps_what_drop_truncate_and_their_cascades_remove_and_nothing_else() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run_each(&[
        "CREATE SCHEMA s; CREATE TABLE s.in_schema AS SELECT 1; CREATE UNLOGGED TABLE unlogged AS SELECT 1;
         CREATE TABLE target (id int PRIMARY KEY); CREATE TABLE follower (id int REFERENCES target);
         CREATE TABLE root (id int) PARTITION BY LIST (id);
         CREATE TABLE middle PARTITION OF root DEFAULT PARTITION BY LIST (id);
         CREATE TABLE leaf PARTITION OF middle DEFAULT;
         CREATE MATERIALIZED VIEW view AS SELECT 1; CREATE TEMP TABLE temp AS SELECT 1",
        "BEGIN; DROP TABLE unlogged; ROLLBACK",
        "BEGIN; SAVEPOINT a; TRUNCATE unlogged; DROP TABLE follower; ROLLBACK TO a; COMMIT",
        "CREATE TABLE new AS SELECT 1; TRUNCATE new; DROP TABLE new",
        "VACUUM FULL unlogged",
        "ALTER TABLE follower ALTER id TYPE bigint; REFRESH MATERIALIZED VIEW view",
        "DROP MATERIALIZED VIEW view; DROP TABLE temp",
        "SET LOCAL lazy_drop.keep_for = 0; TRUNCATE unlogged",
    ]);
    assert_eq!((kept(&mut session), kept_files(&db)), (vec![], vec![]));

    pause(&db);
    session.run_each(&[
        "SET lazy_drop.defer_drops = off",
        "DROP SCHEMA s CASCADE; TRUNCATE target CASCADE",
        "DO $$ BEGIN DROP TABLE unlogged, root; EXCEPTION WHEN division_by_zero THEN END $$",
    ]);
    assert_eq!(
        kept(&mut session),
        [
            "follower|TRUNCATE TABLE",
            "in_schema|DROP SCHEMA",
            "leaf|DROP TABLE",
            "target|TRUNCATE TABLE",
            "unlogged|DROP TABLE"
        ]
    );
    let leaf = "SELECT schema, partition_root, role, kept_until - dropped_at FROM lazy_drop.kept WHERE table_name = 'leaf'";
    assert_eq!(session.run(leaf), ["public|public.root|postgres|01:00:00"]);
    assert_eq!(
        session.run("SELECT outcome FROM lazy_drop.history WHERE table_name = 'leaf'"),
        ["kept"]
    );
    db.check();
}

#[test]
fn the_client_is_warned_of_each_table_that_is_not_kept() {
    let db = cluster().set("max_prepared_transactions", 1).set("lazy_drop.max_graves", 2).start();
    for (sql, why) in [
        ("BEGIN; DROP TABLE t; PREPARE TRANSACTION 'p'", "its transaction is prepared"),
        ("ALTER TABLE t ALTER id TYPE bigint; TRUNCATE t", "truncated in place"),
        ("CREATE INDEX ON t (id); CREATE INDEX ON t (id); DROP TABLE t", "the graveyard is full"),
        ("ALTER TABLE t SET ACCESS METHOD other; DROP TABLE t", "the heap access method"),
    ] {
        db.run(
            "SET lazy_drop.keep_for = 0; DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT 1 AS id",
        );
        db.run("DROP ACCESS METHOD IF EXISTS other; CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler");
        db.drain();
        let said = said_to_client(&db, &[sql]);
        assert!(
            said.starts_with("WARNING:  lazy_drop does not keep table public.t because ")
                && said.contains(why),
            "{said}"
        );
        _ = db.connect().try_run("COMMIT PREPARED 'p'");
        assert!(kept_files(&db).is_empty());
    }
    db.check_with(Tolerate::warnings(&["does not keep", "the graveyard is full"]));
}

#[test]
fn only_purge_or_its_time_ends_a_kept_table() {
    let mut db = crawling(cluster()).start();
    let mut session = db.connect();
    let [(first, rows), (second, _)] = ["a", "b"].map(|name| keep_rich(&mut session, name));
    db.drain();
    db.reload("lazy_drop.enabled", "off");
    db.reload("lazy_drop.enabled", "on");
    db.restart(Shutdown::Fast);
    let mut session = db.connect();
    assert_restores(&mut session, first, &rows);
    db.drain();
    let descriptions =
        kept_files(&db).into_iter().filter(|file| file.extension().unwrap() == "table");
    let described: u64 = descriptions.map(|file| file.metadata().unwrap().len()).sum();
    let shown = format!(
        "SELECT kept_bytes = {described} + (SELECT sum(bytes) FROM lazy_drop.kept) AND pending_bytes = 0
         FROM lazy_drop.volumes WHERE tablespace = 'pg_default'"
    );
    assert!(described > 0 && session.holds(&shown) && db.stat("bytes_waiting") == 0);

    sync_files(&db);
    let purge = format!("SELECT lazy_drop.purge({second})");
    assert_eq!(db.connect().error(&format!("BEGIN READ ONLY; {purge}")).code, "25006");
    session.run(&purge);
    assert_eq!(session.run("SELECT table_name, cause FROM lazy_drop.graveyard"), ["b|purge"]);
    assert_eq!(session.error(&restore_sql(second)).code, "42704");
    create_rich(&mut session, "brief");
    session.run("SET lazy_drop.keep_for = '100ms'; DROP TABLE brief");
    session.wait_for("SELECT count(*) = 1 FROM lazy_drop.history WHERE table_name = 'brief' AND cause = 'expiry'");
    assert_eq!(kept(&mut session), ["a|DROP TABLE"]);

    // Before the worker has even reaped it.
    pause(&db);
    session.run("RESET lazy_drop.keep_for");
    keep_rich(&mut session, "early");
    session.run("SELECT lazy_drop.purge(id) FROM lazy_drop.kept");
    db.drain();
    wait_until("the folder is empty", || kept_files(&db).is_empty());
    wait_until("their space is back", || {
        db.drain();
        db.graveyard_files().is_empty()
    });
    db.check();
}

#[test]
fn a_disk_that_runs_low_gives_up_the_oldest_table_and_no_more() {
    let db = cluster().set("lazy_drop.min_free_space", "20MB").start();
    let disk = SmallDisk::new("40m");
    db.run(&format!("CREATE TABLESPACE small LOCATION '{}'", disk.path().display()));
    let mut session = db.connect();
    session.run("SET default_tablespace = small");
    for name in ["oldest", "middle", "newest"] {
        create_and_drop(&mut session, name, 4);
    }
    db.drain();
    std::fs::write(disk.path().join("ballast"), vec![1; (disk.free_bytes() - 18 * MB) as usize])
        .unwrap();
    db.wait_for_log(
        r#"has given up kept table "public"."oldest" because free disk space is below the reserve"#,
    );
    wait_until("the reserve is back", || disk.free_bytes() >= 20 * MB);
    assert_eq!(kept(&mut session), ["middle|DROP TABLE", "newest|DROP TABLE"]);
    assert_eq!(db.stat("kept_tables_lost"), 1);
    db.check_with(Tolerate::warnings(&["below the reserve"]));
}

#[test]
fn a_database_or_tablespace_takes_its_kept_tables_along_unless_its_drop_fails() {
    let db = cluster().start();
    create_tablespace(&db, "space");
    db.run("CREATE DATABASE app");
    let mut app = db.connect_to("app");
    app.run("CREATE EXTENSION lazy_drop");
    let (id, rows) = keep_rich(&mut app, "t");
    assert_eq!(db.connect().error(&restore_sql(id)).code, "42704");
    let linked = db.fail_at("database_linked");
    db.connect().error("DROP DATABASE app");
    assert_restores(&mut app, id, &rows);
    drop((app, linked));
    assert_eq!(
        said_to_client(&db, &["DROP DATABASE app (FORCE)"]),
        "WARNING:  lazy_drop has purged 1 kept table with the database\n"
    );
    assert!(kept_files(&db).is_empty());

    let mut session = db.connect();
    session.run("SET default_tablespace = space; CREATE TABLE live ()");
    let (id, rows) = keep_rich(&mut session, "t");
    assert_eq!(session.error("DROP TABLESPACE space").code, "55000");
    session.run("RESET default_tablespace");
    assert_restores(&mut session, id, &rows);
    session.run("DROP TABLE live");
    let mut spilling = db.connect();
    spilling.run(
        "SET temp_tablespaces = space; SET work_mem = '64kB'; BEGIN;
         DECLARE c CURSOR FOR SELECT * FROM generate_series(1, 100000); FETCH c",
    );
    assert_eq!(session.error("DROP TABLESPACE space").code, "55000");
    spilling.run("COMMIT");
    assert_restores(&mut session, id, &rows);
    session.run("DROP TABLESPACE space");
    assert!(
        kept(&mut session).is_empty() && db.home().join("space").read_dir().unwrap().count() == 0
    );
    db.check_with(Tolerate::warnings(&["purged 1 kept table"]));
}

#[test]
fn the_worker_makes_no_folder_in_a_tablespace_that_is_being_dropped() {
    let db = cluster().start();
    create_tablespace(&db, "space");
    let mut session = db.connect();
    session.run("SET default_tablespace = space");
    let (id, rows) = keep_rich(&mut session, "t");
    assert_restores(&mut session, id, &rows);
    db.drain();
    // The worker follows up a purge just as core has removed the first of the tablespace's folders.
    let withdrawn = db.stop_at("undo_withdrawn");
    session.run(&format!("SELECT lazy_drop.purge({id})"));
    withdrawn.reached();
    let version = db.home().join("space").read_dir().unwrap().next().unwrap().unwrap().path();
    std::fs::remove_dir_all(version.join("pgsql_tmp")).unwrap();
    withdrawn.release();
    wait_for_an_expiry(&db);
    assert!(!version.join("pgsql_tmp").exists());

    // It is in the middle of an expiry when the statement begins.
    let withdrawn = db.stop_at("undo_withdrawn");
    session.run("CREATE TABLE t AS SELECT 1");
    session.run("SET lazy_drop.keep_for = '500ms'; DROP TABLE t");
    withdrawn.reached();
    let drop = session.spawn("DROP TABLESPACE space");
    withdrawn.release();
    drop.finish().unwrap();
    assert!(!version.exists());
    db.check();
}

#[test]
fn keep_longer_stops_the_clock_and_every_database_shows_in_one_view() {
    let mut db = cluster().start();
    db.connect().run_each(&["CREATE DATABASE app", "CREATE ROLE stranger"]);
    let mut app = db.connect_to("app");
    app.run("CREATE EXTENSION lazy_drop; SET lazy_drop.keep_for = '1ms'");
    // The worker knows the first time already.
    let published = db.stop_at("undo_published");
    let (id, rows) = keep_rich(&mut app, "t");
    published.reached();
    let extend = |duration: &str| format!("SELECT lazy_drop.keep_longer({id}, {duration})");
    assert!(app.holds(&format!("{} - now() BETWEEN '2h' AND '2h 1min'", extend("'2 hours'"))));
    let until: String = app.value("SELECT kept_until FROM lazy_drop.kept");
    for shorter in ["'1 min'", "'-1 day'"] {
        assert_eq!(app.value::<String>(&extend(shorter)), until);
    }
    for (sql, code) in [
        (extend("'7 days 1 min'"), "22023"),
        (extend("NULL"), "22023"),
        ("SELECT lazy_drop.keep_longer(1, '1h')".into(), "42704"),
        (format!("BEGIN READ ONLY; {}", extend("'3h'")), "25006"),
        (format!("SET ROLE stranger; {}", extend("'3h'")), "42501"),
        (
            format!(
                "GRANT EXECUTE ON FUNCTION lazy_drop.keep_longer TO PUBLIC; SET ROLE stranger; {}",
                extend("'3h'")
            ),
            "42501",
        ),
    ] {
        assert_eq!(db.connect_to("app").error(&sql).code, code, "{sql}");
    }
    published.release();
    wait_for_an_expiry(&db);
    let bytes: u64 = app.value("SELECT bytes FROM lazy_drop.kept");
    db.restart(Shutdown::Fast);
    wait_for_an_expiry(&db);
    assert_eq!(
        db.connect().run("SET ROLE pg_monitor; TABLE lazy_drop.kept_by_database"),
        [format!("app|1|{bytes}|{until}")]
    );
    assert_eq!(
        db.connect().error("SET ROLE stranger; TABLE lazy_drop.kept_by_database").code,
        "42501"
    );
    let mut app = db.connect_to("app");
    assert_restores(&mut app, id, &rows);
    app.run(&format!("{}; SELECT lazy_drop.purge({id})", extend("'7 days'")));
    wait_until("the folder is empty", || kept_files(&db).is_empty());
    db.check();
}

#[test]
fn a_database_that_moves_keeps_its_tables_also_through_replay() {
    let db = cluster().set("fsync", "on").start();
    create_tablespace(&db, "space");
    db.run("CREATE DATABASE app");
    let mut app = db.connect_to("app");
    app.run("CREATE EXTENSION lazy_drop");
    let publishing = db.stop_at("undo_publishing");
    let (id, rows) = keep_rich(&mut app, "t");
    publishing.reached();
    // As if the move had got ahead of the publication.
    let home = db.data_dir().join(path_of(&mut app, "pg_class")).with_file_name("");
    let aside = db.home().join("aside");
    std::fs::rename(&home, &aside).unwrap();
    publishing.release();
    wait_until_published(&db);
    std::fs::rename(&aside, &home).unwrap();
    drop(app);
    db.run("ALTER DATABASE app SET TABLESPACE space");
    db.run("SET synchronous_commit = on; CREATE TABLE flushes_wal ()");
    db.crash(worker(&db));
    assert_restores(&mut db.connect_to("app"), id, &rows);
    db.check_with(Tolerate {
        warnings: &["could not open directory", "useless files"],
        ..Tolerate::CRASH
    });
}

#[test]
fn a_truncate_that_waits_out_the_swap_of_its_schema_keeps_the_table_that_it_finds() {
    let db = cluster().start();
    db.run(
        "CREATE ROLE owner; CREATE SCHEMA app AUTHORIZATION owner; CREATE SCHEMA next AUTHORIZATION owner;
         SET ROLE owner; CREATE TABLE app.t AS SELECT 1; CREATE TABLE next.t AS SELECT 2",
    );
    let mut swap = db.connect();
    swap.run("BEGIN; DROP SCHEMA app CASCADE; ALTER SCHEMA next RENAME TO app");
    let truncate = db.connect().spawn("TRUNCATE app.t");
    wait_until_blocked(&db, &truncate, "Lock");
    swap.run("COMMIT");
    truncate.finish().unwrap();
    let id = swap.value("SELECT id FROM lazy_drop.kept WHERE cause = 'TRUNCATE TABLE'");
    assert_eq!(swap.run(&format!("{}; TABLE restored", restore_sql(id))), ["1", "2"]);
    db.check();
}

#[test]
fn a_folder_that_cannot_be_listed_loses_no_table() {
    let db = cluster().start();
    let mut session = db.connect();
    let [(purged, _), (id, rows)] = ["a", "b"].map(|name| keep_rich(&mut session, name));
    wait_until_published(&db);
    let frozen = Frozen::new(&db, "lazy_drop worker");
    session.run(&format!("SELECT lazy_drop.purge({purged})"));
    let withdrawn = db.stop_at("undo_withdrawn");
    chmod("300", &kept_folder(&db));
    drop(frozen);
    withdrawn.reached();
    chmod("700", &kept_folder(&db));
    withdrawn.release();
    assert_restores(&mut session, id, &rows);
    db.check();
}

#[test]
fn the_smallest_pool_keeps_nothing_and_says_so() {
    let db = cluster().set("shared_buffers", "256kB").start();
    create_and_drop(&mut db.connect(), "t", 1);
    assert!(
        db.log().contains("because shared_buffers is below 512kB") && kept_files(&db).is_empty()
    );
    db.check_with(Tolerate::warnings(&["does not keep"]));
}

#[test]
fn no_backup_holds_a_kept_table() {
    let db = cluster().start();
    keep_rich(&mut db.connect(), "t");
    wait_until_published(&db);
    assert!(
        !kept_files(&db).is_empty() && kept_files(&Cluster::stock().backup_of(&db, &[])).is_empty()
    );
    db.check();
}
