//! Metadata: the brokers that a client can reach, and who leads what.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use highwater_common::NodeId;
use highwater_common::TopicId;
use highwater_common::authorize::Resource;
use highwater_common::metadata::{Image, Partition, Topic, check_topic_name, is_internal_topic};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse};

use super::translate::{broker_ids, text, topic_name};
use super::{Call, auto_create};

const ROLES_WAIT: Duration = Duration::from_secs(1);
const FIRST_LISTENER_ERROR_VERSION: i16 = 6;
const FIRST_LOOKUP_BY_ID_VERSION: i16 = 12;

pub async fn handle(call: &Call<'_>, request: MetadataRequest) -> MetadataResponse {
    let version = call.head.version;
    // Version 0 has no null, and asks for every topic with an empty list.
    let asked = request.topics.filter(|topics| version > 0 || !topics.is_empty());
    let has_id = |topic: &MetadataRequestTopic| !topic.topic_id.is_nil();
    let by_id = asked.iter().flatten().any(has_id);
    if version < FIRST_LOOKUP_BY_ID_VERSION && (by_id || asked.iter().flatten().any(|topic| topic.name.is_none())) {
        let refuse = |topic: MetadataRequestTopic| {
            let name = Some(topic.name.unwrap_or_default());
            failed(ResponseError::InvalidRequest).with_name(name).with_topic_id(topic.topic_id)
        };
        return MetadataResponse::default().with_topics(asked.into_iter().flatten().map(refuse).collect());
    }
    if request.allow_auto_topic_creation && !by_id {
        let names = asked.iter().flatten().filter_map(|topic| topic.name.as_ref());
        auto_create::create_missing(call, names.map(|name| name.as_str()).collect()).await;
    }

    // A client that is sent to a leader before it has taken the role would be refused, and back off for longer.
    let known = call.node.image.read().offset();
    call.node.catch_up(known, Instant::now() + ROLES_WAIT).await;

    let image = call.node.image.read();
    let describe = |topic: &Topic| {
        let operations = call.operations(request.include_topic_authorized_operations, Resource::Topic(&topic.name));
        describe_topic(call, &image, topic).with_topic_authorized_operations(operations)
    };
    let topics = match asked {
        None => image.topics().map(describe).collect(),
        // A topic is described once however often it is named, so that a small request cannot ask for a huge reply.
        Some(asked) if by_id => {
            let mut seen = HashSet::new();
            let ids = asked.into_iter().filter(has_id).map(|topic| topic.topic_id).filter(|id| seen.insert(*id));
            let unknown = |id| failed(ResponseError::UnknownTopicId).with_name(None).with_topic_id(id);
            ids.map(|id| image.topic(TopicId(id)).map_or_else(|| unknown(id), describe)).collect()
        }
        Some(asked) => {
            let mut seen = HashSet::new();
            let names = asked.into_iter().map(|topic| topic.name.unwrap_or_default());
            let answer = |name: kafka_protocol::messages::TopicName| match image.topic_named(&name) {
                Some(topic) => describe(topic),
                None if check_topic_name(&name).is_err() => {
                    failed(ResponseError::InvalidTopicException).with_name(Some(name))
                }
                None => failed(ResponseError::UnknownTopicOrPartition).with_name(Some(name)),
            };
            names.filter(|name| seen.insert(name.clone())).map(answer).collect()
        }
    };
    let brokers = image.brokers().filter_map(|broker| call.reachable(&image, broker.registration.id)).map(|broker| {
        MetadataResponseBroker::default()
            .with_node_id(BrokerId(broker.id.0))
            .with_host(text(&broker.address.host))
            .with_port(broker.address.port.into())
            .with_rack(broker.rack.map(text))
    });
    let cluster_operations = call.cluster_operations(request.include_cluster_authorized_operations);
    MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(text(call.node.cluster)))
        .with_controller_id(call.controller_id(&image))
        .with_topics(topics)
        .with_cluster_authorized_operations(cluster_operations)
}

fn failed(error: ResponseError) -> MetadataResponseTopic {
    MetadataResponseTopic::default().with_error_code(error.code())
}

fn describe_topic(call: &Call<'_>, image: &Image, topic: &Topic) -> MetadataResponseTopic {
    let describe = |(index, partition)| describe_partition(call, image, partition).with_partition_index(index);
    MetadataResponseTopic::default()
        .with_name(Some(topic_name(&topic.name)))
        .with_topic_id(topic.id.0)
        .with_is_internal(is_internal_topic(&topic.name))
        .with_partitions((0..).zip(&topic.partitions).map(describe).collect())
}

fn describe_partition(call: &Call<'_>, image: &Image, partition: &Partition) -> MetadataResponsePartition {
    let version = call.head.version;
    let mut answer = MetadataResponsePartition::default()
        .with_leader_id(BrokerId(-1))
        .with_leader_epoch(partition.leader_epoch.0)
        .with_replica_nodes(broker_ids(&partition.replicas))
        .with_isr_nodes(broker_ids(&partition.isr))
        .with_offline_replicas(call.offline_replicas(image, partition));
    // Version 0 clients expect an address for every replica that is listed.
    let has_address = |id: &BrokerId| call.reachable(image, NodeId(id.0)).is_some();
    if version == 0 && !answer.replica_nodes.iter().all(has_address) {
        answer.replica_nodes.retain(has_address);
        answer.isr_nodes.retain(has_address);
        answer.error_code = ResponseError::ReplicaNotAvailable.code();
    }
    match call.leader(image, partition) {
        Ok(leader) => answer.with_leader_id(BrokerId(leader.0)),
        Err(error) if version >= FIRST_LISTENER_ERROR_VERSION => answer.with_error_code(error.code()),
        Err(_) => answer.with_error_code(ResponseError::LeaderNotAvailable.code()),
    }
}
