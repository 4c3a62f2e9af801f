"""The versions that Kafka 4.1 serves. Later releases serve these too."""

SERVED = {
    "api_versions": range(0, 5),
    "metadata": range(0, 14),
    "produce": range(3, 14),
    "fetch": range(4, 19),
    "list_offsets": range(1, 11),
    "offset_for_leader_epoch": range(2, 5),
    "init_producer_id": range(0, 6),
    "create_topics": range(2, 8),
    "delete_topics": range(1, 7),
    "describe_configs": range(1, 5),
    "alter_configs": range(0, 3),
    "incremental_alter_configs": range(0, 2),
    "list_config_resources": range(0, 2),
    "create_partitions": range(0, 4),
    "delete_records": range(0, 3),
    "alter_partition_reassignments": range(0, 2),
    "alter_replica_log_dirs": range(1, 3),
    "unregister_broker": range(0, 1),
    "describe_cluster": range(0, 3),
    "describe_topic_partitions": range(0, 1),
    "describe_quorum": range(0, 3),
    "describe_log_dirs": range(1, 5),
    "elect_leaders": range(0, 3),
    "list_partition_reassignments": range(0, 1),
    "add_partitions_to_txn": range(0, 6),
    "add_offsets_to_txn": range(0, 5),
    "end_txn": range(0, 6),
    "write_txn_markers": range(1, 2),
    "txn_offset_commit": range(0, 6),
    "describe_producers": range(0, 1),
    "describe_transactions": range(0, 1),
    "list_transactions": range(0, 3),
}

SERVED_FOR_GROUPS = {
    "find_coordinator": range(0, 7),
    "join_group": range(0, 10),
    "sync_group": range(0, 6),
    "heartbeat": range(0, 5),
    "leave_group": range(0, 6),
    "consumer_group_heartbeat": range(0, 2),
    "consumer_group_describe": range(0, 2),
    "offset_commit": range(2, 10),
    "offset_fetch": range(1, 10),
    "offset_delete": range(0, 1),
    "list_groups": range(0, 6),
    "describe_groups": range(0, 7),
    "delete_groups": range(0, 3),
}

SERVED_FOR_SECURITY = {
    "sasl_handshake": range(0, 2),
    "sasl_authenticate": range(0, 3),
    "describe_acls": range(1, 4),
    "create_acls": range(1, 4),
    "delete_acls": range(1, 4),
    "describe_user_scram_credentials": range(0, 1),
    "alter_user_scram_credentials": range(0, 1),
    "describe_client_quotas": range(0, 2),
    "alter_client_quotas": range(0, 2),
}

# What a field of authorised operations holds when the request did not ask for them.
OPERATIONS_OMITTED = -(2**31)
