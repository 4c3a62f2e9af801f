//! The Kafka APIs, a file for each. This one only routes.
//!
//! Produce and Fetch are called by the connection itself, since their replies are not one buffer sent in turn.

pub mod acls;
mod alter_configs;
mod alter_partition_reassignments;
mod alter_replica_log_dirs;
pub mod api_versions;
mod auto_create;
pub mod client_quotas;
mod create_partitions;
mod create_topics;
mod decide;
mod delete_records;
mod delete_topics;
mod describe_cluster;
pub mod describe_configs;
mod describe_log_dirs;
mod describe_producers;
mod describe_quorum;
mod describe_topic_partitions;
mod elect_leaders;
pub mod fetch;
pub mod find_coordinator;
mod groups;
mod init_producer_id;
mod list_config_resources;
mod list_offsets;
mod list_partition_reassignments;
mod metadata;
mod offset_for_leader_epoch;
pub mod produce;
mod sasl;
mod transactions;
mod translate;
mod txn_offset_commit;
mod unregister_broker;
mod users;
mod write_txn_markers;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use highwater_common::authorize::Principal;
use highwater_wire::{RequestHead, decode_request, encode_response};
use kafka_protocol::messages::ApiKey;
use parking_lot::Mutex;

pub use self::auto_create::AutoCreation;
pub use self::translate::{Failure, text};
use crate::access::{Change, guard};
use crate::connection::Closed;
use crate::node::Node;

/// Who is at the other end of a connection.
pub struct Caller {
    pub principal: Principal,
    pub peer: SocketAddr,
    /// The name of the listener that it came through. It is told the same listener's addresses on other brokers.
    pub listener: Arc<str>,
    /// Set by a request that passes a quota.
    pub muted_until: Mutex<Option<Instant>>,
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
    // Each is boxed, or this future would be as large as the largest.
    macro_rules! answer {
        ($handler:path $(, $wait:tt)?) => {{
            let handler = |request| async { $handler(call, request)$(.$wait)? };
            encode_response(head, &Box::pin(guard(call, decode_request(head, body)?, handler)).await)?
        }};
    }
    macro_rules! audited {
        ($handler:path) => {{
            let handler = |request| Change::audited(request, call, |request| $handler(call, request));
            encode_response(head, &Box::pin(guard(call, decode_request(head, body)?, handler)).await)?
        }};
    }
    Ok(match head.api {
        ApiKey::ApiVersions => api_versions::handle(head, body)?,
        ApiKey::Metadata => answer!(metadata::handle, await),
        ApiKey::ListOffsets => answer!(list_offsets::handle),
        ApiKey::OffsetForLeaderEpoch => answer!(offset_for_leader_epoch::handle),
        ApiKey::InitProducerId => answer!(init_producer_id::handle, await),
        ApiKey::CreateTopics => audited!(create_topics::handle),
        ApiKey::DeleteTopics => audited!(delete_topics::handle),
        ApiKey::DeleteRecords => audited!(delete_records::handle),
        ApiKey::AlterReplicaLogDirs => answer!(alter_replica_log_dirs::handle),
        ApiKey::ElectLeaders => audited!(elect_leaders::handle),
        ApiKey::DescribeConfigs => answer!(describe_configs::handle),
        ApiKey::AlterConfigs => audited!(alter_configs::replace),
        ApiKey::IncrementalAlterConfigs => audited!(alter_configs::edit),
        ApiKey::ListConfigResources => answer!(list_config_resources::handle),
        ApiKey::CreatePartitions => audited!(create_partitions::handle),
        ApiKey::AlterPartitionReassignments => audited!(alter_partition_reassignments::handle),
        ApiKey::UnregisterBroker => audited!(unregister_broker::handle),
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
        ApiKey::OffsetDelete => audited!(groups::delete_offsets),
        ApiKey::ListGroups => answer!(groups::list, await),
        ApiKey::DescribeGroups => answer!(groups::describe, await),
        ApiKey::DeleteGroups => audited!(groups::delete),
        ApiKey::AddPartitionsToTxn => answer!(transactions::add_partitions, await),
        ApiKey::AddOffsetsToTxn => answer!(transactions::add_offsets, await),
        ApiKey::EndTxn => answer!(transactions::end, await),
        ApiKey::TxnOffsetCommit => answer!(txn_offset_commit::handle, await),
        ApiKey::WriteTxnMarkers => audited!(write_txn_markers::handle),
        ApiKey::DescribeProducers => answer!(describe_producers::handle),
        ApiKey::DescribeTransactions => answer!(transactions::describe, await),
        ApiKey::ListTransactions => answer!(transactions::list, await),
        ApiKey::SaslHandshake => answer!(sasl::handshake),
        ApiKey::SaslAuthenticate => answer!(sasl::authenticate),
        ApiKey::DescribeAcls => answer!(acls::describe),
        ApiKey::CreateAcls => audited!(acls::create),
        ApiKey::DeleteAcls => audited!(acls::delete),
        ApiKey::DescribeUserScramCredentials => answer!(users::describe),
        ApiKey::AlterUserScramCredentials => audited!(users::alter),
        ApiKey::DescribeClientQuotas => answer!(client_quotas::describe),
        ApiKey::AlterClientQuotas => audited!(client_quotas::alter),
        other => return Err(Closed::BadFrame(format!("{other:?} is not served"))),
    })
}
