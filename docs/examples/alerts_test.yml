# promtool test rules alerts_test.yml
# In each case the instance "bad" must raise the alert, and the others must not.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a daemon that is down, one that restarts, and another job
    interval: 1m
    input_series:
      - {series: 'up{job="walferry",instance="bad"}', values: 0x10}
      - {series: 'up{job="walferry",instance="restarting"}', values: 1x8 0 0}
      - {series: 'up{job="other",instance="other"}', values: 0x10}
    alert_rule_test:
      - alertname: WalferryDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: walferry, instance: bad}
            exp_annotations:
              summary: The daemon does not answer. Without it or a spare, the slot holds WAL.

  - name: an outage, a spare, and a short recovery
    interval: 1m
    input_series:
      - {series: 'walferry_ready{instance="bad"}', values: 0x10}
      - {series: 'walferry_phase{instance="bad",phase="spare"}', values: 0x10}
      - {series: 'walferry_phase{instance="bad",phase="retrying"}', values: 1x10}
      - {series: 'walferry_ready{instance="spare"}', values: 0x10}
      - {series: 'walferry_phase{instance="spare",phase="spare"}', values: 1x10}
      - {series: 'walferry_ready{instance="recovering"}', values: 1x8 0 0}
      - {series: 'walferry_postgres_up{instance="bad"}', values: 0x10}
      - {series: 'walferry_postgres_up{instance="recovering"}', values: 1x8 0 0}
    alert_rule_test:
      - alertname: WalferryNotPublishing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: Nothing is being published. Run walferry status for the cause.
      - alertname: WalferryCannotReachPostgres
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: PostgreSQL does not answer, so lag and WAL held are unknown.

  - name: lag and WAL
    interval: 1m
    input_series:
      - {series: 'walferry_lag_seconds{instance="bad"}', values: 0+60x15}
      - {series: 'walferry_lag_seconds{instance="good"}', values: 2x15}
      - {series: 'walferry_slot_wal_held_bytes{instance="bad"}', values: 17179869184x15}
      - {series: 'walferry_slot_wal_remaining_bytes{instance="bad"}', values: 4294967296x15}
      - {series: 'walferry_slot_wal_held_bytes{instance="good"}', values: 4294967296x15}
      - {series: 'walferry_slot_wal_remaining_bytes{instance="good"}', values: 4294967296x15}
      - {series: 'walferry_slot_wal_held_bytes{instance="unlimited"}', values: 4294967296x15}
      - {series: 'walferry_slot_valid{instance="bad"}', values: 0x15}
      - {series: 'walferry_slot_valid{instance="first_start"}', values: 0 0 1x13}
    alert_rule_test:
      - alertname: WalferryLagging
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: Publishing is 15m 0s behind PostgreSQL.
      - alertname: WalferryHoldsMuchWal
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: The slot holds 16GiB of WAL. Check the server's disk.
      - alertname: WalferrySlotNearInvalidation
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: The slot has used three quarters of max_slot_wal_keep_size. Past that limit, changes are lost.
      - alertname: WalferrySlotLost
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: The slot is missing or invalidated.

  - name: recoveries, copies and rejected messages
    interval: 1m
    input_series:
      - {series: 'walferry_recoveries_total{instance="bad"}', values: 0+1x30}
      - {series: 'walferry_recoveries_total{instance="one_outage"}', values: 0x19 40x10}
      - {series: 'walferry_snapshot_tables_pending{instance="bad"}', values: 1x30}
      - {series: 'walferry_snapshot_rows_copied{instance="bad"}', values: 500x30}
      - {series: 'walferry_snapshot_tables_pending{instance="copying"}', values: 1x30}
      - {series: 'walferry_snapshot_rows_copied{instance="copying"}', values: 0+500x30}
      - {series: 'walferry_snapshot_tables_pending{instance="done"}', values: 0x30}
      - {series: 'walferry_snapshot_rows_copied{instance="done"}', values: 500x30}
      - {series: 'walferry_table_stale{instance="bad",schema="public",table="orders"}', values: 1x30}
      - {series: 'walferry_table_stale{instance="just_now",schema="public",table="orders"}', values: _x28 1x2}
      - {series: 'walferry_rejected_messages_total{instance="bad"}', values: 0x24 1x5}
      - {series: 'walferry_rejected_messages_total{instance="long_ago"}', values: 0 3x29}
      - {series: 'walferry_lossy_records_total{instance="bad",cause="unfit"}', values: 0x24 1x5}
      - {series: 'walferry_lossy_records_total{instance="toast",cause="unchanged"}', values: 0+1x30}
      - {series: 'walferry_topic_changes_total{instance="bad"}', values: 0x24 1x5}
      - {series: 'walferry_topic_changes_total{instance="at_its_start"}', values: _x24 1x6}
      - {series: 'walferry_topic_changes_total{instance="long_ago"}', values: 0 3x29}
    alert_rule_test:
      - alertname: WalferryRecoversOften
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: The daemon keeps failing and starting over. Its log says why.
      - alertname: WalferryLosesValues
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, cause: unfit}
            exp_annotations:
              summary: A stock sink stores a wrong value. The daemon's log names the column.
      - alertname: WalferrySnapshotStalled
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: A copy makes no progress. Run walferry status for what it waits for.
      - alertname: WalferryTableStale
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, schema: public, table: orders}
            exp_annotations:
              summary: Subscribers do not have a table as it is. Run walferry status for the cause and the fix.
      - alertname: WalferryRejectsMessages
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: A role writes messages that the plugin skips. The daemon's log says where.
      - alertname: WalferryTopicChanged
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: A topic was deleted or given more partitions. The daemon's log names it.
          - exp_labels: {severity: critical, instance: at_its_start}
            exp_annotations:
              summary: A topic was deleted or given more partitions. The daemon's log names it.
