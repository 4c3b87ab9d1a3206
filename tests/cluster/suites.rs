//! The pg_regress and isolation suites: ours, and PostgreSQL's own.

use std::path::Path;
use std::process::Command;

use harness::{Builder, Cluster, Tolerate, run};

use crate::support::repository;

/// Runs a make target that calls pg_regress, and shows the differences if it fails.
fn make(db: &Cluster, directory: &Path, args: &[&str]) {
    let output = db.home().join("results");
    std::fs::create_dir_all(&output).unwrap();
    // The server, which may be another user, has to write files that psql has made.
    let result =
        (db.point(&mut Command::new("sh")).args(["-c", r#"umask 0 && exec make "$@""#, "sh"]))
            .current_dir(directory)
            .args(args)
            .arg(format!("EXTRA_REGRESS_OPTS=--outputdir={}", output.display()))
            .output()
            .unwrap();
    let differences = std::fs::read_to_string(output.join("regression.diffs")).unwrap_or_default();
    let [stdout, stderr] =
        [&result.stdout, &result.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(result.status.success(), "{stdout}{stderr}{differences}");
    let summaries = stdout.lines().filter(|line| line.contains("tests passed"));
    summaries.for_each(|line| println!("{}", line.trim()));
}

fn installcheck(db: &Cluster) {
    let pg_config = std::env::var("LAZY_DROP_PG_CONFIG").unwrap();
    make(db, repository(), &["installcheck", &format!("PG_CONFIG={pg_config}")]);
}

#[test]
fn regress_and_isolation_pass_and_a_standby_has_the_same_data() {
    let primary = Cluster::lazy().start();
    let standby = Cluster::lazy().standby_of(&primary);
    installcheck(&primary);

    standby.catch_up(&primary);
    let dump = |db: &Cluster| {
        let dump =
            run(db.client("pg_dump").args(["--no-unlogged-table-data", "contrib_regression"]));
        // pg_dump brackets its output with a random key, and WAL logs sequences ahead of their use.
        dump.lines()
            .filter(|line| !line.contains("restrict ") && !line.contains("setval"))
            .collect::<Vec<_>>()
            .join("\n")
    };
    assert!(dump(&primary).contains("COPY public.queue"));
    assert_eq!(dump(&standby), dump(&primary));
    primary.check_with(Tolerate::warnings(&["skipping vacuum of"]));
    standby.promote();
    standby.check();
}

/// Runs core's suites, each given as its folder and its make target.
fn run_core_suites(builder: Builder, suites: &[(&str, &str)]) -> Cluster {
    let source = std::env::var("LAZY_DROP_SOURCE").unwrap();
    // In this pool truncations need no scan. The suites expect PostgreSQL's defaults otherwise.
    let db = (builder.set("shared_buffers", "1GB").set("max_prepared_transactions", 10))
        .set("autovacuum", "on")
        .set("max_wal_size", "1GB")
        .start();
    // The server writes files beside the results.
    db.make_dir("results");
    db.make_dir("results/results");
    for (folder, target) in suites {
        make(&db, &Path::new(&source).join("src/test").join(folder), &[target]);
        // The suites provoke warnings, and leave behind an invalid database and broken indexes.
        db.connect().run_each(&[
            "DROP DATABASE IF EXISTS regression",
            "DROP DATABASE IF EXISTS isolation_regression",
        ]);
    }
    db.check_with(Tolerate::warnings(&["client backend WARNING", "parallel worker WARNING"]));
    db
}

const REGRESS: (&str, &str) = ("regress", "installcheck-parallel");

#[test]
#[ignore = "needs a build of PostgreSQL's source: make test-core"]
fn core_suites_pass() {
    let db = run_core_suites(Cluster::lazy(), &[REGRESS, ("isolation", "installcheck")]);
    let used = "graves_reaped > 1000 AND repeated_truncates > 0 AND temp_tables_truncated > 0 AND errors = 0";
    assert!(db.connect().holds(&format!("SELECT {used} FROM lazy_drop.stats")));
}

/// The isolation suite is left out, since it expects each DROP in its lock's queue.
#[test]
#[ignore = "needs a build of PostgreSQL's source: make test-core"]
fn core_suites_pass_with_max_lock_stall_and_defer_prepared() {
    let builder = Cluster::lazy()
        .set("lazy_drop.max_lock_stall", "50ms")
        .set("lazy_drop.defer_prepared", "on");
    assert_eq!(run_core_suites(builder, &[REGRESS]).stat("errors"), 0);
}
