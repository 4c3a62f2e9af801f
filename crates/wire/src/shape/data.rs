//! The layouts of the APIs that move records.

use super::*;

pub const PRODUCE_REQUEST: Shape = shape!({
    transactional_id: STRING,
    acks: I16,
    timeout_ms: I32,
    topic_data: [{
        name(3..=12): TOPIC,
        topic_id(13..): UUID,
        partition_data: [{ index: I32, records: BYTES }],
    }],
});

pub const PRODUCE_RESPONSE: Shape = shape!({
    responses: [{
        name(3..=12): STRING,
        topic_id(13..): UUID,
        partition_responses: [{
            index: I32,
            error_code: I16,
            base_offset: I64,
            log_append_time_ms: I64,
            log_start_offset(5..): I64,
            record_errors(8..): [{ batch_index: I32, batch_index_error_message: STRING }],
            error_message(8..): STRING,
            current_leader(10.., tag 0): { leader_id: I32, leader_epoch: I32 },
        }],
    }],
    throttle_time_ms: I32,
    node_endpoints(10.., tag 0): [{ node_id: I32, host: STRING, port: I32, rack: STRING }],
});

pub const FETCH_REQUEST: Shape = shape!({
    cluster_id(12.., tag 0): STRING,
    replica_id(4..=14): I32,
    replica_state(15.., tag 1): { replica_id: I32, replica_epoch: I64 },
    max_wait_ms: I32,
    min_bytes: I32,
    max_bytes: I32,
    isolation_level: I8,
    session_id(7..): I32,
    session_epoch(7..): I32,
    topics: [{
        topic(4..=12): TOPIC,
        topic_id(13..): UUID,
        partitions: [{
            partition: I32,
            current_leader_epoch(9..): I32,
            fetch_offset: I64,
            last_fetched_epoch(12..): I32,
            log_start_offset(5..): I64,
            partition_max_bytes: I32,
            replica_directory_id(17.., tag 0): UUID,
            high_watermark(18.., tag 1): I64,
        }],
    }],
    forgotten_topics_data(7..): [{ topic(7..=12): TOPIC, topic_id(13..): UUID, partitions: [I32] }],
    rack_id(11..): STRING,
});

pub const FETCH_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    error_code(7..): I16,
    session_id(7..): I32,
    responses: [{
        topic(4..=12): STRING,
        topic_id(13..): UUID,
        partitions: [{
            partition_index: I32,
            error_code: I16,
            high_watermark: I64,
            last_stable_offset: I64,
            log_start_offset(5..): I64,
            diverging_epoch(12.., tag 0): { epoch: I32, end_offset: I64 },
            current_leader(12.., tag 1): { leader_id: I32, leader_epoch: I32 },
            snapshot_id(12.., tag 2): { end_offset: I64, epoch: I32 },
            aborted_transactions: [{ producer_id: I64, first_offset: I64 }],
            preferred_read_replica(11..): I32,
            records: BYTES,
        }],
    }],
    node_endpoints(16.., tag 0): [{ node_id: I32, host: STRING, port: I32, rack: STRING }],
});

pub const LIST_OFFSETS_REQUEST: Shape = shape!({
    replica_id: I32,
    isolation_level(2..): I8,
    topics: [{
        name: TOPIC,
        partitions: [{ partition_index: I32, current_leader_epoch(4..): I32, timestamp: I64 }],
    }],
    timeout_ms(10..): I32,
});

pub const LIST_OFFSETS_RESPONSE: Shape = shape!({
    throttle_time_ms(2..): I32,
    topics: [{
        name: STRING,
        partitions: [{
            partition_index: I32,
            error_code: I16,
            timestamp: I64,
            offset: I64,
            leader_epoch(4..): I32,
        }],
    }],
});

pub const OFFSET_FOR_LEADER_EPOCH_REQUEST: Shape = shape!({
    replica_id(3..): I32,
    topics: [{
        topic: TOPIC,
        partitions: [{ partition: I32, current_leader_epoch: I32, leader_epoch: I32 }],
    }],
});

pub const OFFSET_FOR_LEADER_EPOCH_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    topics: [{
        topic: STRING,
        partitions: [{ error_code: I16, partition: I32, leader_epoch: I32, end_offset: I64 }],
    }],
});

pub const INIT_PRODUCER_ID_REQUEST: Shape = shape!({
    transactional_id: STRING,
    transaction_timeout_ms: I32,
    producer_id(3..): I64,
    producer_epoch(3..): I16,
});

pub const INIT_PRODUCER_ID_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    error_code: I16,
    producer_id: I64,
    producer_epoch: I16,
});
