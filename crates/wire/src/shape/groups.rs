//! The layouts of the APIs that serve consumer groups.

use super::*;

pub const FIND_COORDINATOR_REQUEST: Shape = shape!({
    key(0..=3): STRING,
    key_type(1..): I8,
    coordinator_keys(4..): [STRING],
});

pub const FIND_COORDINATOR_RESPONSE: Shape = shape!({
    throttle_time_ms(1..): I32,
    error_code(0..=3): I16,
    error_message(1..=3): STRING,
    node_id(0..=3): I32,
    host(0..=3): STRING,
    port(0..=3): I32,
    coordinators(4..): [{
        key: STRING,
        node_id: I32,
        host: STRING,
        port: I32,
        error_code: I16,
        error_message: STRING,
    }],
});

pub const JOIN_GROUP_REQUEST: Shape = shape!({
    group_id: STRING,
    session_timeout_ms: I32,
    rebalance_timeout_ms(1..): I32,
    member_id: STRING,
    group_instance_id(5..): STRING,
    protocol_type: STRING,
    protocols: [{ name: STRING, metadata: BYTES }],
    reason(8..): STRING,
});

pub const JOIN_GROUP_RESPONSE: Shape = shape!({
    throttle_time_ms(2..): I32,
    error_code: I16,
    generation_id: I32,
    protocol_type(7..): STRING,
    protocol_name: STRING,
    leader: STRING,
    skip_assignment(9..): BOOL,
    member_id: STRING,
    members: [{ member_id: STRING, group_instance_id(5..): STRING, metadata: BYTES }],
});

pub const SYNC_GROUP_REQUEST: Shape = shape!({
    group_id: STRING,
    generation_id: I32,
    member_id: STRING,
    group_instance_id(3..): STRING,
    protocol_type(5..): STRING,
    protocol_name(5..): STRING,
    assignments: [{ member_id: STRING, assignment: BYTES }],
});

pub const SYNC_GROUP_RESPONSE: Shape = shape!({
    throttle_time_ms(1..): I32,
    error_code: I16,
    protocol_type(5..): STRING,
    protocol_name(5..): STRING,
    assignment: BYTES,
});

pub const HEARTBEAT_REQUEST: Shape = shape!({
    group_id: STRING,
    generation_id: I32,
    member_id: STRING,
    group_instance_id(3..): STRING,
});

pub const HEARTBEAT_RESPONSE: Shape = shape!({ throttle_time_ms(1..): I32, error_code: I16 });

pub const LEAVE_GROUP_REQUEST: Shape = shape!({
    group_id: STRING,
    member_id(0..=2): STRING,
    members(3..): [{ member_id: STRING, group_instance_id: STRING, reason(5..): STRING }],
});

pub const LEAVE_GROUP_RESPONSE: Shape = shape!({
    throttle_time_ms(1..): I32,
    error_code: I16,
    members(3..): [{ member_id: STRING, group_instance_id: STRING, error_code: I16 }],
});

pub const CONSUMER_GROUP_HEARTBEAT_REQUEST: Shape = shape!({
    group_id: STRING,
    member_id: STRING,
    member_epoch: I32,
    instance_id: STRING,
    rack_id: STRING,
    rebalance_timeout_ms: I32,
    subscribed_topic_names: [STRING],
    subscribed_topic_regex(1..): STRING,
    server_assignor: STRING,
    topic_partitions: [{ topic_id: UUID, partitions: [I32] }],
});

pub const CONSUMER_GROUP_HEARTBEAT_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    error_code: I16,
    error_message: STRING,
    member_id: STRING,
    member_epoch: I32,
    heartbeat_interval_ms: I32,
    assignment: (nullable { topic_partitions: [{ topic_id: UUID, partitions: [I32] }] }),
});

pub const CONSUMER_GROUP_DESCRIBE_REQUEST: Shape = shape!({
    group_ids: [STRING],
    include_authorized_operations: BOOL,
});

