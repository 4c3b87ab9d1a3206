//! The truncation of VACUUM and autovacuum. `differential/vacuum.rs` compares it with stock at random.

use harness::{Builder, Cluster, Shutdown, Tolerate};

use crate::support::*;
use crate::trim::wait_until_hold_is_over;

const VACUUM: &str = "VACUUM survivor";

/// Gives `survivor`, of 100 blocks, a tail that the next VACUUM empties.
fn tail_sql(blocks: u64) -> String {
    format!("BEGIN; {}; ROLLBACK", fill_sql("survivor", blocks))
}

fn with_tail(builder: Builder, blocks: u64) -> Cluster {
    let db = builder.set("shared_buffers", "128MB").start();
    db.connect().run_each(&[&create_sql("survivor", 100), &tail_sql(blocks)]);
    db
}

fn blocks(db: &Cluster) -> u64 {
    db.value("SELECT pg_relation_size('survivor') / 8192")
}

/// What VACUUM VERBOSE says of truncation.
fn verbose(db: &Cluster) -> Vec<String> {
    let output = db.client("psql").args(["-Xc", "VACUUM VERBOSE survivor"]).output().unwrap();
    let messages = String::from_utf8(output.stderr).unwrap();
    messages.lines().filter(|line| line.contains("truncat")).map(String::from).collect()
}

#[test]
fn it_cuts_exactly_when_stock_does() {
    let [stock, lazy] = [false, true].map(|lazy| Cluster::builder(lazy).start());
    let mut pair = Pair::connect(&stock, &lazy);
    let (seen, frozen) = ("VACUUM t", "VACUUM FREEZE t");
    let touch = "UPDATE t SET pad = 'y' WHERE id = 315";
    // A table of 320 blocks and a tail; what happens before the tail is made; whether it is cut.
    let cases: [(u64, &[&str], &str, bool); 9] = [
        (20, &[], "VACUUM t", false),
        (21, &[], "VACUUM t", true),
        (1, &[seen], "VACUUM t", true),
        (1, &[seen], "VACUUM (DISABLE_PAGE_SKIPPING) t", false),
        (1, &[seen], "VACUUM FREEZE t", false),
        (1, &[frozen], "VACUUM FREEZE t", true),
        (1, &[seen, touch], "VACUUM t", false),
        (1, &[seen, "ALTER TABLE t SET (vacuum_truncate = off)"], "VACUUM t", false),
        (1, &[seen, "ALTER TABLE t SET (vacuum_truncate = off)"], "VACUUM (TRUNCATE on) t", true),
    ];
    for (tail, before, vacuum, is_cut) in cases {
        pair.run(&format!("DROP TABLE IF EXISTS t; {}", create_sql("t", 320)));
        before.iter().for_each(|sql| drop(pair.run(sql)));
        pair.run(&format!("BEGIN; {}; ROLLBACK", fill_sql("t", tail)));
        let trimmed = lazy.stat("blocks_trimmed");
        pair.run(vacuum);
        pair.run("SELECT pg_relation_size(oid), relpages, reltuples, relallvisible FROM pg_class WHERE relname = 't'");
        let cut = lazy.stat("blocks_trimmed") - trimmed;
        assert_eq!(cut as u64, if is_cut { tail } else { 0 }, "{tail} after {before:?}: {vacuum}");
    }
    lazy.check();
}

#[test]
fn a_materialized_view_is_cut_and_core_keeps_catalogs_and_temporary_tables() {
    let db = Cluster::lazy().start();
    let mut session = db.connect();
    session.run_each(&[
        "CREATE TABLE source AS SELECT generate_series(1, 5000) id",
        "CREATE MATERIALIZED VIEW view AS TABLE source; CREATE UNIQUE INDEX ON view (id)",
        "TRUNCATE source; REFRESH MATERIALIZED VIEW CONCURRENTLY view",
        "CREATE TEMP TABLE scratch AS SELECT generate_series(1, 5000); DELETE FROM scratch",
        "BEGIN; SELECT lo_from_bytea(0, 'x') FROM generate_series(1, 1000); ROLLBACK",
        "VACUUM scratch, pg_largeobject",
    ]);
    assert!(
        session
            .holds("SELECT pg_relation_size('scratch') + pg_relation_size('pg_largeobject') = 0")
    );
    assert_eq!(db.stat("blocks_trimmed"), 0);
    let size: i64 = session.value("SELECT pg_relation_size('view') / 8192");
    session.run("VACUUM view");
    assert!(size > 0 && session.holds("SELECT pg_relation_size('view') = 0"));
    assert_eq!(db.stat("blocks_trimmed"), size);
    db.check();
}

