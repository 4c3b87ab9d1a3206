//! From a running server with an earlier release of lazy_drop to this one.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use harness::{Cluster, Installation, Shutdown, Tolerate, run, server_dir};

use crate::support::*;

pub struct Release {
    version: &'static str,
    commit: &'static str,
}

pub const SECOND_RELEASE: Release = Release { version: "0.2.0", commit: "1b99a80" };

/// What a DBA has built on the extension's objects.
const USER_OBJECTS: &str = "
    CREATE ROLE ops LOGIN; CREATE ROLE auditor LOGIN; CREATE ROLE exporter LOGIN IN ROLE pg_monitor;
    GRANT EXECUTE ON FUNCTION lazy_drop.drain, lazy_drop.graves, lazy_drop.status TO ops;
    GRANT SELECT ON lazy_drop.graveyard, lazy_drop.stats TO ops;
    GRANT SELECT (state) ON lazy_drop.stats TO auditor;
    GRANT EXECUTE ON FUNCTION lazy_drop.status TO auditor;
    CREATE VIEW my_graves AS SELECT * FROM lazy_drop.graveyard;
    CREATE VIEW my_stats AS SELECT * FROM lazy_drop.stats;
    CREATE VIEW my_raw_graves AS SELECT * FROM lazy_drop.graves();
    CREATE VIEW my_raw_stats AS SELECT * FROM lazy_drop.status();
    CREATE FUNCTION my_backlog() RETURNS numeric RETURN (SELECT sum(bytes_left) FROM lazy_drop.graves());
    GRANT SELECT ON my_graves, my_stats, my_raw_graves, my_raw_stats TO ops";

/// Each column, function and view of the extension, and who may use it.
const DEFINITIONS: &str = "
    SELECT format('%s.%s %s %s', attrelid::regclass, attname, attnum, atttypid::regtype)
    FROM pg_attribute JOIN pg_class c ON c.oid = attrelid WHERE relnamespace = 'lazy_drop'::regnamespace
    UNION ALL
    SELECT format('%s %s %s', oid::regclass, pg_get_viewdef(oid), has_table_privilege('pg_monitor', oid, 'SELECT'))
    FROM pg_class WHERE relnamespace = 'lazy_drop'::regnamespace
    UNION ALL
    SELECT format('%s %s %s', pg_get_functiondef(oid), has_function_privilege('pg_monitor', oid, 'EXECUTE'),
                  has_function_privilege('public', oid, 'EXECUTE'))
    FROM pg_proc WHERE pronamespace = 'lazy_drop'::regnamespace
    ORDER BY 1";

/// An installation of `release` under `root`.
pub fn install(release: &Release, root: &Path) -> Installation {
    let mut stage = Command::new(repository().join("scripts/stage-release"));
    let bindir = run(stage.arg(release.commit).arg(root).stderr(Stdio::inherit()));
    Installation { bindir: bindir.trim().into() }
}

/// Puts this version's files in the place of the old ones, as a package manager does.
fn install_over(old: &Installation) {
    for (option, folder) in [("--pkglibdir", ""), ("--sharedir", "extension")] {
        let [from, to] = [&Installation::current(), old]
            .map(|one| Path::new(&one.pg_config(option)).join(folder));
        for file in fs::read_dir(from).unwrap().map(Result::unwrap) {
            if file.file_name().to_string_lossy().starts_with("lazy_drop") {
                run(Command::new("install").arg(file.path()).arg(&to));
            }
        }
    }
}

/// With the graves of [`fill_graveyard`], all that the user made gives the right values.
#[track_caller]
fn assert_user_objects_work(db: &Cluster) {
    let mut ops = db.try_connect("postgres", "ops").unwrap();
    for view in ["lazy_drop.graveyard", "my_graves", "my_raw_graves"] {
        let graves = format!("SELECT relation = state, schema, cause, bytes_left > 0 FROM {view}");
        assert_eq!(ops.run(&graves), ["t|public|DROP TABLE|t"; 3], "{view}");
    }
    for view in ["lazy_drop.stats", "my_stats", "my_raw_stats"] {
        let stats = format!("SELECT state, graves_waiting, fallbacks, errors FROM {view}");
        assert_eq!(ops.run(&stats), ["running|3|0|0"], "{view}");
    }
    assert!(ops.holds("SELECT my_backlog() > 0"));
    assert!(ops.holds("SELECT has_function_privilege('lazy_drop.drain(interval)', 'EXECUTE')"));
    assert_eq!(ops.error("SELECT lazy_drop.pause()").code, "42501");

    let mut auditor = db.try_connect("postgres", "auditor").unwrap();
    assert_eq!(auditor.run("SELECT state FROM lazy_drop.stats"), ["running"]);
    assert_eq!(auditor.error("SELECT errors FROM lazy_drop.stats").code, "42501");
}

fn assert_exporter_reads_every_view(db: &Cluster) {
    let mut exporter = db.try_connect("postgres", "exporter").unwrap();
    for view in exporter.run("SELECT viewname FROM pg_views WHERE schemaname = 'lazy_drop'") {
        exporter.run(&format!("SELECT * FROM lazy_drop.{view}"));
    }
}

#[test]
fn from_the_first_release_with_graves_waiting_and_objects_of_the_user() {
    update_from(&Release { version: "0.1.0", commit: "19cb70c" });
}

#[test]
fn from_the_second_release_with_graves_waiting_and_objects_of_the_user() {
    update_from(&SECOND_RELEASE);
}

fn update_from(release: &Release) {
    let version = "SELECT extversion FROM pg_extension WHERE extname = 'lazy_drop'";
    for shutdown in [Shutdown::Fast, Shutdown::Immediate] {
        let root = server_dir(std::env::temp_dir());
        let installation = install(release, &root.path().join("root"));
        // The system call filter kills 0.2.0 at its first drop.
        let mut db = with_graves(Cluster::lazy().unrestricted().installation(installation.clone()));
        db.run(USER_OBJECTS);
        assert_user_objects_work(&db);

        // The old library goes on serving, and an update that comes too early changes nothing.
        install_over(&installation);
        db.connect().error("ALTER EXTENSION lazy_drop UPDATE");
        assert_eq!(db.value::<String>(version), release.version);
        assert_user_objects_work(&db);

        db.restart(shutdown);
        assert_survivor(&mut db.connect());
        assert!(db.graveyard_files().is_empty() && db.orphans().is_empty());
        fill_graveyard(&db, &mut db.connect());
        assert_user_objects_work(&db);
        assert_exporter_reads_every_view(&db);

        let mut open_before = db.connect();
        let read = "SELECT count(*) FROM my_raw_graves, lazy_drop.stats";
        open_before.run(&format!("PREPARE reading AS {read}; EXECUTE reading"));
        db.run("ALTER EXTENSION lazy_drop UPDATE");
        assert_ne!(db.value::<String>(version), release.version);
        assert_eq!(open_before.run("EXECUTE reading"), ["3"]);
        assert_user_objects_work(&db);
        assert_exporter_reads_every_view(&db);

        // A dump makes the extension anew, and then the user's objects and grants.
        let dump = db.home().join("dump");
        run(db.client("pg_dump").args(["--format=custom", "--schema-only", "--file"]).arg(&dump));
        db.run("CREATE DATABASE fresh");
        run(db.client("pg_restore").args(["--exit-on-error", "--dbname=fresh"]).arg(&dump));
        assert_eq!(db.connect().run(DEFINITIONS), db.connect_to("fresh").run(DEFINITIONS));
        db.check_with(Tolerate::CRASH);
    }
}
