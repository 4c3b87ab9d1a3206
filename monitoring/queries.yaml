# Custom queries for postgres_exporter: --extend.query-path=queries.yaml
# The exporter must connect to the database that has the extension, as a member of pg_monitor.

lazy_drop:
  master: true
  query: >
    SELECT (worker_pid IS NOT NULL)::int AS worker_up,
           (state = 'paused')::int AS paused,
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
           errors AS errors_total
    FROM lazy_drop.stats
  metrics:
    - worker_up: {usage: GAUGE, description: Whether the worker is running}
    - paused: {usage: GAUGE, description: Whether the worker is paused}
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

lazy_drop_fallbacks:
  master: true
  query: >
    SELECT substr(key, length('fallbacks_') + 1) AS reason, value::bigint AS total
    FROM lazy_drop.stats, jsonb_each_text(to_jsonb(stats))
    WHERE starts_with(key, 'fallbacks_')
  metrics:
    - reason: {usage: LABEL, description: Why the drop was left to PostgreSQL}
    - total: {usage: COUNTER, description: Transactions whose drops were not deferred}
