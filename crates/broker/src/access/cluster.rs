//! The rules for the APIs that concern the cluster as a whole.

use highwater_common::authorize::Operation::{Alter, AlterConfigs, Describe, DescribeConfigs};
use highwater_common::authorize::Resource::Cluster;
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_response::DeleteAclsFilterResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::DescribeUserScramCredentialsResult;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::*;

use super::{build, rules, unless};
use crate::api::{Failure, client_quotas};

/// Sets the error and its message.
macro_rules! refused {
    ($type:ty, $denied:ident) => {
        build!($type { error_code: $denied.code(), error_message: $denied.message() })
    };
}

rules! {
    SaslHandshakeRequest(_, _) => Ok(None);
    SaslAuthenticateRequest(_, _) => Ok(None);
    // It tells no more than Metadata does.
    DescribeClusterRequest(_, _) => Ok(None);

    DescribeQuorumRequest(_, permit) => unless(permit.lacks(Describe, Cluster), |it| refused!(Self::Response, it));
    UnregisterBrokerRequest(_, permit) => unless(permit.lacks(Alter, Cluster), |it| refused!(Self::Response, it));
    AlterPartitionReassignmentsRequest(_, permit) => unless(permit.lacks(Alter, Cluster), |it| refused!(Self::Response, it));
    ListPartitionReassignmentsRequest(_, permit) => unless(permit.lacks(Describe, Cluster), |it| refused!(Self::Response, it));
    DescribeAclsRequest(_, permit) => unless(permit.lacks(Describe, Cluster), |it| refused!(Self::Response, it));

    DescribeClientQuotasRequest(_, permit) =>
        unless(permit.lacks(DescribeConfigs, Cluster), |it| refused!(Self::Response, it).with_entries(None));

    ListConfigResourcesRequest(_, permit) =>
        unless(permit.lacks(DescribeConfigs, Cluster), |it| build!(Self::Response { error_code: it.code() }));

    DescribeLogDirsRequest(_, permit) => unless(permit.lacks(Describe, Cluster), |it| {
        build!(Self::Response { error_code: if permit.version() >= 3 { it.code() } else { 0 } })
    });

    ElectLeadersRequest(request, permit) => unless(permit.lacks(Alter, Cluster), |it| {
        let topics = request.topic_partitions.iter().flatten().map(|topic| {
            let partitions = topic.partitions.iter().map(|at| refused!(PartitionResult, it).with_partition_id(*at));
            build!(ReplicaElectionResult { topic: topic.topic.clone(), partition_result: partitions.collect() })
        });
        let code = if permit.version() >= 1 { it.code() } else { 0 };
        build!(Self::Response { error_code: code, replica_election_results: topics.collect() })
    });

    AlterReplicaLogDirsRequest(request, permit) => unless(permit.lacks(Alter, Cluster), |it| {
        let refuse = |at: &i32| build!(AlterReplicaLogDirPartitionResult { partition_index: *at, error_code: it.code() });
        let topics = request.dirs.iter().flat_map(|dir| &dir.topics).map(|topic| {
            let partitions = topic.partitions.iter().map(refuse).collect();
            build!(AlterReplicaLogDirTopicResult { topic_name: topic.name.clone(), partitions: partitions })
        });
        build!(Self::Response { results: topics.collect() })
    });

    CreateAclsRequest(request, permit) => unless(permit.lacks(Alter, Cluster), |it| {
        build!(Self::Response { results: vec![refused!(AclCreationResult, it); request.creations.len()] })
    });

    DeleteAclsRequest(request, permit) => unless(permit.lacks(Alter, Cluster), |it| {
        build!(Self::Response { filter_results: vec![refused!(DeleteAclsFilterResult, it); request.filters.len()] })
    });

    DescribeUserScramCredentialsRequest(request, permit) => unless(permit.lacks(Describe, Cluster), |it| {
        let users = request.users.iter().flatten();
        let results = users.map(|user| refused!(DescribeUserScramCredentialsResult, it).with_user(user.name.clone()));
        refused!(Self::Response, it).with_results(results.collect())
    });

    AlterUserScramCredentialsRequest(request, permit) => unless(permit.lacks(Alter, Cluster), |it| {
        let names = request.deletions.iter().map(|it| &it.name).chain(request.upsertions.iter().map(|it| &it.name));
        let names = std::collections::BTreeSet::from_iter(names).into_iter();
        let results = names.map(|name| refused!(AlterUserScramCredentialsResult, it).with_user(name.clone()));
        build!(Self::Response { results: results.collect() })
    });

    AlterClientQuotasRequest(request, permit) => unless(permit.lacks(AlterConfigs, Cluster), |it| {
        let failure = || Err(Failure(it.0, it.message().unwrap_or_default().to_string()));
        build!(Self::Response { entries: request.entries.iter().map(|entry| client_quotas::result_for(entry, failure())).collect() })
    });
}
