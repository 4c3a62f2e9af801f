//! What has happened in a cluster, as an operator is told of it. Whoever keeps the events is behind [`Timeline`].

mod audit;

use serde::{Deserialize, Serialize};

pub use self::audit::{Audit, Outcome};
use crate::metadata::{Commit, Image};
use crate::{NodeId, Timestamp};

/// How a broker that is not ready says why, where health checks tell that from a failure. Other releases read it too.
pub const RECOVERING: &str = "the broker is recovering its logs";

/// This type is stored: see [`crate::codec`] before changing it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub at: Timestamp,
    pub kind: Kind,
    pub severity: Severity,
    pub subject: Subject,
    /// One line, without the cause.
    pub what: String,
    pub cause: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Quorum,
    Broker,
    Election,
    Isr,
    Topic,
    Config,
    Reassignment,
    Rebalance,
    Disk,
    /// Users, ACLs and quotas.
    Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Severity {
    Info,
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Subject {
    Cluster,
    Node(NodeId),
    Topic(String),
    Partition(String, i32),
    Group(String),
}

/// Where a node's events go. It is called under locks and on network threads, so it never waits for a disk.
pub trait Timeline: Send + Sync {
    /// Takes what only this node has seen, and logs it.
    fn record(&self, event: Event);

    /// Takes what several nodes see, each by its own clock. They all give it the same `name`, which nothing else has.
    fn witness(&self, _name: u64, event: Event) {
        self.record(event);
    }

    /// Takes a commit that is about to be applied to `image`. Both roles of a node bring it, and a restart replays it.
    fn observe(&self, image: &Image, commit: &Commit);

    /// Takes a commit that this node has just decided, and logs it. Following and replaying are not news.
    fn announce(&self, image: &Image, commit: &Commit) {
        self.observe(image, commit);
    }

    /// Takes a line for the audit log.
    fn audit(&self, _line: Audit) {}
}

/// A timeline that keeps nothing.
pub struct Unrecorded;

impl Timeline for Unrecorded {
    fn record(&self, _: Event) {}

    fn observe(&self, _: &Image, _: &Commit) {}
}
