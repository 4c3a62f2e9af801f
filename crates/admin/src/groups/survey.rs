//! Adds to a group's report what only the nodes know: the times of commits and fetches, and the rebalances.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use highwater_client as client;
use highwater_common::authorize::Resource;
use highwater_common::metadata::OFFSETS_TOPIC;
use highwater_common::{NodeId, Timestamp, TopicId};
use highwater_coordinator::{GroupInsight, MemberInsight, OffsetInsight, partition_for};
use tokio::sync::Semaphore;

use super::{logs, no_such_group, progress};
use crate::access::Caller;
use crate::client::segment;
use crate::report::*;
use crate::survey::PATIENCE;
use crate::{AdminError, Inspect, peers};

/// For a whole report, from the request's arrival.
const TIMEOUT: Duration = Duration::from_secs(6);
/// As many ids as fit well in a request's head.
const TOPICS_AT_ONCE: usize = 500;
/// A description holds a fetch from each broker in memory, so further ones wait.
static DESCRIBING: Semaphore = Semaphore::const_new(4);

pub(crate) async fn groups(node: &impl Inspect) -> Result<Groups, String> {
    super::list(&peers::kafka(node)?, Instant::now() + TIMEOUT).await.map_err(|error| error.to_string())
}

/// For a caller, as if the topics that they may not describe were none of the group's.
pub(crate) async fn group(node: &impl Inspect, caller: Option<&Caller>, id: &str) -> Result<Group, AdminError> {
    let (own, deadline) = (node.node(), Instant::now() + TIMEOUT);
    let turn = tokio::time::timeout(TIMEOUT / 2, DESCRIBING.acquire()).await;
    let _turn = turn.map_err(|_| AdminError::Unavailable("too many groups are being described at once".into()))?;
    let (coordinator, kafka) = (coordinator_of(node, id)?, peers::kafka(node)?);

    let mut group = match ask_coordinator(node, &own, coordinator, id).await {
        Ok(found) => found.ok_or_else(|| no_such_group(id))?,
        Err(reason) => {
            let unreachable = vec![Unreachable::node(coordinator, reason)];
            Group { unreachable, ..super::stored(&kafka, id, deadline).await? }
        }
    };
    if let Some(caller) = caller {
        caller.narrow(node, &mut group.partitions, |row| Resource::Topic(&row.topic));
        for member in &mut group.members {
            let mut assigned = Vec::from_iter(std::mem::take(&mut member.assignment));
            caller.narrow(node, &mut assigned, |(topic, _)| Resource::Topic(topic));
            member.assignment = assigned.into_iter().collect();
        }
    }
    let metadata = super::metadata_for(&kafka, &group, deadline).await?;
    let wanted = assigned_by_leader(&metadata, &group);
    let others = if wanted.is_empty() { &[][..] } else { &metadata.brokers };
    let readers = Vec::from_iter(wanted.iter().map(|(leader, ids)| ask_leader(node, &own, *leader, ids)));
    let ((), readers, (others, gaps)) = tokio::join!(
        logs::measure(&kafka, &metadata, &mut group, deadline),
        join_all(readers),
        super::gather(&kafka, others, deadline),
    );
    let mut fetches = Vec::new();
    for (leader, answer) in wanted.keys().zip(readers) {
        match answer {
            Ok(readers) => fetches.extend(readers),
            Err(reason) => group.unreachable.push(Unreachable::node(*leader, reason)),
        }
    }
    group.unreachable.extend(gaps);
    Unreachable::once_each(&mut group.unreachable);
    attribute(&mut group, &fetches, &others);
    progress::judge(&mut group);
    Ok(group)
}

/// By the metadata: asking a broker for a coordinator would create the offsets topic, and a read changes nothing.
pub(crate) fn coordinator_of(node: &impl Inspect, id: &str) -> Result<NodeId, AdminError> {
    let found = node.with_image(|image| {
        let shards = &image.topic_named(OFFSETS_TOPIC)?.partitions;
        Some(shards[partition_for(id, shards.len() as i32) as usize].leader)
    });
    let offline = || AdminError::Unavailable(format!("group {id:?} has no coordinator: its partition has no leader"));
    found?.ok_or_else(|| no_such_group(id))?.ok_or_else(offline)
}

async fn ask_coordinator(node: &impl Inspect, own: &Node, broker: NodeId, id: &str) -> Result<Option<Group>, String> {
    if broker.0 == own.node_id {
        return Ok(local_group(node, id).await?.group);
    }
    let path = format!("/api/v1/node/groups/{}", segment(id).map_err(|error| error.to_string())?);
    Ok(peers::broker(node, broker).get::<LocalGroup>(own, &path, Instant::now() + PATIENCE).await?.group)
}

