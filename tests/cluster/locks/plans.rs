//! The locks that are taken beforehand, against those that core ends up holding without them.

use std::collections::BTreeMap;

use fastrand::Rng;
use harness::{Cluster, Session};

use super::cluster;

/// From weak to strong.
const MODES: [&str; 8] = [
    "AccessShareLock",
    "RowShareLock",
    "RowExclusiveLock",
    "ShareUpdateExclusiveLock",
    "ShareLock",
    "ShareRowExclusiveLock",
    "ExclusiveLock",
    "AccessExclusiveLock",
];

/// The strongest mode on each object, by its description.
type Locks = BTreeMap<String, usize>;

struct Comparison<'a> {
    db: &'a Cluster,
    observer: Session,
}

impl<'a> Comparison<'a> {
    fn new(db: &'a Cluster) -> Self {
        Self { db, observer: db.connect() }
    }

    /// Leaves out the system's own objects, and those that the statement has made.
    fn locks_of(&mut self, pid: i32) -> Locks {
        let rows = self.observer.run(&format!(
            "SELECT mode, pg_describe_object(coalesce(classid, 'pg_class'::regclass), coalesce(relation, objid), 0)
             FROM pg_locks
             WHERE pid = {pid} AND locktype IN ('relation', 'object') AND coalesce(relation, objid) >= 16384"
        ));
        let mut locks = Locks::new();
        for (mode, object) in rows.iter().map(|row| row.split_once('|').unwrap()) {
            let mode = MODES.iter().position(|&name| name == mode).unwrap();
            let strongest = locks.entry(object.into()).or_default();
            *strongest = mode.max(*strongest);
        }
        locks.remove("");
        locks
    }

    fn detaches_a_referenced_partition(&mut self, sql: &str) -> bool {
        let Some((_, rest)) = sql.split_once("DETACH PARTITION ") else { return false };
        let partition = rest.split(" --").next().unwrap();
        self.observer.holds(&format!(
            "SELECT count(*) > 0 FROM pg_constraint
             WHERE confrelid = '{partition}'::regclass AND conparentid <> 0"
        ))
    }

    /// Returns false if stock refuses the statement. Then only the errors can be compared.
    #[track_caller]
    fn check(&mut self, mut session: Session, sql: &str) -> (bool, Session) {
        let pid = session.pid();
        session.run("BEGIN; SET LOCAL lazy_drop.max_lock_stall = 0");
        let expected = session.try_run(sql);
        let by_core = self.locks_of(pid);
        session.run("ROLLBACK; BEGIN");

        let fault = self.db.stop_at("locked");
        let statement = session.spawn(sql);
        fault.reached();
        let beforehand = self.locks_of(pid);
        fault.release();
        let (answer, mut session) = statement.finish_with_session();
        session.run("ROLLBACK");

        assert_eq!(answer, expected, "{sql}");
        if expected.is_ok() {
            let only_in = |one: &Locks, other: &Locks| -> Vec<_> {
                (one.iter().filter(|&(object, mode)| other.get(object) != Some(mode)))
                    .map(|(object, &mode)| format!("{} on {object}", MODES[mode]))
                    .collect()
            };
            let mut surplus = only_in(&beforehand, &by_core);
            let mut missed = only_in(&by_core, &beforehand);
            if self.detaches_a_referenced_partition(sql) {
                // It scans the referencing table before it takes the rest. `timing` compares those.
                surplus.retain(|lock| !lock.starts_with("ShareLock"));
                missed.clear();
            } else if sql.contains("DETACH") {
                // Which minor releases lock what a new dependency refers to varies.
                surplus.retain(|lock| !lock.starts_with(MODES[0]));
            } else if !sql.starts_with("DROP") && !sql.starts_with("TRUNCATE") {
                // For these the plan is the tables, and nothing that only their locks lead to.
                missed.retain(|lock| {
                    let is_of_table =
                        ["table", "view"].iter().any(|kind| lock.contains(&format!(" on {kind} ")));
                    is_of_table && (sql.starts_with("LOCK") || !lock.starts_with(MODES[0]))
                });
            }
            assert!(
                missed.is_empty() && surplus.is_empty(),
                "{sql}\nmissed: {missed:#?}\nsurplus: {surplus:#?}"
            );
        }
        (expected.is_ok(), session)
    }
}

