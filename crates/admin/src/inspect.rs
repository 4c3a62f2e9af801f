//! What the admin routes need from the node that serves them.

use std::time::Instant;

use highwater_common::TopicId;
use highwater_common::config::Voter;
use highwater_common::control::QuorumStatus;
use highwater_common::metadata::Image;

use crate::report::{LocalReplica, Node};

/// A view of one process, from before its roles have started. An error says, for people, why there is no answer.
pub trait Inspect: Send + Sync + 'static {
    fn node(&self) -> Node;

    /// The controllers, as this node is configured to find them.
    fn voters(&self) -> Vec<Voter>;

    /// Shows this node's copy of the metadata, unless it has none yet.
    fn with_image<T>(&self, read: impl FnOnce(&Image) -> T) -> Result<T, String>;

    /// The replicas of `topic` that this node holds.
    fn replicas(&self, topic: TopicId) -> Vec<LocalReplica>;

    /// Asks the active controller.
    fn quorum(&self, deadline: Instant) -> impl Future<Output = Result<QuorumStatus, String>> + Send;
}
