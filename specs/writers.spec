# Writers and VACUUM against DROP and TRUNCATE. No write to the new storage is lost with the old.
setup
{
    CREATE EXTENSION lazy_drop;
    CREATE TABLE t (id int PRIMARY KEY);
    INSERT INTO t SELECT generate_series(1, 1000);
}
teardown
{
    DROP TABLE IF EXISTS t;
    DROP EXTENSION lazy_drop;
}

session writer
step hold     { BEGIN; UPDATE t SET id = -id; }
step release  { COMMIT; }
step insert   { INSERT INTO t VALUES (5000); }
step vacuum   { VACUUM t; }

session dropper
step begin    { BEGIN; }
step drop     { DROP TABLE t; }
step truncate { TRUNCATE t; }
step commit   { COMMIT; }
step rollback { ROLLBACK; }

session admin
step drain    { SELECT lazy_drop.drain(); }
step count    { SELECT count(*), max(id) FROM t; }

permutation hold truncate release insert drain count
permutation begin truncate insert commit drain count
permutation begin truncate insert rollback drain count
permutation begin drop insert commit drain
permutation begin truncate vacuum rollback drain count
permutation begin drop vacuum commit drain
