//! Columns whose types were altered, dropped or made again between the drop and the restore.

use super::*;

const TYPES: &str = "
    CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('sad', 'ok');
    CREATE DOMAIN positive AS int CHECK (VALUE > 0); CREATE DOMAIN moods AS mood[];
    CREATE DOMAIN email AS citext CHECK (VALUE LIKE '%@%'); CREATE COLLATION own FROM \"C\"";

const EMPTY_SCHEMA: &str = "DROP SCHEMA public CASCADE; CREATE SCHEMA public";

fn definition(session: &mut Session, table: &str) -> Vec<String> {
    session.run(&format!(
        "SELECT attname, atttypid::regtype, attcollation::regcollation FROM pg_attribute
         WHERE attrelid = '{table}'::regclass AND attnum > 0 ORDER BY attnum"
    ))
}

#[test]
fn after_drop_schema_public_columns_come_back_under_the_types_that_were_made_again() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run(TYPES);
    session.run(
        r#"CREATE TABLE t (name citext, names citext[], mood mood, history mood[], counts positive[],
                           nested moods[], emails email[], sorted text COLLATE own);
           INSERT INTO t VALUES ('Ann', '{a,NULL,"B c"}', 'ok', '[0:1][2:3]={{ok,NULL},{sad,ok}}', '{1,NULL,3}',
                                 '{"{ok,sad}",NULL,"{}"}', '{a@b,NULL,cc@d}', 'x');
           INSERT INTO t (names, history) VALUES ('{}', '{}');
           -- Compressed in line, and out of line.
           INSERT INTO t (history) SELECT array_fill('ok'::mood, ARRAY[n]) FROM unnest('{1000,400000}'::int[]) n;
           ALTER TABLE t ADD older mood[] DEFAULT '{sad}'"#,
    );
    let (rows, columns) = (digest(&mut session, "t"), definition(&mut session, "t"));
    session.run(EMPTY_SCHEMA);
    let id = id_of(&mut session, "t");

    let error = session.error(&restore_sql(id));
    let lost = ["name", "names", "history", "counts", "nested", "emails", "older"];
    assert!(lost.iter().all(|name| error.message.contains(&format!("column \"{name}\" of type"))));
    let hint = error.hint.unwrap();
    let omit = &hint[hint.find("omit =>").unwrap()..hint.len() - 1];
    let rest = format!("BEGIN; SELECT lazy_drop.restore({id}, 'rest', {omit}); TABLE rest LIMIT 1");
    let (output, said) = psql(&db, &rest);
    assert_eq!(output, "4\nok|x\n");
    assert!(said.contains("\"sorted\" has lost its collation") && said.contains("back as text"));

    // The labels have other OIDs, and another order.
    session.run(&TYPES.replace("('sad', 'ok')", "('new', 'ok', 'sad')"));
    session.run(&restore_sql(id));
    assert_eq!(digest(&mut session, "restored"), rows);
    assert_eq!(definition(&mut session, "restored"), columns);
    let typed =
        "SELECT name = 'ANN', 'ok' = ANY (history), emails[1] = 'A@B' FROM restored LIMIT 1";
    assert_eq!(session.run(typed), ["t|t|t"]);
    db.check();
}

