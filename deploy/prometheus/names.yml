# Names that existing dashboards use, and that a node cannot export: promtool keeps their suffix for histograms.
groups:
  - name: highwater-kafka-names
    rules:
      - record: kafka_consumergroup_lag_sum
        expr: highwater_group_lag_records
      - record: kafka_consumergroup_current_offset_sum
        expr: highwater_group_committed_offsets
