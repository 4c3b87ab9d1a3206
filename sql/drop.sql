-- A drop leaves buffers and bytes to the worker, which frees both.
CALL start_paused();
CREATE TABLE "Big ""One""" (id int PRIMARY KEY, pad text);
INSERT INTO "Big ""One""" SELECT n, repeat('x', 500) FROM generate_series(1, 5000) n;
VACUUM "Big ""One""";
SELECT storage_of('"Big ""One"""') AS old, pg_total_relation_size('"Big ""One"""') AS size \gset
DROP TABLE "Big ""One""";
SELECT * FROM graves;
SELECT * FROM remains(:'old');
SELECT state, graves_waiting, bytes_waiting = :size AS all_bytes, oldest_dropped_at <= now() AS dated
FROM lazy_drop.stats;
SELECT lazy_drop.drain();
SELECT * FROM remains(:'old');
SELECT graves_waiting, bytes_waiting, oldest_dropped_at, graves_reaped, buffers_evicted > 0 AS evicted,
       bytes_freed = :size AS all_bytes, rounds, fallbacks, errors
FROM lazy_drop.stats;

-- Every kind of storage, through CASCADE, in two tablespaces.
SET allow_in_place_tablespaces = on;
CREATE TABLESPACE regress_lazy_drop LOCATION '';
CREATE SCHEMA doomed;
CREATE TABLE doomed.parted (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE doomed.low PARTITION OF doomed.parted FOR VALUES FROM (0) TO (10);
CREATE TABLE doomed.high PARTITION OF doomed.parted DEFAULT TABLESPACE regress_lazy_drop;
INSERT INTO doomed.parted SELECT generate_series(1, 40000);
CREATE UNLOGGED TABLE doomed.unlogged AS SELECT 1 AS id;
CREATE MATERIALIZED VIEW doomed.summary AS SELECT count(*) FROM doomed.parted;
CREATE SEQUENCE doomed.counter;
CALL start_paused();
SELECT storage_of('doomed.low', 'doomed.high', 'doomed.unlogged', 'doomed.summary', 'doomed.counter')
    AS old \gset
SET client_min_messages = warning;
DROP SCHEMA doomed CASCADE;
RESET client_min_messages;
SELECT * FROM graves;
SELECT DISTINCT schema FROM lazy_drop.graveyard WHERE database = current_database();
SELECT * FROM remains(:'old');
-- The gate overrides the pause.
DROP TABLESPACE regress_lazy_drop;
SELECT lazy_drop.drain();
SELECT * FROM remains(:'old');

-- A temporary table is core's, even beside one that is not.
CREATE TEMP TABLE scratch AS SELECT 1 AS id;
CREATE TABLE plain AS SELECT 1 AS id;
SELECT storage_of('scratch') AS temporary, storage_of('plain') AS old \gset
DROP TABLE scratch, plain;
SELECT * FROM graves;
SELECT * FROM remains(:'temporary') UNION ALL SELECT * FROM remains(:'old');

-- defer_drops is read when the transaction ends.
CREATE TABLE plain AS SELECT 1 AS id;
SELECT storage_of('plain') AS old \gset
BEGIN;
DROP TABLE plain;
SET LOCAL lazy_drop.defer_drops = off;
COMMIT;
SELECT * FROM remains(:'old');

SELECT lazy_drop.drain('0') AS in_no_time, lazy_drop.drain('10 min') AS in_time;
SELECT fallbacks, errors FROM lazy_drop.stats;
SELECT lazy_drop.resume();
