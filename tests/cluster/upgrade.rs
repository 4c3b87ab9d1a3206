//! pg_dump and pg_upgrade.

use harness::{Cluster, Installation, Shutdown, run};

use crate::support::*;

const GRANT: &str = "GRANT EXECUTE ON FUNCTION lazy_drop.drain TO pg_checkpoint";
const GRANTED: &str = "SELECT has_function_privilege('pg_checkpoint', 'lazy_drop.drain(interval)', 'EXECUTE')
                          AND NOT has_function_privilege('pg_checkpoint', 'lazy_drop.pause()', 'EXECUTE')";

#[test]
fn a_dump_restores_with_its_grants() {
    let source = with_graves(Cluster::lazy());
    source.run(GRANT);
    let dump = source.home().join("dump");
    run(source.client("pg_dump").args(["--format=custom", "--file"]).arg(&dump));

    let mut target = Cluster::lazy().create();
    target.start();
    run(target.client("pg_restore").args(["--exit-on-error", "--dbname=postgres"]).arg(&dump));
    assert_survivor(&mut target.connect());
    assert!(target.connect().holds(GRANTED));
    source.check();
    target.check();
}

#[test]
fn pg_upgrade_from_15_right_after_big_drops() {
    let fifteen = Installation::from_env("LAZY_DROP_OLD_BINDIR");
    for mode in [None, Some("--link")] {
        let builder = Cluster::lazy().initdb_arg("--data-checksums");
        let mut old = with_graves(builder.clone().installation(fifteen.clone()));
        old.run(GRANT);
        create_and_drop(&mut old.connect(), "big", 64);
        // 15.20 gives each column an option that 18.6 cannot restore, with or without lazy_drop.
        old.run("UPDATE pg_attribute SET attoptions = NULL WHERE attoptions IS NOT NULL");
        old.stop(Shutdown::Fast);
        assert!(!old.graveyard_files().is_empty());

        let mut new = builder.create();
        let mut upgrade = new.installation.server_command("pg_upgrade");
        upgrade.current_dir(new.home()).args(["--no-sync", "--username=postgres"]).args(mode);
        run(upgrade
            .arg("-b")
            .arg(&fifteen.bindir)
            .arg("-d")
            .arg(old.data_dir())
            .arg("-D")
            .arg(new.data_dir()));
        new.start();
        assert_survivor(&mut new.connect());
        assert!(new.connect().holds(GRANTED));

        // After --link the two clusters share this file, and lazy_drop must not empty it.
        let twin = old.data_dir().join(path_of(&mut new.connect(), "survivor"));
        new.run("DROP TABLE survivor");
        new.check();
        assert_eq!((new.stat("graves_reaped"), twin.metadata().unwrap().len()), (1, 100 * 8192));
    }
}
