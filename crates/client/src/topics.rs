//! Creates, grows and deletes topics, and deletes records.

use highwater_common::{NodeId, TopicId};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{
    BrokerId, CreatePartitionsRequest, CreateTopicsRequest, DeleteRecordsRequest, DeleteTopicsRequest,
};
use tokio::time::Instant;

use crate::backoff::{Backoff, server_timeout_ms};
use crate::cluster::CREATION_GRACE;
use crate::error::Asked;
use crate::{Cluster, Error, text};

/// What is left out takes the cluster's default.
#[derive(Clone, Debug, Default)]
pub struct NewTopic {
    pub name: String,
    pub partitions: Option<i32>,
    pub replication_factor: Option<i16>,
    /// Each partition's replicas, in place of the two counts.
    pub assignments: Vec<Vec<NodeId>>,
    pub configs: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CreatedTopic {
    pub id: TopicId,
    pub partitions: i32,
    pub replication_factor: i16,
}

impl Cluster {
    /// If an answer is lost, the retry can find that the topic already exists.
    pub async fn create_topic(&self, topic: &NewTopic, deadline: impl Into<Instant>) -> Result<CreatedTopic, Error> {
        let deadline = deadline.into();
        let assignment = |(index, replicas): (i32, &Vec<NodeId>)| {
            let replicas = replicas.iter().map(|node| BrokerId(node.0)).collect();
            CreatableReplicaAssignment::default().with_partition_index(index).with_broker_ids(replicas)
        };
        let config = |(key, value): &(String, String)| {
            CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
        };
        let wanted = CreatableTopic::default()
            .with_name(text(&topic.name))
            .with_num_partitions(topic.partitions.unwrap_or(-1))
            .with_replication_factor(topic.replication_factor.unwrap_or(-1))
            .with_assignments((0..).zip(&topic.assignments).map(assignment).collect())
            .with_configs(topic.configs.iter().map(config).collect());
        let build = |_| {
            CreateTopicsRequest::default()
                .with_topics(vec![wanted.clone()])
                .with_timeout_ms(server_timeout_ms(deadline))
        };
        let created = self.ask_any::<CreateTopicsRequest, _, _>(deadline, build, |address, response| {
            let asked = Asked(address, format_args!("create topic {:?}", topic.name));
            let made = asked.answer(response.topics.first())?;
            asked.check(made.error_code, made.error_message.as_deref())?;
            let (partitions, replication_factor) = (made.num_partitions, made.replication_factor);
            Ok(CreatedTopic { id: TopicId(made.topic_id), partitions, replication_factor })
        });
        let created = created.await?;
        // The controller answers before the brokers have heard. The topic exists however this wait ends.
        let _ = self.metadata_with(Some(&[&topic.name]), false, CREATION_GRACE, deadline).await;
        Ok(created)
    }

    /// If an answer is lost, the retry can find that the topic is unknown.
    pub async fn delete_topic(&self, name: &str, deadline: impl Into<Instant>) -> Result<(), Error> {
        let deadline = deadline.into();
        let build = |version| {
            let request = DeleteTopicsRequest::default().with_timeout_ms(server_timeout_ms(deadline));
            match version {
                6.. => request.with_topics(vec![DeleteTopicState::default().with_name(Some(text(name)))]),
                _ => request.with_topic_names(vec![text(name)]),
            }
        };
        self.ask_any::<DeleteTopicsRequest, _, _>(deadline, build, |address, response| {
            let asked = Asked(address, format_args!("delete topic {name:?}"));
            let result = asked.answer(response.responses.first())?;
            asked.check(result.error_code, result.error_message.as_deref())
        })
        .await
    }

    /// Grows a topic to `total` partitions. If an answer is lost, the retry can find that it already has as many.
    pub async fn create_partitions(
        &self,
        topic: &str,
        total: i32,
        validate_only: bool,
        deadline: impl Into<Instant>,
    ) -> Result<(), Error> {
        let deadline = deadline.into();
        let wanted = CreatePartitionsTopic::default().with_name(text(topic)).with_count(total).with_assignments(None);
        let build = |_| {
            CreatePartitionsRequest::default()
                .with_topics(vec![wanted.clone()])
                .with_validate_only(validate_only)
                .with_timeout_ms(server_timeout_ms(deadline))
        };
        self.ask_any::<CreatePartitionsRequest, _, _>(deadline, build, |address, response| {
            let asked = Asked(address, format_args!("add partitions to topic {topic:?}"));
            let result = asked.answer(response.results.first())?;
            asked.check(result.error_code, result.error_message.as_deref())
        })
        .await
    }

    /// Deletes a partition's records below `before`, or with -1 below the high watermark, and gives the log's start.
    pub async fn delete_records(
        &self,
        topic: &str,
        index: i32,
        before: i64,
        deadline: impl Into<Instant>,
    ) -> Result<i64, Error> {
        let deadline = deadline.into();
        self.topic(topic, deadline).await?;
        let partition = DeleteRecordsPartition::default().with_partition_index(index).with_offset(before);
        let wanted = DeleteRecordsTopic::default().with_name(text(topic)).with_partitions(vec![partition]);
        let build = |_| {
            DeleteRecordsRequest::default()
                .with_topics(vec![wanted.clone()])
                .with_timeout_ms(server_timeout_ms(deadline))
        };
        let (mut failed, mut backoff) = (None, Backoff::until(deadline));
        loop {
            let attempt = async {
                let address = self.address_of(self.route(topic, failed, deadline).await?.leader(index)?)?;
                let response = self.call_at::<DeleteRecordsRequest, _>(&address, deadline, &build).await?;
                let asked = Asked(&address, format_args!("delete records of partition {index} of {topic:?}"));
                let result = asked.answer(response.topics.first().and_then(|topic| topic.partitions.first()))?;
                asked.check(result.error_code, None).map(|()| result.low_watermark)
            };
            let error = match attempt.await {
                Ok(start) => return Ok(start),
                Err(error) => error,
            };
            failed = Some(Instant::now());
            backoff.after(error).await?;
        }
    }
}
