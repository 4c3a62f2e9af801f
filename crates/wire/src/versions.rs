//! The APIs that are served, and at which versions: for each, the whole stable range of Kafka 4.1.
//!
//! Some clients never negotiate, and others infer features from which versions go together, so a range is never cut
//! short. The table is written by hand because `ApiKey::valid_versions` counts unstable versions too.

use std::ops::RangeInclusive;

use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse};

use crate::shape::Shape;
use crate::shape::admin::*;
use crate::shape::cluster::*;
use crate::shape::data::*;
use crate::shape::groups::*;
use crate::shape::security::*;
use crate::shape::transactions::*;

#[derive(Debug)]
pub struct Api {
    pub key: ApiKey,
    pub versions: RangeInclusive<i16>,
    pub(crate) request: &'static Shape,
    pub(crate) response: &'static Shape,
}

const fn api(key: ApiKey, versions: RangeInclusive<i16>, request: &'static Shape, response: &'static Shape) -> Api {
    Api { key, versions, request, response }
}

/// In the order of their keys.
pub static SERVED: &[Api] = &[
    api(ApiKey::Produce, 3..=13, &PRODUCE_REQUEST, &PRODUCE_RESPONSE),
    api(ApiKey::Fetch, 4..=18, &FETCH_REQUEST, &FETCH_RESPONSE),
    api(ApiKey::ListOffsets, 1..=10, &LIST_OFFSETS_REQUEST, &LIST_OFFSETS_RESPONSE),
    api(ApiKey::Metadata, 0..=13, &METADATA_REQUEST, &METADATA_RESPONSE),
    api(ApiKey::OffsetCommit, 2..=9, &OFFSET_COMMIT_REQUEST, &OFFSET_COMMIT_RESPONSE),
    api(ApiKey::OffsetFetch, 1..=9, &OFFSET_FETCH_REQUEST, &OFFSET_FETCH_RESPONSE),
    api(ApiKey::FindCoordinator, 0..=6, &FIND_COORDINATOR_REQUEST, &FIND_COORDINATOR_RESPONSE),
    api(ApiKey::JoinGroup, 0..=9, &JOIN_GROUP_REQUEST, &JOIN_GROUP_RESPONSE),
    api(ApiKey::Heartbeat, 0..=4, &HEARTBEAT_REQUEST, &HEARTBEAT_RESPONSE),
    api(ApiKey::LeaveGroup, 0..=5, &LEAVE_GROUP_REQUEST, &LEAVE_GROUP_RESPONSE),
    api(ApiKey::SyncGroup, 0..=5, &SYNC_GROUP_REQUEST, &SYNC_GROUP_RESPONSE),
    api(ApiKey::DescribeGroups, 0..=6, &DESCRIBE_GROUPS_REQUEST, &DESCRIBE_GROUPS_RESPONSE),
    api(ApiKey::ListGroups, 0..=5, &LIST_GROUPS_REQUEST, &LIST_GROUPS_RESPONSE),
    api(ApiKey::SaslHandshake, 0..=1, &SASL_HANDSHAKE_REQUEST, &SASL_HANDSHAKE_RESPONSE),
    api(ApiKey::ApiVersions, 0..=4, &API_VERSIONS_REQUEST, &API_VERSIONS_RESPONSE),
    api(ApiKey::CreateTopics, 2..=7, &CREATE_TOPICS_REQUEST, &CREATE_TOPICS_RESPONSE),
    api(ApiKey::DeleteTopics, 1..=6, &DELETE_TOPICS_REQUEST, &DELETE_TOPICS_RESPONSE),
    api(ApiKey::DeleteRecords, 0..=2, &DELETE_RECORDS_REQUEST, &DELETE_RECORDS_RESPONSE),
    api(ApiKey::InitProducerId, 0..=5, &INIT_PRODUCER_ID_REQUEST, &INIT_PRODUCER_ID_RESPONSE),
    api(ApiKey::OffsetForLeaderEpoch, 2..=4, &OFFSET_FOR_LEADER_EPOCH_REQUEST, &OFFSET_FOR_LEADER_EPOCH_RESPONSE),
    api(ApiKey::AddPartitionsToTxn, 0..=5, &ADD_PARTITIONS_TO_TXN_REQUEST, &ADD_PARTITIONS_TO_TXN_RESPONSE),
    api(ApiKey::AddOffsetsToTxn, 0..=4, &ADD_OFFSETS_TO_TXN_REQUEST, &ADD_OFFSETS_TO_TXN_RESPONSE),
    api(ApiKey::EndTxn, 0..=5, &END_TXN_REQUEST, &END_TXN_RESPONSE),
    api(ApiKey::WriteTxnMarkers, 1..=1, &WRITE_TXN_MARKERS_REQUEST, &WRITE_TXN_MARKERS_RESPONSE),
    api(ApiKey::TxnOffsetCommit, 0..=5, &TXN_OFFSET_COMMIT_REQUEST, &TXN_OFFSET_COMMIT_RESPONSE),
    api(ApiKey::DescribeAcls, 1..=3, &ACL, &DESCRIBE_ACLS_RESPONSE),
    api(ApiKey::CreateAcls, 1..=3, &CREATE_ACLS_REQUEST, &CREATE_ACLS_RESPONSE),
    api(ApiKey::DeleteAcls, 1..=3, &CREATE_ACLS_REQUEST, &DELETE_ACLS_RESPONSE),
    api(ApiKey::DescribeConfigs, 1..=4, &DESCRIBE_CONFIGS_REQUEST, &DESCRIBE_CONFIGS_RESPONSE),
    api(ApiKey::AlterConfigs, 0..=2, &ALTER_CONFIGS_REQUEST, &ALTER_CONFIGS_RESPONSE),
    api(ApiKey::AlterReplicaLogDirs, 1..=2, &ALTER_REPLICA_LOG_DIRS_REQUEST, &ALTER_REPLICA_LOG_DIRS_RESPONSE),
    api(ApiKey::DescribeLogDirs, 1..=4, &DESCRIBE_LOG_DIRS_REQUEST, &DESCRIBE_LOG_DIRS_RESPONSE),
    api(ApiKey::SaslAuthenticate, 0..=2, &SASL_AUTHENTICATE_REQUEST, &SASL_AUTHENTICATE_RESPONSE),
    api(ApiKey::CreatePartitions, 0..=3, &CREATE_PARTITIONS_REQUEST, &CREATE_PARTITIONS_RESPONSE),
    api(ApiKey::DeleteGroups, 0..=2, &DELETE_GROUPS_REQUEST, &DELETE_GROUPS_RESPONSE),
    api(ApiKey::ElectLeaders, 0..=2, &ELECT_LEADERS_REQUEST, &ELECT_LEADERS_RESPONSE),
    api(ApiKey::IncrementalAlterConfigs, 0..=1, &INCREMENTAL_ALTER_CONFIGS_REQUEST, &ALTER_CONFIGS_RESPONSE),
    api(
        ApiKey::AlterPartitionReassignments,
        0..=1,
        &ALTER_PARTITION_REASSIGNMENTS_REQUEST,
        &ALTER_PARTITION_REASSIGNMENTS_RESPONSE,
    ),
    api(
        ApiKey::ListPartitionReassignments,
        0..=0,
        &LIST_PARTITION_REASSIGNMENTS_REQUEST,
        &LIST_PARTITION_REASSIGNMENTS_RESPONSE,
    ),
    api(ApiKey::OffsetDelete, 0..=0, &OFFSET_DELETE_REQUEST, &OFFSET_DELETE_RESPONSE),
    api(ApiKey::DescribeClientQuotas, 0..=1, &DESCRIBE_CLIENT_QUOTAS_REQUEST, &DESCRIBE_CLIENT_QUOTAS_RESPONSE),
    api(ApiKey::AlterClientQuotas, 0..=1, &ALTER_CLIENT_QUOTAS_REQUEST, &ALTER_CLIENT_QUOTAS_RESPONSE),
    api(ApiKey::DescribeUserScramCredentials, 0..=0, &DESCRIBE_USERS_REQUEST, &DESCRIBE_USERS_RESPONSE),
    api(ApiKey::AlterUserScramCredentials, 0..=0, &ALTER_USERS_REQUEST, &ALTER_USERS_RESPONSE),
    api(ApiKey::DescribeQuorum, 0..=2, &DESCRIBE_QUORUM_REQUEST, &DESCRIBE_QUORUM_RESPONSE),
    api(ApiKey::DescribeCluster, 0..=2, &DESCRIBE_CLUSTER_REQUEST, &DESCRIBE_CLUSTER_RESPONSE),
    api(ApiKey::DescribeProducers, 0..=0, &DESCRIBE_PRODUCERS_REQUEST, &DESCRIBE_PRODUCERS_RESPONSE),
    api(ApiKey::UnregisterBroker, 0..=0, &UNREGISTER_BROKER_REQUEST, &UNREGISTER_BROKER_RESPONSE),
    api(ApiKey::DescribeTransactions, 0..=0, &DESCRIBE_TRANSACTIONS_REQUEST, &DESCRIBE_TRANSACTIONS_RESPONSE),
    api(ApiKey::ListTransactions, 0..=2, &LIST_TRANSACTIONS_REQUEST, &LIST_TRANSACTIONS_RESPONSE),
    api(ApiKey::ConsumerGroupHeartbeat, 0..=1, &CONSUMER_GROUP_HEARTBEAT_REQUEST, &CONSUMER_GROUP_HEARTBEAT_RESPONSE),
    api(ApiKey::ConsumerGroupDescribe, 0..=1, &CONSUMER_GROUP_DESCRIBE_REQUEST, &CONSUMER_GROUP_DESCRIBE_RESPONSE),
    api(ApiKey::ListConfigResources, 0..=1, &LIST_CONFIG_RESOURCES_REQUEST, &LIST_CONFIG_RESOURCES_RESPONSE),
    api(
        ApiKey::DescribeTopicPartitions,
        0..=0,
        &DESCRIBE_TOPIC_PARTITIONS_REQUEST,
        &DESCRIBE_TOPIC_PARTITIONS_RESPONSE,
    ),
];

/// The served API with this key.
pub fn find(key: i16) -> Option<&'static Api> {
    SERVED.iter().find(|api| api.key as i16 == key)
}

pub fn is_served(api: ApiKey, version: i16) -> bool {
    find(api as i16).is_some_and(|api| api.versions.contains(&version))
}

impl Api {
    pub(crate) fn advertised(&self) -> ApiVersion {
        // As Kafka 4 does. If Produce starts above v0, librdkafka 2.0 silently stops compressing.
        let min = if self.key == ApiKey::Produce { 0 } else { *self.versions.start() };
        ApiVersion::default().with_api_key(self.key as i16).with_min_version(min).with_max_version(*self.versions.end())
    }
}

/// The answer to ApiVersions, at any served version.
pub fn api_versions_response() -> ApiVersionsResponse {
    ApiVersionsResponse::default().with_api_keys(SERVED.iter().map(Api::advertised).collect())
}
