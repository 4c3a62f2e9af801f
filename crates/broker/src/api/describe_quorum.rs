//! DescribeQuorum: the active controller's view of the metadata log, in the shape of Kafka's metadata partition.

use std::time::{Duration, Instant};

use highwater_common::control::{DescribeQuorum, QuorumMember, Voter};
use highwater_common::metadata::METADATA_TOPIC;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_quorum_response::{Listener, Node, PartitionData, ReplicaState, TopicData};
use kafka_protocol::messages::{BrokerId, DescribeQuorumRequest, DescribeQuorumResponse};

use super::Call;
use super::translate::{Failure, text, topic_name};

const FIRST_NODES_VERSION: i16 = 2;
/// The request carries no timeout. This outlasts an election.
const WAIT: Duration = Duration::from_secs(5);

pub async fn handle(call: &Call<'_>, request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let response = DescribeQuorumResponse::default();
    let is_metadata_log = matches!(&request.topics[..], [topic]
        if topic.topic_name.as_str() == METADATA_TOPIC && matches!(&topic.partitions[..], [only] if only.partition_index == 0));
    if !is_metadata_log {
        let topics = request.topics.into_iter().map(|topic| {
            let unknown = PartitionData::default().with_error_code(ResponseError::UnknownTopicOrPartition.code());
            let partitions =
                topic.partitions.iter().map(|asked| unknown.clone().with_partition_index(asked.partition_index));
            TopicData::default().with_partitions(partitions.collect()).with_topic_name(topic.topic_name)
        });
        return response.with_topics(topics.collect());
    }
    let status = match call.node.controller.call(&DescribeQuorum, Instant::now() + WAIT).await.map_err(Failure::from) {
        Ok(status) => status,
        Err(Failure(error, why)) => return response.with_error_code(error.code()).with_error_message(Some(text(why))),
    };
    let has_nodes = call.head.version >= FIRST_NODES_VERSION;
    let replica = |member| replica(member, has_nodes);
    // A combined node follows the log twice, as a voter and as a broker. Kafka's tools expect it once.
    let is_voter = |member: &QuorumMember| status.voters.iter().any(|voter| voter.member.id == member.id);
    let partition = PartitionData::default()
        .with_leader_id(BrokerId(status.leader.0))
        .with_leader_epoch(i32::try_from(status.term).unwrap_or(i32::MAX))
        .with_high_watermark(status.committed.0 as i64 + 1)
        .with_current_voters(status.voters.iter().map(|voter| replica(&voter.member)).collect())
        .with_observers(status.observers.iter().filter(|member| !is_voter(member)).map(replica).collect());
    let topic = TopicData::default().with_topic_name(topic_name(METADATA_TOPIC)).with_partitions(vec![partition]);
    let nodes = status.voters.iter().filter(|_| has_nodes).map(node);
    response.with_topics(vec![topic]).with_nodes(nodes.collect())
}

fn replica(member: &QuorumMember, with_directory: bool) -> ReplicaState {
    ReplicaState::default()
        .with_replica_id(BrokerId(member.id.0))
        .with_replica_directory_id(
            member.directory.filter(|_| with_directory).map(|directory| directory.0).unwrap_or_default(),
        )
        .with_log_end_offset(member.offset.map_or(-1, |last| last.0 as i64 + 1))
        .with_last_fetch_timestamp(member.last_contact.map_or(-1, |at| at.0))
        .with_last_caught_up_timestamp(member.last_caught_up.map_or(-1, |at| at.0))
}

fn node(voter: &Voter) -> Node {
    let listeners = voter.endpoint.iter().map(|endpoint| {
        let listener = Listener::default().with_name(text(&endpoint.listener));
        listener.with_host(text(&endpoint.address.host)).with_port(endpoint.address.port)
    });
    Node::default().with_node_id(BrokerId(voter.member.id.0)).with_listeners(listeners.collect())
}
