//! PostgreSQL 18's asynchronous reads, which may be in flight on a buffer that is being evicted.

use harness::{Cluster, Shutdown};

use crate::support::*;

/// A cluster with the table `t`, of which nothing is cached.
fn with_cold_table(method: &str) -> Cluster {
    let mut db = Cluster::lazy().set("io_method", method).set("io_workers", 1).start();
    db.run(&format!("{}; {}", create_sql("survivor", 100), create_sql("t", 2000)));
    db.restart(Shutdown::Fast);
    db
}

#[test]
fn scans_that_fail_with_reads_ahead_under_each_io_method() {
    let methods = Cluster::stock()
        .start()
        .connect()
        .run("SELECT unnest(enumvals) FROM pg_settings WHERE name = 'io_method'");
    assert!(methods.len() >= 2);
    for method in methods {
        if method == "io_uring" && !Cluster::stock().set("io_method", &method).create().try_start()
        {
            harness::skip("the kernel does not allow io_uring");
            continue;
        }
        let db = with_cold_table(&method);
        let mut session = db.connect();
        for stop_at in [3, 40, 300, 900] {
            session.run("CREATE EXTENSION IF NOT EXISTS pg_buffercache");
            session.run("SELECT pg_buffercache_evict_relation('t')");
            assert_eq!(
                session.error(&format!("SELECT count(1 / (id - {stop_at})) FROM t")).code,
                "22012"
            );
            session.run(&format!("TRUNCATE t; {}", fill_sql("t", 2000)));
        }
        assert_survivor(&mut session);
        assert_eq!(db.stat("fallbacks"), 0);
        db.check();
    }
}

#[test]
fn the_sweep_waits_for_a_read_in_flight() {
    let db = with_cold_table("worker");
    let (mut session, mut admin) = (db.connect(), db.connect());
    // With the I/O worker stopped, whatever else these connections read must be cached.
    let waits = "SELECT wait_event = 'AioIoCompletion' FROM pg_stat_activity WHERE pid =";
    let worker_waits = format!("{waits} {}", worker(&db));
    admin.run(&format!(
        "{worker_waits}; CREATE TABLE warm (id int); DROP TABLE warm; SELECT lazy_drop.drain()"
    ));
    session.run("EXPLAIN SELECT count(*) FROM t");
    let io_worker = Frozen::new(&db, "io worker");

    let scan = session.spawn("SELECT count(*) FROM t");
    admin.wait_for(&format!("{waits} {}", scan.pid));
    admin.run(&format!("SELECT pg_cancel_backend({})", scan.pid));
    let (result, _session) = scan.finish_with_session();
    assert_eq!(result.unwrap_err().code, "57014");
    admin.run("DROP TABLE t");
    admin.wait_for(&worker_waits);
    drop(io_worker);
    db.check();
}
