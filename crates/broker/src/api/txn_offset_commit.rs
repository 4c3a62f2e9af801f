//! TxnOffsetCommit: a commit of offsets that is a write to its transaction, and is vouched for like any other.

use highwater_common::ProducerId;
use highwater_common::metadata::OFFSETS_TOPIC;
use highwater_coordinator::{Producer, Request, Response};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, TxnOffsetCommitRequest, TxnOffsetCommitResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Call, groups, translate};
use crate::partition::Guard;

const FIRST_ADDING_VERSION: i16 = 5;

pub async fn handle(call: &Call<'_>, request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
    let producer = Producer { id: ProducerId(request.producer_id.0), epoch: request.producer_epoch };
    let (id, group) = (request.transactional_id.0.clone(), request.group_id.0.clone());
    let request = Request::TxnOffsetCommit(producer, plain(request));
    let (door, guard) = match groups::door(call, &request) {
        _ if group.is_empty() => (Err(ResponseError::InvalidGroupId), None),
        Ok(door) => {
            vouch(call, &id, producer, &group).await.map_or_else(|error| (Err(error), None), |it| (Ok(door), it))
        }
        Err(error) => (Err(error), None),
    };
    let Response::OffsetCommit(response) = groups::submit(call, door, request, guard).await.await else {
        unreachable!("it is answered like an OffsetCommit")
    };
    let topics = response.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            let answer = TxnOffsetCommitResponsePartition::default().with_partition_index(partition.partition_index);
            answer.with_error_code(partition.error_code)
        });
        TxnOffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

async fn vouch(
    call: &Call<'_>,
    id: &StrBytes,
    producer: Producer,
    group: &str,
) -> Result<Option<Guard>, ResponseError> {
    let claim = call.offsets_claim(id, producer, group, call.head.version >= FIRST_ADDING_VERSION);
    let (claim, index) = claim.ok_or(ResponseError::CoordinatorNotAvailable)?;
    let hosted = call.node.replica_named(OFFSETS_TOPIC, index).map_err(|_| ResponseError::NotCoordinator)?;
    let Some(guard) = hosted.look(|partition| partition.guard(producer)) else { return Ok(None) };
    match call.node.vouch(&claim, translate::deadline(i32::MAX)).await.of(&OFFSETS_TOPIC.into(), index) {
        Ok(()) => Ok(Some(guard)),
        // It is the other coordinator that is missing, so the client need not look for this one again.
        Err(ResponseError::CoordinatorNotAvailable) => Err(ResponseError::CoordinatorLoadInProgress),
        Err(error) => Err(call.transaction_error(error)),
    }
}

fn plain(request: TxnOffsetCommitRequest) -> OffsetCommitRequest {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(partition.partition_index)
                .with_committed_offset(partition.committed_offset)
                .with_committed_leader_epoch(partition.committed_leader_epoch)
                .with_committed_metadata(partition.committed_metadata)
        });
        OffsetCommitRequestTopic::default().with_name(topic.name).with_partitions(partitions.collect())
    });
    OffsetCommitRequest::default()
        .with_group_id(request.group_id)
        .with_generation_id_or_member_epoch(request.generation_id)
        .with_member_id(request.member_id)
        .with_group_instance_id(request.group_instance_id)
        .with_topics(topics.collect())
}
