//! The wait itself: who gets through, what shows, and how it ends.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use harness::{Cluster, Signal, signal, wait_until};

use super::*;

#[test]
fn a_wait_behind_one_blocker_never_enters_the_queue_and_names_it() {
    let db = cluster().set("log_lock_waits", "on").set("deadlock_timeout", "200ms").start();
    db.run(r#"CREATE TABLE "Größe %s" (id int)"#);
    let mut report = holding(&db, r#"TABLE "Größe %s""#);
    let blocker = report.pid();
    let drop = waiting(&db, db.connect(), r#"DROP TABLE "Größe %s""#);
    let pid = drop.pid;

    let event = if db.major() >= 17 { "LazyDropLockRetry" } else { "Extension" };
    db.wait_for(&format!("SELECT wait_event = '{event}' FROM pg_stat_activity WHERE pid = {pid}"));
    db.wait_for(&format!("SELECT pg_blocking_pids({pid}) = '{{{blocker}}}'"));
    db.wait_for_log(&format!("The lock is held by process {blocker}."));
    // Each try in the queue would take a transaction id.
    let next_id = || db.value::<u64>("SELECT pg_current_xact_id()");
    let before = next_id();
    wait_for_retries(&db, 3);
    assert_eq!(next_id(), before + 1);

    report.run("COMMIT");
    drop.finish().unwrap();
    let log = db.log();
    let waits =
        format!("lazy_drop: process {pid} still waiting for AccessExclusiveLock on relation ");
    assert_eq!(log.matches(&waits).count(), 1);
    assert!(log.contains("(public.Größe %s) after "));
    assert!(log.contains(&format!("lazy_drop: process {pid} acquired its locks after ")));
    db.check();
}

#[test]
fn it_is_off_by_default_and_can_be_set_for_a_role_a_database_or_a_function() {
    let db = Cluster::lazy().start();
    db.run(
        "CREATE TABLE t ();
         CREATE ROLE job LOGIN;
         GRANT TRUNCATE ON t TO job;
         CREATE FUNCTION empty() RETURNS void SET lazy_drop.max_lock_stall = '50ms'
             LANGUAGE sql AS 'TRUNCATE t'",
    );
    let job = || db.try_connect("postgres", "job").unwrap();
    let is_stock = |session: Session| {
        let before = retries(&db);
        let mut report = holding(&db, "TABLE t");
        let statement = session.spawn("TRUNCATE t");
        wait_until_queued(&db, &statement, "t");
        report.run("COMMIT");
        statement.finish().unwrap();
        assert_eq!(retries(&db), before);
    };
    let retries_in = |session, sql| {
        let mut report = holding(&db, "TABLE t");
        let statement = waiting(&db, session, sql);
        report.run("COMMIT");
        statement.finish().unwrap();
    };
    is_stock(job());
    retries_in(job(), "SELECT empty()");
    job().run("ALTER ROLE job SET lazy_drop.max_lock_stall = '1s'");
    retries_in(job(), "TRUNCATE t");
    is_stock(db.connect());
    db.run("ALTER DATABASE postgres SET lazy_drop.max_lock_stall = 50");
    retries_in(db.connect(), "TRUNCATE t");
    db.reload("lazy_drop.enabled", "off");
    is_stock(db.connect());
    db.reload("lazy_drop.enabled", "on");
    db.check();
}

/// Runs `statement` while each of `queries` is run over and over by two clients. None may fail.
fn beside_streams(db: &Cluster, queries: &[&str], statement: &str) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let stop = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _stop = Stop(stop);
        for query in queries.iter().chain(queries) {
            let mut session = db.connect();
            session.run(query);
            scope.spawn(move || {
                while !stop.load(Relaxed) {
                    session.run(query);
                }
            });
        }
        for _ in 0..3 {
            db.connect().spawn(statement).finish().unwrap();
        }
    });
}

