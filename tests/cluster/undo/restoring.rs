//! Restore is exact, or it refuses and says why.

use harness::{Cluster, Shutdown, Tolerate};

use super::*;

#[test]
fn it_hurries_a_paused_worker_and_leaves_the_kept_table_as_it_was() {
    let db = cluster().start();
    pause(&db);
    let mut session = db.connect();
    let (id, rows) = keep_rich(&mut session, "t");
    session.run(r#"CREATE SCHEMA "Odd one""#);
    for name in [r#""Odd one"."A.b""#, "Plain"] {
        assert_eq!(session.run(&format!("SELECT lazy_drop.restore({id}, '{name}')")), ["300"]);
        assert_eq!(digest(&mut session, name), rows);
    }
    for (arguments, code) in [
        ("$, 'plain'", "42P07"),
        ("$, 'x; DROP TABLE plain'", "42602"),
        ("$, 'nowhere.x'", "3F000"),
        ("$, NULL", "22023"),
        ("$, 'x', '{nothing}'", "42703"),
        ("ARRAY[$, $]::bigint[], 'x'", "22023"),
        ("NULL::bigint, 'x'", "42704"),
        ("-1, 'x'", "42704"),
    ] {
        let sql = format!("SELECT lazy_drop.restore({})", arguments.replace('$', &id.to_string()));
        assert_eq!(session.error(&sql).code, code, "{sql}");
    }
    assert_eq!(session.error(&format!("BEGIN READ ONLY; {}", restore_sql(id))).code, "25006");
    db.check();
}

#[test]
fn it_shows_its_progress_and_can_be_cancelled() {
    let db = cluster().start();
    let (id, rows) = keep_rich(&mut db.connect(), "t");
    let copied = db.stop_at("undo_copied");
    let restore = db.connect().spawn(&format!("{}; SELECT pg_sleep(1000)", restore_sql(id)));
    copied.reached();
    let progress =
        "SELECT tuples_processed, bytes_processed = bytes_total FROM pg_stat_progress_copy";
    assert_eq!(db.connect().run(progress), ["300|t"]);
    db.run(&format!("SELECT pg_cancel_backend({})", restore.pid));
    copied.release();
    let (answer, mut session) = restore.finish_with_session();
    assert_eq!(answer.unwrap_err().code, "57014");
    assert_restores(&mut session, id, &rows);
    db.check();
}

#[test]
fn partitions_come_back_as_one_table_whatever_their_layouts() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run_each(&[
        "CREATE TABLE root (id int, body text) PARTITION BY LIST (id); CREATE TABLE a PARTITION OF root DEFAULT;
         CREATE TABLE b (gone bigint, body text, id int); ALTER TABLE b DROP gone;
         ALTER TABLE root ATTACH PARTITION b FOR VALUES IN (2);
         INSERT INTO root VALUES (1, 'one'), (2, 'two'); CREATE TABLE other (id bigint, body text)",
        "DROP TABLE root, other",
        "SELECT lazy_drop.restore(array_agg(id), 'whole') FROM lazy_drop.kept WHERE partition_root = 'public.root'",
    ]);
    assert_eq!(session.run("SELECT id, body FROM whole ORDER BY id"), ["1|one", "2|two"]);
    let error =
        session.error("SELECT lazy_drop.restore(array_agg(id), 'mixed') FROM lazy_drop.kept");
    assert!(error.message.contains("its columns are not those of"));
    db.check();
}

