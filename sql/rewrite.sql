-- Each statement that replaces storage hands over the old, and keeps the new.
CREATE TABLE rewritten (id serial PRIMARY KEY, pad text);
INSERT INTO rewritten (pad) SELECT repeat('x', 100) FROM generate_series(1, 1000);
CREATE MATERIALIZED VIEW rewritten_ids AS SELECT id FROM rewritten;
CALL start_paused();

SELECT storage_of('rewritten_pkey') AS old \gset
SET enable_seqscan = off;
SELECT count(*) FROM rewritten WHERE id < 10;
REINDEX INDEX rewritten_pkey;
SELECT * FROM graves, remains(:'old');
SELECT lazy_drop.drain();
SELECT * FROM remains(:'old');

SELECT storage_of('rewritten_ids') AS old \gset
SELECT count(*) FROM rewritten_ids;
REFRESH MATERIALIZED VIEW rewritten_ids;
SELECT * FROM graves, remains(:'old');
SELECT lazy_drop.drain();
SELECT * FROM remains(:'old');

SELECT storage_of('rewritten') AS old \gset
VACUUM FULL rewritten;
CLUSTER rewritten USING rewritten_pkey;
ALTER TABLE rewritten ALTER pad TYPE varchar(200);
SELECT cause, count(*), count(*) FILTER (WHERE relation = 'rewritten') AS heaps FROM graves GROUP BY 1 ORDER BY 1;
SELECT * FROM remains(:'old');
SELECT lazy_drop.drain();
SELECT * FROM remains(:'old');
SELECT count(*), sum(id) FROM rewritten WHERE id > 0;

SELECT storage_of('rewritten', 'rewritten_id_seq') AS old \gset
TRUNCATE rewritten RESTART IDENTITY;
INSERT INTO rewritten (pad) VALUES ('new');
SELECT * FROM graves;
SELECT * FROM remains(:'old');
SELECT lazy_drop.drain();
SELECT * FROM remains(:'old');
SELECT * FROM rewritten;

SELECT fallbacks, errors FROM lazy_drop.stats;
SELECT lazy_drop.resume();