#[test]
fn it_gets_through_streams_of_queries_that_never_leave_the_tables_free() {
    let db = cluster().set("lazy_drop.max_lock_stall", "200ms").start();
    db.run("CREATE TABLE a (); CREATE TABLE b ()");
    let read = |tables| format!("BEGIN; {tables}; SELECT pg_sleep(0.01); COMMIT");
    beside_streams(&db, &[&read("TABLE a"), &read("TABLE b")], "TRUNCATE a, b");
    assert!(retries(&db) > 0);
    // Stock deadlocks here. The statement has to learn the queries' order.
    beside_streams(&db, &[&read("TABLE b; TABLE a"); 2].map(String::as_str), "TRUNCATE a, b");
    assert_eq!(db.value::<u32>("SELECT sum(deadlocks) FROM pg_stat_database"), 0);
    db.check();
}

/// Leaves `statement` in the queue for `second`, with the lock on `first` in hand, and returns the
/// session that it waits for. That one came after the look at the blockers.
fn holding_one_and_queued(
    db: &Cluster,
    session: Session,
    statement: &str,
    [first, second]: [&str; 2],
) -> (Background, Session) {
    let mut early = holding(db, &format!("TABLE {first}"));
    let statement = waiting(db, session, statement);
    let late = holding(db, &format!("TABLE {second}"));
    early.run("COMMIT");
    wait_until_queued(db, &statement, second);
    (statement, late)
}

/// A cluster whose tries in the queue last until the test ends them.
fn with_endless_tries() -> Builder {
    cluster().set("lazy_drop.max_lock_stall", "1h").set("deadlock_timeout", "1h")
}

#[test]
fn a_try_lets_go_before_anyone_finds_a_deadlock_in_it_and_is_repeated_once_all_is_free() {
    let db = cluster().set("lazy_drop.max_lock_stall", "1h").set("deadlock_timeout", "2s").start();
    db.run("CREATE TABLE a (); CREATE TABLE b ()");
    let (truncate, mut late) =
        holding_one_and_queued(&db, db.connect(), "TRUNCATE a, b", ["a", "b"]);
    late.run("TABLE a; COMMIT");
    // The pause between two tries is hours long here.
    truncate.finish().unwrap();
    db.check();
}

#[test]
fn a_try_meets_the_busy_partition_before_it_takes_the_free_ones() {
    let db = with_endless_tries().start();
    db.run("CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id)");
    let partition = |id| format!("CREATE TABLE t{id} PARTITION OF t FOR VALUES IN ({id});");
    db.run(&(0..20).map(partition).collect::<String>());
    let (truncate, mut late) =
        holding_one_and_queued(&db, db.connect(), "TRUNCATE t", ["t", "t19"]);
    let held = db.connect().run(&format!(
        "SELECT relation::regclass FROM pg_locks WHERE pid = {} AND granted AND relation >= 16384",
        truncate.pid
    ));
    assert_eq!(held, ["t"]);
    late.run("COMMIT");
    truncate.finish().unwrap();
    db.check();
}

#[test]
fn a_lock_that_comes_free_just_before_lock_timeout_is_taken() {
    let db = cluster().start();
    db.run("CREATE TABLE t ()");
    let mut report = holding(&db, "TABLE t");
    let fault = db.stop_at("lock_pause");
    let drop = holding(&db, "SET lock_timeout = '1s'").spawn("DROP TABLE t; COMMIT");
    fault.reached();
    report.run("COMMIT");
    db.run("SELECT pg_sleep(1) -- the rest of lock_timeout");
    fault.release();
    drop.finish().unwrap();
    db.check();
}

#[test]
fn a_cancel_that_falls_together_with_the_end_of_a_try_is_not_lost() {
    let db = with_endless_tries().set("lazy_drop.max_lock_stall", "1s").start();
    db.run("CREATE TABLE a (); CREATE TABLE b ()");
    let (truncate, _late) = holding_one_and_queued(&db, db.connect(), "TRUNCATE a, b", ["a", "b"]);
    signal(truncate.pid, Signal::SIGSTOP);
    signal(truncate.pid, Signal::SIGINT);
    wait_until("the timer has run out too", || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", truncate.pid)).unwrap();
        let pending = status.lines().find_map(|line| line.strip_prefix("ShdPnd:\t")).unwrap();
        u64::from_str_radix(pending, 16).unwrap() & 1 << (Signal::SIGALRM as u32 - 1) != 0
    });
    signal(truncate.pid, Signal::SIGCONT);
    assert_eq!(truncate.finish().unwrap_err().message, "canceling statement due to user request");
    db.check();
}

