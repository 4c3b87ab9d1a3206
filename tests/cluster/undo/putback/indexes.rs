//! Indexes that are not valid, or whose meaning depends on `search_path`. Without `public`, citext's `=`
//! becomes text's, with no error.

use super::*;

const ADMINS: &str = "SET enable_seqscan = off; SELECT id FROM t WHERE is_admin(name) ORDER BY id";

fn with_index() -> Cluster {
    let db = cluster().start();
    db.run(
        "CREATE EXTENSION citext;
         CREATE FUNCTION is_admin(citext) RETURNS bool LANGUAGE sql IMMUTABLE AS $$SELECT $1 = 'admin'$$;
         CREATE TABLE keys (id int PRIMARY KEY); INSERT INTO keys SELECT generate_series(1, 9);
         CREATE TABLE t (id int REFERENCES keys, name citext); CREATE INDEX ON t (id) WHERE is_admin(name)",
    );
    db.run("INSERT INTO t VALUES (1, 'Admin')");
    db
}

#[test]
fn the_rows_that_come_back_are_in_the_index() {
    let db = with_index();
    let xid = accident(&mut db.connect(), "TRUNCATE t");
    db.connect().run(&undo_sql(xid, ""));
    assert_eq!(db.connect().run(ADMINS), ["1"]);

    // From 17 on, core builds every index without the path.
    if db.major() < 17 {
        let xid = accident(&mut db.connect(), "DROP TABLE t");
        db.connect().run(&undo_sql(xid, ""));
        assert_eq!(db.connect().run(ADMINS), ["1"]);
    }
}

/// From 17 on, core builds every index without the path.
#[test]
fn so_are_those_of_a_partition_that_is_attached_again() {
    let db = with_index();
    if db.major() >= 17 {
        db.run("ALTER FUNCTION is_admin SET search_path = public");
    }
    db.run(
        "DROP TABLE t; CREATE TABLE t (id int, name citext) PARTITION BY LIST (id);
         CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1); CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2);
         INSERT INTO t VALUES (1, 'Admin'), (2, 'ADMIN')",
    );
    let xid = accident(&mut db.connect(), "DROP TABLE t1");
    db.run("CREATE INDEX ON t (id) WHERE is_admin(name)");
    db.connect().run(&undo_sql(xid, ""));
    assert_eq!(db.connect().run(ADMINS), ["1", "2"]);

    for drop in ["DROP TABLE t2", "DROP TABLE t"] {
        let xid = accident(&mut db.connect(), drop);
        db.connect().run(&undo_sql(xid, ""));
        assert_eq!(db.connect().run(ADMINS), ["1", "2"], "{drop}");
    }
}

/// The check of the foreign key is the session's first query on `t`, and runs on the pinned path.
#[test]
fn so_are_those_that_the_session_inserts_afterwards() {
    let db = with_index();
    let xid = accident(&mut db.connect(), "DROP TABLE keys CASCADE");
    db.connect().run_each(&[
        "BEGIN",
        &undo_sql(xid, ""),
        "ROLLBACK",
        "INSERT INTO t VALUES (2, 'ADMIN')",
    ]);
    db.connect().run_each(&[
        "BEGIN",
        &undo_sql(xid, ""),
        "INSERT INTO t VALUES (3, 'aDmin')",
        "COMMIT",
    ]);
    assert_eq!(db.connect().run(ADMINS), ["1", "2", "3"]);
}

