//! At each fault point between two steps: a kill, an ERROR, a checkpoint, and a fast shutdown.

use harness::{Background, Cluster, Fault, Shutdown, Tolerate, wait_until};

use crate::support::*;

#[derive(Clone, Copy, Debug)]
struct Case {
    point: &'static str,
    rollback: bool,
}

fn cases() -> impl Iterator<Item = Case> {
    let commits = HAND_OVER_POINTS
        .into_iter()
        .chain(WORKER_POINTS)
        .map(|point| Case { point, rollback: false });
    let rollbacks = HAND_OVER_POINTS.into_iter().map(|point| Case { point, rollback: true });
    commits.chain(rollbacks).inspect(|case| println!("{case:?}"))
}

fn start() -> Cluster {
    let db = Cluster::lazy()
        .set("lazy_drop.batch_size", 64)
        .set("lazy_drop.batch_pause", 0)
        .set("lazy_drop.shrink_step", "1MB")
        .start();
    db.run(&create_sql("survivor", 100));
    db
}

/// Drops a big table and a small index, and returns the table's path once the point is reached.
fn reach(
    db: &Cluster,
    case: Case,
    arm: fn(&Cluster, &str) -> Fault,
) -> (Fault, Background, Vec<String>) {
    let mut session = db.connect();
    if case.rollback {
        session.run("BEGIN");
    }
    let table = create(&mut session, "victim", 3);
    session.run("CREATE INDEX victim_id ON victim (id); UPDATE survivor SET pad = pad");
    let paths = vec![table, path_of(&mut session, "victim_id")];
    let fault = arm(db, case.point);
    let statement = session.spawn(if case.rollback { "ROLLBACK" } else { "DROP TABLE victim" });
    fault.reached();
    (fault, statement, paths)
}

fn verify(db: &Cluster, tolerate: Tolerate) {
    assert!(db.connect().holds("SELECT to_regclass('victim') IS NULL"));
    assert_survivor(&mut db.connect());
    db.check_with(tolerate);
}

#[test]
fn kill() {
    let db = start();
    let mut cut_off = Vec::new();
    for case in cases() {
        let (fault, _statement, paths) = reach(&db, case, Cluster::stop_at);
        db.crash(fault.reached());
        // No one has flushed this abort record yet, in stock either.
        if case.rollback && case.point == "ended" {
            cut_off.extend(paths);
        }
        verify(&db, Tolerate { orphans: &cut_off, ..Tolerate::default() });
    }
}

#[test]
fn error() {
    let db = start();
    for case in cases() {
        let errors = db.stat("errors");
        let (fault, statement, _) = reach(&db, case, Cluster::fail_at);
        assert_eq!(statement.finish(), Ok(vec![]));
        if WORKER_POINTS.contains(&case.point) {
            let failed = fault.reached();
            db.wait_for(&format!("SELECT worker_pid <> {failed} FROM lazy_drop.stats"));
        }
        assert_eq!(db.stat("errors"), errors + 1);
        verify(&db, Tolerate::warnings(&["injected fault", "the worker is not running"]));
    }
    assert_eq!(db.stat("fallbacks_error"), 4);
}

#[test]
fn checkpoint_and_then_a_crash() {
    let mut db = start();
    for case in cases() {
        let (fault, statement, _) = reach(&db, case, Cluster::stop_at);
        let checkpoint = begin_checkpoint(&db);
        if HAND_OVER_POINTS.contains(&case.point) {
            wait_until("the checkpoint has passed the backend", || checkpoint.is_finished());
        }
        fault.release();
        checkpoint.finish().unwrap();
        statement.finish().unwrap();
        assert_eq!(
            db.stat("fallbacks_overdue"),
            i64::from(["ended", "measured"].contains(&case.point))
        );
        db.restart(Shutdown::Immediate);
        verify(&db, Tolerate::CRASH);
    }
}

#[test]
fn fast_shutdown() {
    let mut db = start();
    for (earlier, case) in cases().enumerate() {
        let (fault, _statement, _) = reach(&db, case, Cluster::stop_at);
        db.request_stop(Shutdown::Fast);
        let requests = || db.log().matches("aborting any active transactions").count();
        wait_until("the shutdown has begun", || requests() > earlier);
        fault.release();
        db.wait_until_stopped();
        db.start();
        verify(&db, Tolerate::warnings(&["the worker is not running"]));
    }
    assert!(!db.log().contains("automatic recovery"));
}

#[test]
fn an_error_while_the_worker_exits_gets_a_second_try() {
    let mut db = with_graves(Cluster::lazy());
    let fault = db.fail_at("swept");
    db.restart(Shutdown::Fast);
    fault.reached();
    assert_survivor(&mut db.connect());
    db.check();
}

#[test]
fn an_error_after_the_graves_are_admitted_leaves_them_to_the_worker_alone() {
    let db = start();
    pause(&db);
    let fault = db.fail_at("labelling");
    let path = create_and_drop(&mut db.connect(), "victim", 3);
    fault.reached();
    assert_eq!(
        (db.bytes_of(&path) / MB, db.stat("graves_waiting"), db.stat("fallbacks")),
        (3, 1, 0)
    );
    verify(&db, Tolerate::default());
}
