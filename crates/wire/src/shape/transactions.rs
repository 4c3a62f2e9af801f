//! The layouts of the APIs that serve transactions.

use super::*;

const TOPIC_PARTITIONS: Shape = shape!({ name: TOPIC, partitions: [I32] });
const TOPIC_ERRORS: Shape = shape!({ name: STRING, partitions: [{ partition_index: I32, error_code: I16 }] });

pub const ADD_PARTITIONS_TO_TXN_REQUEST: Shape = shape!({
    transactions(4..): [{
        transactional_id: STRING,
        producer_id: I64,
        producer_epoch: I16,
        verify_only: BOOL,
        topics: [TOPIC_PARTITIONS],
    }],
    transactional_id(0..=3): STRING,
    producer_id(0..=3): I64,
    producer_epoch(0..=3): I16,
    topics(0..=3): [TOPIC_PARTITIONS],
});

pub const ADD_PARTITIONS_TO_TXN_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    error_code(4..): I16,
    results_by_transaction(4..): [{ transactional_id: STRING, topic_results: [TOPIC_ERRORS] }],
    results_by_topic(0..=3): [TOPIC_ERRORS],
});

pub const ADD_OFFSETS_TO_TXN_REQUEST: Shape = shape!({
    transactional_id: STRING,
    producer_id: I64,
    producer_epoch: I16,
    group_id: STRING,
});

pub const ADD_OFFSETS_TO_TXN_RESPONSE: Shape = shape!({ throttle_time_ms: I32, error_code: I16 });

pub const END_TXN_REQUEST: Shape = shape!({
    transactional_id: STRING,
    producer_id: I64,
    producer_epoch: I16,
    committed: BOOL,
});

pub const END_TXN_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    error_code: I16,
    producer_id(5..): I64,
    producer_epoch(5..): I16,
});

pub const WRITE_TXN_MARKERS_REQUEST: Shape = shape!({
    markers: [{
        producer_id: I64,
        producer_epoch: I16,
        transaction_result: BOOL,
        topics: [TOPIC_PARTITIONS],
        coordinator_epoch: I32,
    }],
});

pub const WRITE_TXN_MARKERS_RESPONSE: Shape = shape!({ markers: [{ producer_id: I64, topics: [TOPIC_ERRORS] }] });

pub const TXN_OFFSET_COMMIT_REQUEST: Shape = shape!({
    transactional_id: STRING,
    group_id: STRING,
    producer_id: I64,
    producer_epoch: I16,
    generation_id(3..): I32,
    member_id(3..): STRING,
    group_instance_id(3..): STRING,
    topics: [{
        name: TOPIC,
        partitions: [{
            partition_index: I32,
            committed_offset: I64,
            committed_leader_epoch(2..): I32,
            committed_metadata: STRING,
        }],
    }],
});

pub const TXN_OFFSET_COMMIT_RESPONSE: Shape = shape!({ throttle_time_ms: I32, topics: [TOPIC_ERRORS] });

pub const DESCRIBE_PRODUCERS_REQUEST: Shape = shape!({ topics: [TOPIC_PARTITIONS] });

pub const DESCRIBE_PRODUCERS_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    topics: [{
        name: STRING,
        partitions: [{
            partition_index: I32,
            error_code: I16,
            error_message: STRING,
            active_producers: [{
                producer_id: I64,
                producer_epoch: I32,
                last_sequence: I32,
                last_timestamp: I64,
                coordinator_epoch: I32,
                current_txn_start_offset: I64,
            }],
        }],
    }],
});

pub const DESCRIBE_TRANSACTIONS_REQUEST: Shape = shape!({ transactional_ids: [STRING] });

pub const DESCRIBE_TRANSACTIONS_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    transaction_states: [{
        error_code: I16,
        transactional_id: STRING,
        transaction_state: STRING,
        transaction_timeout_ms: I32,
        transaction_start_time_ms: I64,
        producer_id: I64,
        producer_epoch: I16,
        topics: [TOPIC_PARTITIONS],
    }],
});

pub const LIST_TRANSACTIONS_REQUEST: Shape = shape!({
    state_filters: [STRING],
    producer_id_filters: [I64],
    duration_filter(1..): I64,
    transactional_id_pattern(2..): STRING,
});

pub const LIST_TRANSACTIONS_RESPONSE: Shape = shape!({
    throttle_time_ms: I32,
    error_code: I16,
    unknown_state_filters: [STRING],
    transaction_states: [{ transactional_id: STRING, producer_id: I64, transaction_state: STRING }],
});
