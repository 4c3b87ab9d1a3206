\echo Use "CREATE EXTENSION lazy_drop" to load this file. \quit

-- Fails if the schema exists: whoever made it beforehand would own what is put there.
CREATE SCHEMA lazy_drop;
GRANT USAGE ON SCHEMA lazy_drop TO PUBLIC;

-- The library may add columns at the end of these two functions, and nowhere else, so that it
-- keeps serving the objects of an older script.
CREATE FUNCTION lazy_drop.graves(
    OUT database oid,
    OUT relation text,
    OUT cause text,
    OUT tablespace oid,
    OUT relfilenode oid,
    OUT state text,
    OUT dropped_at timestamptz,
    OUT bytes_left bigint,
    OUT schema text)
RETURNS SETOF record
AS 'MODULE_PATHNAME', 'lazy_drop_graves' LANGUAGE c;

CREATE FUNCTION lazy_drop.status(
    OUT state text,
    OUT unpaced_because text,
    OUT worker_pid integer,
    OUT graves_waiting bigint,
    OUT bytes_waiting bigint,
    OUT oldest_dropped_at timestamptz,
    OUT stats_reset timestamptz,
    OUT fallbacks bigint,
    OUT fallbacks_full bigint,
    OUT fallbacks_no_worker bigint,
    OUT fallbacks_stalled bigint,
    OUT fallbacks_gate bigint,
    OUT fallbacks_overdue bigint,
    OUT fallbacks_low_disk bigint,
    OUT fallbacks_rollback bigint,
    OUT fallbacks_too_many bigint,
    OUT fallbacks_in_use bigint,
    OUT fallbacks_error bigint,
    OUT graves_reaped bigint,
    OUT buffers_evicted bigint,
    OUT bytes_freed bigint,
    OUT rounds bigint,
    OUT batches bigint,
    OUT errors bigint,
    OUT replayed_drops bigint,
    OUT repeated_truncates bigint,
    OUT blocks_trimmed bigint,
    OUT temp_tables_truncated bigint,
    OUT temp_tables_skipped bigint)
RETURNS SETOF record ROWS 1
AS 'MODULE_PATHNAME', 'lazy_drop_status' LANGUAGE c;

CREATE VIEW lazy_drop.graveyard AS
SELECT d.datname AS database, g.relation, g.cause, t.spcname AS tablespace, g.relfilenode, g.state,
       g.dropped_at, g.bytes_left, g.schema
FROM lazy_drop.graves() g
LEFT JOIN pg_catalog.pg_database d ON d.oid OPERATOR(pg_catalog.=) g.database
LEFT JOIN pg_catalog.pg_tablespace t ON t.oid OPERATOR(pg_catalog.=) g.tablespace;

CREATE VIEW lazy_drop.stats AS
SELECT state, unpaced_because, worker_pid, graves_waiting, bytes_waiting, oldest_dropped_at,
       graves_reaped, buffers_evicted, bytes_freed, rounds, batches,
       fallbacks, fallbacks_full, fallbacks_no_worker, fallbacks_stalled, fallbacks_gate,
       fallbacks_overdue, fallbacks_low_disk, fallbacks_rollback, fallbacks_too_many,
       fallbacks_in_use, fallbacks_error, errors, replayed_drops, repeated_truncates,
       blocks_trimmed, temp_tables_truncated, temp_tables_skipped, stats_reset
FROM lazy_drop.status();

CREATE FUNCTION lazy_drop.drain(timeout interval DEFAULT NULL) RETURNS boolean
AS 'MODULE_PATHNAME', 'lazy_drop_drain' LANGUAGE c;

CREATE FUNCTION lazy_drop.pause() RETURNS void
AS 'MODULE_PATHNAME', 'lazy_drop_pause' LANGUAGE c;

CREATE FUNCTION lazy_drop.resume() RETURNS void
AS 'MODULE_PATHNAME', 'lazy_drop_resume' LANGUAGE c;

CREATE FUNCTION lazy_drop.stats_reset() RETURNS void
AS 'MODULE_PATHNAME', 'lazy_drop_stats_reset' LANGUAGE c;

-- Checks for itself that the caller may VACUUM the table.
CREATE FUNCTION lazy_drop.trim_table(regclass) RETURNS bigint
AS 'MODULE_PATHNAME', 'lazy_drop_trim_table' LANGUAGE c STRICT;

REVOKE ALL ON FUNCTION
    lazy_drop.graves(), lazy_drop.status(), lazy_drop.drain(interval), lazy_drop.pause(),
    lazy_drop.resume(), lazy_drop.stats_reset()
FROM PUBLIC;
GRANT EXECUTE ON FUNCTION lazy_drop.graves(), lazy_drop.status() TO pg_monitor;
GRANT SELECT ON lazy_drop.graveyard, lazy_drop.stats TO pg_monitor;
