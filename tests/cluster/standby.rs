//! Streaming standbys, with the library and without.

use harness::{Cluster, Shutdown, Tolerate};

use crate::support::*;

fn pair() -> (Cluster, Cluster) {
    let primary = Cluster::lazy().start();
    let standby = crawling(Cluster::lazy()).standby_of(&primary);
    (primary, standby)
}

/// Puts what the standby has replayed on its disk.
fn settle(primary: &Cluster, standby: &Cluster) {
    standby.catch_up(primary);
    sync_files(standby);
}

#[test]
fn a_standby_without_the_library_follows_and_can_be_promoted() {
    let primary = crawling(Cluster::lazy()).start();
    let standby = Cluster::stock().standby_of(&primary);
    fill_graveyard(&primary, &mut primary.connect());
    standby.catch_up(&primary);
    assert_survivor(&mut standby.connect());
    standby.promote();
    standby.check();
    primary.check();
}

#[test]
fn big_files_are_freed_at_the_set_pace_and_shown_in_the_views() {
    let (primary, standby) = pair();
    assert_eq!(standby.value::<String>("SELECT state FROM lazy_drop.stats"), "standby");
    let path = create(&mut primary.connect(), "t", 12);
    settle(&primary, &standby);
    primary.run("CREATE EXTENSION pg_buffercache; DROP TABLE t");
    standby.catch_up(&primary);
    let grave = "SELECT state, cause, database, bytes_left > 11e6 FROM lazy_drop.graveyard";
    assert_eq!(standby.connect().run(grave), ["shrinking|replay|postgres|t"]);
    assert!(!standby.data_dir().join(&path).exists());
    assert_eq!(standby.graveyard_files().len(), 1);

    standby.drain();
    assert_eq!(standby.graveyard_files().len(), 0);
    standby.promote();
    standby.check();
    primary.check();
}

#[test]
fn promotion_ends_a_pause_and_drops_go_lazy() {
    let (primary, standby) = pair();
    pause(&standby);
    create(&mut primary.connect(), "t", 4);
    settle(&primary, &standby);
    primary.run("DROP TABLE t");
    standby.catch_up(&primary);
    assert_eq!(
        standby.connect().run("SELECT state, graves_waiting FROM lazy_drop.stats"),
        ["paused|1"]
    );

    standby.promote();
    assert_eq!(standby.value::<String>("SELECT state FROM lazy_drop.stats"), "running");
    create_and_drop(&mut standby.connect(), "after", 4);
    wait_for_grave(&standby, "after", "shrinking");
    assert_eq!(standby.stat("fallbacks"), 0);
    standby.check();
}

#[test]
fn the_worker_starts_at_promotion_if_there_was_no_hot_standby() {
    let primary = with_graves(Cluster::lazy());
    let mut standby = Cluster::lazy().set("hot_standby", "off").backup_of(&primary, &[]);
    standby.follow(&primary);
    standby.launch();
    standby.wait_for_log("started streaming WAL");
    harness::run(
        standby
            .installation
            .server_command("pg_ctl")
            .args(["promote", "-D"])
            .arg(standby.data_dir()),
    );
    standby.wait_for_log("ready to accept connections");
    standby.wait_for_worker();
    create_and_drop(&mut standby.connect(), "t", 1);
    assert_eq!(standby.stat("fallbacks"), 0);
    standby.check_with(Tolerate::CRASH);
}

#[test]
fn below_the_reserve_a_standby_frees_at_once() {
    let disk = harness::SmallDisk::new("300m");
    let primary = Cluster::lazy().start();
    let standby = crawling(Cluster::lazy()).under(disk.path()).standby_of(&primary);
    create_and_drop(&mut primary.connect(), "t", 4);
    standby.catch_up(&primary);
    assert_eq!(
        standby.connect().run("SELECT graves_waiting, fallbacks_low_disk FROM lazy_drop.stats"),
        ["0|1"]
    );
    standby.promote();
    standby.check_with(Tolerate::warnings(&["below the reserve"]));
}

#[test]
fn a_replayed_drop_tablespace_cancels_no_query_and_leaves_no_directory() {
    let (primary, standby) = pair();
    let mut session = primary.connect();
    session.run_each(&[
        "SET allow_in_place_tablespaces = on",
        "CREATE TABLESPACE space LOCATION ''",
        "SET default_tablespace = space",
    ]);
    create(&mut session, "t", 4);
    settle(&primary, &standby);
    session.run("DROP TABLE t");
    standby.catch_up(&primary);
    assert_eq!(standby.graveyard_files().len(), 1);
    pause(&standby);

    let mut reader = standby.connect();
    reader.run("BEGIN; SELECT 1");
    session.run("DROP TABLESPACE space");
    standby.catch_up(&primary);
    reader.run("COMMIT");
    assert_eq!(std::fs::read_dir(standby.data_dir().join("pg_tblspc")).unwrap().count(), 0);
    wait_until_empty(&standby);
    standby.promote();
    standby.check();
}