/// The build of a btree happens to cache its predicate, and that of a hash index does not.
#[test]
fn so_are_those_that_it_inserts_into_a_new_table_before_the_commit() {
    let db = with_index();
    db.run(
        "DROP TABLE t; CREATE TABLE t (id int REFERENCES keys, name citext) PARTITION BY LIST (id);
         CREATE TABLE t1 (id int CONSTRAINT own REFERENCES keys, name citext);
         ALTER TABLE t ATTACH PARTITION t1 DEFAULT;
         CREATE INDEX ON t USING hash (id) WHERE is_admin(name)",
    );
    let xid = accident(&mut db.connect(), "DROP TABLE t");
    let insert = "INSERT INTO t VALUES (2, 'ADMIN')";
    if db.major() >= 17 {
        // There core itself reads the predicate without the path.
        db.run("ALTER FUNCTION is_admin SET search_path = public");
    }
    db.connect().run_each(&["BEGIN", &undo_sql(xid, ""), insert, "COMMIT"]);
    let by_index = "SET enable_seqscan = off; SELECT id FROM t WHERE is_admin(name) AND id = 2";
    assert_eq!(db.connect().run(by_index), ["2"]);
}

/// Without `public`, these two classes sort as text does.
const FOLDED_CLASS: &str =
    "CREATE FUNCTION compare(a text, b text) RETURNS int LANGUAGE sql IMMUTABLE
     AS 'SELECT (a::public.citext > b::public.citext)::int - (a::public.citext < b::public.citext)::int';
     CREATE FUNCTION same(text, text) RETURNS bool LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN compare($1, $2) = 0; END';
     CREATE OPERATOR === (function = same, leftarg = text, rightarg = text);
     CREATE OPERATOR CLASS folded FOR TYPE text USING btree AS OPERATOR 3 ===, FUNCTION 1 compare(text, text)";
const JSON_CLASS: &str =
    "CREATE FUNCTION compare(a json, b json) RETURNS int LANGUAGE sql IMMUTABLE
     AS 'SELECT (a::text::public.citext > b::text::public.citext)::int - (a::text::public.citext < b::text::public.citext)::int';
     CREATE FUNCTION same(json, json) RETURNS bool LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN compare($1, $2) = 0; END';
     CREATE OPERATOR = (function = same, leftarg = json, rightarg = json);
     CREATE OPERATOR CLASS folded_json DEFAULT FOR TYPE json USING btree AS OPERATOR 3 =, FUNCTION 1 compare(json, json)";
const FOLDED_TABLE: &str =
    "CREATE TABLE t (id, name) AS VALUES (1, 'a'), (2, 'B'), (3, 'C'), (4, 'D'), (5, 'E');
     CREATE INDEX ON t (name folded)";

