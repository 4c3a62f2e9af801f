# promtool test rules alerts.test.yml.
rule_files: [alerts.yml]
evaluation_interval: 30s

tests:
  - name: an election is no outage, and losing every controller is
    interval: 30s
    input_series:
      - { series: 'up{job="highwater",instance="b"}', values: 1x20 }
      - series: kafka_controller_kafkacontroller_activecontrollercount{job="highwater",instance="c"}
        values: 1 0 1 1 1 stale
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 1m, exp_samples: [] }
    alert_rule_test:
      - alertname: HighwaterNoActiveController
        eval_time: 3m
        exp_alerts:
          - exp_labels: { job: highwater, severity: critical }
            exp_annotations:
              summary: No controller is active in highwater, so nothing fails over.
              runbook: docs/runbooks.md#quorum-down

  - name: a voter is down whether it has gone silent or was never reached
    interval: 1m
    input_series:
      - { series: 'highwater_quorum_voter_lag_entries{job="highwater",voter="1"}', values: 2x5 }
      - { series: 'highwater_quorum_voter_lag_seconds{job="highwater",voter="1"}', values: 0.1x5 }
      - { series: 'highwater_quorum_voter_lag_entries{job="highwater",voter="2"}', values: 0x5 }
      - { series: 'highwater_quorum_voter_lag_seconds{job="highwater",voter="2"}', values: 0+60x5 }
      - { series: 'highwater_quorum_voter_lag_entries{job="highwater",voter="3"}', values: 90x5 }
    promql_expr_test:
      - expr: sum by (alertname, voter) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - { labels: '{alertname="HighwaterControllerDown",voter="2"}', value: 1 }
          - { labels: '{alertname="HighwaterControllerDown",voter="3"}', value: 1 }

  - name: offline partitions are the controller's count, or without one the brokers'
    interval: 1m
    input_series:
      - { series: 'highwater_broker_offline_partitions{job="highwater",instance="cut-off"}', values: 4x9 }
      - series: kafka_controller_kafkacontroller_offlinepartitionscount{job="highwater",instance="c"}
        values: 0 0 0 0 stale
      - { series: 'kafka_controller_kafkacontroller_offlinepartitionscount{job="kafka"}', values: 7x9 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 3m, exp_samples: [] }
    alert_rule_test:
      - alertname: HighwaterOfflinePartitions
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: highwater, severity: critical }
            exp_annotations:
              summary: "Partitions without a leader in highwater: 4."
              runbook: docs/runbooks.md#partitions-offline

  - name: a restart wakes nobody, and a second loss does
    interval: 1m
    input_series:
      - series: kafka_server_replicamanager_underreplicatedpartitions{job="highwater",instance="a"}
        values: 0 9 9 9 0 0 9x14
      - series: kafka_server_replicamanager_underminisrpartitioncount{job="highwater",instance="a"}
        values: 0x14 3x5
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 14m, exp_samples: [] }
      - expr: sum by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 17m
        exp_samples:
          - { labels: '{alertname="HighwaterUnderMinIsr"}', value: 1 }
          - { labels: '{alertname="HighwaterUnderReplicatedPartitions"}', value: 1 }

  - name: a broker that replays an old unclean election is not a new one
    interval: 1m
    input_series:
      - { series: 'highwater_broker_unclean_elections_total{job="highwater",instance="a"}', values: 2x9 3x80 }
      - { series: 'highwater_broker_unclean_elections_total{job="highwater",instance="b"}', values: 2 2 0 2x6 3x80 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 9m, exp_samples: [] }
      - expr: sum by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples: [{ labels: '{alertname="HighwaterUncleanElection"}', value: 1 }]
      - { expr: ALERTS, eval_time: 80m, exp_samples: [] }

  - name: a disk that will fill is told of, and one that retention holds level is not
    interval: 1m
    input_series:
      - { series: 'highwater_disk_free_bytes{job="highwater",folder="/filling"}', values: 390-1x60 }
      - { series: 'highwater_disk_free_bytes{job="highwater",folder="/level"}', values: 300x60 }
      - { series: 'highwater_disk_total_bytes{job="highwater",folder="/filling"}', values: 1000x60 }
      - { series: 'highwater_disk_total_bytes{job="highwater",folder="/level"}', values: 1000x60 }
      - { series: 'highwater_disk_reserve_bytes{job="highwater",folder="/filling"}', values: 20x60 }
      - { series: 'highwater_disk_reserve_bytes{job="highwater",folder="/level"}', values: 20x60 }
    promql_expr_test:
      - expr: sum by (alertname, folder) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples: [{ labels: '{alertname="HighwaterDiskFilling",folder="/filling"}', value: 1 }]

  - name: a group that has died is stalled, and one that works or was abandoned long ago is not
    interval: 1m
    input_series:
      - { series: 'kafka_consumergroup_members{job="highwater",consumergroup="died"}', values: 2 2 0x20 }
      - { series: 'kafka_consumergroup_members{job="highwater",consumergroup="slow"}', values: 2x20 }
      - { series: 'kafka_consumergroup_members{job="highwater",consumergroup="old"}', values: 0x20 }
      - { series: 'highwater_group_lag_records{job="highwater",consumergroup="died",topic="t"}', values: 5+9x20 }
      - { series: 'highwater_group_lag_records{job="highwater",consumergroup="slow",topic="t"}', values: 5+9x20 }
      - { series: 'highwater_group_lag_records{job="highwater",consumergroup="old",topic="t"}', values: 5+9x20 }
      - series: highwater_group_committed_offsets{job="highwater",consumergroup="died",topic="t"}
        values: 1 2 3x20
      - series: highwater_group_committed_offsets{job="highwater",consumergroup="slow",topic="t"}
        values: 1+1x20
      - series: highwater_group_committed_offsets{job="highwater",consumergroup="old",topic="t"}
        values: 1x20
      - { series: 'highwater_group_lag_seconds{job="highwater",consumergroup="slow",topic="t"}', values: 400+9x20 }
      - { series: 'highwater_group_lag_seconds{job="highwater",consumergroup="old",topic="t"}', values: 9000+60x20 }
    promql_expr_test:
      - expr: sum by (alertname, consumergroup) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="HighwaterStalledConsumer",consumergroup="died"}', value: 1 }
          - { labels: '{alertname="HighwaterConsumerLag",consumergroup="slow"}', value: 1 }

  - name: a certificate with 13 days left is expiring, and one with 15 is not
    interval: 1m
    input_series:
      - { series: 'highwater_certificate_expiry_timestamp_seconds{job="highwater",listener="old"}', values: 1123200x20 }
      - { series: 'highwater_certificate_expiry_timestamp_seconds{job="highwater",listener="new"}', values: 1296000x20 }
    promql_expr_test:
      - expr: sum by (alertname, listener) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{alertname="HighwaterCertificateExpiring",listener="old"}', value: 1 }]