#[test]
fn a_type_of_the_same_name_is_not_enough() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run("CREATE ROLE stranger");
    let shell = "CREATE TYPE citext; CREATE FUNCTION citextin(cstring) RETURNS citext LANGUAGE internal IMMUTABLE STRICT AS 'textin';
                 CREATE FUNCTION citextout(citext) RETURNS cstring LANGUAGE internal IMMUTABLE STRICT AS 'textout';
                 CREATE TYPE citext (INPUT = citextin, OUTPUT = citextout, LIKE = text)";
    let (mood, domain) = ("CREATE TYPE k AS ENUM ('ok')", "CREATE DOMAIN k AS int");
    let (pair, span) = ("CREATE TYPE k AS (a int)", "CREATE TYPE k AS RANGE (subtype = int)");
    let given_away = format!("{domain}; ALTER DOMAIN k OWNER TO stranger");
    for (old, value, new, why) in [
        ("CREATE EXTENSION citext", "'x'::citext", shell, "differs from it"),
        (domain, "'{1}'::k[]", &given_away, "has another owner"),
        (domain, "'{1}'::k[]", "CREATE DOMAIN k AS date", "differs from it"),
        (domain, "'{1}'::k[]", "CREATE DOMAIN k AS int CHECK (VALUE > 1)", "violates check"),
        (domain, "'{1}'::k[]", "CREATE SCHEMA s; CREATE DOMAIN s.k AS int", "has lost its type"),
        (mood, "'{ok}'::k[]", "CREATE TYPE k AS ENUM ('other')", "differs from it"),
        (pair, "ROW(1)::k", pair, "no new one can replace"),
        (span, "'[1,2)'::k", span, "no new one can replace"),
    ] {
        session.run_each(&[&format!("{old}; CREATE TABLE t AS SELECT {value} AS v"), EMPTY_SCHEMA]);
        let id = id_of(&mut session, "t");
        let error = session.error(&format!("{new}; {}", restore_sql(id)));
        assert!(error.message.contains(why), "{new}: {error:?}");
    }
    db.check();
}

#[test]
fn the_constraints_of_a_domain_that_was_made_again_do_not_run_as_the_superuser() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run_each(&[
        "CREATE ROLE author; CREATE DOMAIN k AS int; ALTER DOMAIN k OWNER TO author;
         CREATE TABLE t AS SELECT '{1}'::k[] AS v",
        "DROP TABLE t; DROP DOMAIN k",
        "CREATE DOMAIN k AS int CHECK (current_user = 'author'); ALTER DOMAIN k OWNER TO author",
    ]);
    let id = id_of(&mut session, "t");
    let restore = format!("{}; SELECT v, current_user FROM restored", restore_sql(id));
    assert_eq!(session.run(&restore), ["1", "{1}|postgres"]);
    db.check();
}

#[test]
fn the_constraints_of_a_domain_cannot_read_the_table_that_is_being_filled() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run_each(&[
        "CREATE ROLE author; CREATE DOMAIN k AS int; ALTER DOMAIN k OWNER TO author;
         CREATE TABLE t AS SELECT '{1}'::k[] AS v",
        "DROP TABLE t; DROP DOMAIN k; ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO author",
        "CREATE DOMAIN k AS int CHECK (NOT has_table_privilege('restored', 'SELECT'));
         ALTER DOMAIN k OWNER TO author",
    ]);
    let id = id_of(&mut session, "t");
    assert_eq!(session.run(&format!("{}; TABLE restored", restore_sql(id))), ["1", "{1}"]);
    db.check();
}

/// Where core keeps versions of attributes, it would refuse to read each restored value.
#[test]
fn a_composite_that_was_altered_and_altered_back_is_refused_or_can_be_read() {
    let db = cluster().start();
    let mut session = db.connect();
    session.run_each(&[
        "CREATE TYPE pair AS (a int, b text); CREATE TABLE t AS SELECT (1, 'x')::pair AS v",
        "DROP TABLE t",
        "ALTER TYPE pair ALTER ATTRIBUTE a TYPE bigint; ALTER TYPE pair ALTER ATTRIBUTE a TYPE int",
    ]);
    let has_versions =
        session.holds("SELECT count(*) > 0 FROM pg_attribute WHERE attoptions::text ~ 'pg_attver'");
    let id = id_of(&mut session, "t");
    let answer = session.try_run(&format!("{}; TABLE restored", restore_sql(id)));
    if has_versions {
        assert!(answer.unwrap_err().message.ends_with("was written before its type was changed"));
    } else {
        assert_eq!(answer.unwrap(), ["1", "(1,x)"]);
    }
    db.check();
}
