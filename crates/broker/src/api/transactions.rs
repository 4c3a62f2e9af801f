//! The APIs of a transaction's coordinator. They only carry a request to its id's shard and the answer back.

use std::collections::HashSet;
use std::sync::Arc;

use highwater_common::ProducerId;
use highwater_common::metadata::OFFSETS_TOPIC;
use highwater_coordinator::Producer;
use highwater_coordinator::transactions::{Filter, Partitions, Request, Response, Transaction};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, ApiKey,
    DescribeTransactionsRequest, DescribeTransactionsResponse, EndTxnRequest, EndTxnResponse, ListTransactionsRequest,
    ListTransactionsResponse, TopicName, TransactionalId, list_transactions_response,
};
use kafka_protocol::protocol::StrBytes;

use super::Call;
use crate::progress::off_thread_if;
use crate::shards::home;
use crate::transactions::{Claim, Message};

const FIRST_BATCHED_VERSION: i16 = 4;
const FIRST_BUMPING_VERSION: i16 = 5;

impl Call<'_> {
    /// An error of a transaction's coordinator, as a code that clients of this API and version know.
    pub fn transaction_error(&self, error: ResponseError) -> ResponseError {
        use ResponseError::*;
        // The first versions with PRODUCER_FENCED and with TRANSACTION_ABORTABLE.
        let (fenced, abortable) = match self.head.api {
            ApiKey::Produce => (i16::MAX, 11),
            ApiKey::TxnOffsetCommit => (i16::MAX, 4),
            ApiKey::InitProducerId => (4, 5),
            _ => (2, 4),
        };
        match error {
            // The outcome is unknown, and every client retries this.
            RequestTimedOut => CoordinatorNotAvailable,
            ProducerFenced if self.head.version < fenced => InvalidProducerEpoch,
            TransactionAbortable if self.head.version < abortable => InvalidTxnState,
            other => other,
        }
    }

    /// Asks the id's shard who its producer is after `request`.
    pub async fn next_producer(&self, id: &StrBytes, request: Request) -> Result<Producer, ResponseError> {
        match async { self.node.coordinate(id, request).await?.answer().await }.await {
            Ok(Response::Producer(producer)) => Ok(producer),
            Ok(other) => unreachable!("{other:?} names no producer"),
            Err(error) => Err(self.transaction_error(error)),
        }
    }

    /// The partition that holds a group's offsets, as a claim of a transaction.
    pub fn offsets_claim(&self, id: &StrBytes, producer: Producer, group: &str, adds: bool) -> Option<(Claim, i32)> {
        let index = home(&self.node.image.read(), OFFSETS_TOPIC, group)?.0.index;
        let partitions = Partitions::from([(OFFSETS_TOPIC.into(), [index].into())]);
        Some((Claim { id: id.clone(), producer, partitions, topic_ids: Default::default(), adds }, index))
    }

    fn transaction_code(&self, outcome: Result<(), ResponseError>) -> i16 {
        outcome.err().map_or(0, |error| self.transaction_error(error).code())
    }
}

/// From producers up to v3, and from the leaders that they write to after that.
pub async fn add_partitions(call: &Call<'_>, request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnResponse {
    let is_batched = call.head.version >= FIRST_BATCHED_VERSION;
    let only = AddPartitionsToTxnTransaction::default()
        .with_transactional_id(request.v3_and_below_transactional_id)
        .with_producer_id(request.v3_and_below_producer_id)
        .with_producer_epoch(request.v3_and_below_producer_epoch)
        .with_topics(request.v3_and_below_topics);
    let mut awaited = Vec::new();
    for entry in if is_batched { request.transactions } else { vec![only] } {
        awaited.push((call.node.judge(Claim::from(&entry)).await, entry));
    }
    let mut results = Vec::new();
    for (verdicts, entry) in awaited {
        let verdicts = verdicts.await;
        let topics = entry.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|&index| {
                let code = call.transaction_code(verdicts.of(&topic.name, index));
                AddPartitionsToTxnPartitionResult::default().with_partition_index(index).with_partition_error_code(code)
            });
            AddPartitionsToTxnTopicResult::default()
                .with_results_by_partition(partitions.collect())
                .with_name(topic.name)
        });
        let result = AddPartitionsToTxnResult::default().with_transactional_id(entry.transactional_id);
        results.push(result.with_topic_results(topics.collect()));
    }
    match results.pop_if(|_| !is_batched) {
        Some(only) => AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(only.topic_results),
        None => AddPartitionsToTxnResponse::default().with_results_by_transaction(results),
    }
}

