//! Builds the reports about groups. The Kafka protocol gives the part that any cluster can tell, `survey` adds what
//! only Highwater's nodes know, and `progress` judges the numbers.

mod logs;
mod progress;
pub(crate) mod standings;
pub(crate) mod survey;
mod unread;

use std::collections::BTreeMap;
use std::time::Instant;

use futures_util::future::join_all;
use highwater_client as client;
use highwater_common::Timestamp;
use highwater_common::metadata::OFFSETS_TOPIC;

pub(crate) use self::unread::Unread;
use crate::AdminError;
use crate::report::*;

/// Brokers note who fetches. Under a name of its own, a look at a record is never taken for a member's fetch.
pub(crate) const CLIENT_ID: &str = "highwater-admin";

pub(crate) fn no_such_group(id: &str) -> AdminError {
    AdminError::NotFound(format!("group {id:?} does not exist"))
}

/// The groups of those brokers that answer, each with its broker, and the brokers that do not.
async fn gather(
    kafka: &client::Cluster,
    brokers: &[client::Broker],
    deadline: Instant,
) -> (Vec<(i32, client::Group)>, Vec<Unreachable>) {
    let deadline = deadline.min(Instant::now() + crate::kafka::PATIENCE);
    let answers = join_all(brokers.iter().map(|broker| kafka.groups_at(broker.id, deadline))).await;
    let (mut groups, mut unreachable) = (Vec::new(), Vec::new());
    for (broker, answer) in brokers.iter().zip(answers) {
        match answer {
            Ok(found) => groups.extend(found.into_iter().map(|group| (broker.id.0, group))),
            Err(error) => unreachable.push(Unreachable::node(broker.id, error)),
        }
    }
    (groups, unreachable)
}

pub(crate) async fn list(kafka: &client::Cluster, deadline: Instant) -> Result<Groups, AdminError> {
    let metadata = kafka.metadata(None, deadline).await?;
    let (found, unreachable) = gather(kafka, &metadata.brokers, deadline).await;
    let summary = |(coordinator_id, group): (i32, client::Group)| GroupSummary {
        member_count: group.members.len(),
        group_id: group.id,
        state: group.state,
        protocol: group.protocol,
        protocol_type: group.protocol_type,
        coordinator_id,
        ..GroupSummary::default()
    };
    let mut groups = Vec::from_iter(found.into_iter().map(summary));
    groups.sort_by(|a, b| a.group_id.cmp(&b.group_id));
    groups.dedup_by(|a, b| a.group_id == b.group_id);
    let shards = metadata.topics.iter().filter(|topic| topic.name == OFFSETS_TOPIC).flat_map(|it| &it.partitions);
    Ok(Groups {
        total: groups.len(),
        groups,
        offline_partitions: shards.filter(|it| it.leader.is_none()).count(),
        unreachable,
    })
}

/// Without an admin listener.
pub(crate) async fn describe(kafka: &client::Cluster, id: &str, deadline: Instant) -> Result<Group, AdminError> {
    let mut group = stored(kafka, id, deadline).await?;
    let metadata = metadata_for(kafka, &group, deadline).await?;
    logs::measure(kafka, &metadata, &mut group, deadline).await;
    progress::judge(&mut group);
    Ok(group)
}

/// What the coordinator stores, as far as the Kafka protocol tells it.
async fn stored(kafka: &client::Cluster, id: &str, deadline: Instant) -> Result<Group, AdminError> {
    let (group, commits) = tokio::try_join!(kafka.group(id, deadline), kafka.committed(id, deadline))?;
    let group = group.ok_or_else(|| no_such_group(id))?;
    let member = |it: client::GroupMember| Member {
        member_id: it.id,
        instance_id: it.instance_id,
        client_id: it.client_id,
        host: it.host,
        assignment: it.assigned.into_iter().collect(),
    };
    let members = Vec::from_iter(group.members.into_iter().map(member));
    let commits = commits.into_iter().map(|((topic, partition), offset)| GroupPartition {
        topic,
        partition,
        current_offset: Some(offset.0),
        ..GroupPartition::default()
    });
    Ok(Group {
        group_id: group.id,
        state: group.state,
        protocol: group.protocol,
        protocol_type: group.protocol_type,
        assignor: group.assignor,
        epoch: group.epoch,
        observed_at_ms: Timestamp::now().0,
        partitions: rows(commits, &members),
        members,
        ..Group::default()
    })
}

/// The partitions with a commit, and those that are assigned without one, in order and each with its member.
fn rows(commits: impl Iterator<Item = GroupPartition>, members: &[Member]) -> Vec<GroupPartition> {
    let mut rows: BTreeMap<_, _> = commits.map(|row| ((row.topic.clone(), row.partition), row)).collect();
    for member in members {
        for (topic, partitions) in &member.assignment {
            for &partition in partitions {
                let blank = || GroupPartition { topic: topic.clone(), partition, ..GroupPartition::default() };
                rows.entry((topic.clone(), partition)).or_insert_with(blank).member_id = Some(member.member_id.clone());
            }
        }
    }
    rows.into_values().collect()
}

/// Holds those of the group's topics that exist. A classic member can claim any topic, by any name.
async fn metadata_for(
    kafka: &client::Cluster,
    group: &Group,
    deadline: Instant,
) -> Result<client::Metadata, client::Error> {
    let mut names = Vec::from_iter(group.partitions.iter().map(|row| row.topic.as_str()));
    names.dedup();
    match kafka.metadata(Some(&names), deadline).await {
        Err(error) if error.code().is_some() => kafka.metadata(None, deadline).await,
        done => done,
    }
}

pub(crate) fn topic_in<'a>(metadata: &'a client::Metadata, name: &str) -> Option<&'a client::Topic> {
    metadata.topics.binary_search_by(|topic| topic.name.as_str().cmp(name)).ok().map(|at| &metadata.topics[at])
}
