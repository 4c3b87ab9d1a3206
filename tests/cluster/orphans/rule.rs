//! Files that have no row in pg_class, and yet are no orphans: each is caught by one step of the rule.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use harness::{Background, Cluster, Shutdown, Tolerate, wait_until};

use super::*;
use crate::support::*;

const NONE: [&str; 0] = [];

/// Returns once the query is waiting for other transactions, or for the barrier.
#[track_caller]
fn spawn_and_see_it_wait(db: &Cluster, sql: &str, event_type: &str) -> Background {
    let query = db.connect().spawn(sql);
    let is_waiting = format!(
        "SELECT wait_event_type = '{event_type}' FROM pg_stat_activity WHERE pid = {}",
        query.pid
    );
    let mut watcher = db.connect();
    wait_until("the query waits or ends", || query.is_finished() || watcher.holds(&is_waiting));
    assert!(!query.is_finished(), "{sql}\ndid not wait: {:?}", query.finish());
    query
}

/// As [`error_of`], for a query in the background.
#[track_caller]
fn failure(query: Background) -> SqlError {
    let (answer, mut session) = query.finish_with_session();
    session.run("");
    *answer.unwrap_err()
}

#[test]
fn it_waits_for_transactions_that_may_own_a_file_and_names_them() {
    let mut db = cluster().start();
    let (mut session, mut other) = (db.connect(), db.connect());
    let impatient = "SELECT path FROM lazy_drop.orphans('0')";
    let by_pid = format!("timed out waiting for the transaction of process {} to end", other.pid());

    // With no file in doubt there is nothing to wait for.
    other.run("BEGIN; SELECT 1");
    assert_eq!(session.run(impatient), NONE);
    // With one, even a transaction that has no id yet counts. One in another database does not.
    plant(&db, &in_database(UNUSED), 8192);
    assert_fails(&mut session, impatient, &by_pid);
    other.run("COMMIT");
    let mut stranger = db.connect_to("template1");
    stranger.run("BEGIN; SELECT 1");
    assert_eq!(session.run(impatient), [in_database(UNUSED)]);
    // But it could be rewriting a shared catalog.
    plant(&db, &format!("global/{UNUSED}"), 8192);
    assert_fails(&mut session, impatient, &format!("process {}", stranger.pid()));
    fs::remove_file(db.data_dir().join(format!("global/{UNUSED}"))).unwrap();
    session.run(RECLAIM_ALL);

    other.run("BEGIN");
    let number = number_in(&create(&mut other, "loading", 1));
    session.run("SET lock_timeout = '10ms'");
    assert_fails(&mut session, &reclaim_sql(&[number]), &by_pid);

    // The client is told whom it waits for, and can cancel.
    let mut psql = db.client("psql");
    let mut psql = psql.args(["-c", PATHS]).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(psql.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(said.next().unwrap().ends_with(by_pid.trim_start_matches("timed out")));
    session.run(&format!(
        "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE query = '{PATHS}'"
    ));
    assert!(said.next().unwrap().contains("canceling statement"));
    psql.wait().unwrap();

    // A second caller fails at once. The first sees the table that is committed while it waits.
    let first = spawn_and_see_it_wait(&db, &reclaim_sql(&[number]), "Extension");
    let error = session.error(impatient);
    assert_eq!(error.detail, Some(format!("It runs in process {}.", first.pid)));
    other.run("COMMIT");
    assert!(failure(first).message.ends_with("belongs to relation public.loading"));

    // A transaction is still waited for when it is prepared meanwhile, and after a restart.
    other.run("BEGIN");
    create(&mut other, "prepared", 1);
    let by_xid =
        format!("prepared transaction {} to end", other.value::<u64>("SELECT txid_current()"));
    let caller = spawn_and_see_it_wait(&db, "SELECT FROM lazy_drop.orphans('1s')", "Extension");
    other.run("PREPARE TRANSACTION 'p'");
    assert!(failure(caller).message.starts_with("timed out"));
    assert_fails(&mut session, impatient, &by_xid);
    db.restart(Shutdown::Fast);
    assert_fails(&mut db.connect(), impatient, &by_xid);
    db.run("COMMIT PREPARED 'p'");

    // CREATE INDEX CONCURRENTLY waits for the caller's snapshot, so the caller must not wait for it.
    plant(&db, &in_database(UNUSED + 1), 8192);
    let listed = db.stop_at("orphans_listed");
    let caller = db.connect().spawn("SELECT path FROM lazy_drop.orphans('20s')");
    listed.reached();
    let index = spawn_and_see_it_wait(&db, "CREATE INDEX CONCURRENTLY ON loading (id)", "Lock");
    listed.release();
    assert_eq!(caller.finish().unwrap(), [in_database(UNUSED + 1)]);
    index.finish().unwrap();
    db.run(RECLAIM_ALL);
    db.check();
}

#[test]
fn storage_that_someone_else_will_delete_is_no_orphan() {
    let db = cluster().set("lazy_drop.defer_prepared", "on").start();
    let mut session = db.connect();
    let assert_refused = |path: &str, reason: &str| {
        assert_eq!(db.connect().run(PATHS), NONE);
        assert_fails(&mut db.connect(), &reclaim_sql(&[number_in(path)]), reason);
    };

    pause(&db);
    let path = create_and_drop(&mut session, "in_the_graveyard", 1);
    assert_refused(&path, "it has been dropped, and is being freed");
    db.drain();

    // Its transaction is committed, but the record that deletes it has not been written.
    let path = create(&mut session, "remembered", 1);
    session.run("BEGIN; DROP TABLE remembered; PREPARE TRANSACTION 'p'");
    let fault = db.fail_at("prepared_committed");
    session.run("COMMIT PREPARED 'p'");
    fault.release();
    assert_refused(&path, "a prepared transaction has dropped it");
    session.run("BEGIN; PREPARE TRANSACTION 'q'");
    session.run("COMMIT PREPARED 'q'");
    db.drain();

    // Its transaction has ended and has given up its locks, but has not got to its deletes.
    let path = create(&mut session, "unlinked_late", 1);
    let reclaim = reclaim_sql(&[number_in(&path)]);
    let ended = db.stop_at("ended");
    let dropper = db.connect().spawn("DROP TABLE unlinked_late");
    ended.reached();
    let cancelled = spawn_and_see_it_wait(&db, &reclaim, "IPC");
    session.run(&format!("SELECT pg_cancel_backend({})", cancelled.pid));
    assert_eq!(failure(cancelled).code, "57014");
    let caller = spawn_and_see_it_wait(&db, &reclaim, "IPC");
    ended.release();
    dropper.finish().unwrap();
    assert!(failure(caller).message.ends_with("is being freed"));
    db.drain();

    // It is rolled back and freed between the listing and the end.
    session.run("BEGIN");
    let path = create(&mut session, "rolled_back", 1);
    let listed = db.stop_at("orphans_listed");
    let caller = db.connect().spawn(&reclaim_sql(&[number_in(&path)]));
    listed.reached();
    session.run("ROLLBACK");
    db.drain();
    listed.release();
    assert!(failure(caller).message.ends_with("its files have just changed"));

    db.check_with(Tolerate::warnings(&["injected fault"]));
}
