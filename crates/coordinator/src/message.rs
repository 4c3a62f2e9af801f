//! The requests that a shard takes, each for one group, and their responses, including those that only carry an error.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, GroupId, HeartbeatRequest, HeartbeatResponse,
    JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse, ListGroupsRequest, ListGroupsResponse,
    OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse, OffsetFetchRequest,
    OffsetFetchResponse, SyncGroupRequest, SyncGroupResponse, TopicName, consumer_group_describe_response,
    describe_groups_response,
};
use kafka_protocol::protocol::StrBytes;

use crate::context::{Producer, owned};
use crate::limits::MAX_STRING_BYTES;

#[derive(Clone, Debug)]
pub enum Request {
    JoinGroup(JoinGroupRequest),
    SyncGroup(SyncGroupRequest),
    Heartbeat(HeartbeatRequest),
    LeaveGroup(LeaveGroupRequest),
    OffsetCommit(OffsetCommitRequest),
    /// See [`split_offset_fetch`].
    OffsetFetch(OffsetFetchRequestGroup),
    /// Its offsets count once [its transaction commits](crate::Shard::end_transaction). The driver has checked that the
    /// shard's partition is in that transaction. It is answered like an OffsetCommit.
    TxnOffsetCommit(Producer, OffsetCommitRequest),
    /// An OffsetFetch that is refused the offsets which an open transaction may yet change.
    StableOffsetFetch(OffsetFetchRequestGroup),
    OffsetDelete(OffsetDeleteRequest),
    /// Lists one shard's groups.
    ListGroups(ListGroupsRequest),
    DescribeGroups(GroupId),
    DeleteGroups(GroupId),
    ConsumerGroupHeartbeat(ConsumerGroupHeartbeatRequest),
    ConsumerGroupDescribe(GroupId),
}

/// Has the variant of its request. Authorized operations are left for the driver to fill in.
#[derive(Clone, Debug, PartialEq)]
pub enum Response {
    JoinGroup(JoinGroupResponse),
    SyncGroup(SyncGroupResponse),
    Heartbeat(HeartbeatResponse),
    LeaveGroup(LeaveGroupResponse),
    OffsetCommit(OffsetCommitResponse),
    /// See [`merge_offset_fetch`].
    OffsetFetch(OffsetFetchResponseGroup),
    OffsetDelete(OffsetDeleteResponse),
    ListGroups(ListGroupsResponse),
    DescribeGroups(describe_groups_response::DescribedGroup),
    DeleteGroups(DeletableGroupResult),
    ConsumerGroupHeartbeat(ConsumerGroupHeartbeatResponse),
    ConsumerGroupDescribe(consumer_group_describe_response::DescribedGroup),
}

/// Enough of a request to answer it with an error. It shares no memory with the request.
#[derive(Clone, Debug)]
pub struct Failure(Response);

impl Request {
    /// `None` for ListGroups, which goes to every shard.
    pub fn group_id(&self) -> Option<&GroupId> {
        match self {
            Self::JoinGroup(request) => Some(&request.group_id),
            Self::SyncGroup(request) => Some(&request.group_id),
            Self::Heartbeat(request) => Some(&request.group_id),
            Self::LeaveGroup(request) => Some(&request.group_id),
            Self::OffsetCommit(request) | Self::TxnOffsetCommit(_, request) => Some(&request.group_id),
            Self::OffsetFetch(request) | Self::StableOffsetFetch(request) => Some(&request.group_id),
            Self::OffsetDelete(request) => Some(&request.group_id),
            Self::ConsumerGroupHeartbeat(request) => Some(&request.group_id),
            Self::DescribeGroups(id) | Self::DeleteGroups(id) | Self::ConsumerGroupDescribe(id) => Some(id),
            Self::ListGroups(_) => None,
        }
    }

    /// Refuses an id that no coordinator would take. Any broker can tell, so none sends the client elsewhere first.
    pub fn check_group_id(&self) -> Result<(), ResponseError> {
        use Request::*;
        let Some(id) = self.group_id() else { return Ok(()) };
        match self {
            _ if id.len() > MAX_STRING_BYTES => Err(ResponseError::InvalidGroupId),
            _ if !id.is_empty() => Ok(()),
            // Old clients commit under the empty id, so such a group can also be read, described and deleted.
            OffsetCommit(_) | OffsetFetch(_) | DescribeGroups(_) | DeleteGroups(_) => Ok(()),
            TxnOffsetCommit(..) | StableOffsetFetch(_) => Ok(()),
            ConsumerGroupHeartbeat(_) => Err(ResponseError::InvalidRequest),
            _ => Err(ResponseError::InvalidGroupId),
        }
    }

