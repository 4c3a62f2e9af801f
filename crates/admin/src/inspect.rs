//! What the admin routes need from the node that serves them.

use std::net::IpAddr;
use std::sync::Arc;

use highwater_common::config::Voter;
use highwater_common::load::BrokerLoad;
use highwater_common::metadata::Image;
use highwater_common::users::Credentials;
use highwater_common::{Offset, PartitionId, Timestamp, TopicId};
use highwater_coordinator::GroupInsight;
use highwater_net::ControllerClient;

use crate::Memory;
use crate::metrics::Measure;
use crate::report::{Checksum, Condition, Holdings, LocalReplica, Node};

/// A view of one process, from before its roles have started. An error says, for people, why there is no answer.
pub trait Inspect: Measure + Send + Sync + 'static {
    fn node(&self) -> Node;

    /// The controllers, as this node is configured to find them.
    fn voters(&self) -> Vec<Voter>;

    /// Shows this node's copy of the metadata, unless it has none yet.
    fn with_image<T>(&self, read: impl FnOnce(&Image) -> T) -> Result<T, String>;

    /// What a user's password is checked against. It is empty if there is no such user.
    fn credentials(&self, user: &str) -> Result<Credentials, String> {
        self.with_image(|image| image.access().users.get(user).cloned().unwrap_or_default())
    }

    /// The replicas of `topic` that this node holds.
    fn replicas(&self, topic: TopicId) -> Vec<LocalReplica>;

    /// What this node's broker is, and the replicas that it has of one topic or of all. It may block.
    fn holdings(&self, topic: Option<&str>) -> Result<Holdings, String>;

    /// Reads a replica's batches from `from` on, below `until` and up to a size that all brokers share. It blocks.
    fn checksum(&self, partition: PartitionId, from: Offset, until: Offset) -> Result<Checksum, String>;

    /// The paths that this node's broker has set aside, of one topic or of all. It blocks.
    fn set_aside(&self, topic: Option<&str>) -> Result<Vec<String>, String>;

    /// This node, and what its broker knows to be wrong with its storage.
    fn condition(&self) -> Condition;

    /// The latest measurement of this node's broker.
    fn load(&self) -> Result<Arc<BrokerLoad>, String>;

    /// The client id and host of each consumer that has lately fetched from a partition here, and when it last did.
    fn readers(&self, partition: PartitionId) -> Vec<(String, IpAddr, Timestamp)>;

    /// A group that this node coordinates, or `None` if it would and there is no such group.
    fn group(&self, id: &str) -> impl Future<Output = Result<Option<GroupInsight>, String>> + Send;

    /// A client of the active controller, on a connection of its own.
    fn controller(&self) -> Result<ControllerClient, String>;

    /// The names that the node is configured with, by which a request may address it. `*` stands for any.
    fn host_names(&self) -> Vec<String>;

    fn memory(&self) -> &Memory;
}