/// Each has a table whose index finds the row with the id 1 only if it is built as the session would build it.
#[test]
fn one_is_built_with_the_settings_that_the_session_began_with() {
    let by_output = (
        "ALTER SYSTEM SET bytea_output = escape",
        "CREATE TABLE t (id int, b bytea); INSERT INTO t VALUES (1, 'abc'); CREATE INDEX ON t ((b::text))",
        "b::text = 'abc'",
    );
    let by_operator_class =
        ("CREATE EXTENSION citext", &*format!("{FOLDED_CLASS}; {FOLDED_TABLE}"), "name === 'a'");
    let by_operator = (
        "CREATE EXTENSION citext",
        "DO $$DECLARE name text; BEGIN FOREACH name IN ARRAY '{<, <=, =, >=, >}'::text[] LOOP
             EXECUTE format('CREATE FUNCTION %1$I(text, text) RETURNS bool LANGUAGE plpgsql IMMUTABLE
                             AS ''BEGIN RETURN $1::public.citext %1$s $2::public.citext; END'';
                             CREATE OPERATOR #%1$s (function = %1$I, leftarg = text, rightarg = text)', name);
         END LOOP; END$$;
         CREATE OPERATOR CLASS folded FOR TYPE text USING brin AS
             OPERATOR 1 #<, OPERATOR 2 #<=, OPERATOR 3 #=, OPERATOR 4 #>=, OPERATOR 5 #>,
             FUNCTION 1 brin_minmax_opcinfo, FUNCTION 2 brin_minmax_add_value,
             FUNCTION 3 brin_minmax_consistent, FUNCTION 4 brin_minmax_union;
         CREATE TABLE t (id, name) AS VALUES (3, 'a'), (2, 'B'), (1, 'C');
         CREATE INDEX ON t USING brin (name folded)",
        "name #= 'c'",
    );
    let by_exclusion = (
        "CREATE FUNCTION helper(int) RETURNS int RETURN $1",
        "CREATE FUNCTION same(int, int) RETURNS bool LANGUAGE plpgsql IMMUTABLE STRICT
         AS 'BEGIN RETURN helper($1) = helper($2); END';
         CREATE OPERATOR === (function = same, leftarg = int, rightarg = int, commutator = ===);
         CREATE OPERATOR CLASS helped FOR TYPE int USING btree AS OPERATOR 3 ===, FUNCTION 1 btint4cmp(int, int);
         CREATE TABLE t (id int, EXCLUDE USING btree (id helped WITH ===)); INSERT INTO t VALUES (1), (2)",
        "id === 1",
    );
    let json_tags = |key: &str| {
        format!(
            "{JSON_CLASS};
             CREATE TABLE t AS SELECT id, ARRAY[to_json(tag)] AS tags FROM unnest('{{a, B, C, D, E}}'::text[]) WITH ORDINALITY u (tag, id);
             CREATE INDEX ON t ({key})"
        )
    };
    let least = r#"(least(tags[1], '"B"')::text)"#;
    let by_element =
        ("CREATE EXTENSION citext", &*json_tags("tags"), r#"tags = ARRAY['"a"'::json]"#);
    let by_least = ("CREATE EXTENSION citext", &*json_tags(least), &*format!(r#"{least} = '"a"'"#));
    let by_equality = (
        "CREATE EXTENSION citext",
        &*format!(
            "{JSON_CLASS}; ALTER FUNCTION compare SET search_path = public;
             CREATE TABLE t AS SELECT 1 AS id, ARRAY[to_json('A'::text)] AS tags;
             CREATE INDEX ON t (id) WHERE tags @> ARRAY['\"a\"'::json]"
        ),
        r#"tags @> ARRAY['"a"'::json]"#,
    );
    let by_domain = (
        "CREATE FUNCTION helper(int) RETURNS bool RETURN true",
        "CREATE FUNCTION is_fine(int) RETURNS bool LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN helper($1); END';
         CREATE DOMAIN fine AS int CHECK (is_fine(VALUE));
         CREATE TABLE t AS SELECT 1 AS id; CREATE INDEX ON t ((id::fine + 1))",
        "id::fine + 1 = 2",
    );
    let by_row_comparison = (
        "CREATE FUNCTION size(box) RETURNS float8 IMMUTABLE RETURN area($1)",
        "CREATE FUNCTION compare(box, box) RETURNS int LANGUAGE plpgsql IMMUTABLE
         AS 'BEGIN RETURN sign(size($1) - size($2)); END';
         CREATE OPERATOR CLASS by_area FOR TYPE box USING btree AS OPERATOR 1 <, OPERATOR 3 =, FUNCTION 1 compare(box, box);
         CREATE TABLE t AS SELECT 1 AS id, box '(0, 0), (1, 1)' AS b;
         CREATE INDEX ON t (id) WHERE (b, id) < (box '(0, 0), (2, 2)', 5)",
        "(b, id) < (box '(0, 0), (2, 2)', 5)",
    );
    let by_subtype_diff = (
        "CREATE FUNCTION helper(float8) RETURNS float8 IMMUTABLE RETURN $1",
        "CREATE FUNCTION gap(float8, float8) RETURNS float8 LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN helper($1 - $2); END';
         CREATE TYPE span AS RANGE (subtype = float8, subtype_diff = gap);
         CREATE TABLE t AS SELECT id, span(id, id + 1) AS r FROM generate_series(1, 1000) id;
         CREATE INDEX ON t USING gist (r)",
        "r @> 1.5::float8",
    );
    let without_its_operator_s_schema = (
        "CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext",
        "CREATE FUNCTION f(ext.citext) RETURNS bool LANGUAGE sql IMMUTABLE AS $$SELECT $1 <> 'admin'$$;
         CREATE TABLE t (id, name) AS VALUES (1, 'Admin'::ext.citext);
         CREATE INDEX ON t (id) WHERE f(name) AND name OPERATOR(ext.<>) ''",
        "f(name) AND name OPERATOR(ext.<>) ''",
    );
    let cases = [
        by_output,
        without_its_operator_s_schema,
        by_operator_class,
        by_operator,
        by_exclusion,
        by_element,
        by_least,
        by_equality,
        by_domain,
        by_row_comparison,
        by_subtype_diff,
    ];
    for (number, (setup, table, condition)) in cases.into_iter().enumerate() {
        let mut db = cluster().start();
        // From 17 on, core builds every index without the path.
        if number > 1 && db.major() >= 17 {
            break;
        }
        db.run(setup);
        db.restart(harness::Shutdown::Fast);
        db.run(table);
        let xid = accident(&mut db.connect(), "DROP TABLE t");
        db.connect().run(&undo_sql(xid, ""));
        let query = format!("SET enable_seqscan = off; SELECT id FROM t WHERE {condition}");
        assert_eq!(db.connect().run(&query), ["1"], "{condition}");
    }
}

#[test]
fn so_is_one_whose_class_was_made_again_with_its_extension() {
    let db = cluster().start();
    let mut create_extension = format!("CREATE EXTENSION lo; {FOLDED_CLASS}");
    // From 17 on, core builds every index without the path.
    if db.major() >= 17 {
        create_extension += "; ALTER FUNCTION compare SET search_path = public";
    }
    for member in [
        "OPERATOR CLASS folded USING btree",
        "OPERATOR FAMILY folded USING btree",
        "OPERATOR === (text, text)",
        "FUNCTION same",
        "FUNCTION compare",
    ] {
        create_extension += &format!("; ALTER EXTENSION lo ADD {member}");
    }
    db.run(&format!("CREATE EXTENSION citext; {create_extension}; {FOLDED_TABLE}"));
    let xid = accident(&mut db.connect(), "DROP TABLE t; DROP EXTENSION lo");
    db.run(&create_extension);
    db.connect().run(&undo_sql(xid, ""));
    let query = "SET enable_seqscan = off; SELECT id FROM t WHERE name === 'a'";
    assert_eq!(db.connect().run(query), ["1"]);
}

#[test]
fn its_owner_needs_a_privilege_only_if_it_may_use_such_a_class() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run(&format!(
        "CREATE EXTENSION citext; {FOLDED_CLASS}; CREATE ROLE app; CREATE TYPE mood AS ENUM ('a');
         CREATE TABLE t (m mood PRIMARY KEY, tags json[], numbers int[] UNIQUE); ALTER TABLE t OWNER TO app"
    ));
    let xid = accident(&mut session, "DROP TABLE t");
    session.run(&undo_sql(xid, ""));

    session.run(JSON_CLASS);
    session.run("ALTER TABLE t DROP numbers; CREATE INDEX by_tags ON t (tags)");
    let xid = accident(&mut session, "DROP TABLE t");
    let why =
        "it is made as its owner, who first needs: GRANT USAGE, CREATE ON SCHEMA public TO app";
    assert_eq!(problems(&mut session, xid), [format!("index public.by_tags: {why}")]);
}

#[test]
fn nor_does_it_for_a_built_in_range_beside_one_with_such_a_function() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run(
        "CREATE FUNCTION gap(float8, float8) RETURNS float8 LANGUAGE sql IMMUTABLE AS 'SELECT $1 - $2';
         CREATE TYPE span AS RANGE (subtype = float8, subtype_diff = gap); CREATE ROLE app;
         CREATE DOMAIN stay AS daterange;
         CREATE TABLE t (own span, during tstzrange, days stay, EXCLUDE USING gist (during WITH &&, days WITH &&));
         CREATE INDEX by_own ON t USING gist (during, own); CREATE INDEX by_time ON t USING gist (during);
         CREATE TABLE other (id int); ALTER TABLE t OWNER TO app",
    );
    let why =
        "it is made as its owner, who first needs: GRANT USAGE, CREATE ON SCHEMA public TO app";
    let drops = [
        "DROP TABLE other; DROP INDEX by_own, by_time",
        "DROP TABLE t",
        "DROP TABLE t; DROP DOMAIN stay",
    ];
    for drop in drops {
        let xid = accident(&mut session, drop);
        assert_eq!(problems(&mut session, xid), [format!("index public.by_own: {why}")]);
        session.run("GRANT CREATE ON SCHEMA public TO app");
        session.run(&undo_sql(xid, ""));
        session.run("REVOKE CREATE ON SCHEMA public FROM app");
    }

    // Only a build with the session's path is refused for another role's function.
    session.run(
        "CREATE TABLE stays (arrival date, EXCLUDE USING gist (daterange(arrival, NULL) WITH &&));
         CREATE FUNCTION daterange(int, int) RETURNS daterange RETURN NULL::daterange;
         ALTER FUNCTION daterange(int, int) OWNER TO app",
    );
    let xid = accident(&mut session, "DROP TABLE stays");
    assert_eq!(problems(&mut session, xid), [""; 0]);
}

/// The check of such a key calls the family's `=`, which the build of a plain index does not.
#[test]
fn it_does_for_a_key_without_overlaps_whose_operator_is_in_sql() {
    let db = cluster().start();
    let mut session = db.connect();
    let key = if db.major() >= 18 {
        "PRIMARY KEY (id, during WITHOUT OVERLAPS)"
    } else {
        "EXCLUDE USING gist (id WITH ===, during WITH &&)"
    };
    session.run(&format!(
        "CREATE EXTENSION btree_gist; CREATE ROLE app;
         CREATE FUNCTION same(int, int) RETURNS bool LANGUAGE sql IMMUTABLE AS 'SELECT $1 = $2';
         CREATE OPERATOR === (function = same, leftarg = int, rightarg = int, commutator = ===);
         ALTER OPERATOR FAMILY gist_int4_ops USING gist DROP OPERATOR 3 (int, int);
         ALTER OPERATOR FAMILY gist_int4_ops USING gist ADD OPERATOR 3 === (int, int);
         CREATE TABLE t (id int, during daterange, CONSTRAINT once {key});
         CREATE INDEX ON t USING gist (id, during); ALTER TABLE t OWNER TO app"
    ));
    let xid = accident(&mut session, "DROP TABLE t");
    let why =
        "it is made as its owner, who first needs: GRANT USAGE, CREATE ON SCHEMA public TO app";
    assert_eq!(problems(&mut session, xid), [format!("table constraint once on public.t: {why}")]);
}

#[test]
fn none_is_built_where_the_path_hides_a_built_in_object() {
    let db = cluster().set("search_path", "public, pg_catalog").start();
    let mut session = db.connect();
    session.run(
        "CREATE FUNCTION f(text) RETURNS bool LANGUAGE sql IMMUTABLE AS $$SELECT lower($1) = 'admin'$$;
         CREATE TABLE t (id int PRIMARY KEY, name text); CREATE INDEX admins ON t (id) WHERE f(name)",
    );
    let xid = accident(&mut session, "DROP TABLE t");
    assert_eq!(problems(&mut session, xid), [""; 0]);
    for (object, creation) in [
        ("function public.lower(text)", "FUNCTION lower(text) RETURNS text RETURN btrim($1)"),
        (
            "function public.lower(text,boolean)",
            "FUNCTION lower(text, bool DEFAULT true) RETURNS text RETURN btrim($1)",
        ),
        (
            "text search configuration public.english",
            "TEXT SEARCH CONFIGURATION english (copy = simple)",
        ),
        ("type public.date", "DOMAIN date AS int"),
    ] {
        session.run(&format!("BEGIN; CREATE {creation}"));
        let found = problems(&mut session, xid);
        let problem = "hides a built-in one, because search_path has its schema before pg_catalog";
        assert_eq!(found, [format!("index public.admins: {object} {problem}")]);
        session.run("ROLLBACK");
    }
}

#[test]
fn an_operator_in_pg_catalog_does_not_put_that_last_on_the_path() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run(
        "CREATE EXTENSION citext SCHEMA pg_catalog;
         CREATE FUNCTION public.gen_random_uuid() RETURNS uuid RETURN NULL::uuid;
         CREATE TABLE t (id int, name citext); CREATE INDEX ON t (id) WHERE name IS DISTINCT FROM 'admin'",
    );
    let xid = accident(&mut session, "DROP TABLE t");
    assert_eq!(problems(&mut session, xid), [""; 0]);
}

#[test]
fn no_function_runs_with_a_schema_that_sessions_lack() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run(
        "CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext;
         CREATE FUNCTION f(ext.citext) RETURNS bool LANGUAGE sql IMMUTABLE AS $$SELECT $1 <> 'admin'$$;
         CREATE TABLE t (id int, name ext.citext); SET search_path = public, ext;
         CREATE INDEX plain ON t (id) WHERE name IS DISTINCT FROM '';
         CREATE INDEX by_row ON t (id) WHERE (id, name) > (1, 'm'::citext);
         CREATE INDEX searched ON t ((CASE WHEN name = 'SHOWCASE' THEN f(name) END));
         CREATE INDEX simple ON t ((CASE name WHEN 'a' THEN 1 END));
         CREATE FUNCTION g(int, int DEFAULT 0) RETURNS int LANGUAGE sql IMMUTABLE SET search_path = '' AS 'SELECT $1';
         CREATE INDEX with_own_path ON t (g(id)) WHERE name IS DISTINCT FROM '';
         CREATE FUNCTION h(int, b bool DEFAULT f('Admin')) RETURNS bool LANGUAGE sql IMMUTABLE SET search_path = '' AS 'SELECT b';
         CREATE INDEX by_default ON t (h(id)) WHERE name IS DISTINCT FROM '';
         CREATE INDEX calling ON t (id) WHERE name IS DISTINCT FROM '' AND f(name); RESET search_path",
    );
    let xid = accident(&mut session, "DROP TABLE t");
    let why = "it needs schema ext on search_path, which could change what its function finds";
    assert_eq!(
        problems(&mut session, xid),
        ["by_default", "calling"].map(|index| format!("index public.{index}: {why}"))
    );
    session.run(&undo_sql(xid, ", skip => '{public.by_default, public.calling}'"));
    assert_eq!(session.run("SELECT count(*) FROM pg_indexes WHERE tablename = 't'"), ["5"]);
}

