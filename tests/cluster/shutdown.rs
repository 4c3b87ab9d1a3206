//! Shutdowns, crashes and a terminated worker, with graves in every state.

use harness::{Cluster, Shutdown, Signal, Tolerate, signal, wait_until};

use crate::support::*;

/// Under these tests' settings a paced round takes hours, so a shutdown that ends has not kept
/// them.
fn survives(mode: Shutdown) -> Cluster {
    let mut db = with_graves(Cluster::lazy().set("fsync", "on").initdb_arg("--data-checksums"));
    pause(&db);
    db.restart(mode);
    assert_eq!(db.value::<String>("SELECT state FROM lazy_drop.stats"), "running");
    assert_eq!(db.graveyard_files().len(), 0);
    assert_survivor(&mut db.connect());
    db.check();
    db
}

#[test]
fn smart() {
    assert!(!survives(Shutdown::Smart).log().contains("automatic recovery"));
}

#[test]
fn fast() {
    assert!(!survives(Shutdown::Fast).log().contains("automatic recovery"));
}

#[test]
fn immediate() {
    assert!(survives(Shutdown::Immediate).log().contains("automatic recovery"));
}

#[test]
fn a_shutdown_leaves_big_files_to_the_next_start_even_without_the_library() {
    for mode in [Shutdown::Fast, Shutdown::Immediate] {
        let mut db = with_graves(Cluster::lazy());
        db.stop(mode);
        assert!(!db.graveyard_files().is_empty());
        db.preload(false);
        db.start();
        assert_survivor(&mut db.connect());
        db.check();
    }
}

#[test]
fn a_terminated_worker_frees_everything_and_comes_back() {
    let db = with_graves(Cluster::lazy());
    pause(&db);
    let old = worker(&db);
    db.run(&format!("SELECT pg_cancel_backend({old})"));
    db.run(&format!("SELECT pg_terminate_backend({old}, 100000)"));
    assert_eq!((db.stat("graves_waiting"), db.graveyard_files().len()), (0, 0));

    db.wait_for(&format!("SELECT worker_pid <> {old} AND state = 'paused' FROM lazy_drop.stats"));
    create_and_drop(&mut db.connect(), "t", 1);
    wait_for_grave(&db, "t", "waiting");
    assert_eq!(db.stat("errors"), 0);
    db.check();
}

#[test]
fn files_that_a_crash_left_are_adopted() {
    let db = with_graves(Cluster::lazy().set("remove_temp_files_after_crash", "off"));
    db.crash(worker(&db));
    let adopted = "SELECT state, relation, database, bytes_left > 7e6 FROM lazy_drop.graveyard";
    assert_eq!(db.connect().run(adopted), ["shrinking||postgres|t"]);
    db.check();
}

#[test]
fn the_postmaster_is_killed() {
    kill_postmaster(false);
}

#[test]
fn the_postmaster_is_killed_while_a_checkpoint_waits() {
    kill_postmaster(true);
}

fn kill_postmaster(checkpoint: bool) {
    let mut db = with_graves(Cluster::lazy());
    let children = db.connect().run("SELECT pid FROM pg_stat_activity");
    let frozen = Frozen::new(&db, "lazy_drop worker");
    let _checkpoint = checkpoint.then(|| begin_checkpoint(&db));
    signal(db.postmaster_pid(), Signal::SIGKILL);
    db.wait_until_stopped();
    drop(frozen);
    let runs = |pid: &String| {
        std::fs::read_to_string(format!("/proc/{pid}/stat"))
            .is_ok_and(|stat| !stat.contains(") Z "))
    };
    wait_until("all children have exited", || !children.iter().any(runs));
    db.start();
    assert_survivor(&mut db.connect());
    db.check_with(Tolerate::CRASH);
}
