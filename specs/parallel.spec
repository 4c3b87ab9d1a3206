# Parallel queries against DROP and TRUNCATE. The end of a parallel worker's transaction must hand
# over nothing of its leader's.
setup
{
    CREATE EXTENSION lazy_drop;
    CREATE TABLE t WITH (parallel_workers = 2) AS SELECT generate_series(1, 50000) AS id;
    CREATE TABLE other AS SELECT 1 AS id;
}
teardown
{
    DROP TABLE IF EXISTS t, other;
    DROP EXTENSION lazy_drop;
}

session leader
setup
{
    SET parallel_setup_cost = 0;
    SET parallel_tuple_cost = 0;
    SET parallel_leader_participation = off;
}
step begin    { BEGIN; }
step replace  { DROP TABLE other; TRUNCATE t; INSERT INTO t SELECT generate_series(1, 40000); }
step plan     { EXPLAIN (COSTS OFF) SELECT count(*) FROM t; }
step scan     { SELECT count(*) FROM t; }
step commit   { COMMIT; }
step rollback { ROLLBACK; }

session dropper
step drop     { DROP TABLE t; }

session admin
step drain    { SELECT lazy_drop.drain(); }
step check    { SELECT * FROM other; }

permutation begin plan scan drop drain scan commit drain
permutation begin replace scan drain scan rollback drain scan check
permutation begin replace scan commit drain scan