#[test]
fn nor_does_one_by_which_rows_are_compared() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run(&format!(
        "CREATE EXTENSION citext; {FOLDED_CLASS}; CREATE SCHEMA ext;
         CREATE OPERATOR ext.#< (function = text_lt, leftarg = text, rightarg = text);
         ALTER OPERATOR FAMILY folded USING btree ADD OPERATOR 1 ext.#< (text, text);
         CREATE TABLE t (id int, name text);
         CREATE INDEX by_row ON t (id) WHERE (name, name) OPERATOR(ext.#<) ('a', 'a')"
    ));
    let xid = accident(&mut session, "DROP TABLE t");
    let why = "it needs schema ext on search_path, which could change what its function finds";
    assert_eq!(problems(&mut session, xid), [format!("index public.by_row: {why}")]);
}

#[test]
fn one_with_an_extension_s_class_or_an_owner_without_select_comes_back() {
    let db = with_index();
    let mut session = db.connect();
    session.run(
        "CREATE EXTENSION pg_trgm; CREATE ROLE app; GRANT CREATE ON SCHEMA public TO app; SET ROLE app;
         CREATE FUNCTION same(json, json) RETURNS bool RETURN true;
         CREATE OPERATOR = (function = same, leftarg = json, rightarg = json);
         CREATE TABLE k (name text); REVOKE SELECT ON k FROM app;
         CREATE INDEX trigrams ON k USING gin (name gin_trgm_ops) WITH (fastupdate = off);
         CREATE INDEX admins ON k (is_admin(name::citext)); RESET ROLE",
    );
    let xid = accident(&mut session, "DROP TABLE t; DROP INDEX trigrams, admins");
    session.run(&undo_sql(xid, ""));
    assert_eq!(session.run("SELECT count(*) FROM pg_indexes WHERE tablename = 'k'"), ["2"]);
}

