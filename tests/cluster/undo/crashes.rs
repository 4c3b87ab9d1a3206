//! An error or a crash at each step of keeping: a table is whole or gone, and nothing leaks.

use harness::{Shutdown, Tolerate, wait_until};

use super::*;

/// In their order. From the last on, a table survives a crash.
pub const KEEPING_POINTS: [&str; 7] = [
    "undo_described",
    "admitted",
    "batch_done",
    "undo_linked",
    "undo_put_aside",
    "undo_publishing",
    "undo_published",
];

/// After a crash at `point` of the drop of `t`. Leaves neither the table nor a kept one.
pub fn assert_whole_or_gone(db: &Cluster, point: &str, rows: &str) {
    let mut session = db.connect();
    let ids = session.run("SELECT id FROM lazy_drop.kept");
    assert_eq!(ids.len(), usize::from(point == "undo_published"), "{point}");
    for id in ids {
        assert_restores(&mut session, id.parse().unwrap(), rows);
        session.run(&format!("SELECT lazy_drop.purge({id})"));
    }
    if point == "undo_described" {
        assert_eq!(digest(&mut session, "t"), rows);
        session.run("SET lazy_drop.keep_for = 0; DROP TABLE t");
    }
    session.wait_for("SELECT sum(kept_bytes) = 0 FROM lazy_drop.volumes");
    db.drain();
}

fn start() -> Cluster {
    cluster().set("lazy_drop.batch_size", 64).start()
}

fn table(db: &Cluster) -> String {
    create_rich(&mut db.connect(), "t");
    digest(&mut db.connect(), "t")
}

#[test]
fn a_crash() {
    let db = start();
    for point in KEEPING_POINTS {
        let (rows, fault) = (table(&db), db.stop_at(point));
        let _drop = db.connect().spawn("DROP TABLE t");
        db.crash(fault.reached());
        assert_whole_or_gone(&db, point, &rows);
        wait_until("the folder is empty", || kept_files(&db).is_empty());
    }
    db.check_with(Tolerate { warnings: &["before it was published"], ..Tolerate::CRASH });
}

#[test]
fn an_error_in_the_worker_or_a_shutdown_loses_no_table() {
    let mut db = start();
    for point in KEEPING_POINTS.into_iter().skip(2).chain(["renamed", "unlinked"]) {
        let (rows, fault) = (table(&db), db.fail_at(point));
        db.run("DROP TABLE t");
        let failed = fault.reached();
        db.wait_for(&format!("SELECT worker_pid <> {failed} FROM lazy_drop.stats"));
        assert_whole_or_gone(&db, "undo_published", &rows);
    }
    // An empty table has no segment to tell the next worker of it.
    db.run("CREATE TABLE t ()");
    let (rows, _fault) = (digest(&mut db.connect(), "t"), db.fail_at("undo_publishing"));
    db.run("DROP TABLE t");
    wait_until_published(&db);
    db.wait_for_worker();
    assert_whole_or_gone(&db, "undo_published", &rows);

    pause(&db);
    let rows = table(&db);
    db.run("DROP TABLE t");
    db.restart(Shutdown::Fast);
    assert_whole_or_gone(&db, "undo_published", &rows);
    db.check_with(Tolerate::warnings(&["injected fault"]));
}

#[test]
fn a_commit_that_fails_leaves_no_description_and_none_shows_before_it() {
    let db = start();
    table(&db);
    let described = db.stop_at("undo_described");
    let drop = db.connect().spawn("DROP TABLE t");
    described.reached();
    assert_eq!((kept_files(&db).len(), db.value("SELECT count(*) FROM lazy_drop.kept")), (1, 0));
    described.release();
    drop.finish().unwrap();
    db.run("SELECT lazy_drop.purge(id) FROM lazy_drop.kept");
    wait_until("the folder is empty", || {
        db.stat("graves_waiting") == 0 && kept_files(&db).is_empty()
    });

    table(&db);
    let _fault = db.fail_at("undo_described");
    db.connect().error("DROP TABLE t");
    assert!(kept_files(&db).is_empty());
    db.check();
}

#[test]
fn a_page_that_cannot_be_written_gives_up_the_keeping_and_not_the_reaping() {
    let db = start();
    pause(&db);
    let mut session = db.connect();
    create_rich(&mut session, "t");
    let file = db.data_dir().join(path_of(&mut session, "t"));
    session.run("DROP TABLE t");
    harness::run(std::process::Command::new("chmod").arg("400").arg(&file));
    let swept = db.stop_at("swept");
    session.run("SELECT lazy_drop.resume()");
    swept.reached();
    harness::run(std::process::Command::new("chmod").arg("600").arg(&file));
    swept.release();
    db.drain();
    db.wait_for_log(r#"given up kept table "public"."t" because could not open file"#);
    wait_until("the folder is empty", || kept_files(&db).is_empty());
    session.wait_for("SELECT count(*) > 0 FROM lazy_drop.history WHERE cause = 'expiry'");
    db.check_with(Tolerate::warnings(&["given up kept table"]));
}

#[test]
fn a_crash_in_the_middle_of_expiry() {
    let db = start();
    let withdrawn = db.stop_at("undo_withdrawn");
    table(&db);
    db.run("SET lazy_drop.keep_for = '1ms'; DROP TABLE t");
    db.crash(withdrawn.reached());
    drop(withdrawn);
    assert_whole_or_gone(&db, "undo_withdrawn", "");
    db.check_with(Tolerate::CRASH);
}
