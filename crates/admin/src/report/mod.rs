//! What the HTTP API and `--json` say. Scripts read these names: add fields, and never rename or remove one.
//!
//! `null` means that the value is not known, or that there is none. Times are milliseconds since the Unix epoch.

use std::collections::BTreeMap;
use std::fmt;

use highwater_common::NodeId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

macro_rules! reports {
    ($($report:item)*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
        $report
    )*};
}

mod access;
mod changes;
mod checks;
mod groups;
mod load;
mod records;
mod transactions;
mod troubles;

pub use access::*;
pub use changes::*;
pub use checks::*;
pub use groups::*;
pub use load::*;
pub use records::*;
pub use transactions::*;
pub use troubles::*;

reports! {
    /// The answer of a health route.
    pub struct Health {
        pub ok: bool,
        /// Why not.
        pub reason: Option<String>,
    }

    /// The body of any other answer that is not a success.
    pub struct Problem {
        pub error: String,
    }

    /// The node that answers.
    pub struct Node {
        pub cluster_id: String,
        pub node_id: i32,
        /// `broker`, `controller`, or both.
        pub roles: Vec<String>,
        /// Highwater's release.
        pub version: String,
        pub started_at_ms: i64,
        pub listeners: Vec<Listener>,
        /// `HOST:PORT`, or `https://HOST:PORT`.
        pub admin_address: Option<String>,
        /// Of the listeners that have TLS.
        pub certificates: Vec<Certificate>,
        pub ready: Health,
        pub in_sync: Health,
    }

    pub struct Listener {
        /// The Kafka protocol does not tell it.
        pub name: Option<String>,
        /// As advertised: `HOST:PORT`.
        pub address: String,
    }

    /// A part of the cluster that a report lacks.
    pub struct Unreachable {
        /// Null for the quorum as a whole.
        pub node_id: Option<i32>,
        pub reason: String,
    }

    pub struct Cluster {
        pub cluster_id: String,
        /// How far the answering node has replayed the metadata log.
        pub metadata_offset: Option<u64>,
        pub active_controller_id: Option<i32>,
        pub controllers: Vec<Controller>,
        pub brokers: Vec<Broker>,
        pub topic_count: usize,
        pub partitions: PartitionCounts,
        pub unreachable: Vec<Unreachable>,
    }

    pub struct Controller {
        pub node_id: i32,
        pub address: Option<String>,
        pub admin_address: Option<String>,
    }

    pub struct Broker {
        pub node_id: i32,
        pub rack: Option<String>,
        /// A fenced broker leads nothing, and clients are not told of it.
        pub fenced: bool,
        pub broker_epoch: Option<i64>,
        pub listeners: Vec<Listener>,
        pub admin_address: Option<String>,
        pub replica_count: usize,
        pub leader_count: usize,
    }

    pub struct PartitionCounts {
        pub total: usize,
        /// Without a leader.
        pub offline: usize,
        /// With fewer in the ISR than it has replicas, not counting those that a move is adding.
        pub under_replicated: usize,
        /// With an ISR below `min.insync.replicas`.
        pub under_min_isr: Option<usize>,
    }

    /// The metadata quorum, as the active controller sees it.
    pub struct Quorum {
        pub quorum_id: Option<String>,
        pub leader_id: i32,
        pub term: u64,
        pub committed_offset: u64,
        pub voters: Vec<QuorumMember>,
        /// The brokers that follow the metadata log.
        pub observers: Vec<QuorumMember>,
    }

    pub struct QuorumMember {
        pub node_id: i32,
        pub directory_id: Option<String>,
        /// A voter's controller listener.
        pub address: Option<String>,
        /// How much of the metadata log it is known to hold.
        pub offset: Option<u64>,
        /// How many committed entries it lacks.
        pub lag: Option<u64>,
        pub last_contact_at_ms: Option<i64>,
        pub last_caught_up_at_ms: Option<i64>,
    }

    pub struct Topics {
        /// By name, unless another order is asked for.
        pub topics: Vec<TopicSummary>,
        /// How many there are on all pages.
        pub total: usize,
        pub unreachable: Vec<Unreachable>,
    }

    pub struct TopicSummary {
        pub name: String,
        pub topic_id: String,
        pub internal: bool,
        /// That of partition 0.
        pub replication_factor: usize,
        pub partitions: PartitionCounts,
        /// Of all replicas. It and the rates are null unless the load is asked for.
        pub size_bytes: Option<u64>,
        pub bytes_in_per_sec: Option<u64>,
        pub bytes_out_per_sec: Option<u64>,
    }

    pub struct Topic {
        pub name: String,
        pub topic_id: String,
        pub internal: bool,
        /// What the topic overrides, under Kafka's keys.
        pub configs: BTreeMap<String, String>,
        /// Over all its partitions.
        pub counts: PartitionCounts,
        pub partitions: Vec<Partition>,
        /// How many partitions there are on all pages.
        pub total: usize,
        pub unreachable: Vec<Unreachable>,
    }

    pub struct Partition {
        pub partition: i32,
        pub leader_id: Option<i32>,
        pub leader_epoch: i32,
        pub partition_epoch: Option<i32>,
        /// The leader's.
        pub log_start_offset: Option<i64>,
        /// The leader's. Consumers read below it.
        pub high_watermark: Option<i64>,
        pub min_isr: Option<u16>,
        /// The in-sync replicas.
        pub isr: Vec<i32>,
        /// The eligible leader replicas: outside the ISR, but known to hold every committed record.
        pub elr: Option<Vec<i32>>,
        /// Whom a partition without a leader waits for.
        pub waiting_for: Option<WaitingFor>,
        /// The preferred leader first.
        pub replicas: Vec<Replica>,
    }

    pub struct WaitingFor {
        pub node_ids: Vec<i32>,
        /// True if all of them must report their logs, since none is known to be safe. False if any one will do.
        pub needs_all: bool,
    }

    pub struct Replica {
        pub node_id: i32,
        pub in_sync: bool,
        /// Its folder has failed.
        pub offline: bool,
        /// A move is adding it, or will remove it.
        pub adding: bool,
        pub removing: bool,
        pub log_end_offset: Option<i64>,
        /// Who gave `log_end_offset`: the replica, or, where it could not be asked, the leader that last saw it.
        pub reported_by: Option<i32>,
        pub log_start_offset: Option<i64>,
        /// A follower learns it late.
        pub high_watermark: Option<i64>,
        pub size_bytes: Option<u64>,
    }

    /// The replicas of one topic that the answering node holds.
    pub struct LocalReplicas {
        pub cluster_id: String,
        pub node_id: i32,
        pub replicas: Vec<LocalReplica>,
    }

    pub struct LocalReplica {
        pub partition: i32,
        pub is_leader: bool,
        /// Itself, or whom it follows.
        pub leader_id: Option<i32>,
        pub leader_epoch: i32,
        pub log_start_offset: i64,
        pub log_end_offset: i64,
        pub high_watermark: i64,
        pub size_bytes: u64,
        /// Below it, compaction has made this replica's bytes its own.
        pub cleaned_to_offset: i64,
        /// On a leader: its followers, as it last saw them.
        pub followers: Vec<Follower>,
    }

    pub struct Follower {
        pub node_id: i32,
        pub log_end_offset: Option<i64>,
    }
}

