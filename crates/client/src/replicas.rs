//! Where replicas are and where they go: reassignments, brokers' folders, and removing a broker.

use std::collections::BTreeMap;

use highwater_common::NodeId;
use kafka_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, DescribeLogDirsRequest, ListPartitionReassignmentsRequest,
    UnregisterBrokerRequest,
};
use tokio::time::Instant;

use crate::backoff::server_timeout_ms;
use crate::error::Asked;
use crate::{Cluster, Error, text};

/// A topic, a partition, and its replicas to be. `None` cancels its reassignment.
pub type Move = (String, i32, Option<Vec<NodeId>>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reassignment {
    pub topic: String,
    pub index: i32,
    /// With those that are being added and removed.
    pub replicas: Vec<NodeId>,
    pub adding: Vec<NodeId>,
    pub removing: Vec<NodeId>,
}

#[derive(Clone, Debug)]
pub struct LogDir {
    pub path: String,
    /// Set if the folder has failed.
    pub error: Option<Error>,
    pub total_bytes: Option<u64>,
    pub usable_bytes: Option<u64>,
    /// Topics, partitions and sizes in bytes.
    pub replicas: Vec<(String, i32, u64)>,
}

impl Cluster {
    /// Starts or cancels moves, and does not wait for their end. Each partition has its own outcome. If an answer is
    /// lost, the retry of a cancellation can find that nothing moves.
    pub async fn reassign(
        &self,
        moves: &[Move],
        deadline: impl Into<Instant>,
    ) -> Result<BTreeMap<(String, i32), Result<(), Error>>, Error> {
        let deadline = deadline.into();
        let partition = |(_, index, replicas): &Move| {
            let replicas = replicas.as_ref().map(|nodes| nodes.iter().map(|node| BrokerId(node.0)).collect());
            ReassignablePartition::default().with_partition_index(*index).with_replicas(replicas)
        };
        let topic = |run: &[Move]| {
            ReassignableTopic::default().with_name(text(&run[0].0)).with_partitions(run.iter().map(partition).collect())
        };
        let build = |_| {
            AlterPartitionReassignmentsRequest::default()
                .with_topics(moves.chunk_by(|a, b| a.0 == b.0).map(topic).collect())
                .with_timeout_ms(server_timeout_ms(deadline))
        };
        self.ask_any::<AlterPartitionReassignmentsRequest, _, _>(deadline, build, |address, response| {
            let asked = Asked(address, format_args!("reassign partitions"));
            asked.check(response.error_code, response.error_message.as_deref())?;
            let mut answers = BTreeMap::new();
            for topic in &response.responses {
                answers.extend(topic.partitions.iter().map(|it| ((topic.name.as_str(), it.partition_index), it)));
            }
            let judged = moves.iter().map(|(topic, index, _)| {
                let asked = Asked(address, format_args!("reassign partition {index} of {topic:?}"));
                let answer = asked.answer(answers.get(&(topic.as_str(), *index)));
                ((topic.clone(), *index), answer.and_then(|it| asked.check(it.error_code, it.error_message.as_deref())))
            });
            Ok(judged.collect())
        })
        .await
    }

    /// The moves that are under way, by topic and partition.
    pub async fn reassignments(&self, deadline: impl Into<Instant>) -> Result<Vec<Reassignment>, Error> {
        let deadline = deadline.into();
        let build = |_| {
            ListPartitionReassignmentsRequest::default().with_topics(None).with_timeout_ms(server_timeout_ms(deadline))
        };
        self.ask_any::<ListPartitionReassignmentsRequest, _, _>(deadline, build, |address, response| {
            let asked = Asked(address, format_args!("list reassignments"));
            asked.check(response.error_code, response.error_message.as_deref())?;
            let nodes = |ids: &[BrokerId]| ids.iter().map(|id| NodeId(id.0)).collect();
            let mut moves = Vec::new();
            for topic in &response.topics {
                moves.extend(topic.partitions.iter().map(|it| Reassignment {
                    topic: topic.name.to_string(),
                    index: it.partition_index,
                    replicas: nodes(&it.replicas),
                    adding: nodes(&it.adding_replicas),
                    removing: nodes(&it.removing_replicas),
                }));
            }
            moves.sort_by(|a, b| (&a.topic, a.index).cmp(&(&b.topic, b.index)));
            Ok(moves)
        })
        .await
    }

    pub async fn log_dirs(&self, broker: NodeId, deadline: impl Into<Instant>) -> Result<Vec<LogDir>, Error> {
        let build = |_| DescribeLogDirsRequest::default().with_topics(None);
        self.ask_node::<DescribeLogDirsRequest, _, _>(broker, deadline.into(), build, |address, response| {
            Asked(address, format_args!("describe its folders")).check(response.error_code, None)?;
            let folders = response.results.iter().map(|folder| {
                let replicas = folder.topics.iter().flat_map(|topic| {
                    let sized = topic.partitions.iter().map(|it| (it.partition_index, it.partition_size.max(0) as u64));
                    sized.map(|(index, bytes)| (topic.name.to_string(), index, bytes))
                });
                let path = folder.log_dir.to_string();
                let error = Asked(address, format_args!("use folder {path:?}")).check(folder.error_code, None).err();
                LogDir {
                    path,
                    error,
                    total_bytes: folder.total_bytes.try_into().ok(),
                    usable_bytes: folder.usable_bytes.try_into().ok(),
                    replicas: replicas.collect(),
                }
            });
            Ok(folders.collect())
        })
        .await
    }

    /// If an answer is lost, the retry can find that the broker is not registered.
    pub async fn unregister_broker(&self, broker: NodeId, deadline: impl Into<Instant>) -> Result<(), Error> {
        let build = |_| UnregisterBrokerRequest::default().with_broker_id(BrokerId(broker.0));
        self.ask_any::<UnregisterBrokerRequest, _, _>(deadline.into(), build, |address, response| {
            let asked = Asked(address, format_args!("unregister broker {broker}"));
            asked.check(response.error_code, response.error_message.as_deref())
        })
        .await
    }
}
