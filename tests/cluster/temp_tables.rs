//! ON COMMIT DELETE ROWS beside stock: a row never survives a commit, and no other table is
//! truncated.

use harness::Cluster;

use crate::support::*;

/// Gives the size and the rows of each temporary table, as they are before its own commit.
pub const CENSUS_FUNCTION: &str = "
    CREATE FUNCTION census(OUT name name, OUT bytes bigint, OUT rows bigint) RETURNS SETOF record
    LANGUAGE plpgsql AS $$ BEGIN
        FOR name, bytes IN SELECT relname, pg_total_relation_size(oid) FROM pg_class
                           WHERE relnamespace = pg_my_temp_schema() AND relkind = 'r' ORDER BY 1 LOOP
            EXECUTE format('SELECT count(*) FROM ONLY pg_temp.%I', name) INTO rows;
            RETURN NEXT;
        END LOOP;
    END $$";

struct Both {
    pair: Pair,
    lazy: Cluster,
    _stock: Cluster,
}

impl Both {
    fn start() -> Self {
        let (stock, lazy) = (Cluster::stock().start(), Cluster::lazy().start());
        let mut pair = Pair::connect(&stock, &lazy);
        pair.run(CENSUS_FUNCTION);
        pair.run("CREATE TEMP TABLE t (id int PRIMARY KEY, pad text) ON COMMIT DELETE ROWS");
        pair.run("CREATE TEMP TABLE idle (id int) ON COMMIT DELETE ROWS");
        pair.run("CREATE TEMP TABLE kept AS SELECT 1 AS id");
        Self { pair, lazy, _stock: stock }
    }

    /// Sends the statements, and then expects rows in the tables called `kept...` and in no other.
    #[track_caller]
    fn commit(&mut self, statements: &[&str]) {
        for sql in statements {
            self.pair.run(sql);
        }
        for row in self.pair.run("SELECT * FROM census()") {
            assert_eq!(row.starts_with("kept"), !row.ends_with("|0"), "{row} after {statements:?}");
        }
    }

    fn finish(self) {
        assert!(self.lazy.stat("temp_tables_skipped") > 0);
        self.lazy.check();
    }
}

#[test]
fn every_way_to_write() {
    let mut both = Both::start();
    both.commit(&[
        "CREATE TABLE triggering (id int); CREATE TABLE ruled (id int); CREATE TABLE deferring (id int)",
        "CREATE FUNCTION write() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO t VALUES (1); RETURN NULL; END $$",
        "CREATE FUNCTION add(int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN INSERT INTO t VALUES ($1); RETURN $1; END $$",
        "CREATE TRIGGER write AFTER INSERT ON triggering EXECUTE FUNCTION write()",
        "CREATE CONSTRAINT TRIGGER write AFTER INSERT ON deferring INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION write()",
        "CREATE RULE write AS ON INSERT TO ruled DO INSTEAD INSERT INTO t VALUES (new.id)",
        "CREATE TEMP VIEW v AS SELECT * FROM t",
        "PREPARE write AS INSERT INTO t VALUES (1)",
        "CREATE TEMP TABLE parted (id int) PARTITION BY LIST (id) ON COMMIT DELETE ROWS",
        "CREATE TEMP TABLE part PARTITION OF parted DEFAULT ON COMMIT DELETE ROWS",
        "CREATE TEMP TABLE kept_part PARTITION OF parted FOR VALUES IN (0); INSERT INTO parted VALUES (0)",
        "CREATE TEMP TABLE heir () INHERITS (idle) ON COMMIT DELETE ROWS",
        "CREATE PROCEDURE in_a_loop() LANGUAGE plpgsql AS $$ BEGIN FOR n IN 1..9 LOOP
             INSERT INTO t VALUES (1); IF n % 3 = 1 THEN ROLLBACK; ELSE COMMIT; END IF; END LOOP; END $$",
    ]);
    let writes = [
        "INSERT INTO t SELECT 1, string_agg(md5(n::text), '') FROM generate_series(1, 1000) n",
        "COPY t (id) FROM PROGRAM 'echo 1'",
        "MERGE INTO t USING kept ON false WHEN NOT MATCHED THEN INSERT VALUES (1)",
        "INSERT INTO triggering VALUES (1)",
        "INSERT INTO deferring VALUES (1)",
        "INSERT INTO ruled VALUES (1)",
        "INSERT INTO v VALUES (1)",
        "SELECT add(1)",
        "EXECUTE write",
        "WITH written AS (INSERT INTO t VALUES (1)) SELECT",
        "INSERT INTO parted VALUES (1)",
        "COPY parted FROM PROGRAM 'echo 1'",
        "INSERT INTO heir VALUES (1); UPDATE idle SET id = 2",
        "BEGIN; DECLARE c CURSOR WITH HOLD FOR SELECT add(n) FROM generate_series(1, 3) n; COMMIT; FETCH ALL c; CLOSE c",
        "CALL in_a_loop()",
        // Past 16 relations, and behind a stronger lock, a lock is not on the fast path.
        "SELECT count(*) FROM information_schema.columns, pg_stats, pg_indexes WHERE false; INSERT INTO t VALUES (1)",
        "BEGIN; LOCK t IN SHARE MODE; INSERT INTO t VALUES (1); COMMIT",
    ];
    // Often enough for plans to be cached.
    for sql in writes.iter().flat_map(|sql| [sql; 7]) {
        both.commit(&[sql]);
    }
    both.finish();
}