    /// Take this before the request is consumed.
    pub fn failure(&self, version: i16) -> Failure {
        let own = |id: &GroupId| GroupId(owned(id));
        Failure(match self {
            Self::JoinGroup(request) => Response::JoinGroup(blank_join(owned(&request.member_id), version)),
            Self::SyncGroup(_) => Response::SyncGroup(Default::default()),
            Self::Heartbeat(_) => Response::Heartbeat(Default::default()),
            Self::LeaveGroup(_) => Response::LeaveGroup(Default::default()),
            Self::OffsetCommit(request) | Self::TxnOffsetCommit(_, request) => {
                Response::OffsetCommit(blank_commit(request))
            }
            Self::OffsetFetch(request) | Self::StableOffsetFetch(request) => {
                // Before v2 an error has no place but in each partition.
                let topics = request.topics.iter().flatten().filter(|_| version < 2).map(|topic| {
                    OffsetFetchResponseTopics::default()
                        .with_name(TopicName(owned(&topic.name)))
                        .with_partitions(topic.partition_indexes.iter().map(|index| no_offset(*index)).collect())
                });
                let group = OffsetFetchResponseGroup::default().with_group_id(own(&request.group_id));
                Response::OffsetFetch(group.with_topics(topics.collect()))
            }
            Self::OffsetDelete(_) => Response::OffsetDelete(Default::default()),
            Self::ListGroups(_) => Response::ListGroups(Default::default()),
            Self::DescribeGroups(id) => {
                Response::DescribeGroups(describe_groups_response::DescribedGroup::default().with_group_id(own(id)))
            }
            Self::DeleteGroups(id) => Response::DeleteGroups(DeletableGroupResult::default().with_group_id(own(id))),
            Self::ConsumerGroupHeartbeat(_) => Response::ConsumerGroupHeartbeat(Default::default()),
            Self::ConsumerGroupDescribe(id) => Response::ConsumerGroupDescribe(
                consumer_group_describe_response::DescribedGroup::default().with_group_id(own(id)),
            ),
        })
    }
}

impl Failure {
    /// A timeout becomes COORDINATOR_NOT_AVAILABLE, which every client retries. A classic heartbeat succeeds while its
    /// shard loads, so that a failover starts no rebalance. Kafka does both.
    pub fn response(self, error: ResponseError) -> Response {
        let Self(mut response) = self;
        let timed_out = error == ResponseError::RequestTimedOut;
        let code = if timed_out { ResponseError::CoordinatorNotAvailable } else { error }.code();
        match &mut response {
            Response::JoinGroup(response) => response.error_code = code,
            Response::SyncGroup(response) => response.error_code = code,
            Response::Heartbeat(_) if error == ResponseError::CoordinatorLoadInProgress => {}
            Response::Heartbeat(response) => response.error_code = code,
            Response::LeaveGroup(response) => response.error_code = code,
            Response::OffsetCommit(response) => {
                let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
                partitions.for_each(|partition| partition.error_code = code);
            }
            Response::OffsetFetch(response) => {
                response.error_code = code;
                let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
                partitions.for_each(|partition| partition.error_code = code);
            }
            Response::OffsetDelete(response) => response.error_code = code,
            Response::ListGroups(response) => response.error_code = code,
            Response::DescribeGroups(response) => response.error_code = code,
            Response::DeleteGroups(response) => response.error_code = code,
            Response::ConsumerGroupHeartbeat(response) => response.error_code = code,
            Response::ConsumerGroupDescribe(response) => response.error_code = code,
        }
        response
    }
}

/// The groups that an OffsetFetch of any version asks about.
pub fn split_offset_fetch(request: OffsetFetchRequest, version: i16) -> Vec<OffsetFetchRequestGroup> {
    if version >= 8 {
        return request.groups;
    }
    let topics = request.topics.map(|topics| {
        let topics = topics.into_iter().map(|topic| {
            OffsetFetchRequestTopics::default().with_name(topic.name).with_partition_indexes(topic.partition_indexes)
        });
        topics.collect()
    });
    vec![OffsetFetchRequestGroup::default().with_group_id(request.group_id).with_topics(topics)]
}

/// The response at `version`, from the answers to what [`split_offset_fetch`] gave.
pub fn merge_offset_fetch(mut groups: Vec<OffsetFetchResponseGroup>, version: i16) -> OffsetFetchResponse {
    if version >= 8 {
        return OffsetFetchResponse::default().with_groups(groups);
    }
    let group = groups.pop().unwrap_or_default();
    let topics = group.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_committed_offset(partition.committed_offset)
                .with_committed_leader_epoch(partition.committed_leader_epoch)
                .with_metadata(partition.metadata)
                .with_error_code(partition.error_code)
        });
        OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default().with_error_code(group.error_code).with_topics(topics.collect())
}

/// The protocol's name may be null only from v7.
pub(crate) fn blank_join(member_id: StrBytes, version: i16) -> JoinGroupResponse {
    JoinGroupResponse::default().with_member_id(member_id).with_protocol_name((version < 7).then(StrBytes::new))
}

/// Success for every partition.
pub(crate) fn blank_commit(request: &OffsetCommitRequest) -> OffsetCommitResponse {
    let topics = request.topics.iter().map(|topic| {
        let indexes = topic.partitions.iter().map(|partition| partition.partition_index);
        let partitions = indexes.map(|index| OffsetCommitResponsePartition::default().with_partition_index(index));
        let name = TopicName(owned(&topic.name));
        OffsetCommitResponseTopic::default().with_name(name).with_partitions(partitions.collect())
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

/// The metadata is empty and not null, which some clients cannot decode.
pub(crate) fn no_offset(index: i32) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(-1)
        .with_committed_leader_epoch(-1)
        .with_metadata(Some(StrBytes::new()))
}

pub(crate) fn error_code(outcome: Result<(), ResponseError>) -> i16 {
    outcome.err().map_or(0, |error| error.code())
}