#[test]
fn a_type_that_has_changed_is_refused_unless_its_column_is_omitted() {
    let db = cluster().start();
    let mut session = db.connect();
    // A value, what becomes of its type after the drop, and what comes back, if anything.
    for (value, change, expected) in [
        ("(1, 'x')::s.pair", "", Some("(1,x)|s.pair")),
        ("(1, 'x')::s.pair", "ALTER TYPE s.pair ALTER ATTRIBUTE a TYPE text", None),
        (
            "ARRAY[(1, 'x')::s.pair]",
            "ALTER TYPE s.pair DROP ATTRIBUTE a, ADD ATTRIBUTE c text",
            None,
        ),
        ("ROW((1, 'x'))::s.nested", "DROP TYPE s.pair CASCADE", None),
        ("'ok'::s.mood", "ALTER TYPE s.mood ADD VALUE 'new'", Some("ok|s.mood")),
        ("'ok'::s.mood", "DROP TYPE s.mood", Some("ok|text")),
        ("'{ok}'::s.mood[]", "DROP TYPE s.mood", None),
        ("1.5::s.price", "DROP DOMAIN s.price", Some("1.50|numeric")),
        ("'{1}'::s.price[]", "ALTER DOMAIN s.price ADD CHECK (VALUE > 5)", None),
        ("'[a,b)'::s.span", "DROP TYPE s.span", None),
        ("'x' COLLATE s.own", "DROP COLLATION s.own", Some("x|text")),
    ] {
        session.run_each(&[
            "DROP SCHEMA IF EXISTS s CASCADE; CREATE SCHEMA s;
             CREATE TYPE s.pair AS (a int, b text); CREATE TYPE s.nested AS (inner_pair s.pair);
             CREATE TYPE s.mood AS ENUM ('ok'); CREATE DOMAIN s.price AS numeric(5, 2);
             CREATE TYPE s.span AS RANGE (subtype = text); CREATE COLLATION s.own FROM \"C\"",
            &format!("CREATE TABLE t AS SELECT 1 AS id, {value} AS \"V\""),
            "DROP TABLE t",
            change,
        ]);
        let id = id_of(&mut session, "t");
        let answer = session
            .try_run(&format!("{}; SELECT \"V\", pg_typeof(\"V\") FROM restored", restore_sql(id)));
        match expected {
            Some(row) => assert_eq!(answer.unwrap(), ["1", row]),
            None => {
                assert!(answer.unwrap_err().message.contains("column \"V\" of type"), "{change}");
                let omitted =
                    format!("SELECT lazy_drop.restore({id}, 'restored', '{{V}}'); TABLE restored");
                assert_eq!(session.run(&omitted), ["1", "1"]);
            }
        }
        session.run("DROP TABLE restored");
    }
    db.check();
}

#[test]
fn a_cascade_that_takes_a_column_before_its_table_loses_none() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run_each(&[
        "CREATE SCHEMA s; CREATE TABLE s.t (id int); CREATE TYPE s.mood AS ENUM ('ok');
         INSERT INTO s.t VALUES (1); ALTER TABLE s.t ADD mood s.mood DEFAULT 'ok'; INSERT INTO s.t VALUES (2)",
        "DROP SCHEMA s CASCADE",
    ]);
    let id = id_of(&mut session, "t");
    assert_eq!(session.run(&format!("{}; TABLE restored", restore_sql(id))), ["2", "1|ok", "2|ok"]);
    db.check();
}

#[test]
fn it_shows_no_one_rows_that_they_could_not_have_read() {
    let db = cluster().start();
    let mut admin = db.connect();
    admin.run_each(&[
        "CREATE ROLE owner LOGIN; CREATE ROLE member LOGIN IN ROLE owner; CREATE ROLE stranger LOGIN;
         GRANT CREATE ON SCHEMA public TO PUBLIC;
         ALTER DEFAULT PRIVILEGES FOR ROLE member GRANT SELECT ON TABLES TO stranger;
         SET ROLE owner; CREATE TABLE plain AS SELECT 1; CREATE TABLE forced AS SELECT 1;
         GRANT SELECT ON plain TO stranger;
         ALTER TABLE forced ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; RESET ROLE",
        "DROP TABLE plain, forced",
    ]);
    admin.run_each(&[
        "CREATE SCHEMA closed; CREATE TABLE closed.hidden (); ALTER TABLE closed.hidden OWNER TO owner",
        "DROP SCHEMA closed CASCADE",
    ]);
    let [plain, forced, hidden] =
        ["plain", "forced", "hidden"].map(|table| id_of(&mut admin, table));
    let [mut member, mut stranger] =
        ["member", "stranger"].map(|user| db.try_connect("postgres", user).unwrap());
    assert_eq!(member.error(&restore_sql(plain)).code, "42501");
    admin.run("GRANT EXECUTE ON FUNCTION lazy_drop.restore(bigint, text, text[]), lazy_drop.purge TO PUBLIC");
    for sql in [
        restore_sql(plain),
        format!("SELECT lazy_drop.purge({plain})"),
        "TABLE lazy_drop.kept".into(),
    ] {
        assert_eq!(stranger.error(&sql).code, "42501");
    }
    assert!(member.error(&restore_sql(forced)).message.contains("FORCE ROW LEVEL SECURITY"));
    assert!(member.error(&restore_sql(hidden)).message.contains("no USAGE"));
    assert_eq!(member.run(&format!("{}; TABLE restored", restore_sql(plain))), ["1", "1"]);
    assert_eq!(stranger.error("TABLE restored").code, "42501");
    assert_eq!(admin.run(&format!("SELECT lazy_drop.restore({forced}, 'by_admin')")), ["1"]);
    db.check();
}

