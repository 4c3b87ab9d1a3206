# Custom queries for postgres_exporter: --extend.query-path=queries.yaml
# The exporter must connect to the database that has the extension, as a member of pg_monitor.

lazy_drop:
  master: true
  query: >
    SELECT (worker_pid IS NOT NULL)::int AS worker_up,
           (state = 'paused')::int AS paused,
           (state = 'stalled')::int AS stalled,
           (state <> 'disabled')::int AS enabled,
           (unpaced_because = 'max_delay' IS TRUE)::int AS outpaced,
           graves_waiting,
           current_setting('lazy_drop.max_graves')::int AS max_graves,
           bytes_waiting,
           coalesce(extract(epoch FROM now() - oldest_dropped_at), 0)::float8 AS oldest_grave_seconds,
           graves_reaped AS graves_reaped_total,
           buffers_evicted AS buffers_evicted_total,
           bytes_freed AS bytes_freed_total,
           rounds AS rounds_total,
           errors AS errors_total,
           checkpoints_released AS checkpoints_released_total,
           lock_retries AS lock_retries_total,
           blocks_trimmed AS blocks_trimmed_total,
           kept_tables_lost AS kept_tables_lost_total,
           coalesce(extract(epoch FROM now() - worker_seen_at), 0)::float8 AS worker_unseen_seconds
    FROM lazy_drop.stats
  metrics:
    - worker_up: {usage: GAUGE, description: Whether the worker is running}
    - paused: {usage: GAUGE, description: Whether the worker is paused}
    - stalled: {usage: GAUGE, description: Whether the worker has work and is stuck}
    - enabled: {usage: GAUGE, description: Whether lazy_drop.enabled is on}
    - outpaced: {usage: GAUGE, description: Whether max_delay is raising the pace}
    - graves_waiting: {usage: GAUGE, description: Dropped relations that are not yet fully freed}
    - max_graves: {usage: GAUGE, description: Size of the graveyard}
    - bytes_waiting: {usage: GAUGE, description: Disk space that is dropped and not yet freed}
    - oldest_grave_seconds: {usage: GAUGE, description: Age of the oldest grave}
    - graves_reaped_total: {usage: COUNTER, description: Graves reaped}
    - buffers_evicted_total: {usage: COUNTER, description: Buffers evicted}
    - bytes_freed_total: {usage: COUNTER, description: Disk space freed}
    - rounds_total: {usage: COUNTER, description: Rounds completed}
    - errors_total: {usage: COUNTER, description: Errors in the server log}
    - checkpoints_released_total: {usage: COUNTER, description: Checkpoints that waited for max_checkpoint_wait}
    - lock_retries_total: {usage: COUNTER, description: Looks for locks under max_lock_stall}
    - blocks_trimmed_total: {usage: COUNTER, description: Blocks cut from the tails of tables}
    - kept_tables_lost_total: {usage: COUNTER, description: Kept tables given up before their time}
    - worker_unseen_seconds: {usage: GAUGE, description: Time since the worker last ran}

lazy_drop_fallbacks:
  master: true
  query: >
    SELECT substr(key, length('fallbacks_') + 1) AS reason, value::bigint AS total
    FROM lazy_drop.stats, jsonb_each_text(to_jsonb(stats))
    WHERE starts_with(key, 'fallbacks_')
  metrics:
    - reason: {usage: LABEL, description: Why the drop was left to PostgreSQL}
    - total: {usage: COUNTER, description: Transactions whose drops were not deferred}

lazy_drop_volume:
  master: true
  query: >
    SELECT tablespace, free_bytes, pending_bytes, reserve_bytes, kept_bytes,
           (largest_deferred_drop = 0 IS TRUE)::int AS no_room,
           coalesce(current_rate, 0) AS rate_bytes,
           coalesce(extract(epoch FROM freed_by - now()), 0)::float8 AS seconds_until_freed
    FROM lazy_drop.volumes
  metrics:
    - tablespace: {usage: LABEL, description: The tablespace}
    - free_bytes: {usage: GAUGE, description: What the server may still write}
    - pending_bytes: {usage: GAUGE, description: Dropped and not yet freed}
    - reserve_bytes: {usage: GAUGE, description: The free space below which nothing waits}
    - kept_bytes: {usage: GAUGE, description: Tables that can be restored}
    - no_room: {usage: GAUGE, description: Whether no drop would be deferred}
    - rate_bytes: {usage: GAUGE, description: Freed per second}
    - seconds_until_freed: {usage: GAUGE, description: When the pending bytes should be back}
