//! The layouts of the APIs that describe and change the cluster.

use super::*;

pub const API_VERSIONS_REQUEST: Shape = shape!({
    client_software_name(3..): STRING,
    client_software_version(3..): STRING,
});

pub const API_VERSIONS_RESPONSE: Shape = shape!({
    error_code: I16,
    api_keys: [{ api_key: I16, min_version: I16, max_version: I16 }],
    throttle_time_ms(1..): I32,
    supported_features(3.., tag 0): [{ name: STRING, min_version: I16, max_version: I16 }],
    finalized_features_epoch(3.., tag 1): I64,
    finalized_features(3.., tag 2): [{ name: STRING, max_version_level: I16, min_version_level: I16 }],
    zk_migration_ready(3.., tag 3): BOOL,
});

pub const METADATA_REQUEST: Shape = shape!({
    topics: [{ topic_id(10..): UUID, name: STRING }],
    allow_auto_topic_creation(4..): BOOL,
    include_cluster_authorized_operations(8..=10): BOOL,
    include_topic_authorized_operations(8..): BOOL,
});

pub const METADATA_RESPONSE: Shape = shape!({
    throttle_time_ms(3..): I32,
    brokers: [{ node_id: I32, host: STRING, port: I32, rack(1..): STRING }],
    cluster_id(2..): STRING,
    controller_id(1..): I32,
    topics: [{
        error_code: I16,
        name: STRING,
        topic_id(10..): UUID,
        is_internal(1..): BOOL,
        partitions: [{
            error_code: I16,
            partition_index: I32,
            leader_id: I32,
            leader_epoch(7..): I32,
            replica_nodes: [I32],
            isr_nodes: [I32],
            offline_replicas(5..): [I32],
        }],
        topic_authorized_operations(8..): I32,
    }],
    cluster_authorized_operations(8..=10): I32,
    error_code(13..): I16,
});

pub const CREATE_TOPICS_REQUEST: Shape = shape!({
    topics: [{
        name: STRING,
        num_partitions: I32,
        replication_factor: I16,
        assignments: [{ partition_index: I32, broker_ids: [I32] }],
        configs: [{ name: STRING, value: STRING }],
    }],
    timeout_ms: I32,
    validate_only: BOOL,
});

pub const CREATE_TOPICS_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    topics: [{
        name: STRING,
        topic_id(7..): UUID,
        error_code: I16,
        error_message: STRING,
        topic_config_error_code(5.., tag 0): I16,
        num_partitions(5..): I32,
        replication_factor(5..): I16,
        configs(5..): [{
            name: STRING,
            value: STRING,
            read_only: BOOL,
            config_source: I8,
            is_sensitive: BOOL,
        }],
    }],
});

pub const DELETE_TOPICS_REQUEST: Shape = shape!({
    topics(6..): [{ name: STRING, topic_id: UUID }],
    topic_names(1..=5): [STRING],
    timeout_ms: I32,
});

pub const DELETE_TOPICS_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    responses: [{ name: STRING, topic_id(6..): UUID, error_code: I16, error_message(5..): STRING }],
});

pub const DESCRIBE_CONFIGS_REQUEST: Shape = shape!({
    resources: [{ resource_type: I8, resource_name: STRING, configuration_keys: [STRING] }],
    include_synonyms: BOOL,
    include_documentation(3..): BOOL,
});

pub const DESCRIBE_CONFIGS_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    results: [{
        error_code: I16,
        error_message: STRING,
        resource_type: I8,
        resource_name: STRING,
        configs: [{
            name: STRING,
            value: STRING,
            read_only: BOOL,
            config_source: I8,
            is_sensitive: BOOL,
            synonyms: [{ name: STRING, value: STRING, source: I8 }],
            config_type(3..): I8,
            documentation(3..): STRING,
        }],
    }],
});