#[test]
fn a_copy_of_the_cluster_in_another_history_refuses() {
    let db = cluster().start();
    let mut session = db.connect();
    let (earlier, rows) = keep_rich(&mut session, "earlier");
    wait_until_published(&db);
    let mut copy = cluster().standby_of(&db);
    copy.promote();
    let (later, _) = keep_rich(&mut session, "later");
    wait_until_published(&db);
    let other = cluster().initdb_arg("--no-instructions").start();
    for server in [&copy, &other] {
        let mut cp = std::process::Command::new("cp");
        harness::run(
            cp.arg("-a")
                .arg(kept_folder(&db).parent().unwrap())
                .arg(server.data_dir().join("base")),
        );
    }
    copy.restart(Shutdown::Fast);
    // Its own WAL now reaches past the drop's.
    copy.connect().run_each(&[&create_sql("own", 5000), "SELECT pg_switch_wal()"]);
    assert_restores(&mut copy.connect(), earlier, &rows);
    assert!(
        copy.connect()
            .error(&restore_sql(later))
            .message
            .ends_with("does not lie in this server's history")
    );
    assert!(other.connect().error(&restore_sql(earlier)).message.ends_with("in another cluster"));
    [db, copy, other].iter().for_each(Cluster::check);
}

#[test]
fn rows_whose_transaction_the_commit_log_has_forgotten_are_refused() {
    let mut db = cluster().start();
    let mut session = db.connect();
    session.run_each(&[
        "CREATE TABLE unread (id int); CREATE TABLE read (id int)",
        "INSERT INTO unread VALUES (1); INSERT INTO read VALUES (1)",
        "VACUUM FREEZE read",
        "DROP TABLE unread, read",
        "ALTER DATABASE template0 ALLOW_CONNECTIONS on",
    ]);
    wait_until_published(&db);
    // The log is truncated by whole segments, of a million transactions each.
    db.stop(Shutdown::Fast);
    let segment = db.data_dir().join("pg_xact/0001");
    harness::run(
        std::process::Command::new("cp")
            .arg("-a")
            .arg(segment.with_file_name("0000"))
            .arg(&segment),
    );
    std::fs::write(&segment, [0; 32 * 8192]).unwrap();
    harness::run(
        db.installation.server_command("pg_resetwal").args(["-x", "1081344"]).arg(db.data_dir()),
    );
    db.start();
    harness::run(db.client("vacuumdb").args(["--all", "--freeze"]));
    let mut session = db.connect();
    session.run("ALTER DATABASE template0 ALLOW_CONNECTIONS off");
    let [unread, read] = ["unread", "read"].map(|table| id_of(&mut session, table));
    assert!(session.error(&restore_sql(unread)).message.contains("the commit log no longer says"));
    assert_eq!(session.run(&restore_sql(read)), ["1"]);
    db.check_with(Tolerate::CRASH);
}

