//! The worker's pace, by its counters. Rates in real time are for the benchmarks.

use std::time::Instant;

use harness::{Cluster, wait_until};

use crate::support::*;

#[test]
fn a_batch_evicts_batch_size_buffers_and_a_reload_applies_in_mid_round() {
    let db = Cluster::lazy().set("shared_buffers", "8MB").start();
    stall_sweeps(&db);
    let path = create(&mut db.connect(), "t", 2);
    let cached = buffers(&db, &path);
    db.run("DROP TABLE t");
    db.wait_for("SELECT batches = 1 FROM lazy_drop.stats");
    assert_eq!(db.stat("buffers_evicted"), 16);
    assert!(buffers(&db, &path) <= cached - 16);
    assert_eq!(
        db.connect().run(
            "SELECT state, query FROM pg_stat_activity WHERE backend_type = 'lazy_drop worker'"
        ),
        ["active|sweeping"]
    );

    db.reload("lazy_drop.batch_pause", 0);
    wait_until_empty(&db);
    assert_eq!(db.stat("rounds"), 1);
    assert!(db.stat("batches") >= db.stat("buffers_evicted") / 16);
    db.check();
}

#[test]
fn a_stream_of_drops_shares_one_sweep() {
    let db = Cluster::lazy().set("shared_buffers", "128MB").set("lazy_drop.batch_pause", 0).start();
    let mut session = db.connect();
    let began = Instant::now();
    for _ in 0..100 {
        session.run("CREATE TABLE t AS SELECT 1; DROP TABLE t");
    }
    wait_until_empty(&db);
    // Each round's graves have gathered for 100 ms. A slow machine only loosens this bound.
    let most = began.elapsed().as_millis() as i64 / 100;
    assert!((1..=most).contains(&db.stat("rounds")), "{} rounds, not {most}", db.stat("rounds"));
    assert_eq!(
        session.run("SELECT graves_reaped, buffers_evicted FROM lazy_drop.stats"),
        ["100|100"]
    );
    db.check();
}

#[test]
fn a_big_file_shrinks_by_steps_and_shows_its_progress() {
    let db = Cluster::lazy().set("lazy_drop.shrink_step", "1MB").start();
    let mut step = db.stop_at("shrunk");
    create_and_drop(&mut db.connect(), "t", 4);
    let mut before = 4 * MB;
    step.reached();
    while let [file] = &db.graveyard_files()[..] {
        let left = unfreed_bytes(file);
        // A few steps free one block, to time what a step costs at any size.
        let freed = before - left;
        assert!(freed == 8192 || (MB / 4..=MB).contains(&freed), "from {before} to {left}");
        assert_eq!(db.value::<u64>("SELECT bytes_left FROM lazy_drop.graveyard"), before);
        (before, step) = (left, step.again());
        step.reached();
    }
    assert!(before <= MB);
    step.release();
    db.check();
}

#[test]
fn a_huge_grave_holds_up_no_smaller_one() {
    let db = crawling(Cluster::lazy())
        .set("lazy_drop.shrink_rate", "2MB")
        .set("lazy_drop.shrink_step", "128kB")
        .start();
    let mut session = db.connect();
    create_and_drop(&mut session, "huge", 100);
    wait_for_grave(&db, "huge", "shrinking");
    create_and_drop(&mut session, "medium", 1);
    session.run("CREATE TABLE small AS SELECT 1; DROP TABLE small");
    session.wait_for("SELECT count(*) <= 1 FROM lazy_drop.graveyard");
    assert_eq!(session.run("SELECT relation FROM lazy_drop.graveyard"), ["huge"]);
    db.check();
}

#[test]
fn max_delay_overrides_the_pace_and_a_pause() {
    for max_delay in ["2s", "500ms"] {
        let db = with_graves(Cluster::lazy());
        pause(&db);
        db.reload("lazy_drop.max_delay", max_delay);
        assert_eq!(db.value::<String>("SHOW lazy_drop.max_delay"), max_delay);
        wait_until_empty(&db);
        db.check();
    }
}

#[test]
fn a_pause_of_half_a_millisecond_is_kept() {
    let builder = Cluster::lazy().set("lazy_drop.batch_size", 1);
    let db = builder.set("lazy_drop.batch_pause", "500us").start();
    assert_eq!(db.value::<String>("SHOW lazy_drop.batch_pause"), "500us");
    let mut session = db.connect();
    create(&mut session, "t", 8);
    let began = Instant::now();
    session.run("DROP TABLE t");
    session.wait_for("SELECT rounds = 1 FROM lazy_drop.stats");
    // A slow machine only loosens this bound.
    let (most, batches) = (began.elapsed().as_micros() as i64 / 500 + 1, db.stat("batches"));
    assert!((1024..=most).contains(&batches), "{batches} batches, not {most}");
    db.check();
}

#[test]
fn drops_faster_than_shrink_rate_leave_a_bounded_backlog_and_a_reason() {
    let db = crawling(Cluster::lazy()).set("lazy_drop.max_delay", "1s").start();
    let mut session = db.connect();
    let mut seen = false;
    // At the set rate, these 40 MB would take more than an hour.
    wait_until("the pace has risen", || {
        create_and_drop(&mut session, "t", 2);
        seen |= session.holds("SELECT unpaced_because = 'max_delay' FROM lazy_drop.stats");
        seen && db.stat("bytes_freed") as u64 > 40 * MB
    });
    wait_until_empty(&db);
    assert_eq!(db.stat("fallbacks"), 0);
    db.check();
}

#[test]
fn drain_can_time_out_or_be_cancelled_and_then_hurries_nothing() {
    let db = with_graves(Cluster::lazy());
    let swept = db.stop_at("swept");
    let drain = db.connect().spawn("SELECT lazy_drop.drain()");
    swept.reached();
    assert!(
        db.connect().holds("SELECT NOT lazy_drop.drain('20 ms') AND NOT lazy_drop.drain('-1 day')")
    );
    db.run(&format!("SELECT pg_cancel_backend({})", drain.pid));
    assert_eq!(drain.finish().unwrap_err().code, "57014");
    swept.release();
    db.wait_for("SELECT unpaced_because IS NULL AND graves_waiting > 0 FROM lazy_drop.stats");
    db.check();
}

#[test]
fn drain_waits_only_for_what_was_dropped_before_it() {
    let db = crawling(Cluster::lazy()).start();
    let swept = db.stop_at("swept");
    create_and_drop(&mut db.connect(), "earlier", 2);
    swept.reached();
    let drain = db.connect().spawn("SELECT lazy_drop.drain()");
    wait_until_blocked(&db, &drain, "Extension");
    create_and_drop(&mut db.connect(), "later", 8);
    swept.release();
    assert_eq!(drain.finish().unwrap(), ["t"]);
    assert_eq!(
        db.connect().run("SELECT relation FROM lazy_drop.graveyard WHERE bytes_left > 1e6"),
        ["later"]
    );
    db.check();
}
