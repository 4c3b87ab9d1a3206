CREATE TABLE queue (id int PRIMARY KEY, pad text)
    WITH (vacuum_truncate = off, autovacuum_enabled = off, fillfactor = 10);
-- Rows that were never committed can be vacuumed whatever else is running.
CREATE PROCEDURE fill_and_undo(relation regclass, rows int) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('INSERT INTO %s SELECT n, repeat(''x'', 1000) FROM generate_series(1001, 1000 + $1) n',
                   relation) USING rows;
    ROLLBACK;
END
$$;
INSERT INTO queue SELECT n, repeat('x', 1000) FROM generate_series(1, 10) n;
CALL fill_and_undo('queue', 50);

-- Dead rows, and the dead line pointers that an index still points at, are not an empty tail.
SELECT lazy_drop.trim_table('queue');
VACUUM (INDEX_CLEANUP off) queue;
SELECT lazy_drop.trim_table('queue');

VACUUM (INDEX_CLEANUP on) queue;
SELECT lazy_drop.stats_reset();
SELECT lazy_drop.trim_table('queue');
SELECT lazy_drop.trim_table('queue');
SELECT blocks_trimmed FROM lazy_drop.stats;
SELECT pg_relation_size(oid) / current_setting('block_size')::int AS blocks, relpages, reltuples,
       relallvisible = (pg_visibility_map_summary(oid)).all_visible AS map_agrees,
       (SELECT count(*) FROM pg_buffercache
        WHERE relfilenode = pg_relation_filenode('queue') AND relforknumber = 0 AND relblocknumber >= 10
          AND reldatabase = (SELECT oid FROM pg_database WHERE datname = current_database())) AS tail_buffers,
       pg_freespace(oid, 20) AS tail_space, (pg_visibility_map(oid, 20)).all_visible AS tail_visible
FROM pg_class WHERE relname = 'queue';
INSERT INTO queue SELECT n, repeat('y', 1000) FROM generate_series(11, 30) n;
SELECT count(*), sum(id), (SELECT count(*) FROM pg_check_visible('queue')) AS wrongly_visible FROM queue;

CREATE UNLOGGED TABLE unlogged_queue (id int, pad text) WITH (vacuum_truncate = off, fillfactor = 10);
CREATE TEMP TABLE temp_queue (id int, pad text) WITH (vacuum_truncate = off, fillfactor = 10);
CALL fill_and_undo('unlogged_queue', 5);
CALL fill_and_undo('temp_queue', 7);
VACUUM unlogged_queue, temp_queue;
SELECT lazy_drop.trim_table('unlogged_queue') AS unlogged, lazy_drop.trim_table('temp_queue') AS temp,
       lazy_drop.trim_table(NULL) AS nothing;

-- Partitions at any depth, and their TOAST tables.
CREATE TABLE "Parted" (id int, pad text) PARTITION BY RANGE (id);
SELECT lazy_drop.trim_table('"Parted"');
ALTER TABLE "Parted" ALTER pad SET STORAGE EXTERNAL;
CREATE TABLE low PARTITION OF "Parted" FOR VALUES FROM (0) TO (10) WITH (autovacuum_enabled = off);
CREATE TABLE rest PARTITION OF "Parted" DEFAULT PARTITION BY RANGE (id);
CREATE TABLE high PARTITION OF rest DEFAULT WITH (autovacuum_enabled = off);
BEGIN;
INSERT INTO "Parted" SELECT n, repeat('x', 30000) FROM generate_series(0, 19) n;
ROLLBACK;
VACUUM (TRUNCATE off) "Parted";
SELECT lazy_drop.trim_table('"Parted"');
SELECT c.relname, pg_relation_size(c.oid) AS heap, pg_relation_size(t.oid) AS toast, t.relpages
FROM pg_class c JOIN pg_class t ON t.oid = c.reltoastrelid
WHERE c.oid IN ('low'::regclass, 'high'::regclass) ORDER BY 1;
DROP TABLE "Parted";

SELECT lazy_drop.trim_table('graves');
SELECT lazy_drop.trim_table('queue_pkey');
SELECT lazy_drop.trim_table(4294967295);
SELECT lazy_drop.trim_table('queue') FROM queue;
BEGIN;
SELECT lazy_drop.trim_table('queue');
ROLLBACK;