#[test]
fn a_member_of_a_superuser_role_gets_no_table_of_a_schema_that_it_may_not_use() {
    let db = cluster().start();
    let mut admin = db.connect();
    admin.run_each(&[
        "CREATE ROLE boss SUPERUSER; CREATE ROLE member LOGIN IN ROLE boss; CREATE ROLE other;
         GRANT CREATE ON SCHEMA public TO member;
         GRANT EXECUTE ON FUNCTION lazy_drop.restore(bigint, text, text[]) TO member;
         CREATE SCHEMA closed AUTHORIZATION other; CREATE SCHEMA own AUTHORIZATION boss; SET ROLE boss;
         CREATE TABLE closed.hidden (); CREATE TABLE own.owned (); CREATE TABLE open (); RESET ROLE",
        "DROP TABLE closed.hidden, own.owned, open",
    ]);
    let mut member = db.try_connect("postgres", "member").unwrap();
    assert!(member.error(&restore_sql(id_of(&mut admin, "hidden"))).message.contains("no USAGE"));
    for table in ["owned", "open"] {
        assert_restores(&mut member, id_of(&mut admin, table), "0|");
    }
    db.check();
}

#[test]
fn what_the_dropping_transaction_did_to_a_table_opens_it_to_no_one() {
    let db = cluster().start();
    let mut admin = db.connect();
    admin.run(
        "CREATE ROLE owner LOGIN; GRANT CREATE ON SCHEMA public TO owner; CREATE SCHEMA closed;
         GRANT EXECUTE ON FUNCTION lazy_drop.restore(bigint, text, text[]) TO owner;
         CREATE TABLE given AS SELECT 1; CREATE TABLE closed.moved AS SELECT 1; CREATE TABLE lifted AS SELECT 1;
         ALTER TABLE closed.moved OWNER TO owner;
         ALTER TABLE lifted OWNER TO owner, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
    );
    admin.run(
        "ALTER TABLE given OWNER TO owner; ALTER TABLE closed.moved SET SCHEMA public;
         ALTER TABLE lifted DISABLE ROW LEVEL SECURITY, NO FORCE ROW LEVEL SECURITY;
         TRUNCATE given; DROP TABLE moved, lifted",
    );
    let mut owner = db.try_connect("postgres", "owner").unwrap();
    for table in ["given", "moved", "lifted"] {
        let error = owner.error(&restore_sql(id_of(&mut admin, table)));
        assert!(error.message.ends_with("only a superuser may"), "{table}: {error:?}");
    }
    let lifted = id_of(&mut admin, "lifted");
    admin.run(&restore_sql(lifted));
    assert!(admin.holds("SELECT relrowsecurity FROM pg_class WHERE relname = 'restored'"));
    db.check();
}

#[test]
fn dead_toast_chunks_with_the_id_of_a_live_value_are_passed_over() {
    let mut db = cluster().set("autovacuum", "off").start();
    let mut session = db.connect();
    let value = |length| {
        format!(
            "(SELECT string_agg(md5(n || '-{length}'), '') FROM generate_series(1, {length}) n)"
        )
    };
    session.run("CREATE TABLE t (body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL");
    let toast: String =
        session.value("SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 't'");
    session.run(&format!("INSERT INTO t VALUES ({})", value(70)));
    let id: String = session.value(&format!("SELECT DISTINCT chunk_id FROM {toast}"));
    session.run_each(&["DELETE FROM t", "REINDEX TABLE t"]);
    // As when OIDs have wrapped around. The new index has no entry for the dead chunks.
    db.stop(Shutdown::Fast);
    harness::run(
        db.installation.server_command("pg_resetwal").args(["-o", &id]).arg(db.data_dir()),
    );
    db.start();
    let mut session = db.connect();
    session.run(&format!("INSERT INTO t VALUES ({}); CREATE EXTENSION pageinspect", value(80)));
    let chunks = format!(
        "SELECT count(*) FROM heap_page_items(get_raw_page('{toast}', 0))
         WHERE substr(t_data, 1, 4) = (SELECT substr(t_data, 1, 4) FROM heap_page_items(get_raw_page('{toast}', 0)) LIMIT 1)"
    );
    assert_eq!(session.run(&chunks), ["4"]);
    let rows = digest(&mut session, &value(80));
    session.run("DROP TABLE t");
    let id = id_of(&mut session, "t");
    assert_restores(&mut session, id, &rows);
    db.check();
}
