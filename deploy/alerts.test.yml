# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: an old record alerts, unless its worker is paused
    interval: 1m
    input_series:
      - { series: 'pawl_partition_oldest_age_seconds{group="g",instance="a",topic="t",partition="0"}', values: 0+60x20 }
      - { series: 'pawl_partition_oldest_age_seconds{group="g",instance="b",topic="t",partition="1"}', values: 0+60x20 }
      - { series: 'pawl_paused{group="g",instance="b"}', values: 1x20 }
      - { series: 'pawl_breaker_open{group="g",instance="b"}', values: 0x20 }
      - { series: 'pawl_store_full{group="g",instance="b"}', values: 0x20 }
    alert_rule_test:
      - alertname: PawlPartitionStuck
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: page, group: g, topic: t, partition: "0" }
            exp_annotations: { summary: "A record holds back the commit of t:0." }

  - name: a lag that grows alerts, and a larger one that shrinks does not
    interval: 1m
    input_series:
      - { series: 'pawl_partition_lag{group="losing"}', values: 1000+100x40 }
      - { series: 'pawl_partition_lag{group="gaining"}', values: 900000-100x40 }
      - { series: 'pawl_records_total{group="losing"}', values: 0+100x40 }
      - { series: 'pawl_records_total{group="gaining"}', values: 0+100x40 }
    alert_rule_test:
      - alertname: PawlFallingBehind
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: page, group: losing }
            exp_annotations: { summary: "The lag of losing keeps growing." }

  - name: records that were missed before the first scrape alert
    interval: 1m
    input_series:
      - { series: 'pawl_missed_records_total{group="g"}', values: 7x10 }
    alert_rule_test:
      - alertname: PawlRecordsMissed
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: page, group: g }
            exp_annotations: { summary: "Retention deleted records before g read them." }

  - name: a group with no worker alerts for as long as it has none
    interval: 1m
    input_series:
      - { series: 'pawl_concurrency{group="gone",instance="a"}', values: 8x10 stale }
      - { series: 'pawl_concurrency{group="back",instance="b"}', values: 8x10 stale _x60 8x600 }
    alert_rule_test:
      - alertname: PawlNoWorker
        eval_time: 85m
        exp_alerts: &gone
          - exp_labels: { severity: page, group: gone }
            exp_annotations: { summary: "No worker of gone reports." }
      - alertname: PawlNoWorker
        eval_time: 10h
        exp_alerts: *gone
