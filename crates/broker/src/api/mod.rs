//! The Kafka APIs, a file for each. This one only routes.
//!
//! Produce and Fetch are called by the connection itself, since their replies are not one buffer sent in turn.

mod alter_configs;
mod alter_partition_reassignments;
mod alter_replica_log_dirs;
mod api_versions;
mod auto_create;
mod create_partitions;
mod create_topics;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_log_dirs;
mod describe_producers;
mod describe_quorum;
mod describe_topic_partitions;
mod elect_leaders;
pub mod fetch;
mod find_coordinator;
mod groups;
mod init_producer_id;
mod list_config_resources;
mod list_offsets;
mod list_partition_reassignments;
mod metadata;
mod offset_for_leader_epoch;
pub mod produce;
mod transactions;
mod translate;
mod txn_offset_commit;
mod unregister_broker;
mod write_txn_markers;

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use highwater_common::authorize::Principal;
use highwater_wire::{RequestHead, decode_request, encode_response};
use kafka_protocol::messages::ApiKey;

pub use self::auto_create::AutoCreation;
use crate::connection::Closed;
use crate::node::Node;

/// Who is at the other end of a connection.
pub struct Caller {
    pub principal: Principal,
    pub peer: SocketAddr,
    /// The name of the listener that it came through. It is told the same listener's addresses on other brokers.
    pub listener: Arc<str>,
}

/// One request's circumstances.
pub struct Call<'a> {
    pub node: &'a Arc<Node>,
    pub caller: &'a Caller,
    pub head: &'a RequestHead,
}

/// Answers one request with a whole frame.
pub async fn dispatch(call: &Call<'_>, body: Bytes) -> Result<Bytes, Closed> {
    let head = call.head;
    macro_rules! answer {
        ($handler:path $(, $wait:tt)?) => {
            encode_response(head, &$handler(call, decode_request(head, body)?)$(.$wait)?)?
        };
    }
    Ok(match head.api {
        ApiKey::ApiVersions => api_versions::handle(head, body)?,
        ApiKey::Metadata => answer!(metadata::handle, await),
        ApiKey::ListOffsets => answer!(list_offsets::handle),
        ApiKey::OffsetForLeaderEpoch => answer!(offset_for_leader_epoch::handle),
        ApiKey::InitProducerId => answer!(init_producer_id::handle, await),
        ApiKey::CreateTopics => answer!(create_topics::handle, await),
        ApiKey::DeleteTopics => answer!(delete_topics::handle, await),
        ApiKey::DeleteRecords => answer!(delete_records::handle, await),
        ApiKey::AlterReplicaLogDirs => answer!(alter_replica_log_dirs::handle),
        ApiKey::ElectLeaders => answer!(elect_leaders::handle, await),
        ApiKey::DescribeConfigs => answer!(describe_configs::handle),
        ApiKey::AlterConfigs => answer!(alter_configs::replace, await),
        ApiKey::IncrementalAlterConfigs => answer!(alter_configs::edit, await),
        ApiKey::ListConfigResources => answer!(list_config_resources::handle),
        ApiKey::CreatePartitions => answer!(create_partitions::handle, await),
        ApiKey::AlterPartitionReassignments => answer!(alter_partition_reassignments::handle, await),
        ApiKey::UnregisterBroker => answer!(unregister_broker::handle, await),
        ApiKey::DescribeCluster => answer!(describe_cluster::handle),
        ApiKey::DescribeTopicPartitions => answer!(describe_topic_partitions::handle),
        ApiKey::DescribeQuorum => answer!(describe_quorum::handle, await),
        ApiKey::DescribeLogDirs => answer!(describe_log_dirs::handle),
        ApiKey::ListPartitionReassignments => answer!(list_partition_reassignments::handle),
        ApiKey::FindCoordinator => answer!(find_coordinator::handle),
        ApiKey::JoinGroup => answer!(groups::join, await),
        ApiKey::SyncGroup => answer!(groups::sync, await),
        ApiKey::Heartbeat => answer!(groups::heartbeat, await),
        ApiKey::LeaveGroup => answer!(groups::leave, await),
        ApiKey::ConsumerGroupHeartbeat => answer!(groups::consumer_heartbeat, await),
        ApiKey::ConsumerGroupDescribe => answer!(groups::consumer_describe, await),
        ApiKey::OffsetCommit => answer!(groups::commit_offsets, await),
        ApiKey::OffsetFetch => answer!(groups::fetch_offsets, await),
        ApiKey::OffsetDelete => answer!(groups::delete_offsets, await),
        ApiKey::ListGroups => answer!(groups::list, await),
        ApiKey::DescribeGroups => answer!(groups::describe, await),
        ApiKey::DeleteGroups => answer!(groups::delete, await),
        ApiKey::AddPartitionsToTxn => answer!(transactions::add_partitions, await),
        ApiKey::AddOffsetsToTxn => answer!(transactions::add_offsets, await),
        ApiKey::EndTxn => answer!(transactions::end, await),
        ApiKey::TxnOffsetCommit => answer!(txn_offset_commit::handle, await),
        ApiKey::WriteTxnMarkers => answer!(write_txn_markers::handle, await),
        ApiKey::DescribeProducers => answer!(describe_producers::handle),
        ApiKey::DescribeTransactions => answer!(transactions::describe, await),
        ApiKey::ListTransactions => answer!(transactions::list, await),
        other => return Err(Closed::BadFrame(format!("{other:?} is not served"))),
    })
}
