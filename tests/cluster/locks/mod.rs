//! `lazy_drop.max_lock_stall`. What two or three sessions can show in turn is in `specs/lock_*.spec`.

mod plans;
mod queueing;
mod replay;
mod surroundings;
mod timing;
mod waiting;

use harness::{Background, Builder, Cluster, Session};

fn cluster() -> Builder {
    Cluster::lazy().set("lazy_drop.max_lock_stall", "50ms")
}

/// A session whose open transaction has run `sql`.
fn holding(db: &Cluster, sql: &str) -> Session {
    let mut session = db.connect();
    session.run(&format!("BEGIN; {sql}"));
    session
}

fn retries(db: &Cluster) -> i64 {
    db.stat("lock_retries")
}

fn wait_for_retries(db: &Cluster, more: i64) {
    let wanted = retries(db) + more;
    harness::wait_until("the statement has tried again", || retries(db) >= wanted);
}

/// Starts a statement, and returns once it is known to wait outside the queue.
fn waiting(db: &Cluster, session: Session, sql: &str) -> Background {
    let statement = session.spawn(sql);
    wait_for_retries(db, 2);
    statement
}

fn wait_until_queued(db: &Cluster, statement: &Background, relation: &str) {
    db.wait_for(&format!(
        "SELECT count(*) > 0 FROM pg_locks
         WHERE pid = {} AND relation = '{relation}'::regclass AND NOT granted",
        statement.pid
    ));
}
