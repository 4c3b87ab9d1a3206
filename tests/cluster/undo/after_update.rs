//! Tables that the real lazy_drop 0.2.0 kept, in format 1.

use harness::{Installation, Shutdown, server_dir};

use super::*;
use crate::update::{SECOND_RELEASE, install};

#[test]
fn tables_that_0_2_0_kept_are_restored_after_an_upgrade() {
    let root = server_dir(std::env::temp_dir());
    // The system call filter kills 0.2.0 at its first drop.
    let mut db = cluster()
        .unrestricted()
        .installation(install(&SECOND_RELEASE, &root.path().join("root")))
        .start();
    let mut session = db.connect();
    let (rich, rich_rows) = keep_rich(&mut session, "rich");
    session.run(
        "CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE TYPE gone AS ENUM ('x'); CREATE EXTENSION citext;
         CREATE DOMAIN positive AS int NOT NULL CHECK (VALUE > 0); CREATE TYPE altered AS (a int);
         CREATE TYPE pair AS (a mood, dropped int, b positive[]); ALTER TYPE pair DROP ATTRIBUTE dropped;
         CREATE TABLE typed AS SELECT ('ok', '{1}')::pair, 'x'::gone, 'A'::citext, 2::positive,
                                      '{[1,2)}'::int4multirange, 'n'::name, point(1, 2);
         ALTER TABLE typed ADD older mood DEFAULT 'sad'; CREATE TABLE refused AS SELECT ROW(1)::altered",
    );
    let typed_rows = digest(&mut session, "typed");
    session.run("DROP TABLE typed, refused; DROP TYPE gone");
    wait_until_published(&db);

    db.stop(Shutdown::Fast);
    db.installation = Installation::current();
    db.start();
    let mut session = db.connect();
    let [typed, refused] = ["typed", "refused"].map(|table| id_of(&mut session, table));
    let description = std::fs::read(kept_folder(&db).join(format!("5.{typed}.table"))).unwrap();
    assert!(description.starts_with(b"lazy_drop kept table, format 1\n"));
    assert_restores(&mut session, rich, &rich_rows);
    session.run("ALTER EXTENSION lazy_drop UPDATE; ALTER TYPE mood ADD VALUE 'new'");
    assert_restores(&mut session, typed, &typed_rows);

    session.run("ALTER TYPE altered ALTER ATTRIBUTE a TYPE text; ALTER TYPE altered ALTER ATTRIBUTE a TYPE int");
    match session.try_run(&format!("{}; TABLE restored", restore_sql(refused))) {
        Ok(rows) => assert_eq!(rows, ["1", "(1)"]),
        Err(error) => assert!(error.message.ends_with("before its type was changed"), "{error:?}"),
    }
    // That release took any schema for one that a superuser's members may use.
    session.run(
        "CREATE ROLE member LOGIN IN ROLE postgres;
         GRANT EXECUTE ON FUNCTION lazy_drop.restore(bigint, text, text[]) TO member",
    );
    let mut member = db.try_connect("postgres", "member").unwrap();
    assert!(member.error(&restore_sql(rich)).message.ends_with("only a superuser may"));
    db.check();
}
