//! The layouts of the APIs that change what exists: settings, partition counts, replicas and log starts.

use super::*;

pub const DELETE_RECORDS_REQUEST: Shape = shape!({
    topics: [{ name: TOPIC, partitions: [{ partition_index: I32, offset: I64 }] }],
    timeout_ms: I32,
});

pub const DELETE_RECORDS_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    topics: [{ name: STRING, partitions: [{ partition_index: I32, low_watermark: I64, error_code: I16 }] }],
});

pub const ALTER_CONFIGS_REQUEST: Shape = shape!({
    resources: [{ resource_type: I8, resource_name: STRING, configs: [{ name: STRING, value: STRING }] }],
    validate_only: BOOL,
});

pub const INCREMENTAL_ALTER_CONFIGS_REQUEST: Shape = shape!({
    resources: [{
        resource_type: I8,
        resource_name: STRING,
        configs: [{ name: STRING, config_operation: I8, value: STRING }],
    }],
    validate_only: BOOL,
});

/// IncrementalAlterConfigs has the same.
pub const ALTER_CONFIGS_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    responses: [{ error_code: I16, error_message: STRING, resource_type: I8, resource_name: STRING }],
});

pub const LIST_CONFIG_RESOURCES_REQUEST: Shape = shape!({ resource_types(1..): [I8] });

pub const LIST_CONFIG_RESOURCES_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    error_code: I16,
    config_resources: [{ resource_name: STRING, resource_type(1..): I8 }],
});

pub const CREATE_PARTITIONS_REQUEST: Shape = shape!({
    topics: [{ name: STRING, count: I32, assignments: [{ broker_ids: [I32] }] }],
    timeout_ms: I32,
    validate_only: BOOL,
});

pub const CREATE_PARTITIONS_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    results: [{ name: STRING, error_code: I16, error_message: STRING }],
});

pub const ALTER_PARTITION_REASSIGNMENTS_REQUEST: Shape = shape!({
    timeout_ms: I32,
    allow_replication_factor_change(1..): BOOL,
    topics: [{ name: TOPIC, partitions: [{ partition_index: I32, replicas: [I32] }] }],
});

pub const ALTER_PARTITION_REASSIGNMENTS_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    allow_replication_factor_change(1..): BOOL,
    error_code: I16,
    error_message: STRING,
    responses: [{ name: STRING, partitions: [{ partition_index: I32, error_code: I16, error_message: STRING }] }],
});

pub const ALTER_REPLICA_LOG_DIRS_REQUEST: Shape = shape!({
    dirs: [{ path: STRING, topics: [{ name: TOPIC, partitions: [I32] }] }],
});

pub const ALTER_REPLICA_LOG_DIRS_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    results: [{ topic_name: STRING, partitions: [{ partition_index: I32, error_code: I16 }] }],
});

pub const UNREGISTER_BROKER_REQUEST: Shape = shape!({ broker_id: I32 });

pub const UNREGISTER_BROKER_RESPONSE: Shape = shape!({ throttle_time_ms: I32, error_code: I16, error_message: STRING });
