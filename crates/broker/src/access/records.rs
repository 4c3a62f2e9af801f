//! The rules for writing and reading records, and for their offsets.

use highwater_common::TopicId;
use highwater_common::authorize::Operation::{ClusterAction, Delete, Describe, Read, Write};
use highwater_common::authorize::Resource::{Cluster, Topic, TransactionalId};
use highwater_common::authorize::{Operation, Resource};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::describe_producers_response::{PartitionResponse, TopicResponse};
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{
    BrokerId, DeleteRecordsRequest, DescribeProducersRequest, FetchRequest, ListOffsetsRequest,
    OffsetForLeaderEpochRequest, ProduceRequest,
};

use super::{Permit, build, each, rules, take_out};
use crate::api::{Call, text};
use crate::drivers::REPAIRER;
use crate::fetch::TopicKey;

const CONSUMER: BrokerId = BrokerId(-1);

impl Permit<'_> {
    /// An id that is unknown now is answered here, or the topic could appear before the handler looks.
    fn error_by_id(&self, operation: Operation, id: TopicId) -> Option<ResponseError> {
        let image = self.call.node.image.read_recursive();
        let Some(topic) = image.topic(id) else { return Some(ResponseError::UnknownTopicId) };
        self.lacks(operation, Resource::Topic(&topic.name)).map(|denied| denied.0)
    }
}

/// Takes out the topics that may not be written, and gives their answers. With `acks=0` there is only the error.
pub fn screen_produce(
    call: &Call<'_>,
    request: &mut ProduceRequest,
) -> Result<Vec<TopicProduceResponse>, ResponseError> {
    let Some(permit) = Permit::of(call) else { return Ok(Vec::new()) };
    let of_all = request.transactional_id.as_ref().and_then(|id| permit.lacks(Write, TransactionalId(id)));
    let mut last_error = None;
    let refused = take_out(&mut request.topic_data, |topic| {
        let error = of_all.map(|denied| denied.0).or_else(|| match permit.version() >= 13 {
            true => permit.error_by_id(Write, TopicId(topic.topic_id)),
            false => permit.lacks(Write, Topic(&topic.name)).map(|denied| denied.0),
        })?;
        last_error = Some(error);
        let partitions = topic
            .partition_data
            .iter()
            .map(|it| build!(PartitionProduceResponse { index: it.index, error_code: error.code(), base_offset: -1 }));
        // The name is copied, since the request's is a slice of its buffer.
        let name = text(&*topic.name).into();
        Some(build!(TopicProduceResponse {
            name: name,
            topic_id: topic.topic_id,
            partition_responses: partitions.collect()
        }))
    });
    if of_all.is_some() {
        request.transactional_id = None;
    }
    last_error.filter(|_| request.acks == 0).map_or(Ok(refused), Err)
}

/// What a fetch may read. A session outlives its requests, so each partition is asked about whenever it is looked at.
pub struct Readable<'a> {
    permit: Option<Permit<'a>>,
    is_impostor: bool,
}

impl Readable<'_> {
    pub fn check(&self, topic: &TopicKey) -> Result<(), ResponseError> {
        let error = self.permit.as_ref().and_then(|permit| match topic {
            _ if self.is_impostor => Some(ResponseError::TopicAuthorizationFailed),
            TopicKey::Name(name) => permit.lacks(Read, Topic(name)).map(|denied| denied.0),
            TopicKey::Id(id) => permit.error_by_id(Read, *id),
        });
        error.map_or(Ok(()), Err)
    }
}

/// Whoever calls itself a replica without a cluster identity becomes a consumer that may read nothing, so that it can
/// neither move a high watermark nor displace a follower's session.
pub fn screen_fetch<'a>(call: &'a Call<'a>, request: &mut FetchRequest) -> Readable<'a> {
    let permit = Permit::of(call);
    let is_replica =
        [request.replica_id, request.replica_state.replica_id].iter().any(|id| id.0 >= 0 || *id == REPAIRER);
    let is_impostor =
        is_replica && permit.as_ref().is_some_and(|permit| permit.lacks(ClusterAction, Cluster).is_some());
    if is_impostor {
        (request.replica_id, request.replica_state.replica_id) = (CONSUMER, CONSUMER);
        (request.session_id, request.session_epoch) = (0, -1);
    }
    Readable { permit: permit.filter(|_| is_impostor || !is_replica), is_impostor }
}

rules! {
    ListOffsetsRequest(request, permit) => each(&mut request.topics, |it: &mut Self::Response| &mut it.topics, |topic| {
        let code = permit.lacks(Describe, Topic(&topic.name))?.code();
        let refuse = |index| build!(ListOffsetsPartitionResponse { partition_index: index, error_code: code });
        let partitions = topic.partitions.iter().map(|it| refuse(it.partition_index)).collect();
        Some(build!(ListOffsetsTopicResponse { name: topic.name.clone(), partitions: partitions }))
    });

    OffsetForLeaderEpochRequest(request, permit) => {
        let is_follower = permit.has(ClusterAction, Cluster);
        each(&mut request.topics, |it: &mut Self::Response| &mut it.topics, |topic| {
            let code = (!is_follower).then(|| permit.lacks(Describe, Topic(&topic.topic)))??.code();
            let refuse = |index| build!(EpochEndOffset { partition: index, error_code: code });
            let partitions = topic.partitions.iter().map(|it| refuse(it.partition)).collect();
            Some(build!(OffsetForLeaderTopicResult { topic: topic.topic.clone(), partitions: partitions }))
        })
    };

    DeleteRecordsRequest(request, permit) => each(&mut request.topics, |it: &mut Self::Response| &mut it.topics, |topic| {
        let code = permit.lacks(Delete, Topic(&topic.name))?.code();
        let refuse = |at| build!(DeleteRecordsPartitionResult { partition_index: at, low_watermark: -1, error_code: code });
        let partitions = topic.partitions.iter().map(|it| refuse(it.partition_index)).collect();
        Some(build!(DeleteRecordsTopicResult { name: topic.name.clone(), partitions: partitions }))
    });

    DescribeProducersRequest(request, permit) => each(&mut request.topics, |it: &mut Self::Response| &mut it.topics, |topic| {
        let code = permit.lacks(Read, Topic(&topic.name))?.code();
        let partitions = topic.partition_indexes.iter().map(|at| build!(PartitionResponse { partition_index: *at, error_code: code }));
        Some(build!(TopicResponse { name: topic.name.clone(), partitions: partitions.collect() }))
    });
}
