//! Lists and describes transactions, as their coordinators and their partitions know them.

use std::collections::BTreeMap;
use std::time::Duration;

use highwater_common::{Address, NodeId, Offset, ProducerId, Timestamp};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::{DescribeProducersRequest, DescribeTransactionsRequest, ListTransactionsRequest};
use tokio::time::Instant;

use crate::error::Asked;
use crate::{Cluster, Error, text};

/// How many transactions one request describes.
const IDS_AT_ONCE: usize = 500;
const OPEN_STATES: [&str; 3] = ["Ongoing", "PrepareCommit", "PrepareAbort"];

/// A transactional id, which may hold any text, and its present or last transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    pub id: String,
    pub state: String,
    pub producer: ProducerId,
    pub producer_epoch: i16,
    pub started: Option<Timestamp>,
    pub timeout: Duration,
    pub partitions: BTreeMap<String, Vec<i32>>,
}

#[derive(Clone, Debug, Default)]
pub struct TransactionFilter {
    pub only_open: bool,
    /// Without any, all.
    pub producers: Vec<ProducerId>,
}

/// The producer whose transaction is open in a partition from an offset on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenProducer {
    pub topic: String,
    pub partition: i32,
    pub producer: ProducerId,
    pub from: Offset,
}

impl Transaction {
    pub fn is_open(&self) -> bool {
        OPEN_STATES.contains(&self.state.as_str())
    }
}

impl Cluster {
    /// The ids that one broker coordinates. One attempt.
    pub async fn transactional_ids_at(
        &self,
        broker: NodeId,
        filter: &TransactionFilter,
        deadline: impl Into<Instant>,
    ) -> Result<Vec<String>, Error> {
        let address = self.address_of(broker)?;
        let request = ListTransactionsRequest::default()
            .with_state_filters(OPEN_STATES.into_iter().filter(|_| filter.only_open).map(text).collect())
            .with_producer_id_filters(filter.producers.iter().map(|id| id.0.into()).collect());
        let listed = self.call_at::<ListTransactionsRequest, _>(&address, deadline.into(), |_| request).await?;
        Asked(&address, format_args!("list its transactions")).check(listed.error_code, None)?;
        Ok(listed.transaction_states.iter().map(|state| state.transactional_id.to_string()).collect())
    }

    /// Those of the ids that the broker still has. One attempt.
    pub async fn transactions_at(
        &self,
        broker: NodeId,
        ids: &[String],
        deadline: impl Into<Instant>,
    ) -> Result<Vec<Transaction>, Error> {
        let (address, deadline, mut found) = (self.address_of(broker)?, deadline.into(), Vec::new());
        for ids in ids.chunks(IDS_AT_ONCE) {
            let request =
                DescribeTransactionsRequest::default().with_transactional_ids(ids.iter().map(|id| text(id)).collect());
            let answer = self.call_at::<DescribeTransactionsRequest, _>(&address, deadline, |_| request).await?;
            for state in &answer.transaction_states {
                found.extend(transaction(&address, state)?);
            }
        }
        Ok(found)
    }

    /// `None` if there is no such id.
    pub async fn transaction(&self, id: &str, deadline: impl Into<Instant>) -> Result<Option<Transaction>, Error> {
        let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![text(id)]);
        let (from, answer) =
            self.ask_coordinator::<DescribeTransactionsRequest, _>(id, deadline.into(), |_| &request).await?;
        transaction(&from, Asked(&from, format_args!("describe {id:?}")).answer(answer.transaction_states.first())?)
    }

    /// The open transactions in partitions of one broker, which are in the order of their topics. One attempt.
    pub async fn open_producers_at(
        &self,
        broker: NodeId,
        partitions: &[(&str, i32)],
        deadline: impl Into<Instant>,
    ) -> Result<Vec<OpenProducer>, Error> {
        let topics = partitions.chunk_by(|a, b| a.0 == b.0).map(|run| {
            TopicRequest::default()
                .with_name(text(run[0].0))
                .with_partition_indexes(run.iter().map(|it| it.1).collect())
        });
        let (address, request) =
            (self.address_of(broker)?, DescribeProducersRequest::default().with_topics(topics.collect()));
        let answer = self.call_at::<DescribeProducersRequest, _>(&address, deadline.into(), |_| request).await?;
        let mut open = Vec::new();
        for (name, it) in
            answer.topics.iter().flat_map(|topic| topic.partitions.iter().map(|it| (topic.name.as_str(), it)))
        {
            let partition = it.partition_index;
            Asked(&address, format_args!("describe the producers of partition {partition} of {name:?}"))
                .check(it.error_code, it.error_message.as_deref())?;
            open.extend(it.active_producers.iter().filter(|it| it.current_txn_start_offset >= 0).map(|it| {
                let (producer, from) = (ProducerId(it.producer_id.0), Offset(it.current_txn_start_offset));
                OpenProducer { topic: name.to_owned(), partition, producer, from }
            }));
        }
        Ok(open)
    }
}

fn transaction(from: &Address, state: &TransactionState) -> Result<Option<Transaction>, Error> {
    if state.error_code == ResponseError::TransactionalIdNotFound.code() {
        return Ok(None);
    }
    let id = state.transactional_id.to_string();
    Asked(from, format_args!("describe transactional id {id:?}")).check(state.error_code, None)?;
    Ok(Some(Transaction {
        id,
        state: state.transaction_state.to_string(),
        producer: ProducerId(state.producer_id.0),
        producer_epoch: state.producer_epoch,
        started: (state.transaction_start_time_ms >= 0).then_some(Timestamp(state.transaction_start_time_ms)),
        timeout: Duration::from_millis(state.transaction_timeout_ms.max(0) as u64),
        partitions: state.topics.iter().map(|it| (it.topic.to_string(), it.partitions.clone())).collect(),
    }))
}
