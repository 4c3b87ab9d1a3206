//! The job that runs on every host.

use harness::{Cluster, Shutdown, Tolerate};

use crate::support::*;

/// Big enough for its file to be renamed and shrunk.
const BIG: u64 = 400;

/// What the lazy_drop server counted before its crash.
pub struct Counts {
    pub graves_reaped: i64,
    pub fallbacks: i64,
}

impl Counts {
    #[track_caller]
    pub fn assert_all_was_deferred(&self) {
        assert_eq!(self.fallbacks, 0);
        assert!(self.graves_reaped > 0);
    }
}

/// Runs the job on two running servers, which must answer alike, and then crashes both.
pub fn run(servers: &mut [Cluster; 2]) -> Counts {
    run_with(servers, &[], || {})
}

/// As [`run`], but the log may hold `warnings`, and `between_steps` is called after each statement.
pub fn run_with(
    servers: &mut [Cluster; 2],
    warnings: &[&str],
    mut between_steps: impl FnMut(),
) -> Counts {
    let [stock, lazy] = &*servers;
    let mut pair = Pair::connect(stock, lazy);
    pair.run(&create_sql("survivor", 100));
    for (table, blocks) in [("small", 2), ("big", BIG)] {
        let (create, fill) = (create_sql(table, blocks), fill_sql(table, blocks));
        pair.run(&format!("{create}; CREATE INDEX ON {table} (id)"));
        // Only blocks that are on the disk are freed step by step.
        pair.run("CHECKPOINT");
        sync_files(lazy);
        for step in [
            format!("TRUNCATE {table}; {fill}"),
            format!("BEGIN; TRUNCATE {table}; {fill}; TRUNCATE {table}; {fill}; ROLLBACK"),
            format!("BEGIN; DROP TABLE {table}; {create}; ROLLBACK"),
            format!("BEGIN; {fill}; ROLLBACK"),
            format!("VACUUM {table}"),
            format!("DROP TABLE {table}; {create}"),
        ] {
            pair.run(&step);
            between_steps();
            let rows =
                pair.run(&format!("SELECT count(*), pg_relation_size('{table}') FROM {table}"));
            assert!(rows[0].starts_with(&format!("{blocks}|")), "{rows:?} after {step}");
        }
    }
    pair.run("DROP TABLE small");
    pair.run("CREATE DATABASE doomed");
    for db in [stock, lazy] {
        db.connect_to("doomed").run(&create_sql("big", BIG));
    }
    pair.run("DROP DATABASE doomed");
    // Stock too would warn if it replayed that drop.
    pair.run("CHECKPOINT");
    between_steps();
    // The worker gets there at its own pace, with nothing to hurry it.
    wait_until_empty(lazy);
    assert_eq!(lazy.stat("errors"), 0);
    let counts =
        Counts { graves_reaped: lazy.stat("graves_reaped"), fallbacks: lazy.stat("fallbacks") };

    pause(lazy);
    pair.run("DROP TABLE big");
    for db in servers.iter_mut() {
        crash_twice(db);
    }
    servers[1].check_with(Tolerate { warnings, ..Tolerate::CRASH });
    counts
}

/// Recovers once under the old postmaster, and once in a new start. Each has a big drop to replay.
fn crash_twice(db: &mut Cluster) {
    let mut victim = db.connect();
    db.crash(victim.pid());
    db.connect().run_each(&[&create_sql("big", BIG), "DROP TABLE big"]);
    db.restart(Shutdown::Immediate);
    assert_survivor(&mut db.connect());
    assert!(db.connect().holds("SELECT to_regclass('big') IS NULL"));
}
