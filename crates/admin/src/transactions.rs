//! Builds the reports about transactions, by the Kafka protocol alone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use futures_util::future::join_all;
use highwater_client::{self as client, TransactionFilter};
use highwater_common::metadata::TRANSACTIONS_TOPIC;
use highwater_common::{NodeId, Offset, ProducerId, Timestamp};

use crate::AdminError;
use crate::groups::topic_in;
use crate::kafka::PATIENCE;
use crate::paging::matches;
use crate::report::{Group, Transaction, Transactions, Unreachable};

const MAX_DESCRIBED: usize = 10_000;

fn reported(coordinator: Option<NodeId>, it: client::Transaction) -> Transaction {
    Transaction {
        open: it.is_open(),
        transactional_id: it.id,
        state: it.state,
        producer_id: it.producer.0,
        producer_epoch: it.producer_epoch,
        coordinator_id: coordinator.map(|id| id.0),
        started_at_ms: it.started.map(|at| at.0),
        timeout_ms: it.timeout.as_millis() as i64,
        partitions: it.partitions,
    }
}

/// The open transactions, or `all` transactional ids, that have `part` in their ids.
pub async fn list(
    kafka: &client::Cluster,
    all: bool,
    part: Option<&str>,
    deadline: Instant,
) -> Result<Transactions, AdminError> {
    let metadata = kafka.metadata(None, deadline).await?;
    let filter = TransactionFilter { only_open: !all, ..Default::default() };
    let mut found = gather(kafka, &metadata.brokers, &filter, part, deadline).await;
    // One may have ended between being listed and being described.
    found.transactions.retain(|it| all || it.open);
    let order = |it: &Transaction| (!it.open, it.started_at_ms.filter(|_| it.open), it.transactional_id.clone());
    found.transactions.sort_by_cached_key(order);
    let shards = topic_in(&metadata, TRANSACTIONS_TOPIC).into_iter().flat_map(|topic| &topic.partitions);
    let offline_partitions = shards.filter(|it| it.leader.is_none()).count();
    Ok(Transactions { total: found.transactions.len(), offline_partitions, ..found })
}

pub async fn describe(kafka: &client::Cluster, id: &str, deadline: Instant) -> Result<Transaction, AdminError> {
    let found = kafka.transaction(id, deadline).await?.map(|it| reported(None, it));
    found.ok_or_else(|| AdminError::NotFound(format!("transactional id {id:?} does not exist")))
}

async fn gather(
    kafka: &client::Cluster,
    brokers: &[client::Broker],
    filter: &TransactionFilter,
    part: Option<&str>,
    deadline: Instant,
) -> Transactions {
    let deadline = deadline.min(Instant::now() + PATIENCE);
    let ask = |broker| async move {
        let mut ids = kafka.transactional_ids_at(broker, filter, deadline).await?;
        ids.retain(|id| matches(part, id));
        let (described, omitted) = ids.split_at(ids.len().min(MAX_DESCRIBED));
        Ok::<_, client::Error>((kafka.transactions_at(broker, described, deadline).await?, omitted.len()))
    };
    let mut all = Transactions::default();
    for (broker, answer) in brokers.iter().zip(join_all(brokers.iter().map(|broker| ask(broker.id))).await) {
        match answer {
            Ok((found, omitted)) => {
                all.transactions.extend(found.into_iter().map(|it| reported(Some(broker.id), it)));
                all.omitted += omitted;
            }
            Err(error) => all.unreachable.push(Unreachable::node(broker.id, error)),
        }
    }
    Transactions { observed_at_ms: Timestamp::now().0, ..all }
}

/// Finds whose transactions the group's partitions wait at. What cannot be found out stays unknown.
pub(crate) async fn name_holdups(
    kafka: &client::Cluster,
    metadata: &client::Metadata,
    group: &mut Group,
    deadline: Instant,
) {
    let mut by_leader = BTreeMap::<_, Vec<_>>::new();
    for row in group.partitions.iter().filter(|row| row.held_by.is_some()) {
        if let Some(Ok(leader)) = topic_in(metadata, &row.topic).map(|topic| topic.leader(row.partition)) {
            by_leader.entry(leader).or_default().push((row.topic.as_str(), row.partition));
        }
    }
    let asked = Vec::from_iter(by_leader.iter().map(|(leader, led)| kafka.open_producers_at(*leader, led, deadline)));
    let open = join_all(asked).await.into_iter().flatten().flatten();
    let open = BTreeMap::from_iter(open.map(|it| ((it.topic, it.partition, it.from), it.producer)));
    let mut producers = BTreeSet::<ProducerId>::new();
    for row in &mut group.partitions {
        let Some(holdup) = &mut row.held_by else { continue };
        // One whose first records are deleted starts below the stable offset.
        let up_to = |offset| (row.topic.clone(), row.partition, Offset(offset));
        let producer = open.range(up_to(0)..=up_to(holdup.offset)).next().map(|(_, producer)| *producer);
        holdup.producer_id = producer.map(|id| id.0);
        producers.extend(producer);
    }
    if producers.is_empty() {
        return;
    }
    let filter = TransactionFilter { only_open: false, producers: producers.into_iter().collect() };
    let found = gather(kafka, &metadata.brokers, &filter, None, deadline).await.transactions;
    let ids = BTreeMap::from_iter(found.into_iter().map(|it| (Some(it.producer_id), it.transactional_id)));
    for holdup in group.partitions.iter_mut().filter_map(|row| row.held_by.as_mut()) {
        holdup.transactional_id = ids.get(&holdup.producer_id).cloned();
    }
}