/// The topics in which each broker leads a partition that has a member.
fn assigned_by_leader(metadata: &client::Metadata, group: &Group) -> BTreeMap<NodeId, Vec<TopicId>> {
    let mut wanted = BTreeMap::<_, Vec<_>>::new();
    for row in group.partitions.iter().filter(|row| row.member_id.is_some()) {
        let Some(topic) = super::topic_in(metadata, &row.topic) else { continue };
        let Ok(leader) = topic.leader(row.partition) else { continue };
        wanted.entry(leader).or_default().push(topic.id);
    }
    wanted.values_mut().for_each(Vec::dedup);
    wanted
}

async fn ask_leader(node: &impl Inspect, own: &Node, broker: NodeId, ids: &[TopicId]) -> Result<Vec<Reader>, String> {
    if broker.0 == own.node_id {
        return Ok(local_readers(node, ids)?.readers);
    }
    let (peer, deadline) = (peers::broker(node, broker), Instant::now() + PATIENCE);
    let mut readers = Vec::new();
    for ids in ids.chunks(TOPICS_AT_ONCE) {
        let path = format!("/api/v1/node/readers/{}", Vec::from_iter(ids.iter().map(TopicId::to_string)).join(","));
        readers.extend(peer.get::<LocalReaders>(own, &path, deadline).await?.readers);
    }
    Ok(readers)
}

/// A fetch names no group. It is a member's if it has its client id and host, and no other group's member has both
/// and the same partition.
fn attribute(group: &mut Group, readers: &[Reader], groups: &[(i32, client::Group)]) {
    let mut fetches = BTreeMap::new();
    for Reader { topic, partition, client_id, host, fetched_at_ms } in readers {
        fetches.insert((topic, *partition, client_id, host), *fetched_at_ms);
    }
    for rival in groups.iter().filter(|(_, other)| other.id != group.group_id).flat_map(|(_, other)| &other.members) {
        for (topic, partitions) in &rival.assigned {
            for &partition in partitions {
                fetches.remove(&(topic, partition, &rival.client_id, &rival.host));
            }
        }
    }
    let members: BTreeMap<_, _> = group.members.iter().map(|member| (&member.member_id, member)).collect();
    for row in &mut group.partitions {
        let member = row.member_id.as_ref().and_then(|id| members.get(id));
        let fetched = member.and_then(|it| fetches.get(&(&row.topic, row.partition, &it.client_id, &it.host)).copied());
        row.fetched_at_ms = fetched;
    }
}

pub(crate) fn local_readers(node: &impl Inspect, topics: &[TopicId]) -> Result<LocalReaders, String> {
    let Node { cluster_id, node_id, .. } = node.node();
    let led = node.with_image(|image| {
        let topics = BTreeSet::from_iter(topics).into_iter().filter_map(|id| image.topic(*id));
        Vec::from_iter(topics.flat_map(|topic| {
            let led = topic.indexed_partitions().filter(|(_, it)| it.leader == Some(NodeId(node_id)));
            led.map(|(id, _)| (topic.name.clone(), id))
        }))
    })?;
    let readers = led.iter().flat_map(|(name, id)| {
        node.readers(*id).into_iter().map(|(client_id, host, at)| Reader {
            topic: name.to_string(),
            partition: id.index,
            client_id,
            host: host.to_string(),
            fetched_at_ms: at.0,
        })
    });
    Ok(LocalReaders { cluster_id, node_id, readers: readers.collect() })
}

pub(crate) async fn local_group(node: &impl Inspect, id: &str) -> Result<LocalGroup, String> {
    let Node { cluster_id, node_id, .. } = node.node();
    let answer = tokio::time::timeout(PATIENCE, node.group(id)).await;
    let group = answer.map_err(|_| "its coordinator did not answer in time")??;
    let group = group.map(|group| Group { coordinator_id: Some(node_id), ..from_insight(id, group) });
    Ok(LocalGroup { cluster_id, node_id, group })
}

pub(super) fn from_insight(id: &str, group: GroupInsight) -> Group {
    let members = group.members.into_iter().map(|MemberInsight { id, instance_id, client_id, host, assigned }| {
        Member { member_id: id, instance_id, client_id, host, assignment: assigned.into_iter().collect() }
    });
    let members = Vec::from_iter(members);
    let commit = |OffsetInsight { topic, partition, committed, earlier }| GroupPartition {
        topic,
        partition,
        current_offset: Some(committed.offset.0),
        committed_at_ms: Some(committed.at.0),
        earlier_commit: earlier.map(|it| Commit { offset: it.offset.0, at_ms: it.at.0 }),
        ..GroupPartition::default()
    };
    let rebalances = group.rebalances.into_iter().map(|it| Rebalance {
        started_at_ms: it.started.0,
        duration_ms: it.duration.as_millis() as i64,
        finished: it.finished,
        cause: it.cause,
    });
    Group {
        group_id: id.to_owned(),
        state: group.state.into(),
        protocol: group.protocol.name().into(),
        protocol_type: group.protocol_type,
        assignor: group.assignor,
        epoch: Some(group.epoch),
        observed_at_ms: Timestamp::now().0,
        partitions: super::rows(group.offsets.into_iter().map(commit), &members),
        members,
        rebalances: Some(rebalances.collect()),
        ..Group::default()
    }
}