pub const DESCRIBE_CLUSTER_REQUEST: Shape = shape!({
    include_cluster_authorized_operations: BOOL,
    endpoint_type(1..): I8,
    include_fenced_brokers(2..): BOOL,
});

pub const DESCRIBE_CLUSTER_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    error_code: I16,
    error_message: STRING,
    endpoint_type(1..): I8,
    cluster_id: STRING,
    controller_id: I32,
    brokers: [{ broker_id: I32, host: STRING, port: I32, rack: STRING, is_fenced(2..): BOOL }],
    cluster_authorized_operations: I32,
});

pub const DESCRIBE_TOPIC_PARTITIONS_REQUEST: Shape = shape!({
    topics: [{ name: STRING }],
    response_partition_limit: I32,
    cursor: (nullable { topic_name: STRING, partition_index: I32 }),
});

pub const DESCRIBE_TOPIC_PARTITIONS_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    topics: [{
        error_code: I16,
        name: STRING,
        topic_id: UUID,
        is_internal: BOOL,
        partitions: [{
            error_code: I16,
            partition_index: I32,
            leader_id: I32,
            leader_epoch: I32,
            replica_nodes: [I32],
            isr_nodes: [I32],
            eligible_leader_replicas: [I32],
            last_known_elr: [I32],
            offline_replicas: [I32],
        }],
        topic_authorized_operations: I32,
    }],
    next_cursor: (nullable { topic_name: STRING, partition_index: I32 }),
});

pub const DESCRIBE_QUORUM_REQUEST: Shape = shape!({
    topics: [{ topic_name: TOPIC, partitions: [{ partition_index: I32 }] }],
});

const REPLICA_STATE: Shape = shape!({
    replica_id: I32,
    replica_directory_id(2..): UUID,
    log_end_offset: I64,
    last_fetch_timestamp(1..): I64,
    last_caught_up_timestamp(1..): I64,
});

pub const DESCRIBE_QUORUM_RESPONSE: Shape = shape!({
    error_code: I16,
    error_message(2..): STRING,
    topics: [{
        topic_name: STRING,
        partitions: [{
            partition_index: I32,
            error_code: I16,
            error_message(2..): STRING,
            leader_id: I32,
            leader_epoch: I32,
            high_watermark: I64,
            current_voters: [REPLICA_STATE],
            observers: [REPLICA_STATE],
        }],
    }],
    nodes(2..): [{ node_id: I32, listeners: [{ name: STRING, host: STRING, port: U16 }] }],
});

pub const DESCRIBE_LOG_DIRS_REQUEST: Shape = shape!({ topics: [{ topic: TOPIC, partitions: [I32] }] });

pub const DESCRIBE_LOG_DIRS_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    error_code(3..): I16,
    results: [{
        error_code: I16,
        log_dir: STRING,
        topics: [{
            name: STRING,
            partitions: [{
                partition_index: I32,
                partition_size: I64,
                offset_lag: I64,
                is_future_key: BOOL,
            }],
        }],
        total_bytes(4..): I64,
        usable_bytes(4..): I64,
    }],
});

pub const ELECT_LEADERS_REQUEST: Shape = shape!({
    election_type(1..): I8,
    topic_partitions: [{ topic: TOPIC, partitions: [I32] }],
    timeout_ms: I32,
});

pub const ELECT_LEADERS_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    error_code(1..): I16,
    replica_election_results: [{
        topic: STRING,
        partition_result: [{ partition_id: I32, error_code: I16, error_message: STRING }],
    }],
});

pub const LIST_PARTITION_REASSIGNMENTS_REQUEST: Shape = shape!({
    timeout_ms: I32,
    topics: [{ name: TOPIC, partition_indexes: [I32] }],
});

pub const LIST_PARTITION_REASSIGNMENTS_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    error_code: I16,
    error_message: STRING,
    topics: [{
        name: STRING,
        partitions: [{
            partition_index: I32,
            replicas: [I32],
            adding_replicas: [I32],
            removing_replicas: [I32],
        }],
    }],
});
