CREATE TEMP TABLE touched (id int PRIMARY KEY, pad text) ON COMMIT DELETE ROWS;
CREATE TEMP TABLE untouched (id int PRIMARY KEY, pad text) ON COMMIT DELETE ROWS;
CREATE TEMP TABLE preserved (id int);
INSERT INTO preserved VALUES (1);
CREATE VIEW truncations AS SELECT temp_tables_truncated, temp_tables_skipped FROM lazy_drop.stats;

-- Only a table with rows is truncated.
SELECT lazy_drop.stats_reset();
INSERT INTO touched VALUES (1);
SELECT * FROM truncations;
SELECT lazy_drop.stats_reset();
DELETE FROM touched;
SELECT * FROM truncations;
SELECT (SELECT count(*) FROM touched) AS touched, (SELECT count(*) FROM preserved) AS preserved;

-- The space of an aborted write comes back at the next commit that uses a temporary table.
BEGIN;
INSERT INTO touched VALUES (1);
ROLLBACK;
SELECT pg_relation_size('touched') > 0 AS before;
SELECT pg_relation_size('touched') > 0 AS after;

-- A table that refers to a touched one goes with it; one that keeps its rows is core's error.
CREATE TEMP TABLE child (id int REFERENCES touched) ON COMMIT DELETE ROWS;
SELECT lazy_drop.stats_reset();
INSERT INTO touched VALUES (1);
SELECT * FROM truncations;
ALTER TABLE preserved ADD FOREIGN KEY (id) REFERENCES untouched NOT VALID;
