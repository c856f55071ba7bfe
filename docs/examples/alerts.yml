# Prometheus alert rules for daemons that are scraped as job "walferry".
# Fit the thresholds to your disk and to your subscribers' patience.
groups:
  - name: walferry
    rules:
      - alert: WalferryDown
        expr: up{job="walferry"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The daemon does not answer. Without it or a spare, the slot holds WAL.

      # Publishing may pause for a recovery, and a spare never publishes.
      - alert: WalferryNotPublishing
        expr: walferry_ready == 0 unless ignoring (phase) walferry_phase{phase="spare"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Nothing is being published. Run walferry status for the cause.

      - alert: WalferryLagging
        expr: walferry_lag_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Publishing is {{ $value | humanizeDuration }} behind PostgreSQL.

      - alert: WalferryHoldsMuchWal
        expr: walferry_slot_wal_held_bytes > 10 * 1024 ^ 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The slot holds {{ $value | humanize1024 }}B of WAL. Check the server's disk.

      - alert: WalferrySlotNearInvalidation
        expr: walferry_slot_wal_remaining_bytes < walferry_slot_wal_held_bytes / 3
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The slot has used three quarters of max_slot_wal_keep_size. Past that limit, changes are lost.

      - alert: WalferrySlotLost
        expr: walferry_slot_valid == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The slot is missing or invalidated.

      # The four rules above are blind meanwhile.
      - alert: WalferryCannotReachPostgres
        expr: walferry_postgres_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: PostgreSQL does not answer, so lag and WAL held are unknown.

      # One short outage brings many recoveries, but not for this long.
      - alert: WalferryRecoversOften
        expr: increase(walferry_recoveries_total[5m]) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: The daemon keeps failing and starting over. Its log says why.

      - alert: WalferrySnapshotStalled
        expr: walferry_snapshot_tables_pending > 0 and changes(walferry_snapshot_rows_copied[15m]) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A copy makes no progress. Run walferry status for what it waits for.

      - alert: WalferryTableStale
        expr: walferry_table_stale == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Subscribers do not have a table as it is. Run walferry status for the cause and the fix.

      - alert: WalferryRejectsMessages
        expr: increase(walferry_rejected_messages_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A role writes messages that the plugin skips. The daemon's log says where.

      - alert: WalferryLosesValues
        expr: increase(walferry_lossy_records_total{cause!="unchanged"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A stock sink stores a wrong value. The daemon's log names the column.

      # The daemon can count a change before its first scrape, so a young process's count is taken whole.
      - alert: WalferryTopicChanged
        expr: walferry_topic_changes_total > 0 unless walferry_topic_changes_total == walferry_topic_changes_total offset 15m
        labels: {severity: critical}
        annotations:
          summary: A topic was deleted or given more partitions. The daemon's log names it.
