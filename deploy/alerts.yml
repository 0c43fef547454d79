# Alert rules for Prometheus. docs/operations.md says what to do about each.
groups:
  - name: pawl
    rules:
      - alert: PawlNoWorker
        # The group had a worker in the last hour, or this alert, which so lasts until a worker is back.
        expr: |
          (
            count by (group) (max_over_time(pawl_concurrency[1h]))
            or count by (group) (max_over_time(ALERTS{alertname="PawlNoWorker"}[1h]))
          )
          unless count by (group) (pawl_concurrency)
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "No worker of {{ $labels.group }} reports."

      - alert: PawlPartitionStuck
        expr: |
          max by (group, topic, partition) (
            pawl_partition_oldest_age_seconds > 600
            unless ignoring (topic, partition) (pawl_paused + pawl_breaker_open + pawl_store_full > 0)
          )
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "A record holds back the commit of {{ $labels.topic }}:{{ $labels.partition }}."

      - alert: PawlFallingBehind
        # Over five minutes of work is waiting, and more than ten minutes ago.
        expr: |
          sum by (group) (pawl_partition_lag) > sum by (group) (increase(pawl_records_total[5m]))
          and sum by (group) (pawl_partition_lag) > sum by (group) (pawl_partition_lag offset 10m)
        for: 15m
        labels: { severity: page }
        annotations:
          summary: "The lag of {{ $labels.group }} keeps growing."

      - alert: PawlBreakerOpen
        expr: max by (group) (pawl_breaker_open) == 1
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "The calls of {{ $labels.group }} fail, in one partition or in all."

      - alert: PawlTenantFailing
        expr: max by (group) (pawl_tenants{state="failing"}) > 0
        for: 30m
        labels: { severity: ticket }
        annotations:
          summary: "The calls of a tenant of {{ $labels.group }} fail or hang."

      - alert: PawlBacklogInKafka
        expr: |
          max by (group) (pawl_backlog_in_kafka) == 1
          and max by (group) (pawl_tenants{state!~"busy|behind"}) > 0
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "Tenants of {{ $labels.group }} wait behind the backlog of one that is held back."

      - alert: PawlKafkaUnreachable
        expr: pawl_condition{kind="kafka_unreachable"} == 1
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} gets no answer from Kafka."

      - alert: PawlNeverStarts
        expr: pawl_condition{kind="starting"} == 1
        for: 15m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} has not got to work for {{ $labels.group }}."

      - alert: PawlOpenTransaction
        expr: max by (group) (pawl_condition{kind="open_transaction"}) == 1
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "A producer's open transaction hides records from {{ $labels.group }}."

      - alert: PawlCommitsFailing
        expr: pawl_commits_failing == 1
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} cannot commit for {{ $labels.group }}."

      - alert: PawlStoreFull
        expr: pawl_store_full == 1
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "The dead-letter store of {{ $labels.instance }} is full, and its commit has stopped."

      - alert: PawlRecordsMissed
        # A new worker may miss records before its first scrape, which `increase` cannot see.
        expr: increase(pawl_missed_records_total[30m]) > 0 or (pawl_missed_records_total > 0 unless pawl_missed_records_total offset 30m)
        labels: { severity: page }
        annotations:
          summary: "Retention deleted records before {{ $labels.group }} read them."

      - alert: PawlStoreFilling
        expr: pawl_store_bytes / pawl_store_limit_bytes > 0.8
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "The dead-letter store of {{ $labels.instance }} is {{ $value | humanizePercentage }} full."

      - alert: PawlDeadLettersExhausted
        expr: sum by (group) (pawl_dead_letters{state="exhausted"}) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $value }} dead letters of {{ $labels.group }} wait for an operator."

      - alert: PawlDeadLettersOld
        expr: max by (group) (pawl_dead_letter_oldest_age_seconds) > 86400
        labels: { severity: ticket }
        annotations:
          summary: "A dead letter of {{ $labels.group }} is over a day old."

      - alert: PawlRebalancing
        expr: max by (group) (increase(pawl_rebalances_total[10m])) > 10
        for: 20m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.group }} keeps rebalancing."

      - alert: PawlPaused
        expr: pawl_paused == 1
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.instance }} has been paused for an hour."
