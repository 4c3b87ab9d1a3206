CREATE ROLE regress_lazy_plain;
CREATE ROLE regress_lazy_monitor IN ROLE pg_monitor;
CREATE TABLE theirs (id int);
CREATE TABLE mine (id int);
ALTER TABLE mine OWNER TO regress_lazy_plain;
GRANT SELECT, INSERT, UPDATE, DELETE ON theirs TO regress_lazy_plain;

SET ROLE regress_lazy_plain;
SELECT * FROM lazy_drop.graveyard;
SELECT * FROM lazy_drop.graves();
SELECT * FROM lazy_drop.stats;
SELECT * FROM lazy_drop.status();
SELECT lazy_drop.drain();
SELECT lazy_drop.pause();
SELECT lazy_drop.resume();
SELECT lazy_drop.stats_reset();
SELECT lazy_drop.trim_table('theirs');
SELECT lazy_drop.trim_table('mine');
SET lazy_drop.log_drops = on;
SET lazy_drop.defer_drops = off;

SET ROLE regress_lazy_monitor;
SELECT state, (SELECT count(*) >= 0 FROM lazy_drop.graveyard) AS readable FROM lazy_drop.stats;
SELECT lazy_drop.pause();

RESET ROLE;
GRANT EXECUTE ON FUNCTION lazy_drop.drain TO regress_lazy_plain;
SET ROLE regress_lazy_plain;
SELECT lazy_drop.drain();

RESET ROLE;
DROP OWNED BY regress_lazy_plain;
DROP ROLE regress_lazy_plain, regress_lazy_monitor;
