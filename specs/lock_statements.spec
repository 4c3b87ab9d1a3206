# Under max_lock_stall, readers pass each kind of statement that waits, and its results are stock's.
setup
{
    CREATE SCHEMA elsewhere;
    CREATE TABLE kinds (id int PRIMARY KEY);
    CREATE TABLE root (id int, kind int CONSTRAINT known REFERENCES kinds) PARTITION BY LIST (id);
    CREATE TABLE part PARTITION OF root FOR VALUES IN (1);
    CREATE TABLE rest PARTITION OF root DEFAULT;
    CREATE TABLE loose (LIKE root);
    CREATE INDEX by_id ON part (id DESC);
    INSERT INTO root VALUES (1), (9);
    INSERT INTO loose VALUES (2);
    CREATE VIEW over_root AS SELECT id FROM root;
    CREATE MATERIALIZED VIEW stored AS SELECT id FROM root WITH NO DATA;
    REFRESH MATERIALIZED VIEW stored;
    INSERT INTO root VALUES (8);
    CREATE FUNCTION tell() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN RAISE NOTICE '%', TG_TAG; END $$;
    CREATE EVENT TRIGGER tell ON ddl_command_end
        WHEN TAG IN ('ALTER TABLE', 'CREATE TABLE', 'REFRESH MATERIALIZED VIEW') EXECUTE FUNCTION tell();
    CREATE ROLE regress_lazy_guest;
}
teardown
{
    SET client_min_messages = warning;
    DROP FUNCTION tell CASCADE;
    DROP TABLE IF EXISTS root, renamed, loose, kinds CASCADE;
    DROP SCHEMA elsewhere CASCADE;
    DROP ROLE regress_lazy_guest;
}

session report
step open      { BEGIN; DO $$ BEGIN PERFORM FROM root, stored; END $$; }
step on_part   { BEGIN; DO $$ BEGIN PERFORM FROM part; END $$; }
step on_kinds  { BEGIN; LOCK kinds IN ACCESS SHARE MODE; }
step write     { INSERT INTO root VALUES (7); }
step close     { COMMIT; }

session job
setup          { SET lazy_drop.max_lock_stall = '50ms'; }
step begin     { BEGIN ISOLATION LEVEL REPEATABLE READ; }
step lock      { LOCK kinds, over_root; }
step nowait    { LOCK root NOWAIT; }
step count     { SELECT count(*) FROM root; }
step commit    { COMMIT; }
step add       { ALTER TABLE root ADD added int DEFAULT 5; }
step unkey     { ALTER TABLE root DROP CONSTRAINT known; }
step column    { ALTER TABLE root RENAME kind TO sort; }
step rename    { ALTER TABLE root RENAME TO renamed; }
step index     { ALTER INDEX by_id RENAME TO by_key; }
step move      { ALTER TABLE root SET SCHEMA elsewhere; }
step create    { CREATE TABLE new PARTITION OF root FOR VALUES IN (3); }
step overlap   { CREATE TABLE new PARTITION OF root FOR VALUES IN (9); }
step exists    { CREATE TABLE IF NOT EXISTS part PARTITION OF root FOR VALUES IN (1); }
step attach    { ALTER TABLE root ATTACH PARTITION loose FOR VALUES IN (2); }
step refresh   { REFRESH MATERIALIZED VIEW stored; }
step reindex   { REINDEX INDEX by_id; }
step cluster   { CLUSTER part USING by_id; }
step guest     { SET ROLE regress_lazy_guest; }
teardown       { RESET ROLE; }

session reader
step read      { SELECT *, (SELECT count(*) FROM kinds) kinds, (SELECT count(*) FROM stored) stored FROM root ORDER BY id; }
step where     { SELECT pg_partition_root('part'); }

# LOCK takes no snapshot, so the count has the row that was written while it waited.
permutation open begin lock read write close count commit
permutation open begin nowait commit lock close
permutation on_part add read close read
permutation on_kinds unkey read close
permutation on_part column read close read
permutation open rename read close where
permutation open move read close where
permutation open create read close
permutation open overlap read close
permutation open attach read close read
permutation open refresh read close read
permutation open reindex read close
permutation open cluster read close
# These wait for nothing.
permutation open exists index close
permutation open guest add rename move begin lock commit close
