# Alerts for Highwater. Scrape each cluster as one job whose name starts with "highwater".
# `runbook` is a section of docs/runbooks.md, and alerts.test.yml has the unit tests.
groups:
  - name: highwater-control-plane
    rules:
      - alert: HighwaterNoActiveController
        expr: |
          count by (job) (up{job=~"highwater.*"})
          unless sum by (job) (kafka_controller_kafkacontroller_activecontrollercount{job=~"highwater.*"}) > 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "No controller is active in {{ $labels.job }}, so nothing fails over."
          runbook: docs/runbooks.md#quorum-down

      - alert: HighwaterControllerDown
        expr: |
          highwater_quorum_voter_lag_entries{job=~"highwater.*"}
          unless highwater_quorum_voter_lag_seconds{job=~"highwater.*"} < 10
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Voter {{ $labels.voter }} does not keep up with the active controller."
          runbook: docs/runbooks.md#controller-down

      - alert: HighwaterFrequentControllerElections
        expr: max by (job) (increase(highwater_quorum_leader_changes_total{job=~"highwater.*"}[15m])) > 5
        labels: { severity: warning }
        annotations:
          summary: "The active controller of {{ $labels.job }} keeps changing."
          runbook: docs/runbooks.md#frequent-controller-elections

      - alert: HighwaterSlowMetadataCommits
        expr: |
          histogram_quantile(0.99, sum by (job, le) (
            rate(highwater_quorum_commit_duration_seconds_bucket{job=~"highwater.*"}[5m]))) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Metadata commits take {{ $value | humanizeDuration }}."
          runbook: docs/runbooks.md#slow-metadata-commits

      - alert: HighwaterBrokerMetadataLagging
        expr: |
          highwater_quorum_broker_lag_entries{job=~"highwater.*"} > 0
          and highwater_quorum_broker_lag_seconds{job=~"highwater.*"} > 30
          and on (job) kafka_controller_kafkacontroller_fencedbrokercount{job=~"highwater.*"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Broker {{ $labels.broker }} is behind on the metadata log."
          runbook: docs/runbooks.md#metadata-stale

  - name: highwater-data-plane
    rules:
      - alert: HighwaterNodeDown
        expr: up{job=~"highwater.*"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          runbook: docs/runbooks.md#broker-down

      - alert: HighwaterBrokerFenced
        expr: max by (job) (kafka_controller_kafkacontroller_fencedbrokercount{job=~"highwater.*"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Fenced brokers in {{ $labels.job }}: {{ $value }}."
          runbook: docs/runbooks.md#broker-down

      - alert: HighwaterBrokerNotReady
        expr: highwater_node_ready{job=~"highwater.*"} == 0 and on (job, instance) highwater_node_info{job=~"highwater.*", roles=~".*broker.*"}
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} runs, and does not serve."
          runbook: docs/runbooks.md#broker-recovering

      - alert: HighwaterOfflinePartitions
        expr: |
          max by (job) (
            kafka_controller_kafkacontroller_offlinepartitionscount{job=~"highwater.*"}
            or on (job) highwater_broker_offline_partitions{job=~"highwater.*"}) > 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "Partitions without a leader in {{ $labels.job }}: {{ $value }}."
          runbook: docs/runbooks.md#partitions-offline

      - alert: HighwaterUnderMinIsr
        expr: sum by (job) (kafka_server_replicamanager_underminisrpartitioncount{job=~"highwater.*"}) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Partitions that commit nothing in {{ $labels.job }}: {{ $value }}."
          runbook: docs/runbooks.md#under-min-isr

      - alert: HighwaterUnderReplicatedPartitions
        expr: sum by (job) (kafka_server_replicamanager_underreplicatedpartitions{job=~"highwater.*"}) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Partitions that lack a replica in {{ $labels.job }}: {{ $value }}."
          runbook: docs/runbooks.md#under-replicated

      - alert: HighwaterIsrFlapping
        expr: |
          rate(kafka_server_replicamanager_isrshrinks_total{job=~"highwater.*"}[5m]) > 0
          and rate(kafka_server_replicamanager_isrexpands_total{job=~"highwater.*"}[5m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Followers keep leaving and joining the ISRs that {{ $labels.instance }} leads."
          runbook: docs/runbooks.md#isr-flapping

      - alert: HighwaterUncleanElection
        expr: |
          max by (job) (highwater_broker_unclean_elections_total{job=~"highwater.*"})
          > min_over_time(max by (job) (highwater_broker_unclean_elections_total{job=~"highwater.*"})[1h:1m])
        labels: { severity: critical }
        annotations:
          summary: "An unclean election in {{ $labels.job }} may have lost acknowledged records."
          runbook: docs/runbooks.md#unclean-election

      - alert: HighwaterStuckReassignment
        expr: |
          highwater_move_behind_bytes{job=~"highwater.*"} > 0
          and highwater_move_gain_bytes_per_second{job=~"highwater.*"} <= 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The copy of {{ $labels.topic }}-{{ $labels.partition }} to broker {{ $labels.replica }} is not gaining."
          runbook: docs/runbooks.md#stuck-reassignment

      - alert: HighwaterBusyBroker
        expr: highwater_request_threads_busy_ratio{job=~"highwater.*"} > 0.85
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The request threads of {{ $labels.instance }} are {{ $value | humanizePercentage }} busy."
          runbook: docs/runbooks.md#busy-broker

      - alert: HighwaterSlowProduce
        expr: |
          histogram_quantile(0.99, sum by (job, instance, le) (
            rate(highwater_request_duration_seconds_bucket{job=~"highwater.*", api="Produce"}[5m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Produce requests to {{ $labels.instance }} take {{ $value | humanizeDuration }}."
          runbook: docs/runbooks.md#slow-requests

      - alert: HighwaterUnevenLoad
        expr: |
          max by (job) (rate(highwater_broker_consumer_bytes_out_total{job=~"highwater.*"}[30m])
            + rate(kafka_server_brokertopicmetrics_replicationbytesout_total{job=~"highwater.*"}[30m]))
          > 1.5 * avg by (job) (rate(highwater_broker_consumer_bytes_out_total{job=~"highwater.*"}[30m])
            + rate(kafka_server_brokertopicmetrics_replicationbytesout_total{job=~"highwater.*"}[30m])) > 10e6
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "One broker of {{ $labels.job }} sends over 1.5 times the mean."
          runbook: docs/runbooks.md#uneven-load

      - alert: HighwaterOpenFiles
        expr: process_open_fds{job=~"highwater.*"} / process_max_fds{job=~"highwater.*"} > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is near its limit on open files."
          runbook: docs/runbooks.md#open-files

  - name: highwater-disks
    rules:
      - alert: HighwaterDiskFull
        expr: highwater_disk_full{job=~"highwater.*"} == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses records, since {{ $labels.folder }} is full."
          runbook: docs/runbooks.md#disk-full

      - alert: HighwaterDiskFilling
        expr: |
          predict_linear(highwater_disk_free_bytes{job=~"highwater.*"}[6h], 24 * 3600) < highwater_disk_reserve_bytes{job=~"highwater.*"}
          and highwater_disk_free_bytes{job=~"highwater.*"} / highwater_disk_total_bytes{job=~"highwater.*"} < 0.4
          or highwater_disk_free_bytes{job=~"highwater.*"} / highwater_disk_total_bytes{job=~"highwater.*"} < 0.1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.folder }} on {{ $labels.instance }} is nearly full, or will be within a day."
          runbook: docs/runbooks.md#disk-filling

      - alert: HighwaterFolderFailed
        expr: kafka_log_logmanager_offlinelogdirectorycount{job=~"highwater.*"} > 0
        labels: { severity: critical }
        annotations:
          summary: "A data folder of {{ $labels.instance }} has failed."
          runbook: docs/runbooks.md#folder-failed

      - alert: HighwaterSlowDisk
        expr: |
          histogram_quantile(0.99, sum by (job, instance, folder, operation, le) (
            rate(highwater_disk_operation_duration_seconds_bucket{job=~"highwater.*", operation!="sync"}[5m]))) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A {{ $labels.operation }} in {{ $labels.folder }} on {{ $labels.instance }} takes {{ $value | humanizeDuration }}."
          runbook: docs/runbooks.md#slow-disk

      - alert: HighwaterDamagedLog
        expr: highwater_log_damaged_ranges{job=~"highwater.*"} > 0 or increase(highwater_log_repairs_total{job=~"highwater.*"}[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has found damage in a log."
          runbook: docs/runbooks.md#log-damaged

      - alert: HighwaterLostRecords
        expr: highwater_log_lost_records{job=~"highwater.*"} > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has cut out records that no replica held intact: {{ $value }}."
          runbook: docs/runbooks.md#records-lost

      - alert: HighwaterCompactionFailing
        expr: highwater_log_uncleanable_partitions{job=~"highwater.*"} > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Partitions that {{ $labels.instance }} cannot compact: {{ $value }}."
          runbook: docs/runbooks.md#compaction-failed

      - alert: HighwaterTimelineFailing
        expr: highwater_timeline_failing{job=~"highwater.*"} == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot write its events to disk."
          runbook: docs/runbooks.md#gaps-in-monitoring

  - name: highwater-security
    rules:
      - alert: HighwaterCertificateExpiring
        expr: highwater_certificate_expiry_timestamp_seconds{job=~"highwater.*"} - time() < 14 * 86400
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The certificate of {{ $labels.instance }} for {{ $labels.listener }} has {{ $value | humanizeDuration }} left."
          runbook: docs/runbooks.md#certificate-expiring

      - alert: HighwaterAuditFailing
        expr: highwater_audit_failing{job=~"highwater.*"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot write its audit log."
          runbook: docs/runbooks.md#audit-log-failing

  - name: highwater-consumers
    rules:
      - alert: HighwaterConsumerLag
        expr: |
          max by (job, consumergroup, topic) (highwater_group_lag_seconds{job=~"highwater.*"}) > 300
          and on (job, consumergroup) kafka_consumergroup_members{job=~"highwater.*"} > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A group is {{ $value | humanizeDuration }} behind on {{ $labels.topic }}."
          runbook: docs/runbooks.md#consumer-falling-behind

      - alert: HighwaterStalledConsumer
        expr: |
          max by (job, consumergroup, topic) (highwater_group_lag_records{job=~"highwater.*"}) > 0
          and max by (job, consumergroup, topic) (changes(highwater_group_committed_offsets{job=~"highwater.*"}[5m])) == 0
          and on (job, consumergroup) max_over_time(kafka_consumergroup_members{job=~"highwater.*"}[1h]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A group has stopped committing on {{ $labels.topic }}, with a lag of {{ $value }}."
          runbook: docs/runbooks.md#consumer-stuck

      - alert: HighwaterFrequentRebalances
        expr: sum by (job, consumergroup) (increase(highwater_group_rebalances_total{job=~"highwater.*"}[5m])) > 2
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: "A group keeps rebalancing."
          runbook: docs/runbooks.md#frequent-rebalances

      - alert: HighwaterLagUnmeasured
        expr: highwater_group_partitions_unmeasured{job=~"highwater.*"} > 0 or highwater_groups_omitted{job=~"highwater.*"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot report the lag of all its groups."
          runbook: docs/runbooks.md#gaps-in-monitoring