pub async fn add_offsets(call: &Call<'_>, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse {
    let producer = Producer { id: ProducerId(request.producer_id.0), epoch: request.producer_epoch };
    let outcome = match call.offsets_claim(&request.transactional_id, producer, &request.group_id, true) {
        Some((claim, index)) => call.node.judge(claim).await.await.of(&OFFSETS_TOPIC.into(), index),
        None => Err(ResponseError::CoordinatorNotAvailable),
    };
    AddOffsetsToTxnResponse::default().with_error_code(call.transaction_code(outcome))
}

/// Answers once the decision is committed. Its markers follow.
pub async fn end(call: &Call<'_>, request: EndTxnRequest) -> EndTxnResponse {
    let producer = Producer { id: ProducerId(request.producer_id.0), epoch: request.producer_epoch };
    let (commits, bumps_epoch) = (request.committed, call.head.version >= FIRST_BUMPING_VERSION);
    match call.next_producer(&request.transactional_id, Request::End { producer, commits, bumps_epoch }).await {
        Ok(next) if bumps_epoch => {
            EndTxnResponse::default().with_producer_id(next.id.0.into()).with_producer_epoch(next.epoch)
        }
        Ok(_) => EndTxnResponse::default(),
        Err(error) => EndTxnResponse::default().with_error_code(error.code()),
    }
}

pub async fn describe(call: &Call<'_>, request: DescribeTransactionsRequest) -> DescribeTransactionsResponse {
    let (mut seen, mut awaited) = (HashSet::new(), Vec::new());
    for id in request.transactional_ids.into_iter().filter(|id| seen.insert(id.clone())) {
        awaited.push((call.node.coordinate(&id, Request::Describe).await, id));
    }
    let mut states = Vec::new();
    for (awaited, id) in awaited {
        let state = match async { awaited?.answer().await }.await {
            Ok(Response::Described(transaction)) => described(*transaction),
            Ok(other) => unreachable!("{other:?} is no description"),
            Err(error) => TransactionState::default().with_error_code(call.transaction_code(Err(error))),
        };
        states.push(state.with_transactional_id(id));
    }
    DescribeTransactionsResponse::default().with_transaction_states(states)
}

fn described(transaction: Transaction) -> TransactionState {
    let topics = transaction.partitions.into_iter().map(|(name, indexes)| {
        TopicData::default().with_topic(TopicName(name)).with_partitions(indexes.into_iter().collect())
    });
    TransactionState::default()
        .with_transaction_state(transaction.phase.name().into())
        .with_transaction_timeout_ms(transaction.timeout.as_millis() as i32)
        .with_transaction_start_time_ms(transaction.started.map_or(-1, |started| started.0))
        .with_producer_id(transaction.producer.id.0.into())
        .with_producer_epoch(transaction.producer.epoch)
        .with_topics(topics.collect())
}

/// The ids that this broker coordinates. Clients ask every broker.
pub async fn list(call: &Call<'_>, request: ListTransactionsRequest) -> ListTransactionsResponse {
    let failed = |error: ResponseError| ListTransactionsResponse::default().with_error_code(error.code());
    let filter = match off_thread_if(request.transactional_id_pattern.is_some(), || Filter::new(&request)) {
        Ok(filter) => Arc::new(filter),
        Err(error) => return failed(error),
    };
    let mut all =
        ListTransactionsResponse::default().with_unknown_state_filters(filter.unknown_states().cloned().collect());
    for door in call.node.transactions.all() {
        match door.ask(|answer| Message::List(filter.clone(), answer)).await.answer().await {
            Ok(listed) => all.transaction_states.extend(listed.into_iter().map(|listed| {
                list_transactions_response::TransactionState::default()
                    .with_transactional_id(TransactionalId(listed.id))
                    .with_producer_id(listed.producer.0.into())
                    .with_transaction_state(listed.phase.name().into())
            })),
            // A shard that has just moved is listed by its new broker.
            Err(ResponseError::NotCoordinator) => {}
            Err(error) => return failed(error),
        }
    }
    all
}
