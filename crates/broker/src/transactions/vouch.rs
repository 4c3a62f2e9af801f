//! Both ends of a leader's question to a coordinator: whether a producer's transaction includes some partitions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::metadata::TRANSACTIONS_TOPIC;
use highwater_common::{ProducerId, TopicId};
use highwater_coordinator::Producer;
use highwater_coordinator::transactions::{Partitions, Request, Response};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::{AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction};
use kafka_protocol::messages::add_partitions_to_txn_response::AddPartitionsToTxnResult;
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, TopicName, TransactionalId};
use kafka_protocol::protocol::StrBytes;
use tokio::time::timeout_at;

use super::peers::{Call, TOPIC_ID_TAG, tagged_topic};
use crate::node::Node;
use crate::shards::home;

/// How long a write waits for a coordinator, which outlasts its failover. Then the client is told to retry.
const MAX_WAIT: Duration = Duration::from_secs(5);
const MIN_PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSE: Duration = Duration::from_millis(100);

/// A producer's word that its transaction includes some partitions.
#[derive(Clone)]
pub struct Claim {
    pub id: StrBytes,
    pub producer: Producer,
    pub partitions: Partitions,
    /// Which topics of those names are meant, as far as the one who asks knows.
    pub topic_ids: BTreeMap<StrBytes, TopicId>,
    /// Whether the coordinator is to make that so (KIP-890), or only to verify it.
    pub adds: bool,
}

/// The partitions of a claim that are refused, and why.
#[derive(Default)]
pub struct Verdicts {
    each: BTreeMap<(StrBytes, i32), ResponseError>,
    rest: Option<ResponseError>,
}

impl Verdicts {
    fn all(error: ResponseError) -> Self {
        Self { each: BTreeMap::new(), rest: Some(error) }
    }

    fn some(partitions: impl Iterator<Item = (StrBytes, i32)>, error: ResponseError) -> Self {
        Self { each: partitions.map(|partition| (partition, error)).collect(), rest: None }
    }

    pub fn of(&self, topic: &StrBytes, index: i32) -> Result<(), ResponseError> {
        self.each.get(&(topic.clone(), index)).copied().or(self.rest).map_or(Ok(()), Err)
    }

    /// Whether the coordinator was in no position to say.
    fn is_open(&self) -> bool {
        use ResponseError::*;
        // It may be a moment behind in the metadata, and not know a new topic.
        let passes = |error: &ResponseError| {
            error.is_retriable() || matches!(error, ConcurrentTransactions | OperationNotAttempted)
        };
        self.each.values().chain(&self.rest).any(passes)
    }
}

fn each(partitions: &Partitions) -> impl Iterator<Item = (StrBytes, i32)> {
    partitions.iter().flat_map(|(topic, indexes)| indexes.iter().map(|&index| (topic.clone(), index)))
}

impl From<&AddPartitionsToTxnTransaction> for Claim {
    fn from(entry: &AddPartitionsToTxnTransaction) -> Self {
        let mut partitions = Partitions::new();
        for topic in entry.topics.iter().filter(|topic| !topic.partitions.is_empty()) {
            partitions.entry(topic.name.0.clone()).or_default().extend(&topic.partitions);
        }
        let producer = Producer { id: ProducerId(entry.producer_id.0), epoch: entry.producer_epoch };
        let topic_ids = entry
            .topics
            .iter()
            .filter_map(|it| Some((it.name.0.clone(), tagged_topic(&it.unknown_tagged_fields)?)))
            .collect();
        Self { id: entry.transactional_id.0.clone(), producer, partitions, topic_ids, adds: !entry.verify_only }
    }
}

impl From<&Claim> for AddPartitionsToTxnTransaction {
    fn from(claim: &Claim) -> Self {
        let topics = claim.partitions.iter().map(|(name, indexes)| {
            let mut topic = AddPartitionsToTxnTopic::default().with_name(TopicName(name.clone()));
            topic
                .unknown_tagged_fields
                .extend(claim.topic_ids.get(name).map(|id| (TOPIC_ID_TAG, id.0.as_bytes().to_vec().into())));
            topic.with_partitions(indexes.iter().copied().collect())
        });
        Self::default()
            .with_transactional_id(TransactionalId(claim.id.clone()))
            .with_producer_id(claim.producer.id.0.into())
            .with_producer_epoch(claim.producer.epoch)
            .with_verify_only(!claim.adds)
            .with_topics(topics.collect())
    }
}

