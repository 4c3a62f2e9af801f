//! The rules for groups and their offsets.

use highwater_common::TopicId;
use highwater_common::authorize::Operation::{Delete, Describe, Read};
use highwater_common::authorize::Resource::{Cluster, Group, Topic, TransactionalId};
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions, OffsetFetchResponseTopic,
};
use kafka_protocol::messages::{
    BrokerId, ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse, DeleteGroupsRequest, DescribeGroupsRequest, FindCoordinatorRequest,
    FindCoordinatorResponse, GroupId, HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, ListGroupsRequest,
    OffsetCommitRequest, OffsetDeleteRequest, OffsetFetchRequest, OffsetFetchResponse, SyncGroupRequest,
    consumer_group_describe_response, describe_groups_response,
};
use kafka_protocol::protocol::StrBytes;

use super::{Denied, Permit, Screening, and, build, each, rules, then, unless};
use crate::api::find_coordinator::TRANSACTION;

macro_rules! as_member {
    ($request:ident, $permit:ident) => {
        unless($permit.lacks(Read, Group(&$request.group_id)), |it| build!(Self::Response { error_code: it.code() }))
    };
}

rules! {
    FindCoordinatorRequest(request, permit) => find_coordinator(request, permit);
    SyncGroupRequest(request, permit) => as_member!(request, permit);
    HeartbeatRequest(request, permit) => as_member!(request, permit);
    LeaveGroupRequest(request, permit) => as_member!(request, permit);
    OffsetFetchRequest(request, permit) => fetch_offsets(request, permit);

    JoinGroupRequest(request, permit) => unless(permit.lacks(Read, Group(&request.group_id)), |it| {
        build!(Self::Response { error_code: it.code(), protocol_name: (permit.version() < 7).then(StrBytes::default) })
    });

    ConsumerGroupHeartbeatRequest(request, permit) => {
        let of_topics = || request.subscribed_topic_names.iter().flatten().find_map(|it| permit.lacks(Describe, Topic(it)));
        let denied = permit.lacks(Read, Group(&request.group_id)).or_else(of_topics);
        let refuse = |it: Denied| build!(Self::Response { error_code: it.code(), error_message: it.message() });
        and(unless(denied, refuse), conceal_assignment)
    };

    ConsumerGroupDescribeRequest(request, permit) => {
        let refuse = |id: &GroupId| Some(refused_consumer_group(id, permit.lacks(Describe, Group(id))?));
        and(each(&mut request.group_ids, |it: &mut Self::Response| &mut it.groups, refuse), conceal_consumer_groups)
    };

    DescribeGroupsRequest(request, permit) => each(&mut request.groups, |it: &mut Self::Response| &mut it.groups, |id| {
        let code = permit.lacks(Describe, Group(id))?.code();
        Some(build!(describe_groups_response::DescribedGroup { group_id: id.clone(), error_code: code }))
    });

    ListGroupsRequest(_, _) => then(|response: &mut Self::Response, permit| {
        let sees_all = permit.has(Describe, Cluster);
        response.groups.retain(|group| sees_all || permit.has(Describe, Group(&group.group_id)));
    });

    DeleteGroupsRequest(request, permit) => each(&mut request.groups_names, |it: &mut Self::Response| &mut it.results, |id| {
        Some(build!(DeletableGroupResult { group_id: id.clone(), error_code: permit.lacks(Delete, Group(id))?.code() }))
    });

    OffsetCommitRequest(request, permit) => {
        let of_all = permit.lacks(Read, Group(&request.group_id));
        if of_all.is_some() && request.topics.is_empty() {
            return Err(Self::Response::default());
        }
        each(&mut request.topics, |it: &mut Self::Response| &mut it.topics, |topic| {
            let code = of_all.or_else(|| permit.lacks(Read, Topic(&topic.name)))?.code();
            let refuse = |index| build!(OffsetCommitResponsePartition { partition_index: index, error_code: code });
            let partitions = topic.partitions.iter().map(|it| refuse(it.partition_index)).collect();
            Some(build!(OffsetCommitResponseTopic { name: topic.name.clone(), partitions: partitions }))
        })
    };

    OffsetDeleteRequest(request, permit) => {
        unless(permit.lacks(Delete, Group(&request.group_id)), |it| build!(Self::Response { error_code: it.code() }))?;
        each(&mut request.topics, |it: &mut Self::Response| &mut it.topics, |topic| {
            let code = permit.lacks(Read, Topic(&topic.name))?.code();
            let refuse = |index| build!(OffsetDeleteResponsePartition { partition_index: index, error_code: code });
            let partitions = topic.partitions.iter().map(|it| refuse(it.partition_index)).collect();
            Some(build!(OffsetDeleteResponseTopic { name: topic.name.clone(), partitions: partitions }))
        })
    };
}

