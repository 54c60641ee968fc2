# Run with: promtool test rules config/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a disk that is nearly full, one that soon will be, and two that are fine
    interval: 1m
    input_series:
      - { series: 'highwater_log_directory_size_bytes{instance="a",directory="/tight"}', values: 1000x120 }
      - { series: 'highwater_log_directory_free_bytes{instance="a",directory="/tight"}', values: 80x120 }
      - { series: 'highwater_log_directory_size_bytes{instance="a",directory="/filling"}', values: 1000x120 }
      - { series: 'highwater_log_directory_free_bytes{instance="a",directory="/filling"}', values: 500-2x120 }
      - { series: 'highwater_log_directory_size_bytes{instance="a",directory="/steady"}', values: 1000x120 }
      - { series: 'highwater_log_directory_free_bytes{instance="a",directory="/steady"}', values: 300x120 }
      - { series: 'highwater_log_directory_size_bytes{instance="a",directory="/new"}', values: 1000x120 }
      - { series: 'highwater_log_directory_free_bytes{instance="a",directory="/new"}', values: 1000-3x120 }
    alert_rule_test:
      - eval_time: 100m
        alertname: DiskNearlyFull
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, directory: /tight }
            exp_annotations:
              summary: "Only 8% of /tight on a is free. highwater_topic_size_bytes shows what takes the room."
      - eval_time: 100m
        alertname: DiskFillingUp
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, directory: /filling }
            exp_annotations:
              summary: "At this rate /filling on a is full within 6 hours. Enlarge it, add a broker or lower a retention."

  - name: writes that keep failing, and those of one failover
    interval: 1m
    input_series:
      - { series: 'highwater_failed_writes_total{instance="a"}', values: 0+6x20 }
      - { series: 'highwater_failed_writes_total{instance="b"}', values: 0 0 0 0 0 0 500x14 }
      - { series: 'highwater_failed_writes_total{instance="restarted"}', values: 90 90 90 0x17 }
    alert_rule_test:
      - eval_time: 4m
        alertname: WritesFailing
      - eval_time: 7m
        alertname: WritesFailing
        exp_alerts: &failing
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: "Writes to a keep failing. `highwater explain` says why, and highwater_request_errors_total with what."
      - eval_time: 12m
        alertname: WritesFailing
        exp_alerts: *failing

  - name: a group that keeps rebalancing across two coordinators, and a rolling restart
    interval: 1m
    input_series:
      - { series: 'highwater_group_rebalances_total{instance="a",group="billing"}', values: 0+2x20 }
      - { series: 'highwater_group_rebalances_total{instance="b",group="billing"}', values: _x20 0+2x40 }
      - { series: 'highwater_group_rebalances_total{instance="a",group="search"}', values: 0+10x10 100x50 }
    alert_rule_test:
      - eval_time: 40m
        alertname: GroupKeepsRebalancing
        exp_alerts:
          - exp_labels: { severity: warning, group: billing }
            exp_annotations:
              summary: "Group billing has kept rebalancing for half an hour. `highwater groups GROUP` says why."

  - name: a partition that is offline for a moment, and then for long
    interval: 1m
    input_series:
      - { series: 'highwater_offline_partitions{instance="a"}', values: 0 3 0 0 2 2 2 }
      - { series: 'highwater_offline_partitions{instance="b"}', values: 0 3 0 0 2 2 2 }
    alert_rule_test:
      - eval_time: 1m
        alertname: PartitionsOffline
      - eval_time: 5m
        alertname: PartitionsOffline
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "2 partitions have no leader. `highwater explain` says whom they wait for."

  - name: controllers that are no longer scraped at all
    interval: 1m
    input_series:
      - { series: 'highwater_controller_active{instance="a"}', values: 1 1 1 stale }
    alert_rule_test:
      - eval_time: 2m
        alertname: NoActiveController
      - eval_time: 5m
        alertname: NoActiveController
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "No leader or ISR can change, so the next broker failure blocks writes."

  - name: a link that waits for a while, and then has a partition that stops
    interval: 1m
    input_series:
      - { series: 'highwater_link_partitions{link="old",state="waiting"}', values: 0 2 2 0x10 }
      - { series: 'highwater_link_partitions{link="old",state="stopped"}', values: 0 0 0 1x10 }
      - { series: 'highwater_link_problems{link="old"}', values: 0x4 1x10 }
    alert_rule_test:
      - eval_time: 4m
        alertname: LinkIsWaiting
      - eval_time: 4m
        alertname: LinkedPartitionsStopped
        exp_alerts:
          - exp_labels: { severity: critical, link: old }
            exp_annotations:
              summary: "1 partitions no longer follow link old. `highwater link status` says why."
      - eval_time: 12m
        alertname: LinkIsWaiting
        exp_alerts:
          - exp_labels: { severity: warning, link: old }
            exp_annotations:
              summary: "Link old cannot follow its source. `highwater link status` says why."