#[test]
fn a_reader_keeps_the_table_until_it_is_done() {
    let (primary, standby) = pair();
    standby.reload("max_standby_streaming_delay", -1);
    create(&mut primary.connect(), "t", 4);
    standby.catch_up(&primary);
    let mut reader = standby.connect();
    reader.run("BEGIN; DECLARE c CURSOR FOR SELECT id FROM t; FETCH c");
    primary.run(&format!("TRUNCATE t; {}", fill_sql("t", 7)));
    standby.wait_for(
        "SELECT wait_event_type = 'Lock' FROM pg_stat_activity WHERE backend_type = 'startup'",
    );
    assert_eq!(reader.run("FETCH ALL c").len(), 511);

    // Another arrives while the files are being renamed.
    let renamed = standby.stop_at("replay_renamed");
    reader.run("COMMIT");
    renamed.reached();
    let latecomer = reader.spawn("SELECT count(*) FROM t");
    wait_until_blocked(&standby, &latecomer, "Lock");
    renamed.release();
    assert_eq!(latecomer.finish().unwrap(), ["7"]);
    standby.promote();
    standby.check();
}

/// ALTER SEQUENCE's lock is not logged, so a standby's readers are never kept from the old storage.
#[test]
fn a_sequence_can_be_read_while_the_drop_of_its_old_storage_is_replayed() {
    let primary = Cluster::lazy().start();
    // Large enough for core to drop the buffers by look-up.
    let standby = crawling(Cluster::lazy()).set("shared_buffers", "256MB").standby_of(&primary);
    primary.run("CREATE SEQUENCE s; CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY)");
    for (sequence, alter) in [
        ("s", "ALTER SEQUENCE s RESTART 1000"),
        ("s", "SAVEPOINT a; ALTER SEQUENCE s RESTART 2000; RELEASE a; ALTER SEQUENCE s CYCLE"),
        ("t_id_seq", "ALTER TABLE t ALTER id RESTART 1000"),
    ] {
        let mut session = primary.connect();
        let path = create(&mut session, "big", 2);
        standby.catch_up(&primary);
        let replayed = standby.stat("replayed_drops");
        session.run(&format!("BEGIN; {alter}; DROP TABLE big; COMMIT"));
        standby.catch_up(&primary);
        // Core has taken every step itself, so its readers have had the time that stock gives them.
        assert_eq!(
            (standby.stat("replayed_drops"), standby.bytes_of(&path)),
            (replayed, 0),
            "{alter}"
        );
        assert_eq!(standby.stat("graves_reaped"), 0, "{alter}");
        let read = format!("SELECT last_value FROM {sequence}");
        assert_eq!(standby.connect().run(&read), session.run(&read));
    }
    // These lock the sequence on the standby too.
    for sql in
        ["TRUNCATE t RESTART IDENTITY", "CREATE TABLE u (id serial PRIMARY KEY); DROP TABLE t"]
    {
        let replayed = standby.stat("replayed_drops");
        primary.run(sql);
        standby.catch_up(&primary);
        assert_eq!(standby.stat("replayed_drops"), replayed + 1, "{sql}");
    }
    standby.promote();
    standby.check();
}

#[test]
fn a_crash_at_each_step_of_a_replayed_drop() {
    let (primary, mut standby) = pair();
    primary.run(&create_sql("survivor", 100));
    for point in ["replay_flushed", "linked", "replay_renamed"] {
        create(&mut primary.connect(), "t", 4);
        primary.run("CHECKPOINT");
        standby.catch_up(&primary);
        standby.run("CHECKPOINT");
        let fault = standby.stop_at(point);
        let before_commit: String = primary
            .value("UPDATE t SET id = -id; DROP TABLE t; SELECT pg_current_wal_insert_lsn()");
        fault.reached();
        // The standby must not open before the drop, whose files it is about to take apart.
        let past_it =
            format!("SELECT min_recovery_end_lsn > '{before_commit}' FROM pg_control_recovery()");
        assert!(standby.connect().holds(&past_it), "{point}");
        standby.restart(Shutdown::Immediate);
        assert!(standby.connect().holds("SELECT to_regclass('t') IS NULL"), "{point}");
    }
    assert_survivor(&mut standby.connect());
    standby.promote();
    standby.check();
}
