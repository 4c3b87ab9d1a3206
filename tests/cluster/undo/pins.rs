//! A table stays while it is being restored, and only a shortage on its own disk costs it.

use harness::{SmallDisk, Tolerate, wait_until};

use super::*;

/// For this long after a restore, the worker gives up no table on its disk in any case.
const GRACE_OF_A_RESTORE: std::time::Duration = std::time::Duration::from_secs(1);

fn create_tablespace_in(db: &Cluster, disk: &SmallDisk) {
    db.run(&format!("CREATE TABLESPACE small LOCATION '{}'", disk.path().display()));
}

#[test]
fn a_restore_outlasts_kept_until_and_keeps_off_a_purge() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run("SET lazy_drop.keep_for = '1ms'");
    let publishing = db.stop_at("undo_publishing");
    let (id, rows) = keep_rich(&mut session, "t");
    publishing.reached();
    let restore = session.spawn(&format!("BEGIN; {}", restore_sql(id)));
    wait_until_blocked(&db, &restore, "Extension");
    publishing.release();
    let (answer, mut session) = restore.finish_with_session();
    answer.unwrap();

    wait_for_an_expiry(&db);
    assert_eq!(db.connect().error(&format!("SELECT lazy_drop.purge({id})")).code, "55006");
    session.run(&format!("SELECT lazy_drop.restore({id}, 'again'); COMMIT"));
    assert_eq!(digest(&mut session, "again"), rows);
    wait_until("it has expired", || kept_files(&db).is_empty());
    db.check();
}

/// The disk has 284 MB free beside the table's 16. Its margin is 256 MB, and so its reserve 272.
#[test]
fn a_restore_may_cross_the_reserve_but_not_the_margin() {
    let db = cluster().set("lazy_drop.min_free_space", "10GB").start();
    let disk = SmallDisk::new("300m");
    create_tablespace_in(&db, &disk);
    let mut session = db.connect();
    session.run("SET default_tablespace = small");
    // These rows fill the pages of the copy as they do those of the table.
    session.run(
        "CREATE UNLOGGED TABLE t (body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
         INSERT INTO t SELECT repeat('x', 1900) FROM generate_series(1, 16 * 512)",
    );
    session.run("DROP TABLE t");
    let id = id_of(&mut session, "t");
    let restore = format!("BEGIN; {}", restore_sql(id));

    session.run(&restore);
    wait_for_an_expiry(&db);
    assert!(kept_names(&db) == ["t"] && disk.free_bytes() < 272 * MB);
    db.wait_for_log("may give up kept tables once this restore has committed");
    let refusal = session.error(&format!("SELECT lazy_drop.restore({id}, 'second')"));
    assert_eq!(refusal.code, "53100");
    assert!(
        refusal
            .detail
            .unwrap()
            .contains("16 MB for the copy, 0 MB for WAL, and a margin of 256 MB")
    );
    session.run("ROLLBACK");
    // A temporary copy takes as much room.
    session.run(&format!("{restore}; SET LOCAL temp_tablespaces = small"));
    let refusal = session.error(&format!("SELECT lazy_drop.restore({id}, 'pg_temp.second')"));
    assert_eq!(refusal.code, "53100");
    session.run("ROLLBACK");
    wait_for_an_expiry(&db);
    assert_eq!(kept_names(&db), ["t"]);

    // Another writer takes the margin. Without the copy there is enough.
    db.reload("lazy_drop.min_free_space", "256MB");
    let fill = || std::fs::write(disk.path().join("ballast"), vec![1; 20 << 20]).unwrap();
    let running = session.spawn(&format!("{restore}; SELECT pg_sleep(1000)"));
    wait_until_blocked(&db, &running, "Timeout");
    fill();
    let (answer, mut session) = running.finish_with_session();
    assert_eq!(answer.unwrap_err().code, "57014");
    db.wait_for_log("has cancelled this transaction's restore because its disk is short");
    session.run("ROLLBACK");
    wait_for_an_expiry(&db);
    assert_eq!((kept_names(&db), db.stat("kept_tables_lost")), (vec!["t".into()], 0));

    // An idle transaction ignores the cancel, so the table has to go.
    std::fs::remove_file(disk.path().join("ballast")).unwrap();
    session.run(&restore);
    fill();
    db.wait_for_log(r#"has given up kept table "public"."t" because free disk space"#);
    session.run("COMMIT");
    assert_eq!(session.value::<u64>("SELECT count(*) FROM restored"), 16 * 512);
    db.check_with(Tolerate::warnings(&["restore", "below the reserve"]));
}

#[test]
fn a_full_disk_costs_only_the_tables_that_are_kept_on_it() {
    let db = cluster().set("lazy_drop.min_free_space", 0).start();
    let disk = SmallDisk::new("2m");
    create_tablespace_in(&db, &disk);
    let mut session = db.connect();
    session.run("CREATE TABLE elsewhere AS SELECT repeat('x', 1000) FROM generate_series(1, 3000)");
    let rows = digest(&mut session, "elsewhere");
    session.run("DROP TABLE elsewhere");
    let id = id_of(&mut session, "elsewhere");
    let (spare, _) = keep_rich(&mut session, "spare");
    session.run("SET default_tablespace = small; CREATE TABLE here AS SELECT 1");
    session.run("DROP TABLE here");
    db.drain();

    // Without a reserve, a restore does not look first.
    assert!(session.error(&restore_sql(id)).message.starts_with("could not extend file"));
    // Its own failure costs no table. The purge shows when the worker has looked.
    std::thread::sleep(GRACE_OF_A_RESTORE);
    let withdrawn = db.stop_at("undo_withdrawn");
    session.run(&format!("SELECT lazy_drop.purge({spare})"));
    withdrawn.reached();
    assert_eq!(kept_names(&db), ["elsewhere", "here"]);
    withdrawn.release();

    session.error("CREATE TABLE big AS SELECT repeat('x', 1000) FROM generate_series(1, 3000)");
    db.wait_for_log(r#"has given up kept table "public"."here""#);
    session.run("RESET default_tablespace");
    assert_restores(&mut session, id, &rows);
    assert_eq!(db.stat("kept_tables_lost"), 1);
    db.check_with(Tolerate::warnings(&["given up kept table", "below the reserve"]));
}

#[test]
fn a_table_that_is_kept_longer_can_be_restored_just_as_its_first_time_ends() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run("SET lazy_drop.keep_for = '1ms'");
    let published = db.stop_at("undo_published");
    let (id, _) = keep_rich(&mut session, "t");
    published.reached();
    session.run(&format!("SELECT lazy_drop.keep_longer({id}, '1h')"));
    let withdrawn = db.stop_at("undo_withdrawn");
    published.release();
    withdrawn.reached();
    let restore = session.spawn(&restore_sql(id));
    wait_until_blocked(&db, &restore, "Extension");
    withdrawn.release();
    assert_eq!(restore.finish().unwrap(), ["300"]);
    db.check();
}
