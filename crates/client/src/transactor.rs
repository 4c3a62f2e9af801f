//! A transactional producer that sends one batch at a time. Writing needs a cluster that has KIP-890.
//!
//! After an error, the fate of its transaction is not known. Opening the id again settles it.

use std::collections::BTreeMap;
use std::time::Duration;

use highwater_common::{Offset, ProducerId, Timestamp};
use highwater_wire::batch::{BatchBuilder, Codec, sequence_after};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{EndTxnRequest, InitProducerIdRequest, ProduceRequest, TxnOffsetCommitRequest};
use tokio::time::Instant;

use crate::backoff::{Backoff, server_timeout_ms};
use crate::error::Asked;
use crate::pool::PATIENCE;
use crate::{Cluster, Commits, Error, text};

#[derive(Debug)]
pub struct Transactor {
    cluster: Cluster,
    id: String,
    producer: (ProducerId, i16),
    /// The next of each partition, in this transaction.
    sequences: BTreeMap<(String, i32), i32>,
}

impl Transactor {
    /// Fences every other producer of the id, and returns once what they left open has ended.
    pub async fn open(
        cluster: &Cluster,
        id: &str,
        timeout: Duration,
        deadline: impl Into<Instant>,
    ) -> Result<Self, Error> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(text(id)))
            .with_transaction_timeout_ms(timeout.as_millis().try_into().unwrap_or(i32::MAX));
        let (from, answer) =
            cluster.ask_coordinator::<InitProducerIdRequest, _>(id, deadline.into(), |_| &request).await?;
        Asked(&from, format_args!("take transactional id {id:?}")).check(answer.error_code, None)?;
        let producer = (ProducerId(answer.producer_id.0), answer.producer_epoch);
        Ok(Self { cluster: cluster.clone(), id: id.to_owned(), producer, sequences: BTreeMap::new() })
    }

    /// Writes at least one value, in the transaction that is open or else in a new one. Gives the offset of the first.
    pub async fn send(
        &mut self,
        (topic, partition): (&str, i32),
        values: &[impl AsRef<[u8]>],
        at: Timestamp,
        deadline: impl Into<Instant>,
    ) -> Result<Offset, Error> {
        let (cluster, deadline) = (&self.cluster, deadline.into());
        let sequence = self.sequences.entry((topic.to_owned(), partition)).or_default();
        let mut batch =
            BatchBuilder::new(Codec::None).producer(self.producer.0, self.producer.1, *sequence).transactional();
        values.iter().for_each(|value| batch.push(at, None, Some(value.as_ref()), &[]));
        *sequence = sequence_after(*sequence, values.len() as i32);
        let data = PartitionProduceData::default().with_index(partition).with_records(Some(batch.finish()));
        let (mut failed, mut backoff) = (None, Backoff::until(deadline));
        loop {
            let attempt = async {
                let (route, until) =
                    (cluster.route(topic, failed, deadline).await?, deadline.min(Instant::now() + PATIENCE));
                let entry = TopicProduceData::default().with_name(text(topic)).with_topic_id(route.id.0);
                let request = ProduceRequest::default()
                    .with_transactional_id(Some(text(&self.id)))
                    .with_acks(-1)
                    .with_timeout_ms(server_timeout_ms(until))
                    .with_topic_data(vec![entry.with_partition_data(vec![data.clone()])]);
                let leader = cluster.address_of(route.leader(partition)?)?;
                let answer = cluster.call_at::<ProduceRequest, _>(&leader, until, |_| request).await?;
                let asked = Asked(&leader, format_args!("write to partition {partition} of {topic:?}"));
                let answer = asked.answer(answer.responses.first().and_then(|it| it.partition_responses.first()))?;
                asked.check(answer.error_code, answer.error_message.as_deref()).map(|()| Offset(answer.base_offset))
            };
            match attempt.await {
                Ok(offset) => return Ok(offset),
                Err(error) => {
                    failed = Some(Instant::now());
                    backoff.after(error).await?;
                }
            }
        }
    }

    /// Makes the offsets of a group without members part of the transaction.
    pub async fn commit_offsets(
        &self,
        group: &str,
        commits: &Commits,
        deadline: impl Into<Instant>,
    ) -> Result<(), Error> {
        let commits = Vec::from_iter(commits);
        let topics = commits.chunk_by(|a, b| a.0.0 == b.0.0).map(|run| {
            let partitions = run.iter().map(|((_, index), offset)| {
                TxnOffsetCommitRequestPartition::default().with_partition_index(*index).with_committed_offset(offset.0)
            });
            TxnOffsetCommitRequestTopic::default().with_name(text(&run[0].0.0)).with_partitions(partitions.collect())
        });
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(text(&self.id))
            .with_group_id(text(group))
            .with_producer_id(self.producer.0.0.into())
            .with_producer_epoch(self.producer.1)
            .with_topics(topics.collect());
        let (from, answer) =
            self.cluster.ask_coordinator::<TxnOffsetCommitRequest, _>(group, deadline.into(), |_| &request).await?;
        let mut codes = answer.topics.iter().flat_map(|topic| &topic.partitions).map(|it| it.error_code);
        codes.try_for_each(|code| Asked(&from, format_args!("commit for group {group:?}")).check(code, None))
    }

    pub async fn end(&mut self, commits: bool, deadline: impl Into<Instant>) -> Result<(), Error> {
        let (id, (producer, epoch)) = (&self.id, self.producer);
        let request = EndTxnRequest::default().with_transactional_id(text(id)).with_committed(commits);
        let request = request.with_producer_id(producer.0.into()).with_producer_epoch(epoch);
        let (from, answer) =
            self.cluster.ask_coordinator::<EndTxnRequest, _>(id, deadline.into(), |_| &request).await?;
        Asked(&from, format_args!("end the transaction of {id:?}")).check(answer.error_code, None)?;
        (self.producer, self.sequences) = ((ProducerId(answer.producer_id.0), answer.producer_epoch), BTreeMap::new());
        Ok(())
    }
}
