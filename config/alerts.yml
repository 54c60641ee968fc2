# Example Prometheus rules for one cluster, with /metrics scraped from every node.
# Each node reports the cluster's own figures from its copy of the metadata, hence max().
groups:
  - name: highwater
    rules:
      - alert: PartitionsOffline
        expr: max(highwater_offline_partitions) > 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions have no leader. `highwater explain` says whom they wait for."

      - alert: PartitionsBelowMinimum
        expr: max(highwater_under_min_isr_partitions) > 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions refuse acks=all."

      - alert: ElectionMayHaveLostData
        expr: >
          max by (kind) (highwater_elections_total{kind=~"unclean|most-complete-log"})
          > max by (kind) (highwater_elections_total offset 15m)
        labels: { severity: critical }
        annotations:
          summary: "An election of kind {{ $labels.kind }} took place. See `highwater events`."

      - alert: NoActiveController
        expr: (max(highwater_controller_active) or vector(0)) == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "No leader or ISR can change, so the next broker failure blocks writes."

      - alert: DiskFault
        expr: highwater_disk_fault == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "A disk of {{ $labels.instance }} hangs or refuses writes. `highwater health` says what to do."

      - alert: DiskFull
        expr: highwater_full_log_directories > 0
        labels: { severity: critical }
        annotations:
          summary: "A disk of {{ $labels.instance }} is full. Enlarge it, delete a topic or lower a retention."

      - alert: WritesFailing
        expr: rate(highwater_failed_writes_total[2m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Writes to {{ $labels.instance }} keep failing. `highwater explain` says why, and highwater_request_errors_total with what."

      - alert: CoordinatorBlocked
        expr: highwater_blocked_coordinator_partitions > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.topic }} cannot be loaded. `highwater explain` says what to do."

      - alert: TransactionHangs
        expr: highwater_hanging_transactions > 0
        labels: { severity: critical }
        annotations:
          summary: "A transaction that no coordinator knows holds readers back. `highwater health` has the command that aborts it."

      - alert: TransactionCannotEnd
        expr: highwater_oldest_transaction_age_seconds{state="ending"} > 60
        labels: { severity: critical }
        annotations:
          summary: "A commit or abort has waited for over a minute. `highwater explain` says for which partition."

      - alert: CertificateExpired
        expr: highwater_certificate_expiry_timestamp_seconds < time()
        labels: { severity: critical }
        annotations:
          summary: "The certificate {{ $labels.subject }} of {{ $labels.instance }} has expired, so new connections fail."

      - alert: DiskNearlyFull
        expr: highwater_log_directory_free_bytes / highwater_log_directory_size_bytes < 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of {{ $labels.directory }} on {{ $labels.instance }} is free. highwater_topic_size_bytes shows what takes the room."

      # A new disk fills quickly until retention sets in, hence the second condition.
      - alert: DiskFillingUp
        expr: >
          predict_linear(highwater_log_directory_free_bytes[1h], 6 * 3600) < 0
          and highwater_log_directory_free_bytes / highwater_log_directory_size_bytes < 0.4
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "At this rate {{ $labels.directory }} on {{ $labels.instance }} is full within 6 hours. Enlarge it, add a broker or lower a retention."

      - alert: CertificateExpiresSoon
        expr: highwater_certificate_expires_soon == 1
        labels: { severity: warning }
        annotations:
          summary: "Renew the certificate {{ $labels.subject }} of {{ $labels.instance }}. `highwater health` says how long it has left."

      - alert: StoreRefused
        expr: highwater_tls_store_refused == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot use its changed key store or trust store. Its log says why."

      # A little longer than transaction.max.timeout.ms. Lower it if your transactions are short.
      - alert: ReadersHeldBack
        expr: highwater_last_stable_offset_stuck_seconds > 960
        labels: { severity: warning }
        annotations:
          summary: "One transaction has held read_committed consumers back for {{ $value }} s. `highwater explain` names it."

      - alert: TransactionsKeepTimingOut
        expr: sum(increase(highwater_transaction_aborts_total{cause="timeout"}[30m])) > 5
        labels: { severity: warning }
        annotations:
          summary: "Producers keep leaving transactions open, and each holds readers back until its timeout."

      - alert: PartitionsUnderReplicated
        expr: max(highwater_under_replicated_partitions) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} partitions lack a replica."

      - alert: FollowerNeverFetched
        expr: highwater_follower_unseen_partitions > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Broker {{ $labels.follower }} does not fetch {{ $labels.topic }}, so its lag is unknown."

      - alert: ControllerOutOfStep
        expr: highwater_quorum_voter_in_step == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The quorum cannot count on controller {{ $labels.voter }}."

      - alert: IsrKeepsShrinking
        expr: max(changes(highwater_isr_shrinks_total[30m])) > 10
        labels: { severity: warning }
        annotations:
          summary: "Replicas keep leaving the ISR. `highwater events` gives the causes."

      - alert: GroupKeepsRebalancing
        expr: sum by (group) (increase(highwater_group_rebalances_total[15m])) > 2
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} has kept rebalancing for half an hour. `highwater groups GROUP` says why."

      - alert: ConsumerFallsBehind
        expr: max by (group, topic) (highwater_consumer_lag_records) > 100000
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} is {{ $value }} records behind on {{ $labels.topic }}."

      - alert: LinkedPartitionsStopped
        expr: sum by (link) (highwater_link_partitions{state="stopped"}) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions no longer follow link {{ $labels.link }}. `highwater link status` says why."

      - alert: LinkIsWaiting
        expr: >
          sum by (link) (highwater_link_partitions{state="waiting"}) > 0
          or sum by (link) (highwater_link_problems) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Link {{ $labels.link }} cannot follow its source. `highwater link status` says why."