#[test]
fn each_switch_leaves_it_to_core_or_turns_it_off() {
    let mut db = with_tail(Cluster::lazy(), 0);
    let vacuum = |db: &Cluster| {
        db.connect().run_each(&[&tail_sql(20), VACUUM]);
        (blocks(db), db.stat("blocks_trimmed"))
    };
    for setting in ["lazy_drop.fast_vacuum_truncate", "lazy_drop.enabled"] {
        db.reload(setting, "off");
        assert_eq!(vacuum(&db), (100, 0));
        db.reload(setting, "on");
    }
    assert_eq!(vacuum(&db), (100, 20));
    match db.major() {
        ..17 => db.configure("old_snapshot_threshold", "1h"),
        17 => db.run("ALTER TABLE survivor SET (vacuum_truncate = off)"),
        _ => db.configure("vacuum_truncate", "off"),
    }
    db.restart(Shutdown::Fast);
    assert_eq!(vacuum(&db), (120, 0));
    db.check();
}

#[test]
fn a_vacuum_in_failsafe_mode_cuts_nothing() {
    let builder =
        Cluster::lazy().set("autovacuum_freeze_max_age", 100_000).set("vacuum_failsafe_age", 0);
    let mut db = with_tail(builder, 20);
    // Ages the table past the limit, which autovacuum cannot undo while the transaction is prepared.
    db.configure("max_prepared_transactions", 1);
    db.restart(Shutdown::Fast);
    db.run("BEGIN; SELECT pg_current_xact_id(); PREPARE TRANSACTION 'old'");
    db.connect().run_each(&[
        "SET synchronous_commit = off",
        "DO $$ BEGIN FOR n IN 1..106000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$",
        "VACUUM (TRUNCATE off) survivor",
        &tail_sql(40),
        VACUUM,
    ]);
    assert!(db.log().contains("\"postgres.public.survivor\" as a failsafe"));
    assert!(blocks(&db) >= 140);
    db.run("ROLLBACK PREPARED 'old'");
    harness::wait_until("the table is young again, and is cut", || {
        db.run("VACUUM FREEZE survivor");
        blocks(&db) == 100
    });
    // The launchers that core starts against wraparound end at once, and can lose their worker.
    let warnings = ["as a failsafe", "far in the past", "started without a worker entry"];
    db.check_with(Tolerate::warnings(&warnings));
}

#[test]
fn verbose_and_the_autovacuum_log_tell_of_the_cut() {
    let [stock, db] = [false, true].map(|lazy| with_tail(Cluster::builder(lazy), 20));
    let said = verbose(&db);
    assert_eq!(said, ["INFO:  table \"survivor\": truncated 120 to 100 pages"]);
    assert_eq!(said, verbose(&stock));

    db.run("ALTER TABLE survivor SET (autovacuum_vacuum_threshold = 0, log_autovacuum_min_duration = 0)");
    db.run(&tail_sql(30));
    db.configure("autovacuum_naptime", "1s");
    db.reload("autovacuum", "on");
    db.wait_for_log(
        "autovacuum truncated table \"postgres.public.survivor\" from 130 to 100 pages",
    );
    db.wait_for(
        "SELECT relpages = 100 AND reltuples = 100 FROM pg_class WHERE relname = 'survivor'",
    );
    assert_eq!(db.stat("blocks_trimmed"), 50);
    db.check();
}

#[test]
fn it_gives_up_on_a_busy_table_and_never_blocks_others_meanwhile() {
    let db = with_tail(Cluster::lazy(), 20);
    let mut reader = db.connect();
    reader.run("BEGIN; SELECT FROM survivor");
    let said = std::thread::scope(|scope| {
        let vacuum = scope.spawn(|| verbose(&db));
        db.wait_for(
            "SELECT EXISTS (SELECT FROM pg_stat_progress_vacuum JOIN pg_stat_activity USING (pid)
                            WHERE phase = 'truncating heap' AND wait_event = 'VacuumTruncate')",
        );
        db.run("SET lock_timeout = '1ms'; SELECT FROM survivor");
        vacuum.join().unwrap()
    });
    assert_eq!(said, ["INFO:  \"survivor\": stopping truncate due to conflicting lock request"]);
    assert_eq!(blocks(&db), 120);
    reader.run("COMMIT");
    db.check();
}

