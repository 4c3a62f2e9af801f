//! What brokers and operators ask of the controller, and what it answers.
//!
//! These types are sent: see [`crate::codec`] before changing one.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::authorize::{Acl, AclFilter};
use crate::load::BrokerLoad;
use crate::metadata::{Endpoint, Nodes, Plan, Registration};
use crate::quota::{Entity, QuotaKind, Rate};
use crate::users::{Credential, ScramHash};
use crate::{
    Address, AdminAddress, BrokerEpoch, DirectoryId, EpochEnd, LeaderEpoch, MetadataOffset, NodeId, PartitionEpoch,
    PartitionId, ProducerId, QuorumId, Timestamp, TopicId,
};

/// Why the controller will not do something. A refusal is definite: this attempt changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub reason: Reason,
    /// For people. Clients show it.
    pub message: String,
}

impl Refusal {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

/// Named after the Kafka error that each becomes, where there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    DuplicateBrokerRegistration,
    StaleBrokerEpoch,
    UnknownTopicOrPartition,
    UnknownTopicId,
    FencedLeaderEpoch,
    /// The partition epoch is not the current one.
    InvalidUpdateVersion,
    IneligibleReplica,
    InvalidRequest,
    InvalidTopic,
    TopicAlreadyExists,
    InvalidPartitions,
    InvalidReplicationFactor,
    InvalidReplicaAssignment,
    InvalidConfig,
    PolicyViolation,
    /// Too few brokers have registered for the default replication factor. It passes by itself.
    AwaitingBrokers,
    /// The node's release is older than the cluster's feature level.
    UnsupportedVersion,
    ElectionNotNeeded,
    PreferredLeaderNotAvailable,
    EligibleLeadersNotAvailable,
    NoReassignmentInProgress,
    ReassignmentInProgress,
    BrokerIdNotRegistered,
    ClusterAuthorizationFailed,
    ResourceNotFound,
    UnacceptableCredential,
}

