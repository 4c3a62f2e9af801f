//! DescribeTopicPartitions: Metadata's view of topics with the eligible leader replicas, a page at a time.

use std::collections::BTreeSet;

use highwater_common::authorize::{Operation, Resource};
use highwater_common::metadata::{Image, Partition, check_topic_name, is_internal_topic};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use kafka_protocol::messages::{BrokerId, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};

use super::Call;
use super::translate::{broker_ids, topic_name};

pub fn handle(call: &Call<'_>, request: DescribeTopicPartitionsRequest) -> DescribeTopicPartitionsResponse {
    let mut response = DescribeTopicPartitionsResponse::default();
    let named = |name| DescribeTopicPartitionsResponseTopic::default().with_name(Some(topic_name(name)));
    let asked: BTreeSet<_> = request.topics.iter().map(|topic| topic.name.as_str()).collect();
    let (first_topic, first_index) =
        request.cursor.as_ref().map_or(("", 0), |at| (at.topic_name.as_str(), at.partition_index));
    if first_index < 0 || (request.cursor.is_some() && !asked.is_empty() && !asked.contains(first_topic)) {
        let refuse = |name| named(name).with_error_code(ResponseError::InvalidRequest.code());
        return response.with_topics(asked.into_iter().map(refuse).collect());
    }

    let image = call.node.image.read();
    let names: Box<dyn Iterator<Item = &str>> = match asked.is_empty() {
        true => Box::new(
            image
                .topics_from(first_topic)
                .map(|topic| &*topic.name)
                .filter(|name| call.may(Operation::Describe, Resource::Topic(name))),
        ),
        false => Box::new(asked.range(first_topic..).copied()),
    };
    let mut room = (request.response_partition_limit.max(1) as usize).min(call.node.config.describe_partition_limit);
    for name in names {
        let cursor =
            |index| Some(Cursor::default().with_topic_name(topic_name(name)).with_partition_index(index as i32));
        if room == 0 {
            response.next_cursor = cursor(0);
            break;
        }
        let answer = named(name).with_topic_authorized_operations(call.operations(true, Resource::Topic(name)));
        let Some(topic) = image.topic_named(name) else {
            let is_valid = check_topic_name(name).is_ok();
            let error =
                if is_valid { ResponseError::UnknownTopicOrPartition } else { ResponseError::InvalidTopicException };
            response.topics.push(answer.with_error_code(error.code()));
            continue;
        };
        let start = if name == first_topic { first_index as usize } else { 0 };
        let page = (0..).zip(&topic.partitions).skip(start).take(room);
        let partitions: Vec<_> = page.map(|(index, p)| describe(call, &image, p).with_partition_index(index)).collect();
        let end = start + partitions.len();
        room -= partitions.len();
        let answer = answer.with_topic_id(topic.id.0).with_is_internal(is_internal_topic(name));
        response.topics.push(answer.with_partitions(partitions));
        if end < topic.partitions.len() {
            response.next_cursor = cursor(end);
            break;
        }
    }
    response
}

fn describe(call: &Call<'_>, image: &Image, partition: &Partition) -> DescribeTopicPartitionsResponsePartition {
    DescribeTopicPartitionsResponsePartition::default()
        .with_leader_id(BrokerId(call.leader(image, partition).map_or(-1, |leader| leader.0)))
        .with_leader_epoch(partition.leader_epoch.0)
        .with_replica_nodes(broker_ids(&partition.replicas))
        .with_isr_nodes(broker_ids(&partition.isr))
        .with_eligible_leader_replicas(Some(broker_ids(&partition.elr)))
        .with_last_known_elr(Some(broker_ids(&partition.last_known)))
        .with_offline_replicas(call.offline_replicas(image, partition))
}