/// A table of 2,000 blocks, of which the last 1,980 hold only dead rows that have been counted.
fn with_dead_rows(lazy: bool) -> Cluster {
    let db = Cluster::builder(lazy).set("deadlock_timeout", "10ms").start();
    db.connect().run_each(&[
        &create_sql("survivor", 2000),
        "DELETE FROM survivor WHERE id > 20",
        "SELECT pg_stat_force_next_flush()",
    ]);
    db.wait_for(&format!("SELECT ({DEAD_ROWS}) = 1980"));
    db
}

const DEAD_ROWS: &str = "SELECT pg_stat_get_dead_tuples('survivor'::regclass)";

/// Waits until a VACUUM is polling for its lock, and returns its process.
fn wait_until_truncating(db: &Cluster) -> i32 {
    let process = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'VacuumTruncate'";
    db.wait_for(&format!("SELECT EXISTS ({process})"));
    db.value("SELECT pid FROM pg_stat_progress_vacuum WHERE relid = 'survivor'::regclass")
}

#[test]
fn an_autovacuum_that_is_cancelled_comes_back_for_the_tail() {
    for db in [false, true].map(with_dead_rows) {
        let mut reader = db.connect();
        // It keeps no snapshot, and so no dead row alive.
        reader.run("BEGIN; LOCK survivor IN ACCESS SHARE MODE");
        db.configure("autovacuum_naptime", "1s");
        db.reload("autovacuum", "on");
        wait_until_truncating(&db);
        reader.run("LOCK survivor IN SHARE MODE");
        assert_eq!(blocks(&db), 2000);
        db.wait_for(&format!("SELECT ({DEAD_ROWS}) = 1980"));
        reader.run("COMMIT");
        db.wait_for(&format!(
            "SELECT relpages = 20 AND ({DEAD_ROWS}) = 0 FROM pg_class WHERE relname = 'survivor'"
        ));
        assert_eq!(blocks(&db), 20);
        db.wait_for_log("CONTEXT:  while truncating relation \"public.survivor\" to 20 blocks");
        db.check_log(&[]);
    }
}

#[test]
fn a_vacuum_that_is_interrupted_has_stock_s_error_and_leaves_the_dead_rows_counted() {
    let [of_stock, of_lazy] = [false, true].map(|lazy| {
        let db = with_dead_rows(lazy);
        let mut reader = db.connect();
        reader.run("BEGIN; LOCK survivor IN ACCESS SHARE MODE");
        let errors = ["pg_cancel_backend", "pg_terminate_backend"].map(|interrupt| {
            let mut session = db.connect();
            session.run("SET stats_fetch_consistency = snapshot");
            let vacuum = session.spawn(VACUUM);
            let pid = wait_until_truncating(&db);
            db.run(&format!("SELECT {interrupt}({pid})"));
            let error = vacuum.finish().unwrap_err();
            // A backend flushes its statistics as it exits.
            db.wait_for(&format!("SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = {pid}"));
            db.wait_for(&format!("SELECT ({DEAD_ROWS}) = 1980"));
            error
        });
        reader.run_each(&["COMMIT", VACUUM, "SELECT pg_stat_force_next_flush()"]);
        assert_eq!((blocks(&db), reader.value(DEAD_ROWS)), (20, 0));
        db.check();
        errors
    });
    let context = "while truncating relation \"public.survivor\" to 20 blocks";
    assert_eq!(of_stock[0].context.as_deref(), Some(context));
    assert_eq!(of_lazy[0], of_stock[0]);
}

#[test]
fn a_cancel_between_two_slices_leaves_relpages_right() {
    let db = with_tail(Cluster::lazy(), 0);
    for statement in [VACUUM, "SELECT lazy_drop.trim_table('survivor')"] {
        db.connect().run_each(&[&tail_sql(4300), "VACUUM (TRUNCATE off) survivor"]);
        let cut = db.stop_at("trim_cut");
        let running = db.connect().spawn(statement);
        db.run(&format!("SELECT pg_cancel_backend({})", cut.reached()));
        cut.release();
        assert_eq!(running.finish().unwrap_err().code, "57014");
        let relpages: u64 = db.value("SELECT relpages FROM pg_class WHERE relname = 'survivor'");
        assert_eq!((blocks(&db), relpages), (400, 400), "{statement}");
    }
    db.check();
}