const SHAPES: &str = r#"
    CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
    CREATE TABLE plain (id int);
    CREATE UNLOGGED TABLE rich (
        id serial PRIMARY KEY, other int GENERATED ALWAYS AS IDENTITY UNIQUE,
        body text DEFAULT '' CHECK (body <> 'x'), twice int GENERATED ALWAYS AS (id * 2) STORED);
    CREATE INDEX rich_body ON rich (lower(body));
    CREATE STATISTICS rich_statistics ON id, other FROM rich;
    CREATE TRIGGER rich_trigger AFTER TRUNCATE ON rich EXECUTE FUNCTION nothing();
    CREATE POLICY rich_policy ON rich USING (id > 0);

    CREATE TABLE customers (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE customers_1 PARTITION OF customers FOR VALUES FROM (0) TO (10);
    CREATE TABLE customers_2 PARTITION OF customers FOR VALUES FROM (10) TO (20) PARTITION BY HASH (id);
    CREATE TABLE customers_2a PARTITION OF customers_2 FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE customers_2b PARTITION OF customers_2 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    CREATE TABLE kinds (id int PRIMARY KEY);
    CREATE TABLE events (
        id int GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY, customer int REFERENCES customers,
        kind int REFERENCES kinds, body text) PARTITION BY RANGE (id);
    CREATE TABLE events_1 PARTITION OF events FOR VALUES FROM (0) TO (10);
    CREATE TABLE events_2 PARTITION OF events FOR VALUES FROM (10) TO (20) PARTITION BY RANGE (id);
    CREATE TABLE events_2a PARTITION OF events_2 FOR VALUES FROM (10) TO (15);
    CREATE TABLE events_2b PARTITION OF events_2 DEFAULT;
    CREATE TABLE events_rest PARTITION OF events DEFAULT;
    CREATE INDEX events_kind ON events (kind);
    CREATE INDEX events_1_own ON events_1 (body);
    CREATE TRIGGER events_trigger AFTER INSERT ON events FOR EACH ROW EXECUTE FUNCTION nothing();
    CREATE TABLE notes (id serial, customer int REFERENCES customers);
    CREATE TABLE tree (id int PRIMARY KEY, parent int REFERENCES tree);

    CREATE TABLE base (id serial);
    CREATE TABLE mixin (body text);
    CREATE TABLE child () INHERITS (base, mixin);
    CREATE TABLE grandchild (PRIMARY KEY (id)) INHERITS (child);

    CREATE TABLE source (id int);
    CREATE UNIQUE INDEX source_id ON source (id);
    CREATE TABLE follower (id int REFERENCES source (id));
    CREATE VIEW over_source AS TABLE source;
    CREATE VIEW over_view AS TABLE over_source;
    CREATE MATERIALIZED VIEW stored AS SELECT id, ''::text AS body FROM over_view;
    CREATE INDEX ON stored (id);
    CREATE TABLE with_row_type (id int, whole source, many source[]);
    CREATE INDEX ON with_row_type (id, whole);
    CREATE STATISTICS of_row_type ON id, whole FROM with_row_type;
    CREATE TYPE with_row_member AS (whole source);
    CREATE TABLE with_rule (id int);
    CREATE RULE copy AS ON INSERT TO with_rule DO ALSO INSERT INTO source VALUES (NEW.id);
    CREATE TABLE with_policy (id int);
    CREATE POLICY known ON with_policy USING (id IN (TABLE source));
    CREATE FUNCTION counted() RETURNS bigint RETURN (SELECT count(*) FROM source);
    CREATE TABLE with_check (id int CHECK (id < counted()));
    CREATE SEQUENCE counter;
    CREATE TABLE with_default (id bigint DEFAULT nextval('counter'));
    CREATE PUBLICATION published FOR TABLE source, events;

    CREATE SCHEMA empty;
    CREATE SCHEMA "Odd Schema";
    CREATE TABLE "Odd Schema"."Odd.Table" (id serial PRIMARY KEY, kind int REFERENCES kinds);
    CREATE TABLE "Odd Schema".events_3 PARTITION OF events FOR VALUES FROM (20) TO (30);
    CREATE TYPE "Odd Schema".mood AS ENUM ('fine');
    CREATE TABLE keyed_by_mood (mood "Odd Schema".mood) PARTITION BY LIST (mood);
    CREATE TABLE keyed_by_mood_1 PARTITION OF keyed_by_mood DEFAULT;
    CREATE FUNCTION "Odd Schema".same(int) RETURNS int IMMUTABLE RETURN $1;
    CREATE FUNCTION "Odd Schema".nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
    CREATE TABLE with_index (id int);
    CREATE INDEX ON with_index ("Odd Schema".same(id));
    CREATE TABLE with_statistics (id int);
    CREATE STATISTICS "Odd Schema".statistics ON (id + 1) FROM with_statistics;
    CREATE TABLE with_generated (id int, same int GENERATED ALWAYS AS ("Odd Schema".same(id)) STORED);
    CREATE TABLE with_trigger (id int);
    CREATE TRIGGER odd AFTER INSERT ON with_trigger EXECUTE FUNCTION "Odd Schema".nothing();
    CREATE EXTENSION pg_stat_statements SCHEMA "Odd Schema";
    CREATE FOREIGN DATA WRAPPER wrapper;
    CREATE SERVER server FOREIGN DATA WRAPPER wrapper;
    CREATE TABLE loose_parent ();
    CREATE MATERIALIZED VIEW constant AS SELECT;
    CREATE TABLE keyless (id int) PARTITION BY LIST (id);
    CREATE VIEW over_many AS WITH w AS (TABLE ONLY base)
        SELECT (SELECT id FROM over_source) FROM w, keyless WHERE EXISTS (TABLE constant);
    CREATE TABLE keyless_rest PARTITION OF keyless DEFAULT PARTITION BY LIST (id);
    CREATE TABLE keyless_rest_1 PARTITION OF keyless_rest DEFAULT;
    CREATE TABLE spread (id int) PARTITION BY LIST (id);
    CREATE FOREIGN TABLE remote PARTITION OF spread FOR VALUES IN (1) SERVER server;
"#;

const ACCEPTED: &[&str] = &[
    "DROP TABLE plain",
    "DROP TABLE IF EXISTS missing, nowhere.missing, postgres.public.plain, plain",
    "DROP TABLE rich",
    "DROP TABLE events",
    "DROP TABLE events_1",
    "DROP TABLE events_2",
    "DROP TABLE events_2a",
    "DROP TABLE events_rest",
    "DROP TABLE customers CASCADE",
    "DROP TABLE customers_2a CASCADE",
    "DROP TABLE kinds CASCADE",
    "DROP TABLE notes",
    "DROP TABLE notes, events, customers",
    "DROP TABLE tree",
    "DROP TABLE child CASCADE",
    "DROP TABLE base CASCADE",
    "DROP TABLE source CASCADE",
    r#"DROP TABLE "Odd Schema"."Odd.Table""#,
    "DROP FOREIGN TABLE remote",
    "DROP INDEX rich_body",
    "DROP INDEX events_kind",
    "DROP INDEX events_1_own",
    "DROP INDEX source_id CASCADE",
    "DROP VIEW over_source CASCADE",
    "DROP VIEW over_view, over_source CASCADE",
    "DROP MATERIALIZED VIEW stored",
    "DROP SEQUENCE counter CASCADE",
    "DROP SEQUENCE base_id_seq CASCADE",
    "DROP TRIGGER rich_trigger ON public.rich",
    "DROP TRIGGER events_trigger ON events",
    "DROP TRIGGER IF EXISTS missing ON missing",
    "DROP RULE copy ON with_rule",
    "DROP POLICY rich_policy ON rich",
    "DROP SCHEMA empty",
    r#"DROP SCHEMA IF EXISTS nowhere, "Odd Schema" CASCADE"#,
    "TRUNCATE plain",
    "TRUNCATE rich",
    "TRUNCATE rich, rich RESTART IDENTITY",
    "TRUNCATE events RESTART IDENTITY",
    "TRUNCATE events_2",
    "TRUNCATE events_1 RESTART IDENTITY",
    "TRUNCATE customers RESTART IDENTITY CASCADE",
    "TRUNCATE customers_2a CASCADE",
    "TRUNCATE kinds CASCADE",
    "TRUNCATE tree",
    "TRUNCATE base, mixin RESTART IDENTITY",
    "TRUNCATE ONLY base",
    "ALTER TABLE events DETACH PARTITION events_1",
    "ALTER TABLE events DETACH PARTITION events_2",
    "ALTER TABLE events DETACH PARTITION events_rest",
    "ALTER TABLE IF EXISTS events_2 DETACH PARTITION events_2a",
    "ALTER TABLE customers DETACH PARTITION customers_1",
    "ALTER TABLE customers DETACH PARTITION customers_2",
    "ALTER TABLE customers_2 DETACH PARTITION customers_2b",
    "ALTER TABLE spread DETACH PARTITION remote",
    "LOCK plain, ONLY base, mixin",
    "LOCK events IN ROW EXCLUSIVE MODE",
    "LOCK over_view IN SHARE MODE",
    "LOCK over_many IN EXCLUSIVE MODE",
    "ALTER TABLE events ADD added int",
    "ALTER TABLE base ADD added int REFERENCES customers, ALTER id SET DEFAULT 1",
    "ALTER TABLE base ADD IF NOT EXISTS id int REFERENCES customers",
    "ALTER TABLE ONLY base ALTER id SET STATISTICS 10",
    "ALTER TABLE base ALTER id SET STATISTICS 10",
    "ALTER TABLE base ADD CHECK (id > 0) NOT VALID",
    "ALTER TABLE base ADD CHECK (id > 0) NO INHERIT",
    "ALTER TABLE base ADD UNIQUE (id)",
    "ALTER TABLE base ADD FOREIGN KEY (id) REFERENCES kinds",
    "ALTER TABLE mixin ALTER body SET NOT NULL",
    "ALTER TABLE mixin ALTER body SET STORAGE MAIN",
    "ALTER TABLE events ALTER kind TYPE bigint",
    "ALTER TABLE events DROP kind",
    "ALTER TABLE ONLY mixin DROP body",
    "ALTER TABLE source DROP id CASCADE",
    "ALTER TABLE events DROP CONSTRAINT events_customer_fkey",
    "ALTER TABLE ONLY kinds DROP CONSTRAINT kinds_pkey CASCADE",
    "ALTER TABLE base DROP CONSTRAINT IF EXISTS missing",
    "ALTER TABLE events ADD FOREIGN KEY (id) REFERENCES tree",
    "ALTER TABLE events OWNER TO CURRENT_USER",
    "ALTER TABLE base SET (fillfactor = 50)",
    "ALTER TABLE rich DISABLE TRIGGER rich_trigger",
    "ALTER TABLE plain INHERIT loose_parent",
    "ALTER INDEX rich_body SET (fillfactor = 50)",
    "ALTER VIEW over_source ALTER id SET DEFAULT 1",
    "ALTER TABLE events RENAME TO renamed",
    "ALTER TABLE base RENAME id TO renamed",
    "ALTER TABLE events RENAME CONSTRAINT events_pkey TO renamed",
    "ALTER INDEX rich_body RENAME TO renamed",
    "ALTER TABLE rich_body RENAME TO renamed",
    "ALTER INDEX plain RENAME TO renamed",
    "ALTER SEQUENCE counter RENAME TO renamed",
    "ALTER TABLE rich SET SCHEMA empty",
    "ALTER MATERIALIZED VIEW stored SET SCHEMA empty",
    "CREATE TABLE new PARTITION OF customers FOR VALUES FROM (20) TO (30)",
    "CREATE TABLE IF NOT EXISTS events_1 PARTITION OF events FOR VALUES FROM (0) TO (10)",
    "CREATE FOREIGN TABLE new PARTITION OF spread DEFAULT SERVER server",
    "CREATE TABLE new PARTITION OF keyless FOR VALUES IN (1)",
    "ALTER TABLE keyless ATTACH PARTITION plain FOR VALUES IN (1)",
    "ALTER TABLE spread ATTACH PARTITION keyless FOR VALUES IN (2)",
    "REFRESH MATERIALIZED VIEW stored",
    "REINDEX (VERBOSE, CONCURRENTLY false) INDEX rich_body",
    "CLUSTER rich USING rich_pkey",
    // Last, since the table's relhasindex stays set after the rollback.
    "ALTER TABLE keyless ADD PRIMARY KEY (id)",
];

const REFUSED: &[&str] = &[
    "DROP TABLE missing",
    "DROP TABLE nowhere.missing",
    "DROP TABLE elsewhere.public.plain",
    "DROP TABLE over_source",
    "DROP TABLE source",
    "DROP TABLE pg_class",
    "DROP INDEX rich_pkey",
    "DROP INDEX events_1_kind_idx",
    "DROP SEQUENCE rich_other_seq",
    r#"DROP VIEW "Odd Schema".pg_stat_statements"#,
    "DROP SCHEMA pg_catalog CASCADE",
    "DROP SCHEMA public",
    "DROP TRIGGER missing ON rich",
    r#"DROP RULE "_RETURN" ON over_source"#,
    "TRUNCATE kinds RESTART IDENTITY",
    "TRUNCATE ONLY events",
    "TRUNCATE over_source",
    "TRUNCATE spread",
    "ALTER TABLE plain DETACH PARTITION events_1",
    "ALTER TABLE events DETACH PARTITION plain",
    "ALTER TABLE events DETACH PARTITION missing",
    "LOCK plain, stored",
    "ALTER TABLE missing ADD added int",
    "ALTER VIEW plain RENAME TO renamed",
    "ALTER TABLE events_1 DROP kind",
    "ALTER TABLE kinds DROP CONSTRAINT kinds_pkey",
    "ALTER TABLE plain ADD FOREIGN KEY (id) REFERENCES missing",
    "ALTER TABLE plain SET SCHEMA nowhere",
    "ALTER TABLE events ATTACH PARTITION events_1 DEFAULT",
    "CREATE TABLE nowhere.new PARTITION OF events DEFAULT",
    "CREATE TABLE new PARTITION OF plain DEFAULT",
    "REFRESH MATERIALIZED VIEW plain",
    "REINDEX INDEX events_kind",
    "CLUSTER plain",
];

#[test]
fn the_locks_taken_beforehand_are_cores() {
    let db = cluster().set("wal_level", "logical").start();
    db.run(SHAPES);
    let mut comparison = Comparison::new(&db);
    for (statements, is_accepted) in [(ACCEPTED, true), (REFUSED, false)] {
        for sql in statements {
            // With empty caches, core takes the most.
            assert_eq!(comparison.check(db.connect(), sql).0, is_accepted, "{sql}");
        }
    }
    db.check();
}

/// One statement that adds to the tables `t0` to `t{last}`. Core refuses many of them.
fn random_ddl(random: &mut Rng, last: usize, number: usize) -> String {
    let [a, b] = [(); 2].map(|()| format!("t{}", random.usize(..=last)));
    let schema = random.choice(["one", "two"]).unwrap();
    match random.u8(..16) {
        0..=2 => format!("ALTER TABLE {a} ATTACH PARTITION {b} FOR VALUES IN ({number})"),
        3 => format!("ALTER TABLE {a} ATTACH PARTITION {b} DEFAULT"),
        4..=6 => format!("ALTER TABLE {a} ADD FOREIGN KEY (other) REFERENCES {b}"),
        7 => format!("ALTER TABLE {a} INHERIT {b}"),
        8 => format!("CREATE INDEX i{number} ON {a} (other)"),
        9 => format!("CREATE VIEW {schema}.v{number} AS SELECT FROM {a}, {b}"),
        10 => format!("CREATE MATERIALIZED VIEW {schema}.v{number} AS TABLE {a}"),
        11 => format!("CREATE SEQUENCE s{number}; ALTER SEQUENCE s{number} OWNED BY {a}.id"),
        12 => format!(
            "CREATE SEQUENCE {schema}.s{number}; ALTER TABLE {a} ALTER other SET DEFAULT nextval('s{number}')"
        ),
        13 => format!(
            "CREATE TRIGGER g{number} AFTER INSERT ON {a} FOR EACH ROW EXECUTE FUNCTION {schema}.nothing()"
        ),
        14 => format!("CREATE POLICY p{number} ON {a} USING (EXISTS (TABLE {b}))"),
        _ => format!("CREATE STATISTICS {schema}.x{number} ON id, other FROM {a}"),
    }
}

/// Every statement that could remove something from the schemas.
const REMOVALS: &str = "
    SELECT format(statement, c.oid::regclass) FROM pg_class c JOIN (VALUES
        ('rp', 'DROP TABLE %s'), ('rp', 'DROP TABLE %s CASCADE'), ('rp', 'TRUNCATE %s'),
        ('rp', 'TRUNCATE %s RESTART IDENTITY CASCADE'), ('v', 'DROP VIEW %s'),
        ('m', 'DROP MATERIALIZED VIEW %s'), ('S', 'DROP SEQUENCE %s CASCADE'), ('iI', 'DROP INDEX %s')
    ) AS s (kinds, statement) ON strpos(kinds, relkind::text) > 0
    WHERE relnamespace IN ('one'::regnamespace, 'two'::regnamespace) AND relname !~ 'pkey'
    UNION ALL
    SELECT format('ALTER TABLE %s DETACH PARTITION %s', inhparent::regclass, inhrelid::regclass)
    FROM pg_inherits JOIN pg_class c ON c.oid = inhparent WHERE relkind = 'p'
    UNION ALL
    VALUES ('DROP SCHEMA one CASCADE'), ('DROP SCHEMA two CASCADE')
    ORDER BY 1";

#[test]
fn and_so_they_are_on_random_schemas() {
    const TABLES: usize = 8;
    let db = cluster().set("search_path", "one, two").start();
    let (mut comparison, mut session) = (Comparison::new(&db), db.connect());
    let mut accepted = 0;
    for seed in 0..6 {
        let mut random = Rng::with_seed(seed);
        for schema in ["one", "two"] {
            session.run(&format!(
                "CREATE SCHEMA {schema};
                 CREATE FUNCTION {schema}.nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'"
            ));
        }
        for table in 0..TABLES {
            let schema = random.choice(["one", "one", "two"]).unwrap();
            let partitioning = random.choice(["", "PARTITION BY LIST (id)"]).unwrap();
            session.run(&format!(
                "CREATE TABLE {schema}.t{table} (id int PRIMARY KEY, other int, body text) {partitioning}"
            ));
        }
        for number in 0..30 {
            let _ = session.try_run(&random_ddl(&mut random, TABLES - 1, number));
        }
        for sql in session.run(REMOVALS) {
            let is_accepted;
            (is_accepted, session) = comparison.check(session, &format!("{sql} -- seed {seed}"));
            accepted += usize::from(is_accepted);
        }
        session.run("DROP SCHEMA one, two CASCADE");
    }
    assert!(accepted > 150, "only {accepted} statements were compared");
    db.check();
}

#[test]
fn nothing_is_locked_without_a_right_to_it() {
    let db = cluster().start();
    db.run(
        "CREATE ROLE guest LOGIN;
         CREATE SCHEMA theirs;
         CREATE SCHEMA closed;
         GRANT USAGE ON SCHEMA theirs TO guest;
         CREATE TABLE theirs.shared (id serial PRIMARY KEY);
         CREATE TABLE theirs.private (id int REFERENCES theirs.shared) PARTITION BY LIST (id);
         CREATE TABLE theirs.part PARTITION OF theirs.private DEFAULT;
         CREATE INDEX index ON theirs.private (id);
         CREATE TABLE theirs.counted (id serial);
         CREATE POLICY policy ON theirs.counted;
         CREATE TABLE closed.own ();
         CREATE TABLE own (id int) PARTITION BY LIST (id);
         GRANT TRUNCATE ON theirs.shared, theirs.counted TO guest;
         CREATE MATERIALIZED VIEW theirs.stored AS SELECT;
         CREATE UNIQUE INDEX plain_index ON theirs.counted (id);
         CREATE VIEW as_owner AS TABLE theirs.part;
         CREATE VIEW as_invoker WITH (security_invoker) AS TABLE theirs.part;
         GRANT UPDATE ON as_owner, as_invoker TO guest;
         GRANT SELECT ON theirs.private TO guest;
         ALTER TABLE own OWNER TO guest;
         ALTER TABLE closed.own OWNER TO guest",
    );
    let mut comparison = Comparison::new(&db);
    for (sql, allowed) in [
        ("DROP TABLE theirs.shared CASCADE", None),
        ("DROP TABLE theirs.part", None),
        ("DROP INDEX theirs.index", None),
        ("DROP POLICY policy ON theirs.counted", None),
        ("DROP SCHEMA theirs CASCADE", None),
        ("DROP TABLE IF EXISTS closed.own", None),
        ("DROP TABLE own, theirs.private", Some("table own")),
        ("TRUNCATE theirs.private", None),
        ("TRUNCATE theirs.shared CASCADE", Some("table theirs.shared")),
        ("TRUNCATE theirs.counted RESTART IDENTITY", Some("table theirs.counted")),
        ("ALTER TABLE theirs.private DETACH PARTITION theirs.part", None),
        ("ALTER TABLE own DETACH PARTITION theirs.part", Some("table own")),
        ("ALTER TABLE own ATTACH PARTITION theirs.counted DEFAULT", Some("table own")),
        ("ALTER TABLE own ADD FOREIGN KEY (id) REFERENCES theirs.shared", Some("table own")),
        ("ALTER TABLE theirs.shared ADD added int", None),
        ("ALTER TABLE theirs.shared RENAME id TO renamed", None),
        ("ALTER TABLE theirs.shared SET SCHEMA public", None),
        ("ALTER TABLE own RENAME TO renamed", None),
        ("CREATE TABLE new PARTITION OF own DEFAULT", None),
        ("REFRESH MATERIALIZED VIEW theirs.stored", None),
        ("REINDEX INDEX theirs.plain_index", None),
        ("CLUSTER theirs.counted USING plain_index", None),
        ("BEGIN; LOCK theirs.private IN ROW SHARE MODE", None),
        ("BEGIN; LOCK as_invoker", Some("view as_invoker")),
    ] {
        let fault = db.stop_at("locked");
        let statement = db.try_connect("postgres", "guest").unwrap().spawn(sql);
        let locks = comparison.locks_of(fault.reached());
        assert_eq!(Vec::from_iter(locks.keys()), Vec::from_iter(allowed), "{sql}");
        fault.release();
        statement.finish().expect_err(sql);
    }
    let guest = db.try_connect("postgres", "guest").unwrap();
    assert!(comparison.check(guest, "LOCK as_owner").0);
    db.check();
}