#[test]
fn a_lock_that_another_backend_moves_off_the_fast_path() {
    let db = Cluster::lazy().start();
    let mut session = db.connect();
    session.run("CREATE TEMP TABLE t (id int) ON COMMIT DELETE ROWS");
    let schema: String =
        session.value("BEGIN; INSERT INTO t VALUES (1); SELECT pg_my_temp_schema()::regnamespace");
    assert_eq!(db.connect().error(&format!("BEGIN; LOCK {schema}.t NOWAIT")).code, "55P03");
    assert!(session.holds("SELECT NOT fastpath FROM pg_locks WHERE relation = 't'::regclass"));
    assert_eq!(session.run("COMMIT; SELECT count(*) FROM t"), ["0"]);
    db.check();
}

#[test]
fn every_way_to_create_and_to_drop() {
    let mut both = Both::start();
    let insert = "INSERT INTO new VALUES (1)";
    for create in [
        "CREATE TEMP TABLE new ON COMMIT DELETE ROWS AS SELECT 1 AS id",
        "DO $$ BEGIN EXECUTE 'EXPLAIN ANALYZE CREATE TEMP TABLE new ON COMMIT DELETE ROWS AS SELECT 1 AS id'; END $$",
        "CREATE TEMP TABLE IF NOT EXISTS new (id serial) ON COMMIT DELETE ROWS",
        "CREATE TABLE pg_temp.new (LIKE t INCLUDING ALL) ON COMMIT DELETE ROWS",
        "DO $$ BEGIN CREATE TEMP TABLE new (id int) ON COMMIT DELETE ROWS; END $$",
        "BEGIN; SAVEPOINT s; CREATE TEMP TABLE new (id int) ON COMMIT DELETE ROWS; RELEASE s; COMMIT",
    ] {
        both.commit(&[create]);
        both.commit(&[insert]);
        let truncated = both.lazy.stat("temp_tables_truncated");
        both.commit(&[insert]);
        assert_eq!(both.lazy.stat("temp_tables_truncated"), truncated + 1, "{create}");
        both.commit(&["DROP TABLE new"]);
    }
    for statements in [
        &["CREATE TEMP TABLE IF NOT EXISTS kept (id int) ON COMMIT DELETE ROWS", "UPDATE kept SET id = 2"][..],
        &["CREATE TEMP TABLE IF NOT EXISTS kept ON COMMIT DELETE ROWS AS SELECT 1", "UPDATE kept SET id = 3"],
        &["BEGIN; SAVEPOINT s; CREATE TEMP TABLE kept2 () ON COMMIT DELETE ROWS; ROLLBACK TO s; CREATE TEMP TABLE kept2 AS SELECT 1; COMMIT"],
        &["CREATE FUNCTION nested() RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN RETURN make(); END $$;
           CREATE FUNCTION make() RETURNS int LANGUAGE plpgsql AS $$ BEGIN
               BEGIN CREATE TEMP TABLE kept (); EXCEPTION WHEN duplicate_table THEN END;
               CREATE TEMP TABLE kept3 AS SELECT 1 AS id; RETURN 1; END $$",
          "CREATE TEMP TABLE new ON COMMIT DELETE ROWS AS SELECT nested() AS id", insert, "UPDATE kept3 SET id = 2"],
        &["BEGIN; DROP TABLE new; ROLLBACK", insert],
        &["BEGIN; SAVEPOINT s; DROP TABLE new; ROLLBACK TO s; INSERT INTO new VALUES (1); COMMIT", insert],
        &["ALTER TABLE new RENAME TO renamed", "INSERT INTO renamed VALUES (1)"],
        &["INSERT INTO t VALUES (1); ALTER TABLE t ALTER id TYPE bigint", "VACUUM FULL t", "INSERT INTO t VALUES (1)"],
        &["CREATE TEMP TABLE fleeting ON COMMIT DROP AS SELECT 1; INSERT INTO t VALUES (1)"],
        &["BEGIN; DISCARD TEMP; ROLLBACK", "INSERT INTO t VALUES (1)"],
        &["DISCARD TEMP", "CREATE TEMP TABLE kept AS SELECT 1", "CREATE TEMP TABLE new (id int) ON COMMIT DELETE ROWS", insert],
        &["DISCARD ALL", "CREATE TEMP TABLE kept AS SELECT 1", "CREATE TEMP TABLE new (id int) ON COMMIT DELETE ROWS", insert],
    ] {
        both.commit(statements);
    }
    both.finish();
}

