//! What the HTTP API and `--json` say. Scripts read these names: add fields, and never rename or remove one.
//!
//! `null` means that the value is not known, or that there is none. Times are milliseconds since the Unix epoch.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

macro_rules! reports {
    ($($report:item)*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
        $report
    )*};
}

mod checks;

pub use checks::*;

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
        pub admin_address: Option<String>,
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
        /// With a replica outside the ISR.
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
        /// By name.
        pub topics: Vec<TopicSummary>,
    }

    pub struct TopicSummary {
        pub name: String,
        pub topic_id: String,
        pub internal: bool,
        /// That of partition 0.
        pub replication_factor: usize,
        pub partitions: PartitionCounts,
    }

    pub struct Topic {
        pub name: String,
        pub topic_id: String,
        pub internal: bool,
        /// What the topic overrides, under Kafka's keys.
        pub configs: BTreeMap<String, String>,
        pub partitions: Vec<Partition>,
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
        /// On a leader: its followers, as it last saw them.
        pub followers: Vec<Follower>,
    }

    pub struct Follower {
        pub node_id: i32,
        pub log_end_offset: Option<i64>,
    }

    pub struct Groups {
        /// By id.
        pub groups: Vec<GroupSummary>,
        /// How many partitions of `__consumer_offsets` have no leader. Their groups are missing.
        pub offline_partitions: usize,
        pub unreachable: Vec<Unreachable>,
    }

    pub struct GroupSummary {
        pub group_id: String,
        pub state: String,
        pub protocol: String,
        pub protocol_type: String,
        pub member_count: usize,
        pub coordinator_id: i32,
    }

    /// A group by its commits, which do not say whether a record was processed. Its ids may hold any text.
    pub struct Group {
        pub group_id: String,
        /// Under Kafka's name for it.
        pub state: String,
        /// `classic` or `consumer`.
        pub protocol: String,
        /// Such as `consumer` or `connect`. Empty if the group only stores offsets.
        pub protocol_type: String,
        pub assignor: Option<String>,
        /// The generation, or the group epoch.
        pub epoch: Option<i32>,
        pub coordinator_id: Option<i32>,
        /// When the commits were read. Ages are as of then.
        pub observed_at_ms: i64,
        /// The worst of its assigned partitions, or of all if none is assigned.
        pub status: Progress,
        /// The sum over the partitions with a commit. Null if one of them is not known.
        pub lag: Option<i64>,
        /// The greatest among them.
        pub lag_seconds: Option<f64>,
        /// The sum of those that are known.
        pub consume_rate: Option<f64>,
        pub produce_rate: Option<f64>,
        /// When the last late partition would be caught up. Null unless `status` is `catching-up` or `caught-up`.
        pub catch_up_seconds: Option<f64>,
        pub members: Vec<Member>,
        /// Those with a commit or a member, by topic and index.
        pub partitions: Vec<GroupPartition>,
        /// The latest ten under this coordinator, oldest first.
        pub rebalances: Option<Vec<Rebalance>>,
        pub unreachable: Vec<Unreachable>,
    }

    pub struct Member {
        pub member_id: String,
        pub instance_id: Option<String>,
        pub client_id: String,
        pub host: String,
        /// Each topic's partitions.
        pub assignment: BTreeMap<String, Vec<i32>>,
    }

    pub struct GroupPartition {
        pub topic: String,
        pub partition: i32,
        pub member_id: Option<String>,
        pub status: Progress,
        /// The committed offset.
        pub current_offset: Option<i64>,
        pub log_start_offset: Option<i64>,
        /// The high watermark, as in Kafka's tools.
        pub log_end_offset: Option<i64>,
        /// `log_end_offset` less `current_offset`.
        pub lag: Option<i64>,
        /// The age of the first record at or after `current_offset`, by its timestamp. 0 if there is none.
        pub lag_seconds: Option<f64>,
        pub committed_at_ms: Option<i64>,
        /// The commit that `consume_rate` starts from.
        pub earlier_commit: Option<Commit>,
        /// The member's last fetch, if it can be told from those of others.
        pub fetched_at_ms: Option<i64>,
        /// How many records a second the commits have passed, over about the last minute.
        pub consume_rate: Option<f64>,
        /// How many records a second have a timestamp in the last minute.
        pub produce_rate: Option<f64>,
        /// When the lag would be gone at these rates. Null if never, or if that is not known.
        pub catch_up_seconds: Option<f64>,
        /// Why the log could not be measured, unless its leader is among the unreachable.
        pub error: Option<String>,
    }

    /// How a partition is read, from best to worst.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    #[serde(rename_all = "kebab-case")]
    pub enum Progress {
        /// It has a member, and nothing is committed yet.
        NoCommit,
        CaughtUp,
        /// No unread record is older than 15 s.
        KeepingUp,
        /// The commits move faster than records arrive.
        CatchingUp,
        /// It has no member while the group rebalances.
        Rebalancing,
        /// The log could not be measured.
        #[default]
        Unknown,
        /// Records wait, and too little is known to say why.
        Behind,
        /// The commits move, but no faster than records arrive.
        Slow,
        /// The member fetches, but its commit has not moved for 15 s.
        NotCommitting,
        /// The member's commit has not moved for 15 s, and no fetch of its own is known in that time.
        Stuck,
        /// It has no member.
        Gone,
    }

    pub struct Commit {
        pub offset: i64,
        pub at_ms: i64,
    }

    pub struct Rebalance {
        pub started_at_ms: i64,
        /// So far, unless it has finished.
        pub duration_ms: i64,
        pub finished: bool,
        pub cause: String,
    }

    /// A group as the answering node stores it.
    pub struct LocalGroup {
        pub cluster_id: String,
        pub node_id: i32,
        pub group: Option<Group>,
    }

    /// The consumers that have lately fetched from the answering node.
    pub struct LocalReaders {
        pub cluster_id: String,
        pub node_id: i32,
        pub readers: Vec<Reader>,
    }

    pub struct Reader {
        pub topic: String,
        pub partition: i32,
        pub client_id: String,
        pub host: String,
        pub fetched_at_ms: i64,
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
    pub(crate) fn count(&mut self, has_leader: bool, replicas: usize, in_sync: usize, min_isr: Option<u16>) {
        self.total += 1;
        self.offline += usize::from(!has_leader);
        self.under_replicated += usize::from(in_sync < replicas);
        if let Some(min_isr) = min_isr {
            *self.under_min_isr.get_or_insert(0) += usize::from(in_sync < min_isr.into());
        }
    }
}
