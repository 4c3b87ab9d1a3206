//! Random tables with random pasts, against a copy in stock that has had the same past. Reading the
//! table itself would set all of its hint bits.

use fastrand::Rng;
use harness::Tolerate;

use super::*;

/// Each with an expression of `n`.
const TYPES: &[(&str, &str)] = &[
    ("bool", "n % 2 = 0"),
    ("\"char\"", "chr(65 + n % 20)"),
    ("smallint", "n - 50"),
    ("int", "-n"),
    ("bigint", "n * -1e12"),
    ("float8", "n / 7.0"),
    ("numeric(12, 3)", "n / 3.0"),
    ("timetz", "'01:02+03'::timetz + n * interval '1 s'"),
    ("interval", "n * interval '1 day 1 s'"),
    ("uuid", "md5(n::text)"),
    ("name", "'n' || n"),
    ("macaddr", "left(md5(n::text), 12)"),
    ("varchar(300)", "repeat('é', n % 200)"),
    ("text", "n::text"),
    ("text", "repeat('compressed in line', n % 900)"),
    ("text", "repeat(noise(n % 4 * 40), 1 + n % 3 * 40)"),
    ("bytea", "convert_to(noise(n % 5 * 150), 'UTF8')"),
    ("jsonb", "jsonb_build_object('n', n, 'x', noise(n % 3 * 100))"),
    ("int[]", "ARRAY[n, NULL, -n]"),
    ("mood", "(enum_range(NULL::mood))[1 + n % 2]"),
    ("pair", "ROW(n, noise(n % 2 * 100))"),
    ("positive", "n"),
    ("int4multirange", "int4multirange(int4range(n, n + 2))"),
];

const OBJECTS: &str = "
    CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE TYPE pair AS (a int, b text);
    CREATE DOMAIN positive AS int CHECK (VALUE > 0); CREATE SEQUENCE ids;
    CREATE FUNCTION noise(length int) RETURNS text IMMUTABLE
        RETURN (SELECT coalesce(string_agg(md5(i::text), ''), '') FROM generate_series(1, length) i)";

struct Table<'a> {
    random: &'a mut Rng,
    /// The name of each column but the key, and an expression for it.
    columns: Vec<(String, String)>,
    made: u32,
}

impl Table<'_> {
    fn add_column(&mut self) -> String {
        let (kind, value) = self.random.choice(TYPES).unwrap();
        let (name, value) = (format!("c{}", self.made), format!("({value})::{kind}"));
        self.made += 1;
        self.columns
            .push((name.clone(), format!("CASE WHEN n % 7 <> {} THEN {value} END", self.made % 9)));
        // A default that is not stored in the older rows.
        let default = match *kind {
            "bool" | "smallint" | "int" | "bigint" | "float8" | "text" | "jsonb" | "positive" => {
                "DEFAULT '1'"
            }
            "mood" => "DEFAULT 'ok'",
            "int[]" => "DEFAULT '{1}'",
            _ => "",
        };
        format!("ALTER TABLE t ADD {name} {kind} {}", if self.random.bool() { default } else { "" })
    }

    fn step(&mut self) -> String {
        let some = format!("n % {} = {}", self.random.u8(2..6), self.random.u8(..2));
        let column = self.random.usize(..self.columns.len().max(1));
        match (self.random.u8(..20), self.columns.get(column).cloned()) {
            (0..6, _) => {
                let names: String =
                    self.columns.iter().map(|(name, _)| format!(", {name}")).collect();
                let values: String =
                    self.columns.iter().map(|(_, value)| format!(", {value}")).collect();
                let rows = self.random.choice([1, 10, 60]).unwrap();
                format!(
                    "INSERT INTO t (n{names}) SELECT n{values} FROM (SELECT nextval('ids')::int % 20000 + 1 AS n FROM generate_series(1, {rows})) s"
                )
            }
            (6..9, Some((name, value))) => format!("UPDATE t SET {name} = {value} WHERE {some}"),
            (9, _) => format!("DELETE FROM t WHERE {some}"),
            // A lock and an update by two subtransactions make a multixact.
            (10 | 11, _) => format!(
                "SELECT FROM t WHERE {some} FOR {} SHARE; DO $$ BEGIN UPDATE t SET n = n WHERE n % 3 = 0; \
                 ASSERT {}; EXCEPTION WHEN assert_failure THEN END $$",
                if self.random.bool() { "KEY" } else { "" },
                self.random.bool()
            ),
            (12, Some((name, _))) => {
                self.columns.remove(column);
                format!("ALTER TABLE t DROP {name}")
            }
            (13, Some((name, _))) => {
                let how = ["STORAGE EXTERNAL", "STORAGE MAIN", "COMPRESSION lz4"];
                let how = self.random.choice(how).unwrap();
                format!(
                    "DO $$ BEGIN ALTER TABLE t ALTER {name} SET {how}; EXCEPTION WHEN feature_not_supported THEN END $$"
                )
            }
            (14, _) => "SELECT count(*) FROM t".into(),
            (15, _) => "ALTER TABLE t ALTER n TYPE int USING n + 0".into(),
            _ => self.add_column(),
        }
    }

    fn transaction(&mut self, session: &mut Pair) {
        session.run("BEGIN");
        for _ in 0..self.random.u8(1..4) {
            let before = self.columns.clone();
            session.run(&format!("SAVEPOINT s; {}", self.step()));
            if self.random.u8(..5) == 0 {
                session.run("ROLLBACK TO s");
                self.columns = before;
            }
        }
    }
}