#[test]
fn aborted_writes_give_their_space_back_when_stock_s_do() {
    let mut both = Both::start();
    both.commit(&["BEGIN; SAVEPOINT s; INSERT INTO t VALUES (1); ROLLBACK TO s; COMMIT"]);
    both.pair.run("BEGIN; INSERT INTO t VALUES (1); ROLLBACK; SELECT 1");
    assert_eq!(both.pair.run("SELECT pg_relation_size('t')"), ["8192"]);
    assert_eq!(both.pair.run("SELECT pg_relation_size('t')"), ["0"]);
    both.finish();
}

#[test]
fn foreign_keys() {
    let mut both = Both::start();
    both.commit(&[
        "CREATE TEMP TABLE child (id int PRIMARY KEY REFERENCES t) ON COMMIT DELETE ROWS",
        "CREATE TEMP TABLE grandchild (id int REFERENCES child) ON COMMIT DELETE ROWS",
        "CREATE TEMP TABLE parted (id int PRIMARY KEY) PARTITION BY LIST (id) ON COMMIT DELETE ROWS",
        "CREATE TEMP TABLE part PARTITION OF parted FOR VALUES IN (1) ON COMMIT DELETE ROWS",
        "ALTER TABLE idle ADD FOREIGN KEY (id) REFERENCES parted",
    ]);
    both.commit(&["INSERT INTO t VALUES (1)"]);
    both.commit(&[
        "INSERT INTO t VALUES (1); INSERT INTO child VALUES (1); INSERT INTO grandchild VALUES (1)",
    ]);
    both.commit(&["INSERT INTO part VALUES (1)"]);
    both.commit(&[
        "CREATE TEMP TABLE part2 PARTITION OF parted FOR VALUES IN (2) ON COMMIT DELETE ROWS",
    ]);
    for sql in [
        "CREATE TEMP TABLE keeps (id int REFERENCES child)",
        "ALTER TABLE kept ADD FOREIGN KEY (id) REFERENCES t NOT VALID",
        "CREATE TEMP TABLE keeps (id int REFERENCES parted) ON COMMIT DROP",
        "CREATE TEMP TABLE new (id int PRIMARY KEY) ON COMMIT DELETE ROWS; CREATE TEMP TABLE keeps (a int REFERENCES t, b int REFERENCES new)",
    ] {
        assert_eq!(
            both.pair.send(sql).unwrap_err().message,
            "unsupported ON COMMIT and foreign key combination"
        );
        both.commit(&["INSERT INTO t VALUES (1); INSERT INTO parted VALUES (1)"]);
    }
    both.finish();
}

#[test]
fn the_setting_may_change_at_any_time() {
    let mut both = Both::start();
    let [on, off] =
        ["on", "off"].map(|value| format!("SET lazy_drop.on_commit_delete_rows = {value}"));
    let insert = "INSERT INTO t VALUES (1)";
    for (from, to) in [(&on, &off), (&off, &on)] {
        both.commit(&[from, insert, to, insert]);
        both.commit(&[from, insert, "BEGIN", insert, to, "COMMIT"]);
        both.commit(&[from, insert, "BEGIN", to, insert, "ROLLBACK", insert]);
        both.commit(&[
            from,
            insert,
            "BEGIN",
            &to.replace("SET", "SET LOCAL"),
            insert,
            "COMMIT",
            insert,
        ]);
        both.commit(&[
            from,
            "CREATE TEMP TABLE new (id int) ON COMMIT DELETE ROWS",
            to,
            "INSERT INTO new VALUES (1)",
        ]);
        both.commit(&[from, "DROP TABLE new", to, insert]);
    }
    both.lazy.reload("lazy_drop.enabled", "off");
    let skipped = both.lazy.stat("temp_tables_skipped");
    both.commit(&[insert]);
    assert_eq!(both.lazy.stat("temp_tables_skipped"), skipped);
    both.finish();
}

