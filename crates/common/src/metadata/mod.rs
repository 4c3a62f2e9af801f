//! The metadata log's records and the image that they build.
//!
//! The log holds decisions, not requests. Controllers and brokers replay the same records into the same image.

mod access;
mod consistency;
mod image;
mod partition;
mod plan;
mod record;
mod recovery;

pub use access::{Access, AccessChange};
pub use image::{Broker, Image, Topic};
pub use partition::{Nodes, Partition, Reassignment};
pub use plan::{Move, MoveState, Plan, PlanEnd, Purpose, Skip};
pub use record::{Cause, Commit, Endpoint, Record, Registration};
pub use recovery::{EPOCH_MARGIN, EpochsExhausted, PRODUCER_ID_MARGIN};

/// The highest feature level that this release knows. Each level names a set of records and messages. A cluster starts
/// at its founders' level and stays there while a later release rolls through it, so that the nodes not yet replaced can
/// still read its log. No node runs in a cluster that is above its own level.
pub const FEATURE_LEVEL: u16 = 1;

/// Kafka's name for the metadata log. A controller's folder has it too, beside the partitions' folders.
pub const METADATA_TOPIC: &str = "__cluster_metadata";

/// The internal topic that holds groups and their committed offsets.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// The internal topic that holds the state of each transactional id.
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";

/// Whether the cluster itself writes this topic, so that clients may not.
pub fn is_internal_topic(name: &str) -> bool {
    matches!(name, OFFSETS_TOPIC | TRANSACTIONS_TOPIC)
}

/// Checks a topic's name by Kafka's rules, and says what is wrong with it.
pub fn check_topic_name(name: &str) -> Result<(), String> {
    const MAX_LENGTH: usize = 249;
    if name.is_empty() {
        Err("a topic name cannot be empty".into())
    } else if name == "." || name == ".." {
        Err(format!("a topic name cannot be {name:?}"))
    } else if name.len() > MAX_LENGTH {
        Err(format!("a topic name has at most {MAX_LENGTH} characters, and this one has {}", name.len()))
    } else if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
        Err(format!("the topic name {name:?} has characters other than ASCII letters, digits, '.', '_' and '-'"))
    } else {
        Ok(())
    }
}
