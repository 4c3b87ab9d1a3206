//! `lazy_drop.max_replay_lock_stall`: WAL replay that waits for a standby's reports.

use harness::{Builder, Cluster, Session, Shutdown, wait_until};

use super::{holding, retries};

const READ: &str = "LOCK t IN ACCESS SHARE MODE";

fn standby() -> Builder {
    Cluster::lazy()
        .set("lazy_drop.max_replay_lock_stall", "50ms")
        .set("max_standby_streaming_delay", -1)
        .set("log_recovery_conflict_waits", "on")
        .set("deadlock_timeout", "100ms")
}

fn pair() -> (Cluster, Cluster) {
    let primary = Cluster::lazy().start();
    primary.run("CREATE TABLE t (id int); CREATE TABLE other ()");
    let standby = standby().standby_of(&primary);
    (primary, standby)
}

const IS_QUEUED: &str = "SELECT count(*) > 0 FROM pg_locks JOIN pg_stat_activity USING (pid)
     WHERE backend_type = 'startup' AND NOT granted";

/// Opens a report on `t`, runs `change`, and returns once replay waits outside the queue.
fn report_in_the_way(standby: &Cluster, change: impl FnOnce()) -> Session {
    let report = holding(standby, READ);
    let before = retries(standby);
    change();
    wait_until("replay waits for the report", || retries(standby) > before);
    report
}

fn assert_readers_pass(standby: &Cluster) {
    standby.connect().spawn("TABLE t").finish().unwrap();
    assert!(!standby.connect().holds(IS_QUEUED));
}

#[test]
fn readers_pass_replay_until_it_has_a_reason_to_join_the_queue() {
    let (primary, standby) = pair();
    let end = |mut report: Session| {
        report.run("COMMIT");
        standby.catch_up(&primary);
    };

    let mut report = report_in_the_way(&standby, || primary.run("ALTER TABLE t ADD added int"));
    assert_readers_pass(&standby);
    standby.wait_for_log(&format!("The lock is held by process {}.", report.pid()));
    end(report);
    standby.run("SELECT added FROM t");

    // VACUUM locks the table to cut off its empty end.
    primary.run("INSERT INTO t SELECT generate_series(1, 1000); DELETE FROM t");
    standby.catch_up(&primary);
    let report = report_in_the_way(&standby, || primary.run("VACUUM t"));
    assert_readers_pass(&standby);
    end(report);
    assert_eq!(standby.value::<u64>("SELECT pg_relation_size('t')"), 0);

    // A checkpoint logs again a lock that replay holds, and that a query is waiting for.
    let mut open = holding(&primary, "LOCK other");
    primary.run("CHECKPOINT");
    standby.catch_up(&primary);
    open.run("COMMIT");
    standby.catch_up(&primary);

    // That query is there first, so replay queues at once. The log is told when the wait is over.
    let mut open = holding(&primary, "LOCK other");
    primary.run("CHECKPOINT");
    standby.catch_up(&primary);
    let reader = standby.connect().spawn("TABLE other");
    standby.wait_for("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted");
    let report = holding(&standby, READ);
    open.run("LOCK t; COMMIT");
    standby.wait_for(&format!("{IS_QUEUED} AND waitstart < now() - interval '100ms'"));
    end(report);
    reader.finish().unwrap();
    standby.wait_for_log("recovery has waited in the queue for");

    // A deadlock with a query ends as in stock.
    let report = report_in_the_way(&standby, || primary.run("TRUNCATE other, t"));
    assert_eq!(report.spawn("TABLE other").finish().unwrap_err().code, "40P01");
    standby.wait_for_log("waits for a lock that replay holds");
    standby.wait_for_log("recovery joins the queue for");
    standby.catch_up(&primary);

    // There is no limit of core's, and yet a report that came later is waited for only so long.
    let mut first = report_in_the_way(&standby, || primary.run("TRUNCATE t"));
    let second = holding(&standby, READ);
    first.run("COMMIT");
    standby.wait_for(IS_QUEUED);
    standby.wait_for_log("Queries that began later have held replay back");
    end(second);

    // A reload switches it off during the wait, and then it waits as stock from the start.
    let report = report_in_the_way(&standby, || primary.run("TRUNCATE t"));
    standby.reload("lazy_drop.max_replay_lock_stall", 0);
    standby.wait_for(IS_QUEUED);
    end(report);
    let (report, before) = (holding(&standby, READ), retries(&standby));
    primary.run("TRUNCATE t");
    standby.wait_for(IS_QUEUED);
    assert_eq!(retries(&standby), before);
    end(report);
    primary.check();
}

#[test]
fn at_cores_limit_the_report_is_cancelled_and_no_query_that_came_after_it() {
    let (primary, standby) = pair();
    standby.reload("max_standby_streaming_delay", "3s");
    standby.reload("lazy_drop.max_replay_lock_stall", "1s");
    let mut report = report_in_the_way(&standby, || primary.run("TRUNCATE t"));
    let mut short = holding(&standby, READ);
    standby.wait_for(IS_QUEUED);
    short.run("COMMIT");
    standby.catch_up(&primary);
    report.error("SELECT 1");
    assert_eq!(standby.log().matches("due to conflict with recovery").count(), 1);
    primary.check();
}

#[test]
fn a_shutdown_and_a_promotion_end_the_wait() {
    let (primary, mut standby) = pair();
    primary.run("INSERT INTO t VALUES (1)");
    standby.catch_up(&primary);
    let _report = report_in_the_way(&standby, || primary.run("ALTER TABLE t ADD added int"));
    standby.restart(Shutdown::Fast);
    standby.catch_up(&primary);
    assert_eq!(standby.connect().run("SELECT id, added FROM t"), ["1|"]);

    let mut report = report_in_the_way(&standby, || primary.run("TRUNCATE t"));
    let end: String = primary.value("SELECT pg_current_wal_flush_lsn()");
    standby.wait_for(&format!("SELECT pg_last_wal_receive_lsn() >= '{end}'"));
    standby.run("SELECT pg_promote(wait => false)");
    standby.wait_for(IS_QUEUED);
    report.run("COMMIT");
    standby.wait_for("SELECT NOT pg_is_in_recovery()");
    assert_eq!(standby.value::<u32>("SELECT count(*) FROM t"), 0);
    standby.check();
}

#[test]
fn a_standby_that_reads_only_the_archive_keeps_to_the_archives_limit() {
    let mut primary = Cluster::lazy().set("archive_mode", "on").create();
    let archive = primary.make_dir("archive").display().to_string();
    primary.configure(
        "archive_command",
        format!("cp %p {archive}/new && mv {archive}/new {archive}/%f"),
    );
    primary.start();
    primary.run("CREATE EXTENSION lazy_drop; CREATE TABLE t (id int)");
    let mut standby = standby()
        .set("restore_command", format!("cp {archive}/%f %p"))
        .set("wal_retrieve_retry_interval", "100ms")
        .set("max_standby_archive_delay", -1)
        .set("max_standby_streaming_delay", 0)
        .backup_of(&primary, &[]);
    standby.create_signal_file("standby.signal");
    standby.start();

    let mut report = report_in_the_way(&standby, || {
        primary.connect().run_each(&["DROP TABLE t", "SELECT pg_switch_wal()"]);
    });
    assert_readers_pass(&standby);
    standby.reload("max_standby_archive_delay", 1);
    standby.wait_for("SELECT to_regclass('t') IS NULL");
    report.error("SELECT 1");
    primary.check();
}