#[expect(clippy::result_large_err, reason = "a refusal is the whole response, as for every API")]
fn find_coordinator(request: &mut FindCoordinatorRequest, permit: &Permit<'_>) -> Screening<FindCoordinatorResponse> {
    let is_transaction = request.key_type == TRANSACTION;
    let lacks = |key: &str| permit.lacks(Describe, if is_transaction { TransactionalId(key) } else { Group(key) });
    if permit.version() < 4 {
        return unless(lacks(&request.key), |it| {
            build!(FindCoordinatorResponse {
                error_code: it.code(),
                error_message: it.message(),
                node_id: BrokerId(-1),
                port: -1
            })
        });
    }
    each(
        &mut request.coordinator_keys,
        |it: &mut FindCoordinatorResponse| &mut it.coordinators,
        |key| {
            let it = lacks(key)?;
            let nobody = build!(Coordinator { key: key.clone(), node_id: BrokerId(-1), port: -1 });
            Some(nobody.with_error_code(it.code()).with_error_message(it.message()))
        },
    )
}

/// Topics are dealt with in the answer, in which those that were asked for by name are refused and the others left out.
fn fetch_offsets(request: &mut OffsetFetchRequest, permit: &Permit<'_>) -> Screening<OffsetFetchResponse> {
    macro_rules! conceal {
        ($topics:expr, $is_of_all:expr, $permit:ident, $partition:ty) => {
            $topics.retain(|topic| !$is_of_all || $permit.sees(&topic.name));
            for topic in &mut $topics {
                let Some(denied) = $permit.lacks(Describe, Topic(&topic.name)) else { continue };
                for it in &mut topic.partitions {
                    *it = build!($partition {
                        partition_index: it.partition_index,
                        committed_offset: -1,
                        error_code: denied.code()
                    });
                }
            }
        };
    }
    if permit.version() < 8 {
        unless(permit.lacks(Describe, Group(&request.group_id)), |it| refused_offsets(request, permit.version(), it))?;
        let is_of_all = request.topics.is_none();
        return then(move |response: &mut OffsetFetchResponse, permit| {
            conceal!(response.topics, is_of_all, permit, OffsetFetchResponsePartition);
        });
    }
    let refused = each(
        &mut request.groups,
        |it: &mut OffsetFetchResponse| &mut it.groups,
        |group| {
            let code = permit.lacks(Describe, Group(&group.group_id))?.code();
            Some(build!(OffsetFetchResponseGroup { group_id: group.group_id.clone(), error_code: code }))
        },
    )?;
    let of_all = request.groups.iter().filter(|group| group.topics.is_none()).map(|group| group.group_id.clone());
    let of_all = std::collections::HashSet::<_>::from_iter(of_all);
    then(move |response: &mut OffsetFetchResponse, permit| {
        for group in &mut response.groups {
            conceal!(group.topics, of_all.contains(&group.group_id), permit, OffsetFetchResponsePartitions);
        }
        refused.into_iter().for_each(|finish| finish(response, permit));
    })
}

/// Before version 2, an error has no place but in each partition.
fn refused_offsets(request: &OffsetFetchRequest, version: i16, denied: Denied) -> OffsetFetchResponse {
    if version >= 2 {
        return build!(OffsetFetchResponse { error_code: denied.code() });
    }
    let refuse = |at: &i32| {
        build!(OffsetFetchResponsePartition { partition_index: *at, committed_offset: -1, error_code: denied.code() })
    };
    let topics = request.topics.iter().flatten().map(|topic| {
        build!(OffsetFetchResponseTopic {
            name: topic.name.clone(),
            partitions: topic.partition_indexes.iter().map(refuse).collect()
        })
    });
    build!(OffsetFetchResponse { topics: topics.collect() })
}

/// A pattern matches only what its member may describe, but the coordinator learns of a change of ACLs a moment later.
fn conceal_assignment(response: &mut ConsumerGroupHeartbeatResponse, permit: &Permit<'_>) {
    let Some(assignment) = &mut response.assignment else { return };
    let image = permit.call.node.image.read();
    assignment
        .topic_partitions
        .retain(|it| image.topic(TopicId(it.topic_id)).is_none_or(|topic| permit.sees(&topic.name)));
}

fn refused_consumer_group(id: &GroupId, denied: Denied) -> consumer_group_describe_response::DescribedGroup {
    let group = build!(consumer_group_describe_response::DescribedGroup { group_id: id.clone() });
    group.with_error_code(denied.code()).with_error_message(denied.message())
}

fn conceal_consumer_groups(response: &mut ConsumerGroupDescribeResponse, permit: &Permit<'_>) {
    for group in &mut response.groups {
        let assignments = group.members.iter().flat_map(|member| [&member.assignment, &member.target_assignment]);
        let mut topics = assignments.flat_map(|assignment| &assignment.topic_partitions);
        let denied = topics.find_map(|topic| permit.lacks(Describe, Topic(&topic.topic_name)));
        drop(topics);
        if let Some(denied) = denied {
            *group = refused_consumer_group(&group.group_id, denied);
        }
    }
}
