//! The reports, as far as the Kafka protocol can tell them: for Apache Kafka, and where there is no admin listener.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use highwater_client::{self as client, ConfigSource, OffsetQuery};
use highwater_common::metadata::METADATA_TOPIC;
use highwater_common::{DirectoryId, NodeId};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::DescribeQuorumRequest;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_quorum_response::ReplicaState;
use kafka_protocol::protocol::StrBytes;

use crate::AdminError;
use crate::report::*;

/// How long a report waits for a part that it can do without.
pub(crate) const PATIENCE: Duration = Duration::from_secs(3);

fn counts<'a>(partitions: impl Iterator<Item = &'a client::Partition>) -> PartitionCounts {
    let mut counts = PartitionCounts::default();
    partitions.for_each(|it| counts.count(it.leader.is_some(), it.replicas.len(), it.isr.len(), None));
    counts
}

pub(crate) async fn cluster(kafka: &client::Cluster, deadline: Instant) -> Result<Cluster, AdminError> {
    let metadata = kafka.metadata(None, deadline).await?;
    let all = || metadata.topics.iter().flat_map(|topic| &topic.partitions);
    // Clients are not told of a fenced broker, but the partitions still name it.
    let fenced = |id: NodeId| Broker { node_id: id.0, fenced: true, ..Broker::default() };
    let live = |it: &client::Broker| {
        let listeners = vec![Listener { name: None, address: it.address.to_string() }];
        (it.id, Broker { rack: it.rack.clone(), fenced: false, listeners, ..fenced(it.id) })
    };
    let mut brokers: BTreeMap<_, _> = metadata.brokers.iter().map(live).collect();
    for partition in all() {
        for &id in &partition.replicas {
            let broker = brokers.entry(id).or_insert_with(|| fenced(id));
            broker.replica_count += 1;
            broker.leader_count += usize::from(partition.leader == Some(id));
        }
    }
    let mut cluster = Cluster {
        cluster_id: metadata.cluster_id.clone().unwrap_or_default(),
        brokers: brokers.into_values().collect(),
        topic_count: metadata.topics.len(),
        partitions: counts(all()),
        ..Cluster::default()
    };
    match quorum(kafka, deadline.min(Instant::now() + PATIENCE)).await {
        Ok(Quorum { leader_id, voters, .. }) => {
            let controller =
                |it: QuorumMember| Controller { node_id: it.node_id, address: it.address, admin_address: None };
            cluster.active_controller_id = Some(leader_id);
            cluster.controllers = voters.into_iter().map(controller).collect();
        }
        Err(error) => cluster.unreachable.push(Unreachable { node_id: None, reason: error.to_string() }),
    }
    Ok(cluster)
}

pub(crate) async fn quorum(kafka: &client::Cluster, deadline: Instant) -> Result<Quorum, AdminError> {
    let log = TopicData::default()
        .with_topic_name(StrBytes::from_static_str(METADATA_TOPIC).into())
        .with_partitions(vec![PartitionData::default()]);
    let answer = kafka.call_any(&DescribeQuorumRequest::default().with_topics(vec![log]), deadline).await?;
    let failed = |code, message: &Option<StrBytes>| {
        let error = ResponseError::try_from_code(code).unwrap_or(ResponseError::UnknownServerError);
        let message = message.as_deref().unwrap_or_default();
        AdminError::Unavailable(format!("the quorum cannot be described: {error} {message}").trim_end().to_owned())
    };
    let log = answer.topics.iter().flat_map(|topic| &topic.partitions).next().filter(|_| answer.error_code == 0);
    let log = log.ok_or_else(|| failed(answer.error_code, &answer.error_message))?;
    if log.error_code != 0 {
        return Err(failed(log.error_code, &log.error_message));
    }
    let committed_offset = u64::try_from(log.high_watermark).unwrap_or(0);
    let member = |state: &ReplicaState, is_voter: bool| {
        let node = answer.nodes.iter().find(|node| is_voter && node.node_id == state.replica_id);
        let (offset, directory) = (u64::try_from(state.log_end_offset).ok(), state.replica_directory_id);
        QuorumMember {
            node_id: state.replica_id.0,
            directory_id: (!directory.is_nil()).then(|| DirectoryId(directory).to_string()),
            address: node.and_then(|node| node.listeners.first()).map(|it| format!("{}:{}", it.host, it.port)),
            offset,
            lag: offset.map(|offset| committed_offset.saturating_sub(offset)),
            last_contact_at_ms: Some(state.last_fetch_timestamp).filter(|at| *at >= 0),
            last_caught_up_at_ms: Some(state.last_caught_up_timestamp).filter(|at| *at >= 0),
        }
    };
    Ok(Quorum {
        quorum_id: None,
        leader_id: log.leader_id.0,
        term: u64::try_from(log.leader_epoch).unwrap_or(0),
        committed_offset,
        voters: log.current_voters.iter().map(|state| member(state, true)).collect(),
        observers: log.observers.iter().map(|state| member(state, false)).collect(),
    })
}

