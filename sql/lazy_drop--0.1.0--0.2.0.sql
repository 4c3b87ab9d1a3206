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
    OUT lock_retries bigint)
RETURNS SETOF record ROWS 1
AS 'MODULE_PATHNAME', 'lazy_drop_stats_row' LANGUAGE c;

CREATE OR REPLACE VIEW lazy_drop.stats AS SELECT * FROM lazy_drop.stats_row();
