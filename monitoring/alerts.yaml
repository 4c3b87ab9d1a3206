# Prometheus alert rules for the metrics of queries.yaml. docs/operations.md says what to do.

groups:
  - name: lazy_drop
    rules:
      - alert: LazyDropNoWorker
        expr: lazy_drop_worker_up == 0 and lazy_drop_enabled == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The lazy_drop worker is not running, so drops are as slow as without it.

      - alert: LazyDropWorkerStalled
        expr: lazy_drop_stalled == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The lazy_drop worker is stuck, and checkpoints may be waiting for it.

      - alert: LazyDropFallingBack
        expr: increase(lazy_drop_fallbacks_total{reason=~"full|low_disk|quota|error"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Drops are not being deferred: {{ $labels.reason }}."

      - alert: LazyDropGraveyardFilling
        expr: lazy_drop_graves_waiting > 0.8 * lazy_drop_max_graves
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The graveyard is over 80% full.

      - alert: LazyDropOutpaced
        expr: lazy_drop_outpaced == 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Space is dropped faster than the set pace frees it.

      - alert: LazyDropLeftPaused
        expr: lazy_drop_paused == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: The lazy_drop worker has been paused for an hour.

      - alert: LazyDropErrors
        expr: increase(lazy_drop_errors_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: lazy_drop has logged an error.

      - alert: LazyDropCheckpointReleased
        expr: increase(lazy_drop_checkpoints_released_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: A checkpoint has gone on without the lazy_drop worker, so a crash could leave orphans. lazy_drop.orphans() lists them.

      - alert: LazyDropNoRoom
        expr: lazy_drop_volume_no_room == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Tablespace {{ $labels.tablespace }} has no room to defer drops."

      - alert: LazyDropKeptTableLost
        expr: increase(lazy_drop_kept_tables_lost_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A kept table has been given up before its time.

      - alert: LazyDropLockStarved
        expr: rate(lazy_drop_lock_retries_total[5m]) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: A statement, or the replay on a standby, has been waiting for its locks for half an hour.