pub(crate) async fn topics(kafka: &client::Cluster, deadline: Instant) -> Result<Topics, AdminError> {
    let summary = |topic: &client::Topic| TopicSummary {
        name: topic.name.clone(),
        topic_id: topic.id.to_string(),
        internal: topic.internal,
        replication_factor: topic.partitions.first().map_or(0, |partition| partition.replicas.len()),
        partitions: counts(topic.partitions.iter()),
        ..TopicSummary::default()
    };
    let topics = Vec::from_iter(kafka.metadata(None, deadline).await?.topics.iter().map(summary));
    Ok(Topics { total: topics.len(), topics, unreachable: Vec::new() })
}

pub(crate) async fn topic(kafka: &client::Cluster, name: &str, deadline: Instant) -> Result<Topic, AdminError> {
    let topic = kafka.topic(name, deadline).await?;
    let mut unreachable = Vec::new();
    let configs = match kafka.topic_configs(name, deadline).await {
        // Whoever may only read or write the topic still gets its partitions.
        Err(error) if error.code() == Some(ResponseError::TopicAuthorizationFailed) => {
            let first = topic.partitions.iter().find_map(|it| it.replicas.first());
            unreachable.extend(first.map(|id| Unreachable::node(*id, error)));
            Vec::new()
        }
        configs => configs?,
    };
    let min_isr = configs.iter().find(|entry| entry.name == "min.insync.replicas");
    let min_isr = min_isr.and_then(|entry| entry.value.as_ref()?.parse::<u16>().ok());

    let mut led = BTreeMap::<NodeId, Vec<i32>>::new();
    for (leader, index) in topic.partitions.iter().filter_map(|it| Some((it.leader?, it.index))) {
        led.entry(leader).or_default().push(index);
    }
    let deadline = deadline.min(Instant::now() + PATIENCE);
    let answers = join_all(led.values().map(|indexes| async move {
        let list = |query| kafka.list_offsets(name, Some(indexes), query, deadline);
        tokio::try_join!(list(OffsetQuery::Earliest), list(OffsetQuery::Latest))
    }));
    let mut bounds = BTreeMap::new();
    for (leader, answer) in led.keys().zip(answers.await) {
        match answer {
            Ok((starts, ends)) => {
                bounds.extend(starts.iter().zip(ends).map(|(start, end)| (end.partition, (start.offset, end.offset))));
            }
            Err(error) => unreachable.push(Unreachable::node(*leader, error)),
        }
    }

    let partition = |it: &client::Partition| {
        let (start, end) = bounds.get(&it.index).copied().unwrap_or_default();
        let replica = |id: &NodeId| Replica {
            node_id: id.0,
            in_sync: it.isr.contains(id),
            offline: it.offline.contains(id),
            ..Replica::default()
        };
        Partition {
            partition: it.index,
            leader_id: it.leader.map(|id| id.0),
            leader_epoch: it.leader_epoch.0,
            log_start_offset: start.map(|offset| offset.0),
            high_watermark: end.map(|offset| offset.0),
            min_isr: min_isr.map(|min_isr| min_isr.min(it.replicas.len().try_into().unwrap_or(u16::MAX))),
            isr: it.isr.iter().map(|id| id.0).collect(),
            replicas: it.replicas.iter().map(replica).collect(),
            ..Partition::default()
        }
    };
    let overrides = configs.into_iter().filter(|entry| entry.source == ConfigSource::Topic);
    Ok(Topic {
        name: name.to_owned(),
        topic_id: topic.id.to_string(),
        internal: topic.internal,
        configs: overrides.filter_map(|entry| Some((entry.name, entry.value?))).collect(),
        counts: counts(topic.partitions.iter()),
        total: topic.partitions.len(),
        partitions: topic.partitions.iter().map(partition).collect(),
        unreachable,
    })
}
