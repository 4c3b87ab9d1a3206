//! Temporary tables with every ON COMMIT action, and all that can be done to them.

use fastrand::Rng;
use harness::{Cluster, Tolerate};

use super::pick;
use crate::support::Pair;
use crate::temp_tables::CENSUS_FUNCTION;

const SETUP: &str = "
    CREATE FUNCTION add(name, int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN
        EXECUTE format('INSERT INTO %I VALUES ($1) ON CONFLICT DO NOTHING', $1) USING $2; RETURN $2; END $$;
    CREATE FUNCTION relay() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM add(new.target, 3); RETURN NULL; END $$;
    CREATE TABLE now (target name);
    CREATE TRIGGER relay AFTER INSERT ON now FOR EACH ROW EXECUTE FUNCTION relay();
    CREATE TABLE later (target name);
    CREATE CONSTRAINT TRIGGER relay AFTER INSERT ON later INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION relay();
    CREATE PROCEDURE in_a_loop(name) LANGUAGE plpgsql AS $$ BEGIN FOR n IN 1..3 LOOP
        PERFORM add($1, n); IF n = 2 THEN ROLLBACK; ELSE COMMIT; END IF; END LOOP; END $$;
    CREATE FUNCTION undone(name) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
        PERFORM add($1, 9); RAISE 'undo'; EXCEPTION WHEN raise_exception THEN END $$";

const STATEMENTS: &[(u32, &str)] = &[
    (14, "CREATE TEMP TABLE $a (id int PRIMARY KEY, pad text) ON COMMIT DELETE ROWS"),
    (3, "CREATE TEMP TABLE $a (id int PRIMARY KEY, pad text)"),
    (2, "CREATE TEMP TABLE $a (id int PRIMARY KEY, pad text) ON COMMIT DROP"),
    (2, "CREATE TEMP TABLE IF NOT EXISTS $a (id int, pad text) ON COMMIT DELETE ROWS"),
    (2, "CREATE TEMP TABLE $a ON COMMIT DELETE ROWS AS SELECT * FROM $b"),
    (
        1,
        "DO $$ BEGIN EXECUTE 'EXPLAIN ANALYZE CREATE TEMP TABLE $a ON COMMIT DELETE ROWS AS SELECT 1 id, ''x'' pad'; END $$",
    ),
    (
        2,
        "CREATE TEMP TABLE $a (id int PRIMARY KEY, pad text) PARTITION BY LIST (id) ON COMMIT DELETE ROWS",
    ),
    (4, "CREATE TEMP TABLE $a PARTITION OF $b DEFAULT ON COMMIT DELETE ROWS"),
    (2, "CREATE TEMP TABLE $a () INHERITS ($b) ON COMMIT DELETE ROWS"),
    (
        2,
        "CREATE TEMP TABLE $a (id int) ON COMMIT DROP; CREATE TEMP TABLE $b () INHERITS ($a) ON COMMIT DELETE ROWS",
    ),
    (5, "ALTER TABLE $a ADD FOREIGN KEY (id) REFERENCES $b"),
    (6, "DROP TABLE $a CASCADE"),
    (2, "ALTER TABLE $a RENAME TO $b"),
    (1, "ALTER TABLE $a ALTER pad TYPE text USING pad || ''"),
    (2, "TRUNCATE $a CASCADE"),
    (1, "VACUUM FULL $a"),
    (1, "ANALYZE $a"),
    (1, "DISCARD TEMP"),
    (1, "DISCARD ALL"),
    (14, "INSERT INTO $a SELECT generate_series(1, $n)"),
    (2, "INSERT INTO $a SELECT 0, string_agg(md5(n::text), '') FROM generate_series(1, 400) n"),
    (2, "COPY $a (id) FROM PROGRAM 'echo $n'"),
    (
        2,
        "MERGE INTO $a t USING (VALUES ($n)) s (id) ON t.id = s.id WHEN NOT MATCHED THEN INSERT VALUES (s.id)",
    ),
    (2, "WITH moved AS (DELETE FROM $a RETURNING id) INSERT INTO $b SELECT id FROM moved"),
    (2, "UPDATE $a SET pad = 'x'"),
    (2, "INSERT INTO now VALUES ('$a')"),
    (3, "INSERT INTO later VALUES ('$a')"),
    (2, "CALL in_a_loop('$a')"),
    (2, "SELECT undone('$a')"),
    (1, "PREPARE write AS INSERT INTO $a VALUES (4)"),
    (3, "EXECUTE write"),
    (1, "CREATE OR REPLACE TEMP VIEW v AS SELECT id FROM $a"),
    (1, "CREATE OR REPLACE RULE also AS ON INSERT TO v DO ALSO INSERT INTO $a VALUES (6)"),
    (2, "INSERT INTO v VALUES (5)"),
    (
        1,
        "CLOSE ALL; DECLARE c CURSOR WITH HOLD FOR SELECT add('$a', n) FROM generate_series(7, 8) n",
    ),
    (1, "FETCH ALL c"),
    (14, "SELECT * FROM census()"),
    (3, "SET lazy_drop.on_commit_delete_rows = on"),
    (1, "SET lazy_drop.on_commit_delete_rows = off"),
    (1, "SET LOCAL lazy_drop.on_commit_delete_rows = off"),
    (8, "BEGIN"),
    (4, "SAVEPOINT s"),
    (3, "ROLLBACK TO s"),
    (1, "RELEASE s"),
    (9, "COMMIT"),
    (3, "ROLLBACK"),
    (1, "PREPARE TRANSACTION 'refused'"),
];

pub fn run(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let (stock, lazy) = (Cluster::stock().start(), Cluster::lazy().start());
    let mut pair = Pair::connect(&stock, &lazy);
    pair.run(SETUP);
    pair.run(CENSUS_FUNCTION);
    for _ in 0..2500 {
        let sql = pick(&mut random, STATEMENTS, &["t0", "t1", "t2", "t3", "t4", "t5"]);
        if pair.send(&sql).is_err() && random.u8(..8) > 0 && pair.send("ROLLBACK TO s").is_err() {
            pair.run("ROLLBACK");
        }
    }
    pair.run("ROLLBACK");
    pair.run("SELECT * FROM census()");
    assert!(lazy.stat("temp_tables_skipped") > 0, "seed {seed} skipped no table");
    lazy.check_with(Tolerate::warnings(&["client backend WARNING"]));
}