#[test]
fn a_cancel_does_not_wait_for_a_transaction_that_has_updated_the_table_s_row() {
    let db = with_tail(Cluster::lazy(), 100);
    db.run("VACUUM (TRUNCATE off) survivor");
    let cut = db.stop_at("trim_cut");
    let running = db.connect().spawn(VACUUM);
    let pid = cut.reached();
    // As a GRANT does, which takes no lock on the table before PostgreSQL 18.
    let mut updater = db.connect();
    updater.run("BEGIN; UPDATE pg_class SET relacl = relacl WHERE relname = 'survivor'");
    db.run(&format!("SELECT pg_cancel_backend({pid})"));
    cut.release();
    harness::wait_until("the cancel takes effect", || running.is_finished());
    assert_eq!(running.finish().unwrap_err().code, "57014");
    updater.run("COMMIT");
    db.check();
}

#[test]
fn rows_that_arrive_before_the_lock_are_kept() {
    // Into the empty tail, and past its end: then nothing is cut, although all of it is empty.
    for (insert, size, rows) in [(fill_sql("survivor", 5), 105, 105), (tail_sql(21), 121, 100)] {
        let db = with_tail(Cluster::lazy(), 20);
        let wanted = db.stop_at("trim_wanted");
        let vacuum = db.connect().spawn(VACUUM);
        wanted.reached();
        db.run(&insert);
        wanted.release();
        vacuum.finish().unwrap();
        assert_eq!((blocks(&db), db.value("SELECT count(*) FROM survivor")), (size, rows));
        db.check();
    }
}

#[test]
fn it_lets_a_reader_in_between_slices_and_then_finishes() {
    let db = with_tail(Cluster::lazy(), 4300);
    let cut = db.stop_at("trim_cut");
    let vacuum = db.connect().spawn(VACUUM);
    cut.reached();
    let reader =
        db.connect().spawn("SELECT pg_relation_size('survivor') / 8192 FROM survivor LIMIT 1");
    wait_until_hold_is_over(&db);
    cut.release();
    assert_eq!(reader.finish().unwrap(), ["400"]);
    vacuum.finish().unwrap();
    assert!(db.connect().holds("SELECT relpages = 100 FROM pg_class WHERE relname = 'survivor'"));
    assert_eq!(blocks(&db), 100);
    db.check();
}

#[test]
fn an_error_a_cancel_or_a_crash_at_each_step_loses_nothing() {
    let db = with_tail(Cluster::lazy(), 0);
    let standby = Cluster::stock().standby_of(&db);
    for point in ["trim_wanted", "trim_locked", "trim_cut"] {
        let mut session = db.connect();
        session.run(&tail_sql(100));
        let fault = db.fail_at(point);
        assert_eq!(session.error(VACUUM).message, format!("injected fault at {point}"));
        assert!(session.holds("SELECT count(*) = 0 FROM pg_stat_progress_vacuum"));
        drop(fault);

        session.run(&tail_sql(100));
        let fault = db.stop_at(point);
        let vacuum = session.spawn(VACUUM);
        db.run(&format!("SELECT pg_cancel_backend({})", fault.reached()));
        fault.release();
        // After the last cut, as in stock, nothing need look for the request.
        assert!(
            vacuum.finish().map_or_else(|error| error.code == "57014", |_| point == "trim_cut")
        );

        db.connect().run_each(&[&tail_sql(100), "CHECKPOINT", "UPDATE survivor SET id = id"]);
        let fault = db.stop_at(point);
        let vacuum = db.connect().spawn(VACUUM);
        db.crash(fault.reached());
        vacuum.finish().unwrap_err();
        drop(fault);
        assert_survivor(&mut db.connect());
    }
    db.run(VACUUM);
    standby.catch_up(&db);
    standby.promote();
    for db in [db, standby] {
        assert_eq!(blocks(&db), 100);
        assert_survivor(&mut db.connect());
        db.check_with(Tolerate::CRASH);
    }
}

#[test]
fn the_page_of_the_access_method_is_read_only_again_and_a_failure_turns_the_feature_off() {
    let protections = |db: &Cluster| -> Vec<String> {
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", db.postmaster_pid())).unwrap();
        let of_server = maps.lines().filter(|line| line.ends_with("/postgres"));
        let mut all: Vec<_> =
            of_server.map(|line| line.split(' ').nth(1).unwrap().to_owned()).collect();
        all.dedup();
        all
    };
    let mut db = with_tail(Cluster::lazy(), 20);
    let after_change = protections(&db);
    db.stop(Shutdown::Fast);
    let _fault = db.fail_at("vacuum_installing");
    db.start();
    assert!(after_change.len() > 2);
    assert_eq!(after_change, protections(&db));
    db.run(VACUUM);
    assert_eq!((blocks(&db), db.stat("blocks_trimmed")), (100, 0));
    assert_eq!(db.log().matches("could not take over VACUUM's truncation").count(), 1);
    db.check();
}
