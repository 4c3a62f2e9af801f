//! Builds the reports about topics, from this node's metadata and what the brokers say of their replicas.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use highwater_common::authorize::Resource;
use highwater_common::metadata::{self, Nodes, is_internal_topic};
use highwater_common::{NodeId, TopicId};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use crate::access::Caller;
use crate::paging::{Page, matches};
use crate::report::*;
use crate::survey::{counts, settled_replicas, waiting_for};
use crate::{AdminError, Inspect, load, peers};

pub(crate) fn no_such_topic(name: &str) -> AdminError {
    AdminError::NotFound(format!("there is no topic {name:?}"))
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct TopicFilter {
    /// A part of the name, in any letter case.
    filter: Option<String>,
    /// False leaves out the cluster's own topics.
    internal: Option<bool>,
    /// Only those with a partition that is offline or short of replicas.
    troubled: Option<bool>,
    /// Asks the brokers for sizes and rates.
    load: Option<bool>,
    #[param(inline)]
    sort: Option<TopicOrder>,
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum TopicOrder {
    #[default]
    Name,
    Partitions,
    Size,
    In,
    Out,
}

/// With a caller, only those that they may describe.
pub(crate) async fn list(
    node: &impl Inspect,
    caller: Option<&Caller>,
    asked: &TopicFilter,
    page: Page,
) -> Result<Topics, String> {
    let summary = |topic: &metadata::Topic| TopicSummary {
        name: topic.name.to_string(),
        topic_id: topic.id.to_string(),
        internal: is_internal_topic(&topic.name),
        replication_factor: topic.partition(0).map_or(0, settled_replicas),
        partitions: counts(topic.partitions.iter()),
        ..TopicSummary::default()
    };
    let mut topics = node.with_image(|image| {
        let seen =
            image.topics().filter(|it| caller.is_none_or(|caller| caller.sees(image, Resource::Topic(&it.name))));
        Vec::from_iter(seen.filter(|topic| matches(asked.filter.as_deref(), &topic.name)).map(summary))
    })?;
    topics.retain(|it| !(it.internal && asked.internal == Some(false)));
    topics.retain(|it| asked.troubled != Some(true) || it.partitions.are_troubled());

    let (order, mut unreachable) = (asked.sort.unwrap_or_default(), Vec::new());
    if asked.load == Some(true) || matches!(order, TopicOrder::Size | TopicOrder::In | TopicOrder::Out) {
        let (loads, gaps) = load::by_topic(node).await;
        for topic in &mut topics {
            // A broker leaves out what is empty and idle.
            let known = loads.get(&topic.name).cloned().or_else(|| gaps.is_empty().then(TopicTraffic::default));
            let Some(TopicTraffic { size_bytes, bytes_in_per_sec, bytes_out_per_sec }) = known else { continue };
            (topic.size_bytes, topic.bytes_in_per_sec) = (Some(size_bytes), Some(bytes_in_per_sec));
            topic.bytes_out_per_sec = Some(bytes_out_per_sec);
        }
        unreachable = gaps;
    }
    topics.sort_by_key(|it| match order {
        TopicOrder::Name => None,
        TopicOrder::Partitions => Some(it.partitions.total as u64),
        TopicOrder::Size => it.size_bytes,
        TopicOrder::In => it.bytes_in_per_sec,
        TopicOrder::Out => it.bytes_out_per_sec,
    });
    Ok(Topics { total: topics.len(), topics: page.cut(topics), unreachable })
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct PartitionFilter {
    /// Only those that are offline or short of replicas.
    troubled: Option<bool>,
    /// Only those with a replica on this broker.
    broker: Option<i32>,
    /// Only this one.
    partition: Option<i32>,
    #[param(inline)]
    sort: Option<PartitionOrder>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum PartitionOrder {
    #[default]
    Partition,
    Size,
    /// By how far the shortest log is behind the longest.
    Lag,
}

impl PartitionFilter {
    fn admits(&self, index: i32, decided: &metadata::Partition) -> bool {
        self.partition.is_none_or(|wanted| wanted == index)
            && self.broker.is_none_or(|id| decided.replicas.contains(&NodeId(id)))
            && (self.troubled != Some(true) || counts([decided].into_iter()).are_troubled())
    }
}

pub(crate) fn local_replicas(node: &impl Inspect, topic: TopicId, indexes: RangeInclusive<i32>) -> LocalReplicas {
    let (Node { cluster_id, node_id, .. }, mut replicas) = (node.node(), node.replicas(topic));
    replicas.retain(|replica| indexes.contains(&replica.partition));
    LocalReplicas { cluster_id, node_id, replicas }
}

/// What each replica says of itself, by broker and partition.
type States = BTreeMap<(NodeId, i32), LocalReplica>;

pub(crate) async fn describe(
    node: &impl Inspect,
    name: &str,
    asked: &PartitionFilter,
    page: Page,
) -> Result<Topic, AdminError> {
    // In the order of their indexes, the page is known before any broker is asked.
    let order = asked.sort.unwrap_or_default();
    let (early, late) =
        if order == PartitionOrder::Partition { (page, Page::default()) } else { (Page::default(), page) };
    let found = node.with_image(|image| {
        let topic = image.topic_named(name)?;
        let chosen = Vec::from_iter((0..).zip(&topic.partitions).filter(|(index, it)| asked.admits(*index, it)));
        let report = Topic {
            name: name.to_owned(),
            topic_id: topic.id.to_string(),
            internal: is_internal_topic(name),
            configs: topic.settings.clone(),
            counts: counts(topic.partitions.iter()),
            total: chosen.len(),
            ..Topic::default()
        };
        let wait = |it: &metadata::Partition| it.leader.is_none().then(|| waiting_for(image, it));
        Some((
            topic.id,
            report,
            Vec::from_iter(early.cut(chosen).into_iter().map(|(at, it)| (at, it.clone(), wait(it)))),
        ))
    })?;
    let (id, report, chosen) = found.ok_or_else(|| no_such_topic(name))?;

    let holders = BTreeSet::from_iter(chosen.iter().flat_map(|(_, it, _)| it.replicas.iter().copied()));
    let (holders, indexes) = (peers::named(node, holders), chosen.iter().map(|(index, ..)| *index));
    let (first, last) = (indexes.clone().min().unwrap_or(0), indexes.max().unwrap_or(0));
    let path = format!("/api/v1/node/replicas/{id}?first={first}&last={last}");
    let own = async { Ok(local_replicas(node, id, first..=last)) };
    let (answers, unreachable) = peers::ask(node, &holders, &path, own).await;
    let states =
        answers.into_iter().flat_map(|(id, said)| said.replicas.into_iter().map(move |it| ((id, it.partition), it)));
    let states = States::from_iter(states);

    let mut partitions =
        Vec::from_iter(chosen.into_iter().map(|(index, it, wait)| partition(index, &it, wait, &states)));
    partitions.sort_by_cached_key(|it| {
        let ends = || it.replicas.iter().filter_map(|replica| replica.log_end_offset);
        match order {
            PartitionOrder::Partition => None,
            PartitionOrder::Size => it.replicas.iter().filter_map(|replica| replica.size_bytes).max(),
            PartitionOrder::Lag => ends().max().zip(ends().min()).map(|(longest, shortest)| longest.abs_diff(shortest)),
        }
    });
    Ok(Topic { partitions: late.cut(partitions), unreachable, ..report })
}

fn partition(index: i32, decided: &metadata::Partition, waiting_for: Option<WaitingFor>, states: &States) -> Partition {
    let ids = |nodes: &Nodes| nodes.iter().map(|id| id.0).collect::<Vec<_>>();
    let leader = decided.leader.and_then(|id| states.get(&(id, index))).filter(|state| state.is_leader);
    let replica = |id: &NodeId| {
        let own = states.get(&(*id, index));
        let seen = || leader?.followers.iter().find(|follower| follower.node_id == id.0)?.log_end_offset;
        let end = own.map(|own| (own.log_end_offset, *id)).or_else(|| seen().zip(decided.leader));
        Replica {
            node_id: id.0,
            in_sync: decided.isr.contains(id),
            offline: decided.offline.contains(id),
            adding: decided.reassignment.as_ref().is_some_and(|it| it.adding.contains(id)),
            removing: decided.reassignment.as_ref().is_some_and(|it| it.removing.contains(id)),
            log_end_offset: end.map(|(offset, _)| offset),
            reported_by: end.map(|(_, witness)| witness.0),
            log_start_offset: own.map(|own| own.log_start_offset),
            high_watermark: own.map(|own| own.high_watermark),
            size_bytes: own.map(|own| own.size_bytes),
        }
    };
    Partition {
        partition: index,
        leader_id: decided.leader.map(|id| id.0),
        leader_epoch: decided.leader_epoch.0,
        partition_epoch: Some(decided.partition_epoch.0),
        log_start_offset: leader.map(|state| state.log_start_offset),
        high_watermark: leader.map(|state| state.high_watermark),
        min_isr: Some(decided.min_isr),
        isr: ids(&decided.isr),
        elr: Some(ids(&decided.elr)),
        waiting_for,
        replicas: decided.replicas.iter().map(replica).collect(),
    }
}
