//! The cluster as a broker describes it. Asking and caching are left to `cluster`.

use highwater_common::{Address, LeaderEpoch, NodeId, TopicId};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::BrokerId;
use kafka_protocol::messages::metadata_response::{MetadataResponsePartition, MetadataResponseTopic};
use kafka_protocol::protocol::StrBytes;

use crate::Error;
use crate::error::Asked;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metadata {
    pub cluster_id: Option<String>,
    /// The live brokers, by id.
    pub brokers: Vec<Broker>,
    /// By name.
    pub topics: Vec<Topic>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broker {
    pub id: NodeId,
    pub address: Address,
    pub rack: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub name: String,
    pub id: TopicId,
    pub internal: bool,
    /// By index.
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub index: i32,
    pub leader: Option<NodeId>,
    pub leader_epoch: LeaderEpoch,
    pub replicas: Vec<NodeId>,
    pub isr: Vec<NodeId>,
    pub offline: Vec<NodeId>,
}

/// An address as a broker advertises it. The host is escaped, since it ends up in errors.
pub(crate) fn advertised(host: &str, port: i32) -> Address {
    Address { host: host.escape_debug().to_string(), port: port.try_into().unwrap_or(0) }
}

impl Broker {
    pub(crate) fn new(id: BrokerId, host: &str, port: i32, rack: Option<&StrBytes>) -> Self {
        Self { id: NodeId(id.0), address: advertised(host, port), rack: rack.map(StrBytes::to_string) }
    }
}

impl Topic {
    pub(crate) fn read(from: &Address, topic: &MetadataResponseTopic) -> Result<Self, Error> {
        let name = topic.name.as_ref().map_or("", |name| name.as_str());
        let asked = Asked(from, format_args!("describe topic {name:?}"));
        // The answer has no room for a message.
        let is_denied = topic.error_code == ResponseError::TopicAuthorizationFailed.code();
        asked
            .check(topic.error_code, is_denied.then_some("it takes Describe on the topic, or Create for a new one"))?;
        if topic.partitions.is_empty() {
            asked.check(ResponseError::LeaderNotAvailable.code(), Some("it has no partitions yet"))?;
        }
        let mut partitions: Vec<_> = topic.partitions.iter().map(Partition::read).collect();
        partitions.sort_by_key(|partition| partition.index);
        Ok(Self { name: name.to_owned(), id: TopicId(topic.topic_id), internal: topic.is_internal, partitions })
    }

    pub fn partition(&self, index: i32) -> Result<&Partition, Error> {
        let found = self.partitions.binary_search_by_key(&index, |partition| partition.index);
        let unknown =
            |_| Error::UnknownPartition { topic: self.name.clone(), partition: index, count: self.partitions.len() };
        found.map(|at| &self.partitions[at]).map_err(unknown)
    }

    pub fn leader(&self, index: i32) -> Result<NodeId, Error> {
        self.partition(index)?.leader.ok_or_else(|| Error::NoLeader { topic: self.name.clone(), partition: index })
    }
}

impl Partition {
    fn read(partition: &MetadataResponsePartition) -> Self {
        let nodes = |ids: &[BrokerId]| ids.iter().map(|id| NodeId(id.0)).collect();
        Self {
            index: partition.partition_index,
            leader: Some(NodeId(partition.leader_id.0)).filter(|leader| leader.0 >= 0),
            leader_epoch: LeaderEpoch(partition.leader_epoch),
            replicas: nodes(&partition.replica_nodes),
            isr: nodes(&partition.isr_nodes),
            offline: nodes(&partition.offline_replicas),
        }
    }
}