#[test]
fn a_partition_whose_bound_would_name_something_else_is_refused() {
    let db = cluster().set("search_path", "public, pg_catalog").start();
    db.run(
        "CREATE TEXT SEARCH CONFIGURATION public.english (copy = simple);
         CREATE TABLE t (language regconfig) PARTITION BY LIST (language);
         CREATE TABLE t1 PARTITION OF t FOR VALUES IN ('pg_catalog.english', 'german');
         INSERT INTO t VALUES ('german')",
    );
    let xid = accident(&mut db.connect(), "DROP TABLE t1");
    let detail = db.connect().error(&undo_sql(xid, "")).detail.unwrap();
    assert!(detail.contains("differ in: partition bound"), "{detail}");
}

#[test]
fn a_row_that_a_predicate_leaves_out_is_no_conflict() {
    let db = with_index();
    let mut session = db.connect();
    session.run(
        "CREATE TABLE p (id int, state citext); CREATE UNIQUE INDEX ON p (id) WHERE state IS DISTINCT FROM 'deleted';
         INSERT INTO p VALUES (1, 'Deleted');
         CREATE ROLE other; ALTER FUNCTION is_admin OWNER TO other",
    );
    let xid = accident(&mut session, "TRUNCATE p");
    session.run("INSERT INTO p VALUES (1, 'live')");
    session.run(&undo_sql(xid, ""));
    assert_eq!(session.run("SELECT state FROM p ORDER BY 1"), ["Deleted", "live"]);
}