pub fn run(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let mut builder = cluster()
        .set("shared_buffers", ["1MB", "64MB"][seed as usize % 2])
        .set("maintenance_work_mem", "1MB");
    if seed & 2 != 0 {
        builder = builder.initdb_arg("--data-checksums");
    }
    let db = builder.start();
    let stock = Cluster::stock().start();
    let mut both = Pair::connect(&stock, &db);
    both.run(OBJECTS);
    for round in 0..8 {
        let persistence = random.choice(["", "", "UNLOGGED"]).unwrap();
        let virtual_column =
            if db.major() >= 18 { ", v int GENERATED ALWAYS AS (1) VIRTUAL" } else { "" };
        both.run(&format!("CREATE {persistence} TABLE t (n int, two int GENERATED ALWAYS AS (2) STORED{virtual_column})"));
        let mut table = Table { random: &mut random, columns: Vec::new(), made: 0 };
        for _ in 0..table.random.u8(3..25) {
            let before = table.columns.clone();
            table.transaction(&mut both);
            match table.random.u8(..12) {
                0 | 1 => {
                    both.run("ROLLBACK");
                    table.columns = before;
                }
                2 => _ = ["COMMIT", "VACUUM t"].map(|sql| both.run(sql)),
                3 => _ = ["COMMIT", "CHECKPOINT"].map(|sql| both.run(sql)),
                _ => _ = both.run("COMMIT"),
            }
        }
        // The dropping transaction's own changes count too.
        let mut dropped = table.columns.clone();
        table.transaction(&mut both);
        dropped.retain(|column| !table.columns.contains(column));
        let names: String = table.columns.iter().map(|(name, _)| format!(", {name}")).collect();
        let Pair { stock: twin, lazy: session } = &mut both;
        let rows = digest(twin, &format!("(SELECT n, two{names} FROM t)"));
        twin.run("DROP TABLE t; COMMIT");
        let removal = if random.bool() {
            "TRUNCATE t; SET LOCAL lazy_drop.keep_for = 0; DROP TABLE t"
        } else {
            "DROP TABLE t"
        };
        let log_before = db.log().len();
        session.run(&format!("SAVEPOINT last; {removal}; COMMIT"));
        let id = id_of(session, "t");
        println!("seed {seed}, round {round}: {rows}");
        // A column that it dropped comes back too, unless the client was warned.
        let warnings = db.log().split_off(log_before);
        dropped.retain(|(name, _)| !warnings.contains(&format!("not keep column \"{name}\"")));
        session.run(&format!("BEGIN; {}", restore_sql(id)));
        for (name, _) in dropped {
            session.run(&format!("ALTER TABLE restored DROP {name}"));
        }
        assert_eq!(digest(session, "restored"), rows);
        session.run("ROLLBACK");
        session.run(&format!("SELECT lazy_drop.purge({id})"));
    }
    db.check_with(Tolerate::warnings(&["does not keep column", "comes back with NULL"]));
}

#[test]
fn a_restored_table_equals_the_one_that_was_dropped() {
    (0..4).for_each(run);
}

#[test]
#[ignore = "make soak"]
fn soak() {
    crate::support::soak(run);
}
