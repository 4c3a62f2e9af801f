//! DescribeProducers: the producers that a replica remembers, and where their open transactions start.

use std::collections::HashSet;

use highwater_common::metadata::check_topic_name;
use highwater_log::ProducerState;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_response::{self, PartitionResponse, TopicResponse};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};

use super::Call;

pub fn handle(call: &Call<'_>, request: DescribeProducersRequest) -> DescribeProducersResponse {
    // Otherwise a request that repeats one partition would be answered many thousandfold.
    let mut seen = HashSet::new();
    let topics = request.topics.iter().map(|topic| {
        let indexes = topic.partition_indexes.iter().filter(|&index| seen.insert((&topic.name, index)));
        let partitions = indexes.map(|&index| {
            let answer = PartitionResponse::default().with_partition_index(index).with_error_message(None);
            let named = check_topic_name(&topic.name).map_err(|_| ResponseError::InvalidTopicException);
            match named.and_then(|()| call.node.replica_named(&topic.name, index)) {
                Ok(hosted) => {
                    answer.with_active_producers(hosted.look(|it| it.log.producers().map(described).collect()))
                }
                Err(error) => answer.with_error_code(error.code()),
            }
        });
        TopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    DescribeProducersResponse::default().with_topics(topics.collect())
}

fn described(producer: ProducerState) -> describe_producers_response::ProducerState {
    describe_producers_response::ProducerState::default()
        .with_producer_id(producer.id.0.into())
        .with_producer_epoch(producer.epoch.into())
        .with_last_sequence(producer.last_sequence.unwrap_or(-1))
        .with_last_timestamp(producer.last_timestamp.0)
        .with_coordinator_epoch(producer.coordinator_epoch.unwrap_or(-1))
        .with_current_txn_start_offset(producer.open_from.map_or(-1, |first| first.0))
}