impl Unreachable {
    pub(crate) fn node(id: NodeId, reason: impl fmt::Display) -> Self {
        Self { node_id: Some(id.0), reason: reason.to_string() }
    }

    /// Sorts them by node, and keeps the first reason for each.
    pub fn once_each(gaps: &mut Vec<Self>) {
        gaps.sort_by_key(|gap| gap.node_id);
        gaps.dedup_by_key(|gap| gap.node_id);
    }
}

impl From<Result<(), String>> for Health {
    fn from(verdict: Result<(), String>) -> Self {
        Self { ok: verdict.is_ok(), reason: verdict.err() }
    }
}

impl From<&highwater_common::metadata::Endpoint> for Listener {
    fn from(endpoint: &highwater_common::metadata::Endpoint) -> Self {
        Self { name: Some(endpoint.listener.clone()), address: endpoint.address.to_string() }
    }
}

impl fmt::Display for WaitingFor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ids = Vec::from_iter(self.node_ids.iter().map(i32::to_string)).join(",");
        match (self.node_ids.len(), self.needs_all) {
            (1, _) => write!(f, "broker {ids}"),
            (_, false) => write!(f, "any one of brokers {ids}"),
            (_, true) => write!(f, "all of brokers {ids}, to compare their logs"),
        }
    }
}

impl PartitionCounts {
    pub(crate) fn are_troubled(&self) -> bool {
        self.offline + self.under_replicated + self.under_min_isr.unwrap_or(0) > 0
    }

    pub(crate) fn count(&mut self, has_leader: bool, replicas: usize, in_sync: usize, min_isr: Option<u16>) {
        self.total += 1;
        self.offline += usize::from(!has_leader);
        self.under_replicated += usize::from(in_sync < replicas);
        if let Some(min_isr) = min_isr {
            *self.under_min_isr.get_or_insert(0) += usize::from(in_sync < min_isr.into());
        }
    }
}
