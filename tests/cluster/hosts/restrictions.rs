//! Hosts that deny their processes something, or whose clock cannot be trusted.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use harness::{Cluster, Restriction, server_dir};

use super::job;
use crate::support::*;

fn start_under(restriction: Restriction) -> [Cluster; 2] {
    [false, true].map(|lazy| Cluster::builder(lazy).restrict(restriction).start())
}

/// Whether a shell command succeeds when the server runs it.
fn server_can_run(db: &Cluster, command: &str) -> bool {
    db.connect().try_run(&format!("COPY (SELECT WHERE false) TO PROGRAM '{command}'")).is_ok()
}

#[test]
fn under_the_system_call_filter_of_systemd() {
    job::run(&mut start_under(Restriction::SystemCallFilter)).assert_all_was_deferred();
}

/// The whole suite runs under the filter, which would prove nothing if a kill went unnoticed.
#[test]
fn a_filtered_call_kills_and_the_log_check_notices() {
    let library = library("filtered_call");
    let db = Cluster::stock().restrict(Restriction::SystemCallFilter).start();
    db.connect().error(&format!("LOAD '{}'", library.path().display()));
    let death = format!("was terminated by signal {}", harness::Signal::SIGSYS as i32);
    db.wait_for_log(&death);
    assert!(catch_unwind(AssertUnwindSafe(|| db.check_log(&[]))).is_err());
    db.check_log(&[&death]);
}

#[test]
fn without_proc() {
    if !nix::unistd::Uid::effective().is_root() {
        return harness::skip("it needs root");
    }
    let mut servers = start_under(Restriction::NoProc);
    assert!(server_can_run(&servers[1], "test ! -e /proc/self"));
    job::run(&mut servers).assert_all_was_deferred();
}

#[test]
fn without_threads() {
    let mut servers = start_under(Restriction::NoThreads);
    let lazy = &servers[1];
    create_and_drop(&mut lazy.connect(), "freed_by_the_worker_itself", 4);
    wait_until_empty(lazy);
    assert_eq!(fs::read_dir(format!("/proc/{}/task", worker(lazy))).unwrap().count(), 1);
    job::run(&mut servers).assert_all_was_deferred();
}

#[test]
fn with_few_descriptors() {
    // PostgreSQL refuses to start with fewer than about 64.
    let mut servers = start_under(Restriction::Descriptors(72));
    let [stock, lazy] = &servers;
    let mut pair = Pair::connect(stock, lazy);
    let tables = Vec::from_iter((0..100).map(|n| format!("t{n}")));
    for table in &tables {
        pair.run(&format!("CREATE TABLE {table} ()"));
        // Each is to be shrunk, so there are more such files than the worker can have open.
        let file = lazy.data_dir().join(path_of(&mut pair.lazy, table));
        File::options().write(true).open(file).unwrap().set_len(MB).unwrap();
    }
    pair.run(&format!("DROP TABLE {}", tables.join(", ")));
    job::run(&mut servers).assert_all_was_deferred();
}

#[test]
fn without_hard_links() {
    let mut servers = start_under(Restriction::NoHardLinks);
    assert!(server_can_run(&servers[1], "! ln PG_VERSION second_name"));
    assert!(job::run(&mut servers).graves_reaped > 0);
}

#[test]
fn with_a_clock_that_jumps() {
    const YEAR: i64 = 365 * 86_400;
    let (library, folder) = (library("jumping_clock"), server_dir(std::env::temp_dir()));
    let offset_path = folder.path().join("offset");
    let offset = File::create(&offset_path).unwrap();
    let set_clock = |seconds: i64| offset.write_all_at(&seconds.to_ne_bytes(), 0).unwrap();
    set_clock(0);
    let mut servers = [false, true].map(|lazy| {
        let builder = Cluster::builder(lazy).env("LD_PRELOAD", library.path());
        builder.env("CLOCK_OFFSET_FILE", &offset_path).start()
    });

    // A grave that seems to come from the future is freed all the same.
    let lazy = &servers[1];
    pause(lazy);
    create_and_drop(&mut lazy.connect(), "early", 2);
    set_clock(-YEAR);
    assert!(
        lazy.connect().holds("SELECT dropped_at > now() + '300 days' FROM lazy_drop.graveyard")
    );
    lazy.run("SELECT lazy_drop.resume()");
    wait_until_empty(lazy);

    let mut offsets = [3600, -3600, YEAR, 0, -YEAR].into_iter().cycle();
    job::run_with(&mut servers, &[], || set_clock(offsets.next().unwrap()))
        .assert_all_was_deferred();
}
