//! Small conversions between our types and the protocol's, which several APIs share.

use std::collections::HashSet;
use std::hash::Hash;
use std::time::{Duration, Instant};

use highwater_common::authorize::{Operation, Resource};
use highwater_common::control::{Reason, Refusal};
use highwater_common::metadata::{Image, Partition};
use highwater_common::{Address, LeaderEpoch, NodeId, PartitionId};
use highwater_net::CallError;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{BrokerId, TopicName};
use kafka_protocol::protocol::StrBytes;

use super::Call;
use crate::partition::Isolation;

/// No request waits longer than this, whatever it asks for.
const MAX_WAIT: Duration = Duration::from_mins(10);
/// How long a change may take when its request gives it no time. In Kafka, that means "do not wait".
const DEFAULT_CONTROL_WAIT: Duration = Duration::from_secs(5);

/// A message that quotes a request can outgrow the protocol's longest string, and then loses its middle.
pub fn text(text: impl ToString) -> StrBytes {
    const KEPT_BYTES: usize = 500;
    let mut text = text.to_string();
    if text.len() > i16::MAX as usize {
        let middle = text.floor_char_boundary(KEPT_BYTES)..text.floor_char_boundary(text.len() - KEPT_BYTES);
        text.replace_range(middle, "...");
    }
    StrBytes::from_string(text)
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

pub fn broker_ids(nodes: &[NodeId]) -> Vec<BrokerId> {
    nodes.iter().map(|node| BrokerId(node.0)).collect()
}

pub fn node_ids(brokers: &[BrokerId]) -> Vec<NodeId> {
    brokers.iter().map(|broker| NodeId(broker.0)).collect()
}

/// The protocol says "none" with -1.
pub fn epoch(epoch: i32) -> Option<LeaderEpoch> {
    (epoch >= 0).then_some(LeaderEpoch(epoch))
}

pub fn isolation(level: i8) -> Isolation {
    if level == 1 { Isolation::Committed } else { Isolation::Uncommitted }
}

pub fn deadline(timeout_ms: i32) -> Instant {
    Instant::now() + Duration::from_millis(timeout_ms.max(0) as u64).min(MAX_WAIT)
}

/// For a change that is made whether or not its sender waits. Without a timeout, it is still waited for.
pub fn control_deadline(timeout_ms: i32) -> Instant {
    if timeout_ms > 0 { deadline(timeout_ms) } else { Instant::now() + DEFAULT_CONTROL_WAIT }
}

/// The items that occur more than once.
pub fn repeated<T: Hash + Eq + Clone>(items: impl Iterator<Item = T>) -> HashSet<T> {
    let mut seen = HashSet::new();
    items.filter(|item| !seen.insert(item.clone())).collect()
}

/// An error code and its explanation.
#[derive(Clone, Debug)]
pub struct Failure(pub ResponseError, pub String);

impl Failure {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self(ResponseError::InvalidRequest, message.into())
    }
}

/// The error code and the message that a reply carries.
pub fn outcome(result: Result<(), Failure>) -> (i16, Option<StrBytes>) {
    result.map_or_else(|Failure(error, why)| (error.code(), Some(text(why))), |()| (0, None))
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Refused(refusal) => refusal.into(),
            CallError::Unavailable(_) | CallError::Foreign(_) => {
                Self(ResponseError::RequestTimedOut, error.to_string())
            }
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal.reason {
            Reason::DuplicateBrokerRegistration => ResponseError::DuplicateBrokerRegistration,
            Reason::StaleBrokerEpoch => ResponseError::StaleBrokerEpoch,
            Reason::UnknownTopicOrPartition => ResponseError::UnknownTopicOrPartition,
            Reason::UnknownTopicId => ResponseError::UnknownTopicId,
            Reason::FencedLeaderEpoch => ResponseError::FencedLeaderEpoch,
            Reason::InvalidUpdateVersion => ResponseError::InvalidUpdateVersion,
            Reason::IneligibleReplica => ResponseError::IneligibleReplica,
            Reason::InvalidRequest => ResponseError::InvalidRequest,
            Reason::InvalidTopic => ResponseError::InvalidTopicException,
            Reason::TopicAlreadyExists => ResponseError::TopicAlreadyExists,
            Reason::InvalidPartitions => ResponseError::InvalidPartitions,
            Reason::InvalidReplicationFactor => ResponseError::InvalidReplicationFactor,
            Reason::InvalidReplicaAssignment => ResponseError::InvalidReplicaAssignment,
            Reason::InvalidConfig => ResponseError::InvalidConfig,
            Reason::PolicyViolation => ResponseError::PolicyViolation,
            Reason::UnsupportedVersion => ResponseError::UnsupportedVersion,
            Reason::NoReassignmentInProgress => ResponseError::NoReassignmentInProgress,
            Reason::ReassignmentInProgress => ResponseError::ReassignmentInProgress,
            Reason::BrokerIdNotRegistered => ResponseError::BrokerIdNotRegistered,
            Reason::ClusterAuthorizationFailed => ResponseError::ClusterAuthorizationFailed,
            Reason::ResourceNotFound => ResponseError::ResourceNotFound,
            Reason::UnacceptableCredential => ResponseError::UnacceptableCredential,
            Reason::ElectionNotNeeded => ResponseError::ElectionNotNeeded,
            Reason::PreferredLeaderNotAvailable => ResponseError::PreferredLeaderNotAvailable,
            Reason::EligibleLeadersNotAvailable => ResponseError::EligibleLeadersNotAvailable,
            // Of the codes that clients expect from CreateTopics, this is the one that they take for retriable.
            Reason::AwaitingBrokers => ResponseError::RequestTimedOut,
        };
        Self(code, refusal.message)
    }
}