pub const CONSUMER_GROUP_DESCRIBE_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    groups: [{
        error_code: I16,
        error_message: STRING,
        group_id: STRING,
        group_state: STRING,
        group_epoch: I32,
        assignment_epoch: I32,
        assignor_name: STRING,
        members: [{
            member_id: STRING,
            instance_id: STRING,
            rack_id: STRING,
            member_epoch: I32,
            client_id: STRING,
            client_host: STRING,
            subscribed_topic_names: [STRING],
            subscribed_topic_regex: STRING,
            assignment: {
                topic_partitions: [{ topic_id: UUID, topic_name: STRING, partitions: [I32] }],
            },
            target_assignment: {
                topic_partitions: [{ topic_id: UUID, topic_name: STRING, partitions: [I32] }],
            },
            member_type(1..): I8,
        }],
        authorized_operations: I32,
    }],
});

pub const OFFSET_COMMIT_REQUEST: Shape = shape!({
    group_id: STRING,
    generation_id_or_member_epoch: I32,
    member_id: STRING,
    group_instance_id(7..): STRING,
    retention_time_ms(2..=4): I64,
    topics: [{
        name: TOPIC,
        partitions: [{
            partition_index: I32,
            committed_offset: I64,
            committed_leader_epoch(6..): I32,
            committed_metadata: STRING,
        }],
    }],
});

pub const OFFSET_COMMIT_RESPONSE: Shape = shape!({
    throttle_time_ms(3..): I32,
    topics: [{ name: STRING, partitions: [{ partition_index: I32, error_code: I16 }] }],
});

pub const OFFSET_FETCH_REQUEST: Shape = shape!({
    group_id(1..=7): STRING,
    topics(1..=7): [{ name: TOPIC, partition_indexes: [I32] }],
    groups(8..): [{
        group_id: STRING,
        member_id(9..): STRING,
        member_epoch(9..): I32,
        topics: [{ name: TOPIC, partition_indexes: [I32] }],
    }],
    require_stable(7..): BOOL,
});

pub const OFFSET_FETCH_RESPONSE: Shape = shape!({
    throttle_time_ms(3..): I32,
    topics(1..=7): [{
        name: STRING,
        partitions: [{
            partition_index: I32,
            committed_offset: I64,
            committed_leader_epoch(5..): I32,
            metadata: STRING,
            error_code: I16,
        }],
    }],
    error_code(2..=7): I16,
    groups(8..): [{
        group_id: STRING,
        topics: [{
            name: STRING,
            partitions: [{
                partition_index: I32,
                committed_offset: I64,
                committed_leader_epoch: I32,
                metadata: STRING,
                error_code: I16,
            }],
        }],
        error_code: I16,
    }],
});

pub const OFFSET_DELETE_REQUEST: Shape = shape!({
    group_id: STRING,
    topics: [{ name: TOPIC, partitions: [{ partition_index: I32 }] }],
});

pub const OFFSET_DELETE_RESPONSE: Shape = shape!({
    error_code: I16,
    throttle_time_ms: I32,
    topics: [{ name: STRING, partitions: [{ partition_index: I32, error_code: I16 }] }],
});

pub const LIST_GROUPS_REQUEST: Shape = shape!({
    states_filter(4..): [STRING],
    types_filter(5..): [STRING],
});

pub const LIST_GROUPS_RESPONSE: Shape = shape!({
    throttle_time_ms(1..): I32,
    error_code: I16,
    groups: [{
        group_id: STRING,
        protocol_type: STRING,
        group_state(4..): STRING,
        group_type(5..): STRING,
    }],
});

pub const DESCRIBE_GROUPS_REQUEST: Shape = shape!({
    groups: [STRING],
    include_authorized_operations(3..): BOOL,
});

pub const DESCRIBE_GROUPS_RESPONSE: Shape = shape!({
    throttle_time_ms(1..): I32,
    groups: [{
        error_code: I16,
        error_message(6..): STRING,
        group_id: STRING,
        group_state: STRING,
        protocol_type: STRING,
        protocol_data: STRING,
        members: [{
            member_id: STRING,
            group_instance_id(4..): STRING,
            client_id: STRING,
            client_host: STRING,
            member_metadata: BYTES,
            member_assignment: BYTES,
        }],
        authorized_operations(3..): I32,
    }],
});

pub const DELETE_GROUPS_REQUEST: Shape = shape!({ groups_names: [STRING] });

pub const DELETE_GROUPS_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    results: [{ group_id: STRING, error_code: I16 }],
});
