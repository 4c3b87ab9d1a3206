# Under max_lock_stall, a wait ends in stock's errors, and no one without a right waits at all.
setup
{
    CREATE TABLE t ();
    CREATE TABLE mine ();
    CREATE ROLE regress_lazy_stranger;
}
teardown
{
    DROP TABLE IF EXISTS t, mine;
    DROP ROLE regress_lazy_stranger;
}

session report
setup          { SET deadlock_timeout = '1h'; }
step open      { BEGIN; LOCK t IN ACCESS SHARE MODE; }
step want      { LOCK mine IN ACCESS SHARE MODE; }
step analyze   { ANALYZE t; }
step cancel    { SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE query ~ '^ *DROP TABLE t;' AND state = 'active'; }
step close     { COMMIT; }

session job
setup          { SET lazy_drop.max_lock_stall = '50ms'; SET deadlock_timeout = '300ms'; }
step lock_time { SET lock_timeout = '500ms'; }
step time      { SET statement_timeout = '500ms'; }
step stranger  { SET ROLE regress_lazy_stranger; }
step hold      { BEGIN; LOCK mine; }
step drop      { DROP TABLE t; }
step end       { ROLLBACK; }
step after     { }
teardown       { RESET ALL; RESET ROLE; }

permutation open lock_time drop(*) after close
permutation open time drop(*) after close
permutation open drop(cancel) cancel after close
permutation open stranger drop close
# A real deadlock is found, and a reader that goes on to ANALYZE causes none.
permutation open hold drop(*) want(*) end close
permutation open drop analyze close