#[test]
fn every_end_of_a_wait_gives_stocks_error_and_leaves_a_sound_session() {
    let db = cluster().start();
    db.run(
        "CREATE TABLE t (); CREATE PROCEDURE empty() LANGUAGE plpgsql AS 'BEGIN TRUNCATE t; END'",
    );
    let _report = holding(&db, "TABLE t");
    for limit in
        ["lock_timeout = 250", "statement_timeout = 250", "lock_timeout = 1", "lock_timeout = 0"]
    {
        for sql in ["DROP TABLE t", "CALL empty()", "BEGIN; SAVEPOINT s; TRUNCATE t"] {
            let [stock, lazy] = [0, 50].map(|stall| {
                let mut session = db.connect();
                session.run(&format!("SET lazy_drop.max_lock_stall = {stall}; SET {limit}"));
                let statement = session.spawn(sql);
                if limit.ends_with("= 0") {
                    db.wait_for(&format!("SELECT pg_blocking_pids({}) <> '{{}}'", statement.pid));
                    signal(statement.pid, Signal::SIGINT);
                }
                let (answer, mut session) = statement.finish_with_session();
                if sql.starts_with("BEGIN") {
                    session.run("ROLLBACK TO s; SET statement_timeout = 0; COMMIT");
                }
                (answer.unwrap_err(), session.run("SHOW lock_timeout"))
            });
            assert_eq!(lazy, stock, "{limit}: {sql}");
        }
    }
    let drop = waiting(&db, db.connect(), "DROP TABLE t");
    db.run(&format!("SELECT pg_terminate_backend({})", drop.pid));
    drop.finish().unwrap_err();
    db.check();
}

/// Of the tested builds, only Debian's has translations.
#[test]
fn debian_translated_errors_are_stocks_in_any_encoding() {
    let mut db = cluster().set("lc_messages", "C.UTF-8").env("LANGUAGE", "de").create();
    // The tests' private copy of the installation leaves the translations out.
    let translations = db.installation.pg_config("--localedir");
    if !std::fs::exists(&translations).unwrap() {
        std::os::unix::fs::symlink("/usr/share/locale", translations).unwrap();
    }
    db.start();
    db.run("CREATE EXTENSION lazy_drop");
    db.run("CREATE DATABASE japanese TEMPLATE template0 ENCODING 'EUC_JP' LOCALE 'C'");
    let mut report = db.connect_to("japanese");
    report.run_each(&["CREATE TABLE t ()", "BEGIN; TABLE t"]);
    for limit in ["lock_timeout = 200", "statement_timeout = 200"] {
        let [stock, lazy] = [0, 50].map(|stall| {
            let mut session = db.connect_to("japanese");
            session.run(&format!("SET lazy_drop.max_lock_stall = {stall}; SET {limit}"));
            session.error("DROP TABLE t")
        });
        assert!(stock.message.contains("Zeitüberschreitung"), "{stock:?}");
        assert_eq!(lazy, stock);
    }
    assert!(retries(&db) > 0);
}

#[test]
fn lock_timeout_still_holds_after_it_has_joined_the_queue() {
    let db = cluster().set("log_lock_waits", "on").start();
    db.run("CREATE TABLE t (); CREATE TABLE mine ()");
    let _report = holding(&db, "TABLE t");
    let drop = waiting(&db, holding(&db, "SET lock_timeout = '3s'; LOCK mine"), "DROP TABLE t");
    let reader = db.connect().spawn("TABLE mine");
    assert_eq!(drop.finish().unwrap_err().message, "canceling statement due to lock timeout");
    assert!(db.log().contains(&format!("Process {} waits for this transaction", reader.pid)));
    reader.finish().unwrap();
    db.check();
}