#[test]
fn a_commit_cancelled_in_mid_truncation_is_made_up_for() {
    let db = Cluster::lazy().start();
    let mut session = db.connect();
    session.run("CREATE TEMP TABLE t (id int PRIMARY KEY) ON COMMIT DELETE ROWS");
    let index: u32 = session.value("SELECT 't_pkey'::regclass::oid");
    // The commit gets as far as the index: the heap is empty, and the index still points into it.
    let mut blocker = db.connect();
    blocker.run(&format!(
        "BEGIN; COMMENT ON INDEX {} IS NULL",
        db.value::<String>(&format!("SELECT {index}::regclass"))
    ));
    let commit = session.spawn("INSERT INTO t SELECT generate_series(1, 1000)");
    wait_until_blocked(&db, &commit, "Lock");
    db.run(&format!("SELECT pg_cancel_backend({})", commit.pid));
    let (result, mut session) = commit.finish_with_session();
    assert_eq!(result.unwrap_err().code, "57014");
    blocker.run("ROLLBACK");

    let sizes = "SELECT pg_relation_size('t'), pg_relation_size('t_pkey') > 8192";
    assert_eq!(session.run(sizes), ["0|t"]);
    assert_eq!(session.run(sizes), ["0|f"]);
    session.run("INSERT INTO t SELECT generate_series(1, 1000)");
    db.check();
}

#[test]
fn a_table_that_takes_the_oid_of_a_vanished_one_is_left_alone() {
    for (kind, same_connection) in [("", false), ("", true), ("TEMP", true)] {
        // The OID counter wraps between the two tables.
        let db = Cluster::lazy().start();
        let mut session = db.connect();
        session.run(
            "CREATE FUNCTION set_next_oid(oid) RETURNS void AS '$libdir/lazy_drop', 'lazy_drop_set_next_oid' LANGUAGE c;
             CREATE TEMP TABLE other (id int) ON COMMIT DELETE ROWS",
        );
        let oid: u32 = session.value(
            "CREATE TEMP TABLE parent (id int) ON COMMIT DROP;
             CREATE TEMP TABLE child () INHERITS (parent) ON COMMIT DELETE ROWS;
             SELECT 'child'::regclass::oid",
        );
        let mut other = db.connect();
        // No OID is given out again while even a dead row of pg_class has it.
        other.run("VACUUM pg_class");
        let creator = if same_connection { &mut session } else { &mut other };
        creator.run(&format!(
            "SELECT set_next_oid({oid}); CREATE {kind} TABLE heir AS SELECT 1 AS id"
        ));
        assert_eq!(session.value::<u32>("SELECT 'heir'::regclass::oid"), oid);
        for setting in ["on", "off"] {
            session.run(&format!("SET lazy_drop.on_commit_delete_rows = {setting}"));
            session.run("INSERT INTO heir VALUES (2); INSERT INTO other VALUES (1)");
        }
        assert_eq!(
            session.run("SELECT count(*) FROM heir UNION ALL SELECT count(*) FROM other"),
            ["3", "0"]
        );
        db.check();
    }
}

#[test]
fn without_memory_a_commit_fails_or_deletes_and_a_rollback_needs_none_for_its_tables() {
    let db = Cluster::lazy().start();
    let mut session = db.connect();
    session.run(CENSUS_FUNCTION);
    session.run(
        "CREATE FUNCTION fail_allocations_after(bigint) RETURNS bigint
            AS 'lazy_drop', 'lazy_drop_fail_allocations_after' LANGUAGE c",
    );
    let each = |tables: u32, statement: &str| {
        format!(
            "DO $$ BEGIN FOR n IN 1..{tables} LOOP EXECUTE format('{statement}', n); END LOOP; END $$"
        )
    };
    let write = |tables| format!("BEGIN; {}", each(tables, "INSERT INTO t%s VALUES (1)"));
    session.run(&each(40, "CREATE TEMP TABLE t%s (id int) ON COMMIT DELETE ROWS"));

    let [left_by_one, left_by_all] = [1, 40].map(|tables| {
        session.run_each(&[&write(tables), "SELECT fail_allocations_after(1000)", "ROLLBACK"]);
        session.value::<i64>("SELECT fail_allocations_after(NULL)")
    });
    assert!(left_by_all >= left_by_one, "{left_by_all} allocations were left, not {left_by_one}");

    for allowed in 0.. {
        session.run_each(&[&write(40), &format!("SELECT fail_allocations_after({allowed})")]);
        let commit = session.try_run("COMMIT");
        let left: i64 = session.value("SELECT fail_allocations_after(NULL)");
        assert!(commit.as_ref().err().is_none_or(|error| error.code == "53200"), "{commit:?}");
        assert_eq!(session.run("SELECT sum(rows) FROM census()"), ["0"]);
        if commit.is_ok() && left >= 0 {
            assert!(allowed > 0);
            break;
        }
    }
    // This commit has truncated whatever the failed ones had left.
    assert_eq!(session.run("SELECT sum(bytes) FROM census()"), ["0"]);
    db.check();
}