/// A broker that a client can be sent to.
pub struct Reachable<'a> {
    pub id: NodeId,
    pub address: &'a Address,
    pub rack: Option<&'a str>,
}

impl Call<'_> {
    /// The broker on the caller's listener, if it is unfenced and has that listener.
    pub fn reachable<'i>(&self, image: &'i Image, id: NodeId) -> Option<Reachable<'i>> {
        reachable(image, &self.caller.listener, id)
    }

    /// The replicas whose broker is down, or whose folder has failed.
    pub fn offline_replicas(&self, image: &Image, partition: &Partition) -> Vec<BrokerId> {
        let is_offline = |id: &&NodeId| partition.offline.contains(id) || self.reachable(image, **id).is_none();
        partition.replicas.iter().filter(is_offline).map(|id| BrokerId(id.0)).collect()
    }

    /// The partition's leader, or why the caller cannot be sent to one.
    pub fn leader(&self, image: &Image, partition: &Partition) -> Result<NodeId, ResponseError> {
        let leader = partition.leader.filter(|&id| image.is_unfenced(id)).ok_or(ResponseError::LeaderNotAvailable)?;
        self.reachable(image, leader).map(|_| leader).ok_or(ResponseError::ListenerNotFound)
    }

    /// Clients cannot reach the controllers, so any broker stands in for them. This one does while it can, so that
    /// the client's next question meets the metadata that it changed.
    pub fn controller_id(&self, image: &Image) -> BrokerId {
        let mut candidates = [self.node.id].into_iter().chain(image.brokers().map(|broker| broker.registration.id));
        BrokerId(candidates.find(|&id| self.reachable(image, id).is_some()).map_or(-1, |id| id.0))
    }

    /// The caller's authorised operations as a bit field, if it `asked`.
    pub fn operations(&self, asked: bool, resource: Resource) -> i32 {
        let allowed = resource.operations().iter().filter(|operation| self.may(**operation, resource));
        if asked { allowed.fold(0, |bits, &operation| bits | 1 << operation as i32) } else { i32::MIN }
    }

    /// As in Kafka, whoever may not describe the cluster is told of no operation on it.
    pub fn cluster_operations(&self, asked: bool) -> i32 {
        match self.operations(asked, Resource::Cluster) {
            1.. if !self.may(Operation::Describe, Resource::Cluster) => 0,
            operations => operations,
        }
    }
}

fn reachable<'i>(image: &'i Image, listener: &str, id: NodeId) -> Option<Reachable<'i>> {
    let registration = &image.broker(id).filter(|broker| !broker.fenced)?.registration;
    Some(Reachable { id, address: registration.address(listener)?, rack: registration.rack.as_deref() })
}

/// Where a client that came to the wrong broker should go instead (KIP-951), to save it a Metadata request.
pub fn leader_hint<'i>(image: &'i Image, listener: &str, id: PartitionId) -> Option<(Reachable<'i>, LeaderEpoch)> {
    let partition = image.partition(id)?;
    Some((reachable(image, listener, partition.leader?)?, partition.leader_epoch))
}
