//! What real crashes leave is found, and freed on the primary and its standbys.

use std::process::Stdio;

use harness::{Cluster, Tolerate};

use super::*;
use crate::manual::manual_sql;
use crate::support::*;

/// Kills a transaction that has loaded these tables, once its standbys have their files. Returns
/// their paths, sorted as `orphans()` gives them.
fn crash_a_load(db: &Cluster, standbys: &[&Cluster], tables: &[&str]) -> Vec<String> {
    let mut loader = db.connect();
    loader.run("BEGIN");
    let mut paths = Vec::new();
    for (number, definition) in tables.iter().enumerate() {
        loader.run(&format!("CREATE TABLE load{number} (id int, pad char(450)) {definition}"));
        loader.run(&fill_sql(&format!("load{number}"), 3000));
        paths.push(path_of(&mut loader, &format!("load{number}")));
    }
    standbys.iter().for_each(|standby| standby.catch_up(db));
    db.run("SELECT pg_switch_wal()");
    db.crash(loader.pid());
    paths
}

#[test]
fn a_load_that_was_killed_is_freed_at_the_pace_and_on_standbys() {
    let db = cluster().start();
    db.connect().run_each(&["CREATE TABLESPACE other LOCATION ''", &create_sql("survivor", 100)]);
    let standbys = [
        cluster().standby_of(&db),
        Cluster::stock()
            .set("max_prepared_transactions", 8)
            .set("allow_in_place_tablespaces", "on")
            .standby_of(&db),
    ];
    let paths = crash_a_load(&db, &standbys.each_ref(), &["", "TABLESPACE other", ""]);
    let mut session = db.connect();
    let expected = paths.iter().map(|path| format!("{path}|{}|t|t", db.bytes_of(path)));
    assert_eq!(
        session.run(
            "SELECT path, bytes, reclaimable, modified_at BETWEEN now() - interval '1 hour' AND now()
             FROM lazy_drop.orphans()"
        ),
        Vec::from_iter(expected)
    );
    assert_fails(&mut standbys[0].connect(), PATHS, "during recovery");
    assert_fails(&mut standbys[0].connect(), &reclaim_sql(&[UNUSED]), "read-only");

    // Only what is named goes, and it goes through the graveyard.
    pause(&db);
    let bytes = db.bytes_of(&paths[0]) + db.bytes_of(&paths[1]);
    let named = [number_in(&paths[1]), number_in(&paths[0]), number_in(&paths[1])];
    assert_eq!(session.value::<u64>(&reclaim_sql(&named)), bytes);
    assert_eq!(db.bytes_of(&paths[0]) + db.bytes_of(&paths[1]), bytes);
    assert_eq!(session.run("SELECT cause FROM lazy_drop.graveyard"), ["reclaim"; 2]);
    assert_eq!(session.run(PATHS), [paths[2].as_str()]);
    db.drain();
    assert_eq!(
        session
            .run("SELECT cause, role, bytes, outcome, freed_at IS NOT NULL FROM lazy_drop.history"),
        [format!("reclaim|postgres|{bytes}|deferred|t")]
    );
    for standby in &standbys {
        standby.catch_up(&db);
        standby.drain();
        assert_eq!(standby.bytes_of(&paths[0]) + standby.bytes_of(&paths[1]), 0);
        assert!(standby.bytes_of(&paths[2]) > 0);
    }

    // A standby need not have the file, and PostgreSQL's own unlink serves as well as the worker's.
    plant(&db, &in_database(UNUSED), 2 * MB);
    session.run("SET lazy_drop.defer_drops = off");
    assert_eq!(session.run(&manual_sql("docs/orphans.md", "pg_size_pretty")).len(), 2);
    session.run(&manual_sql("docs/orphans.md", "array_agg"));
    assert_eq!(session.run(RECLAIM_ALL), ["0"]);
    for standby in &standbys {
        standby.catch_up(&db);
        standby.drain();
        assert_eq!(standby.bytes_of(&paths[2]), 0);
        assert_survivor(&mut standby.connect());
        standby.check_log(IN_PLACE);
    }
    db.check();
}

#[test]
fn an_orphan_that_a_checkpoint_writes_meanwhile_is_not_left_out_in_silence() {
    let db = cluster().start();
    // Nothing but the test's own CHECKPOINT writes the orphan's buffers for a long time.
    let standby = cluster()
        .set("bgwriter_lru_maxpages", 0)
        .set("checkpoint_timeout", "1d")
        .set("shared_buffers", "64MB")
        .standby_of(&db);
    let paths = crash_a_load(&db, &[&standby], &[""]);
    standby.promote();

    let listed = standby.stop_at("orphans_listed");
    let mut psql = standby.client("psql");
    psql.args(["-XAtc", PATHS]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let psql = psql.spawn().unwrap();
    listed.reached();
    standby.run("CHECKPOINT");
    listed.release();
    let output = psql.wait_with_output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), "");
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(said.contains("may be incomplete") && said.contains("CHECKPOINT"), "{said:?}");
    assert_eq!(standby.connect().run(PATHS), paths);
}

#[test]
fn a_crash_or_an_error_in_the_middle_frees_all_or_nothing() {
    let db = cluster().start();
    db.run(&create_sql("survivor", 100));
    let paths = [in_database(UNUSED), in_database(UNUSED + 1)];
    let plant_both = || paths.iter().for_each(|path| plant(&db, path, 2 * MB));

    plant_both();
    let fault = db.fail_at("reclaimed");
    assert_fails(&mut db.connect(), RECLAIM_ALL, "injected fault");
    fault.release();
    assert_eq!(db.connect().run(PATHS), paths);

    for (point, has_committed) in [("reclaimed", false), ("ended", true), ("renamed", true)] {
        plant_both();
        let fault = db.stop_at(point);
        let _caller = db.connect().spawn(RECLAIM_ALL);
        db.crash(fault.reached());
        let expected: &[String] = if has_committed { &[] } else { &paths };
        assert_eq!(db.connect().run(PATHS), expected, "{point}");
    }
    assert_survivor(&mut db.connect());
    db.check_with(Tolerate::CRASH);
}