impl Call for AddPartitionsToTxnTransaction {
    type Request = AddPartitionsToTxnRequest;
    type Result = AddPartitionsToTxnResult;

    fn request(transactions: Vec<Self>) -> AddPartitionsToTxnRequest {
        AddPartitionsToTxnRequest::default().with_transactions(transactions)
    }

    fn results(response: AddPartitionsToTxnResponse) -> Vec<AddPartitionsToTxnResult> {
        response.results_by_transaction
    }
}

impl Node {
    /// As the coordinator: starts a claim on its way, and gives what completes with the verdicts.
    pub async fn judge(&self, claim: Claim) -> impl Future<Output = Verdicts> + use<> {
        let Claim { id, producer, partitions, topic_ids, adds } = claim;
        let exists = |(topic, index): &(StrBytes, i32)| {
            let is_meant = |id| topic_ids.get(topic).is_none_or(|meant| *meant == id);
            self.image.read().topic_named(topic).is_some_and(|it| is_meant(it.id) && it.partition(*index).is_some())
        };
        let unknown =
            Verdicts::some(each(&partitions).filter(|it| !exists(it)), ResponseError::UnknownTopicOrPartition);
        let awaited = if unknown.each.is_empty() {
            let request = if adds { Request::Add(producer, partitions) } else { Request::Verify(producer, partitions) };
            self.coordinate(&id, request).await.map_err(Verdicts::all)
        } else {
            Err(Verdicts { rest: Some(ResponseError::OperationNotAttempted), ..unknown })
        };
        async move {
            match async { awaited?.answer().await.map_err(Verdicts::all) }.await {
                Ok(Response::Missing(missing)) => Verdicts::some(each(&missing), ResponseError::TransactionAbortable),
                Ok(other) => unreachable!("{other:?} answers no claim"),
                Err(refused) => refused,
            }
        }
    }

    /// As a leader: asks the claim's coordinator, wherever that is. A lack of an answer is COORDINATOR_NOT_AVAILABLE.
    pub async fn vouch(self: &Arc<Self>, claim: &Claim, deadline: Instant) -> Verdicts {
        let asking = async {
            let (mut applied, mut pause) = (self.applied.subscribe(), MIN_PAUSE);
            let coordinator = || home(&self.image.read(), TRANSACTIONS_TOPIC, &claim.id).and_then(|(_, it)| it.leader);
            loop {
                let asked = coordinator();
                let ask = async {
                    let verdicts = match asked {
                        Some(asked) if asked == self.id => Some(self.judge(claim.clone()).await.await),
                        Some(asked) => self.peers.claims.call(self, asked, claim.into()).await.ok().map(verdicts_in),
                        None => None,
                    };
                    let verdicts = verdicts.filter(|verdicts| !verdicts.is_open());
                    if verdicts.is_none() {
                        tokio::time::sleep(pause).await;
                    }
                    verdicts
                };
                tokio::select! {
                    biased;
                    verdicts = ask => match verdicts {
                        Some(verdicts) => return verdicts,
                        None => pause = MAX_PAUSE.min(pause * 2),
                    },
                    () = async { while applied.changed().await.is_ok() && coordinator() == asked {} } => pause = MIN_PAUSE,
                }
            }
        };
        let verdicts = timeout_at(deadline.min(Instant::now() + MAX_WAIT).into(), asking).await;
        verdicts.unwrap_or_else(|_| Verdicts::all(ResponseError::CoordinatorNotAvailable))
    }
}

fn verdicts_in(result: AddPartitionsToTxnResult) -> Verdicts {
    let refused = result.topic_results.iter().flat_map(|topic| {
        topic.results_by_partition.iter().filter_map(|partition| {
            let error = ResponseError::try_from_code(partition.partition_error_code)?;
            Some(((topic.name.0.clone(), partition.partition_index), error))
        })
    });
    Verdicts { each: refused.collect(), rest: None }
}
