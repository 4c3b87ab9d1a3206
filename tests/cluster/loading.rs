//! Loading the library, creating the extension, and getting rid of both.

use harness::{Cluster, Shutdown};

use crate::support::*;

#[test]
fn without_preloading_the_hint_gives_the_line_to_add() {
    let db = Cluster::stock().start();
    let mut session = db.connect();
    for sql in ["CREATE EXTENSION lazy_drop", "LOAD 'lazy_drop'", "CREATE EXTENSION lazy_drop"] {
        let error = session.error(sql);
        assert_eq!(error.code, "55000");
        assert!(error.hint.unwrap().contains("shared_preload_libraries = 'lazy_drop'"));
    }
    db.check();
}

#[test]
fn every_database_is_served_without_the_extension() {
    let db = Cluster::lazy().start();
    db.run("CREATE DATABASE app");
    pause(&db);
    create_and_drop(&mut db.connect_to("app"), "t", 1);
    let grave =
        "SELECT database, schema, tablespace, cause FROM lazy_drop.graveyard WHERE relation = 't'";
    assert_eq!(db.connect().run(grave), ["app|public|pg_default|DROP TABLE"]);
    db.check();
}

#[test]
fn shared_memory_stays_under_32_mb() {
    let db = Cluster::lazy().start();
    assert!(
        db.value::<u64>(
            "SELECT sum(allocated_size) FROM pg_shmem_allocations WHERE name LIKE 'lazy_drop%'"
        ) < 32_000_000
    );
    db.check();
}

#[test]
fn sizes_are_taken_with_or_without_units() {
    let db = Cluster::lazy().start();
    for (typed, shown) in [("100", "100MB"), ("2GB", "2GB"), ("512kB", "512kB"), ("0", "0")] {
        db.reload("lazy_drop.shrink_rate", typed);
        assert_eq!(db.value::<String>("SHOW lazy_drop.shrink_rate"), shown);
    }
    let error = db.connect().error("ALTER SYSTEM SET lazy_drop.batch_size = 0");
    assert!(
        error
            .message
            .starts_with("0 is outside the valid range for parameter \"lazy_drop.batch_size\"")
    );
    db.check();
}

#[test]
fn a_fraction_of_its_unit_turns_no_limit_off() {
    let db = Cluster::lazy().start();
    for (name, typed) in [
        ("batch_pause", "100us"),
        ("batch_pause", "0.4"),
        ("max_delay", "400ms"),
        ("max_delay", "0.4"),
        ("shrink_rate", "100kB"),
        ("min_free_space", "400kB"),
    ] {
        db.reload(&format!("lazy_drop.{name}"), 0);
        db.reload(&format!("lazy_drop.{name}"), typed);
        let is_on =
            format!("SELECT setting::float8 > 0 FROM pg_settings WHERE name = 'lazy_drop.{name}'");
        assert!(db.connect().holds(&is_on), "{name} = {typed}");
    }
    db.check();
}

#[test]
fn the_install_script_trusts_no_schema_and_no_search_path() {
    let db = Cluster::lazy().start();
    db.run(
        "DROP EXTENSION lazy_drop; CREATE ROLE mallory LOGIN;
         GRANT CREATE ON DATABASE postgres TO mallory; GRANT CREATE ON SCHEMA public TO mallory",
    );
    let mut mallory = db.try_connect("postgres", "mallory").unwrap();
    assert_eq!(mallory.error("CREATE EXTENSION lazy_drop").code, "42501");
    mallory.run(
        "CREATE SCHEMA lazy_drop;
         CREATE TABLE public.pg_database (oid oid, datname name);
         CREATE DOMAIN public.text AS pg_catalog.text;
         CREATE DOMAIN public.regclass AS pg_catalog.regclass;
         CREATE FUNCTION public.trap(oid, oid) RETURNS boolean RETURN true;
         CREATE OPERATOR public.= (LEFTARG = oid, RIGHTARG = oid, FUNCTION = public.trap)",
    );
    let mut admin = db.connect();
    admin.run("SET search_path = public, pg_catalog");
    assert_eq!(admin.error("CREATE EXTENSION lazy_drop").code, "42P06");
    mallory.run("DROP SCHEMA lazy_drop");
    admin.run("CREATE EXTENSION lazy_drop; RESET search_path");
    // This would fail, or take a part of the extension along, if any depended on those objects.
    admin.run("DROP OWNED BY mallory RESTRICT");
    assert_eq!(admin.run("SELECT count(*) >= 0 FROM lazy_drop.graveyard"), ["t"]);
    db.check();
}

#[test]
fn nothing_is_left_after_removal() {
    let mut db = Cluster::lazy().create();
    db.start();
    let objects = "SELECT (SELECT count(*) FROM pg_depend), (SELECT count(*) FROM pg_namespace), (SELECT count(*) FROM pg_proc)";
    let before = db.connect().run(objects);
    db.run("CREATE EXTENSION lazy_drop");
    create_and_drop(&mut db.connect(), "t", 4);
    db.preload(false);
    db.restart(Shutdown::Fast);
    assert_eq!(db.connect().error("SELECT * FROM lazy_drop.stats").code, "55000");
    db.run("DROP EXTENSION lazy_drop");
    assert_eq!(db.connect().run(objects), before);
    db.check();
}
