\echo Use "ALTER EXTENSION lazy_drop UPDATE" to load this file. \quit

-- graves() and status() stay as they are, with the views and grants that users have put on them.
-- Their successors check for themselves that the caller may run them.
CREATE FUNCTION lazy_drop.stats_row(
    OUT state text,
    OUT unpaced_because text,
    OUT worker_pid integer,
    OUT graves_waiting bigint,
    OUT bytes_waiting bigint,
    OUT oldest_dropped_at timestamptz,
    OUT graves_reaped bigint,
    OUT buffers_evicted bigint,
    OUT bytes_freed bigint,
    OUT rounds bigint,
    OUT batches bigint,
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
    OUT errors bigint,
    OUT replayed_drops bigint,
    OUT repeated_truncates bigint,
    OUT blocks_trimmed bigint,
    OUT temp_tables_truncated bigint,
    OUT temp_tables_skipped bigint,
    OUT stats_reset timestamptz,
    OUT worker_seen_at timestamptz,
    OUT checkpoints_released bigint,
    OUT lock_retries bigint,
    OUT fallbacks_quota bigint,
    OUT fallbacks_prepared bigint,
    OUT kept_tables_lost bigint)
RETURNS SETOF record ROWS 1
AS 'MODULE_PATHNAME', 'lazy_drop_stats_row' LANGUAGE c;

CREATE OR REPLACE VIEW lazy_drop.stats AS SELECT * FROM lazy_drop.stats_row();

CREATE FUNCTION lazy_drop.graveyard_rows(
    OUT database oid,
    OUT dropped_database text,
    OUT relation text,
    OUT cause text,
    OUT tablespace oid,
    OUT relfilenode oid,
    OUT state text,
    OUT dropped_at timestamptz,
    OUT bytes_left bigint,
    OUT schema text,
    OUT table_schema text,
    OUT table_name text,
    OUT role oid,
    OUT xid xid8,
    OUT freed_by timestamptz)
RETURNS SETOF record
AS 'MODULE_PATHNAME', 'lazy_drop_graveyard_rows' LANGUAGE c;

CREATE OR REPLACE VIEW lazy_drop.graveyard AS
SELECT coalesce(d.datname, g.dropped_database::name) AS database, g.relation, g.cause,
       t.spcname AS tablespace, g.relfilenode, g.state, g.dropped_at, g.bytes_left, g.schema,
       g.table_schema, g.table_name, pg_catalog.pg_get_userbyid(g.role) AS role, g.xid, g.freed_by
FROM lazy_drop.graveyard_rows() g
LEFT JOIN pg_catalog.pg_database d ON d.oid OPERATOR(pg_catalog.=) g.database
LEFT JOIN pg_catalog.pg_tablespace t ON t.oid OPERATOR(pg_catalog.=) g.tablespace;

CREATE FUNCTION lazy_drop.volumes_rows(
    OUT tablespace oid,
    OUT free_bytes bigint,
    OUT pending_bytes bigint,
    OUT reserve_bytes bigint,
    OUT largest_deferred_drop bigint,
    OUT current_rate bigint,
    OUT freed_by timestamptz,
    OUT kept_bytes bigint)
RETURNS SETOF record ROWS 3
AS 'MODULE_PATHNAME', 'lazy_drop_volumes_rows' LANGUAGE c;

CREATE VIEW lazy_drop.volumes AS
SELECT t.spcname AS tablespace, v.free_bytes, v.pending_bytes, v.reserve_bytes,
       v.largest_deferred_drop, v.current_rate, v.freed_by, v.kept_bytes
FROM lazy_drop.volumes_rows() v
JOIN pg_catalog.pg_tablespace t ON t.oid OPERATOR(pg_catalog.=) v.tablespace;

CREATE FUNCTION lazy_drop.history_rows(
    OUT database oid,
    OUT dropped_database text,
    OUT schema text,
    OUT table_name text,
    OUT role oid,
    OUT xid xid8,
    OUT cause text,
    OUT bytes bigint,
    OUT outcome text,
    OUT dropped_at timestamptz,
    OUT freed_at timestamptz)
RETURNS SETOF record
AS 'MODULE_PATHNAME', 'lazy_drop_history_rows' LANGUAGE c;

CREATE VIEW lazy_drop.history AS
SELECT coalesce(d.datname, h.dropped_database::name) AS database, h.schema, h.table_name,
       pg_catalog.pg_get_userbyid(h.role) AS role, h.xid, h.cause, h.bytes, h.outcome,
       h.dropped_at, h.freed_at
FROM lazy_drop.history_rows() h
LEFT JOIN pg_catalog.pg_database d ON d.oid OPERATOR(pg_catalog.=) h.database;

CREATE FUNCTION lazy_drop.kept_rows(
    OUT id bigint,
    OUT schema text,
    OUT table_name text,
    OUT partition_root text,
    OUT cause text,
    OUT role text,
    OUT xid xid8,
    OUT dropped_at timestamptz,
    OUT kept_until timestamptz,
    OUT bytes bigint)
RETURNS SETOF record
AS 'MODULE_PATHNAME', 'lazy_drop_kept_rows' LANGUAGE c;

CREATE VIEW lazy_drop.kept AS SELECT * FROM lazy_drop.kept_rows();

-- These check for themselves that the caller stands for the table's former owner.
CREATE FUNCTION lazy_drop.restore(id bigint, new_table text, omit text[] DEFAULT '{}') RETURNS bigint
AS 'MODULE_PATHNAME', 'lazy_drop_restore' LANGUAGE c;

CREATE FUNCTION lazy_drop.restore(id bigint[], new_table text, omit text[] DEFAULT '{}') RETURNS bigint
AS 'MODULE_PATHNAME', 'lazy_drop_restore_many' LANGUAGE c;

CREATE FUNCTION lazy_drop.purge(id bigint) RETURNS void
AS 'MODULE_PATHNAME', 'lazy_drop_purge' LANGUAGE c;

REVOKE ALL ON FUNCTION
    lazy_drop.volumes_rows(), lazy_drop.history_rows(), lazy_drop.kept_rows(),
    lazy_drop.restore(bigint, text, text[]), lazy_drop.restore(bigint[], text, text[]),
    lazy_drop.purge(bigint)
FROM PUBLIC;
GRANT EXECUTE ON FUNCTION lazy_drop.volumes_rows(), lazy_drop.history_rows(), lazy_drop.kept_rows()
TO pg_monitor;
GRANT SELECT ON lazy_drop.volumes, lazy_drop.history, lazy_drop.kept TO pg_monitor;
