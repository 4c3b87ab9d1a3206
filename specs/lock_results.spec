# Under max_lock_stall, readers pass a statement that waits, and its results are stock's.
setup
{
    CREATE TABLE root (id int PRIMARY KEY) PARTITION BY LIST (id);
    CREATE TABLE part PARTITION OF root FOR VALUES IN (1);
    CREATE TABLE rest PARTITION OF root DEFAULT;
    CREATE INDEX extra ON root (id);
    CREATE VIEW over_root AS TABLE root;
    INSERT INTO root VALUES (1), (2);
    CREATE FUNCTION say() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE NOTICE '%', TG_WHEN; RETURN NULL; END $$;
    CREATE TRIGGER before BEFORE TRUNCATE ON root EXECUTE FUNCTION say();
    CREATE TRIGGER after AFTER TRUNCATE ON root EXECUTE FUNCTION say();
    CREATE FUNCTION tell() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN RAISE NOTICE '%', TG_TAG; END $$;
    CREATE EVENT TRIGGER tell ON sql_drop WHEN TAG IN ('DROP TABLE', 'DROP INDEX') EXECUTE FUNCTION tell();
}
teardown
{
    SET client_min_messages = warning;
    DROP FUNCTION say, tell CASCADE;
    DROP TABLE IF EXISTS root, part CASCADE;
}

session report
step open     { BEGIN; SELECT count(*) FROM root WHERE id > 0; }
step close    { COMMIT; }

session job
setup         { SET lazy_drop.max_lock_stall = '50ms'; }
step drop     { DROP TABLE IF EXISTS missing, root CASCADE; }
step part     { DROP TABLE part; }
step index    { DROP INDEX extra; }
step truncate { TRUNCATE root; }
step detach   { ALTER TABLE root DETACH PARTITION part; }
step in_code  { DO $$ BEGIN TRUNCATE root; END $$; }
step begin    { BEGIN; }
step undo     { ROLLBACK; }

session reader
step read     { SELECT count(*) FROM root; }

permutation open drop read close
permutation open part read close read
permutation open index read close
permutation open truncate read close read
permutation open detach read close read
permutation open begin in_code read close undo read