/// An answer, and the metadata offset from which an image shows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decided<T> {
    pub value: T,
    pub visible_at: MetadataOffset,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Register {
    pub registration: Registration,
    /// The broker epoch in the clean-stop marker, if there was one and the logs are as it describes them.
    pub clean_stop: Option<BrokerEpoch>,
    /// The partitions that it has logs of. After a forced recovery, the metadata may not know of all of them.
    pub holdings: Vec<PartitionId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registered {
    pub epoch: BrokerEpoch,
    pub quorum: QuorumId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub broker: NodeId,
    pub epoch: BrokerEpoch,
    /// The broker has applied its registration, its logs are recovered, and its data path is making progress.
    /// It is unfenced while this is true, and fenced while it is not.
    pub serving: bool,
    /// Logs of partitions that have no leader, at most [`MAX_LOG_REPORTS`]. The controller remembers each until the
    /// broker epoch or the leader epoch changes.
    pub logs: Vec<LogReport>,
    /// Replicas in a failed folder that the metadata does not yet show as offline, at most [`MAX_LOG_REPORTS`].
    pub offline: Vec<PartitionId>,
}

pub const MAX_PARTITIONS_IN_TOPIC: usize = 100_000;
pub const MAX_LOG_REPORTS: usize = 20_000;
pub const MAX_EPOCHS_IN_REPORT: usize = 8;

/// What one replica holds of a partition that has no leader.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogReport {
    pub partition: PartitionId,
    /// The leaderless epoch that the broker has applied, so that the log cannot have changed since.
    pub leader_epoch: LeaderEpoch,
    /// The log's latest epochs, oldest first and at most [`MAX_EPOCHS_IN_REPORT`]. The last one ends at the log's end.
    /// Empty if it holds no records.
    pub epochs: Vec<EpochEnd>,
    /// Its high watermark, with the epoch of the record before that.
    pub committed: Option<EpochEnd>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AlterIsr {
    pub broker: NodeId,
    pub epoch: BrokerEpoch,
    pub proposals: Vec<IsrProposal>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IsrProposal {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    /// The state that this proposal replaces. At most one proposal can commit against it.
    pub partition_epoch: PartitionEpoch,
    /// Members of the present ISR that stay, the leader among them.
    pub keep: Nodes,
    /// Replicas that join, each under the broker epoch in which it was seen to catch up.
    pub admit: Vec<(NodeId, BrokerEpoch)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CreateTopics {
    pub topics: Vec<NewTopic>,
    pub validate_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewTopic {
    /// Minted by the asker. Meeting its own id under the name tells a repeated request that it succeeded.
    pub id: TopicId,
    pub name: String,
    pub layout: Layout,
    pub settings: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layout {
    /// The controller places the replicas. `None` takes its default.
    Placed { partitions: Option<i32>, replication_factor: Option<i16> },
    /// Each partition's index and replicas, as the client gave them.
    Assigned(Vec<(i32, Vec<NodeId>)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CreatedTopic {
    pub partitions: i32,
    pub replication_factor: i16,
    pub min_isr: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeleteTopics {
    /// Minted by the asker, so that a repeated request gets the first one's answer where the controller still has it.
    pub request: uuid::Uuid,
    pub topics: Vec<TopicRef>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum TopicRef {
    Name(String),
    Id(TopicId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeletedTopic {
    pub id: TopicId,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ElectLeaders {
    pub election: Election,
    /// Topics' names and partitions. `None` is every partition that needs the election.
    pub partitions: Option<Vec<(String, Vec<i32>)>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Election {
    /// The first replica takes over, if it is in the ISR.
    Preferred,
    /// A partition without a leader gets the live replica with the best log, whatever that lacks.
    Unclean,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ElectionResult {
    pub topic: String,
    pub partitions: Vec<(i32, Result<(), Refusal>)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AlterSettings {
    pub changes: Vec<SettingsChange>,
    pub validate_only: bool,
}

/// All of its edits take effect, or none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SettingsChange {
    pub of: Configured,
    /// Whether the settings that it does not name go back to their defaults.
    pub replace: bool,
    pub edits: Vec<(String, Edit)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Configured {
    Topic(String),
    Broker(NodeId),
    AllBrokers,
    Group(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Edit {
    Set(String),
    Delete,
    /// Adds the items that a list lacks.
    Append(String),
    Subtract(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CreatePartitions {
    /// As in [`DeleteTopics`].
    pub request: uuid::Uuid,
    pub topics: Vec<MorePartitions>,
    pub validate_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MorePartitions {
    pub topic: String,
    /// How many the topic is to have in all.
    pub count: i32,
    /// The replicas of each new one. `None` has the controller place them.
    pub assignments: Option<Vec<Vec<NodeId>>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reassign {
    /// As in [`DeleteTopics`].
    pub request: uuid::Uuid,
    /// A topic's name, a partition, and its replicas to be. `None` cancels its reassignment.
    pub moves: Vec<(String, i32, Option<Vec<NodeId>>)>,
    pub may_change_replication_factor: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnregisterBroker {
    pub broker: NodeId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CreateAcls {
    pub acls: Vec<Acl>,
}

/// Each filter is answered with the ACLs that it matched.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeleteAcls {
    /// As in [`DeleteTopics`].
    pub request: uuid::Uuid,
    pub filters: Vec<AclFilter>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AlterUsers {
    /// As in [`DeleteTopics`].
    pub request: uuid::Uuid,
    /// `None` removes the user's credential.
    pub changes: Vec<(String, ScramHash, Option<Credential>)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AlterQuotas {
    pub changes: Vec<QuotaChange>,
    pub validate_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuotaChange {
    pub entity: Entity,
    /// `None` removes the quota.
    pub rates: Vec<(QuotaKind, Option<Rate>)>,
}

/// Charges topic changes to a client's quota. The active controller keeps the allowances, in memory, so that a client
/// has one however many brokers it asks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChargeMutations {
    pub entity: Entity,
    pub rate: Rate,
    /// How many partitions each change creates or deletes. `None` is the default for a new topic.
    pub partitions: Vec<Option<u32>>,
    /// Whether a change is turned away while the client is in debt.
    pub is_strict: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charged {
    /// The first so many of the changes may go ahead.
    pub admitted: u32,
    pub debt_ms: u32,
}

/// The active controller keeps the latest of each broker, in memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReportLoad {
    pub broker: NodeId,
    pub epoch: BrokerEpoch,
    pub load: Arc<BrokerLoad>,
}

/// Asks the active controller for the [`ClusterLoad`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DescribeLoad;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterLoad {
    /// An image that is to go with it should have come this far.
    pub committed: MetadataOffset,
    /// The latest of each broker that is serving, and how many milliseconds ago it came.
    pub reports: Vec<(NodeId, u64, Arc<BrokerLoad>)>,
    /// For a plan that names none.
    pub bytes_per_second: Option<u64>,
    pub concurrent_moves: u16,
    /// `balance.automatic`.
    pub automatic: String,
    /// What automatic balancing is waiting for, for people.
    pub automatic_state: String,
}

/// Refused while another plan runs, and unless every move starts from the replicas that its partition has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StartPlan {
    pub plan: Plan,
}

/// The moves that are running go back, and those that have ended stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CancelPlan {
    /// This plan, if it still runs.
    Plan(uuid::Uuid),
    /// The plan that empties this broker, if one runs, and in any case the broker's cordon.
    Decommission(NodeId),
}

/// Asks for a [`ProducerIdBlock`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AllocateProducerIds {
    pub broker: NodeId,
    pub epoch: BrokerEpoch,
}

/// Large, since a broker lives on its reserve for as long as the quorum is down.
pub const PRODUCER_ID_BLOCK: i64 = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProducerIdBlock(pub Range<ProducerId>);

/// Asks the active controller for the [`QuorumStatus`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DescribeQuorum;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuorumStatus {
    pub quorum: QuorumId,
    pub leader: NodeId,
    pub term: u64,
    pub committed: MetadataOffset,
    pub voters: Vec<Voter>,
    /// The brokers that follow the log.
    pub observers: Vec<QuorumMember>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Voter {
    pub member: QuorumMember,
    pub endpoint: Option<Endpoint>,
    pub admin: Option<AdminAddress>,
    /// The highest feature level that its release knows, once it has been heard from.
    pub feature_level: Option<u16>,
}

/// One reader of the metadata log, as the active controller sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuorumMember {
    pub id: NodeId,
    pub directory: Option<DirectoryId>,
    /// The last entry that it is known to hold.
    pub offset: Option<MetadataOffset>,
    pub last_contact: Option<Timestamp>,
    pub last_caught_up: Option<Timestamp>,
}

/// Asks for the quorums that forced recoveries have replaced with this one, oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListPredecessors;

/// Takes a running controller towards being a voter. It is repeated for as long as the answer is
/// [`VoterChange::CatchingUp`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddVoter {
    pub node: NodeId,
    /// Its controller listener. `None` takes it from the active controller's `controller.quorum.voters`.
    pub address: Option<Address>,
}

/// Removes a voter, or a controller that is still catching up to become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoveVoter {
    pub node: NodeId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum VoterChange {
    Committed,
    /// The voters were as asked for already.
    Needless,
    /// The controller follows the log, and does not vote yet.
    CatchingUp {
        holds: Option<MetadataOffset>,
        needs: MetadataOffset,
    },
}