/// Each is another role's, and would be chosen for `cardinality(int[])`.
const OVERLOADS: [&str; 2] = [
    "CREATE FUNCTION public.cardinality(int[]) RETURNS int LANGUAGE plpgsql IMMUTABLE
     AS $$BEGIN RAISE 'it ran as %', current_user; END$$;
     ALTER FUNCTION public.cardinality OWNER TO other",
    "CREATE DOMAIN public.cardinality AS int[] CHECK (false); ALTER DOMAIN public.cardinality OWNER TO other",
];

#[test]
fn another_role_s_function_is_not_taken_for_a_built_in_one() {
    for overload in OVERLOADS {
        let db = cluster().start();
        let mut session = db.connect();
        session.run(
            "CREATE ROLE app; CREATE ROLE other; REVOKE EXECUTE ON FUNCTION set_config FROM PUBLIC;
             CREATE TABLE t (id int, a int[]); CREATE UNIQUE INDEX ON t (id) WHERE cardinality(a) > 0;
             INSERT INTO t VALUES (1, '{1}'); ALTER TABLE t OWNER TO app",
        );
        session.run(overload);
        let xid = accident(&mut session, "TRUNCATE t");
        session.run("INSERT INTO t VALUES (2, '{1}')");
        session.run(&undo_sql(xid, ""));
        assert_eq!(session.run("SELECT id FROM t ORDER BY id"), ["1", "2"]);
    }
}