#[test]
fn names_and_rights_are_looked_at_again_after_a_wait_in_the_queue() {
    let db = with_endless_tries().start();
    db.run("CREATE ROLE job LOGIN; CREATE TABLE a (); CREATE TABLE b (); GRANT TRUNCATE ON a, b TO job");
    let job = || db.try_connect("postgres", "job").unwrap();
    let locked = |pid| {
        db.connect().run(&format!(
            "SELECT relation::regclass FROM pg_locks WHERE pid = {pid} AND relation >= 16384 ORDER BY 1"
        ))
    };
    for (change, expected, succeeds) in [
        (
            "ALTER TABLE b RENAME TO old; CREATE TABLE b (); GRANT TRUNCATE ON b TO job",
            &["a", "b"][..],
            true,
        ),
        ("REVOKE TRUNCATE ON b FROM job", &["a"], false),
    ] {
        let (truncate, mut late) = holding_one_and_queued(&db, job(), "TRUNCATE a, b", ["a", "b"]);
        let fault = db.stop_at("locked");
        late.run(&format!("SET lazy_drop.max_lock_stall = 0; {change}; COMMIT"));
        assert_eq!(locked(fault.reached()), expected);
        fault.release();
        assert_eq!(truncate.finish().is_ok(), succeeds);
    }
    db.check();
}

#[test]
fn a_refusal_does_not_wait_for_locks_that_core_would_never_ask_for() {
    let db = cluster().start();
    db.run(
        "CREATE TABLE kinds (id int PRIMARY KEY);
         CREATE TABLE t (id serial PRIMARY KEY, kind int REFERENCES kinds);
         CREATE TABLE follower (id int REFERENCES t)",
    );
    let mut report = holding(&db, "TABLE kinds; TABLE follower");
    assert_eq!(db.connect().spawn("DROP TABLE t").finish().unwrap_err().code, "2BP01");
    report.run("SELECT nextval('t_id_seq')");
    let truncate = db.connect().spawn("TRUNCATE t RESTART IDENTITY");
    assert_eq!(truncate.finish().unwrap_err().code, "0A000");
    let read_only = db.connect().spawn("BEGIN READ ONLY; DROP TABLE follower");
    assert_eq!(read_only.finish().unwrap_err().code, "25006");
    assert_eq!(db.connect().spawn("LOCK follower").finish().unwrap_err().code, "25P01");
    assert_eq!(retries(&db), 0);
    db.check();
}

#[test]
fn inside_a_commit_it_waits_as_stock_and_after_a_failed_block_it_does_not() {
    let db = cluster().start();
    db.run(
        "CREATE TABLE t (); CREATE TABLE fires ();
         CREATE FUNCTION empty() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN TRUNCATE t; RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER empty AFTER INSERT ON fires INITIALLY DEFERRED
             FOR EACH ROW EXECUTE FUNCTION empty()",
    );
    let mut report = holding(&db, "TABLE t");
    let commit = holding(&db, "INSERT INTO fires DEFAULT VALUES").spawn("COMMIT");
    wait_until_queued(&db, &commit, "t");
    report.run("COMMIT");
    let (answer, mut session) = commit.finish_with_session();
    assert!(answer.is_ok() && retries(&db) == 0);

    session.error("BEGIN; SELECT 1 / 0");
    session.run("COMMIT");
    report.run("BEGIN; TABLE t");
    let drop = waiting(&db, session, "DROP TABLE t");
    report.run("COMMIT");
    drop.finish().unwrap();
    db.check();
}

/// The limit that the manual states. In stock the later transaction would have queued behind the DROP.
#[test]
fn one_that_got_ahead_and_wants_an_earlier_lock_ends_in_a_deadlock_error_and_not_in_a_hang() {
    let db = cluster().set("deadlock_timeout", "200ms").start();
    db.run("CREATE TABLE t (); CREATE TABLE earlier ()");
    let mut report = holding(&db, "TABLE t");
    let drop = waiting(&db, holding(&db, "LOCK earlier"), "DROP TABLE t; COMMIT");
    let later = holding(&db, "TABLE t").spawn("TABLE earlier; COMMIT");
    report.run("COMMIT");
    let errors = [later, drop].map(|one| one.finish().err().map(|error| error.code));
    assert_eq!(Vec::from_iter(errors.into_iter().flatten()), ["40P01"]);
    db.check();
}
