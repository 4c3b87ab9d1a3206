# Readers against DROP and TRUNCATE. The worker takes the old storage only when no one can see it.
setup
{
    CREATE EXTENSION lazy_drop;
    CREATE TABLE t AS SELECT generate_series(1, 10000) AS id;
}
teardown
{
    DROP TABLE IF EXISTS t;
    DROP EXTENSION lazy_drop;
}

session reader
step open     { BEGIN; DECLARE c CURSOR FOR SELECT * FROM t; FETCH c; }
step finish   { MOVE FORWARD 9998 IN c; FETCH c; COMMIT; }
step count    { SELECT count(*) FROM t; }
step snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1 AS taken; }
step end      { COMMIT; }

session dropper
step begin    { BEGIN; }
step drop     { DROP TABLE t; }
step truncate { TRUNCATE t; }
step commit   { COMMIT; }
step rollback { ROLLBACK; }

session admin
step drain    { SELECT lazy_drop.drain(); }

permutation open drop drain finish drain count
permutation begin drop count drain rollback drain count
permutation begin truncate count drain commit drain count
permutation snapshot truncate drain count end