#[test]
fn none_is_built_without_a_schema_that_its_function_may_need() {
    let db = with_index();
    let mut session = db.connect();
    session.run(
        "CREATE ROLE other; ALTER TABLE t ADD a int[];
         CREATE INDEX by_length ON t (cardinality(a)) WHERE is_admin(name);
         CREATE FUNCTION my_cardinality(int[]) RETURNS int IMMUTABLE RETURN 1;
         CREATE INDEX with_a_longer_name ON t (my_cardinality(a));
         CREATE TYPE pair AS (a int); CREATE FUNCTION same(pair, pair) RETURNS bool RETURN true;
         CREATE OPERATOR = (function = same, leftarg = pair, rightarg = pair);
         ALTER OPERATOR = (pair, pair) OWNER TO other",
    );
    session.run(OVERLOADS[0]);
    session.run("CREATE INDEX qualified ON t (public.cardinality(a)) WHERE false");
    session.run("CREATE INDEX hidden_operator ON t (nullif(id, 0)) WHERE is_admin(name)");
    let xid = accident(&mut session, "DROP TABLE t");
    let chosen = "could be chosen for a built-in one";
    assert_eq!(
        problems(&mut session, xid),
        [
            format!(
                "index public.by_length: another role's function public.cardinality(integer[]) {chosen}"
            ),
            format!(
                "index public.hidden_operator: another role's operator public.=(public.pair,public.pair) {chosen}"
            ),
        ]
    );
    session.error(&undo_sql(xid, ""));
}

/// The planner inlines the expressions of statistics for every query on their table.
#[test]
fn conflicts_are_counted_with_the_owner_s_schema_on_the_path() {
    let db = cluster().start();
    db.run(
        r#"CREATE ROLE "An app"; CREATE SCHEMA AUTHORIZATION "An app"; SET ROLE "An app";
           CREATE FUNCTION g(int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT $1';
           CREATE FUNCTION f(int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT g($1)';
           CREATE TABLE t (id int PRIMARY KEY, x int); INSERT INTO t VALUES (1, 1)"#,
    );
    let xid = accident(&mut db.connect(), r#"TRUNCATE "An app".t"#);
    db.run(
        r#"SET ROLE "An app"; INSERT INTO t VALUES (1, 2); CREATE STATISTICS s ON (f(x)) FROM t"#,
    );
    let detail = db.connect().error(&undo_sql(xid, "")).detail.unwrap();
    assert!(detail.contains("1 of its kept rows conflict"), "{detail}");
}

#[test]
fn one_that_the_truncate_has_made_valid_is_reported() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run("CREATE TABLE t AS VALUES (0), (1); CREATE TABLE u AS TABLE t");
    session.error("CREATE INDEX CONCURRENTLY mended ON t ((1 / column1))");
    session.error("CREATE INDEX CONCURRENTLY broken ON u ((1 / column1))");
    session.run("DELETE FROM t WHERE column1 = 0; CREATE INDEX valid ON t (column1)");
    let xid = accident(&mut session, "TRUNCATE t, u");

    let refusal = session.error(&undo_sql(xid, ""));
    assert!(refusal.detail.unwrap().starts_with("table public.u: division by zero"));
    session.run("DROP INDEX broken");
    let planned =
        format!("SELECT object FROM lazy_drop.undo_plan('{xid}') WHERE statement LIKE '--%'");
    assert_eq!(session.run(&planned), ["index public.mended"]);
    assert_eq!(
        session.run(&format!("{} WHERE note IS NOT NULL", undo_sql(xid, ""))),
        ["index public.mended|left||it was not valid until the TRUNCATE, and now is"]
    );
}

#[test]
fn one_that_was_made_valid_and_then_dropped_is_refused() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run("CREATE TABLE t AS VALUES (0), (1)");
    session.error("CREATE INDEX CONCURRENTLY broken ON t ((1 / column1))");
    let xid = accident(&mut session, "TRUNCATE t; DROP TABLE t");
    assert_eq!(problems(&mut session, xid), ["index public.broken: the index was not valid"]);
}
