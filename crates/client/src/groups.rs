//! Lists, describes and deletes groups, and reads and writes their offsets. Joining one is left to `member`.

use std::collections::BTreeMap;

use bytes::Buf;
use highwater_common::{Address, NodeId, Offset};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::*;
use tokio::time::Instant;

use crate::error::Asked;
use crate::{Cluster, Error, text};

const CLASSIC: &str = "classic";
const CONSUMER: &str = "consumer";
/// How many groups one request describes.
const GROUPS_AT_ONCE: usize = 500;

/// By topic and partition.
pub type Commits = BTreeMap<(String, i32), Offset>;

/// Its ids are as clients gave them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    pub id: String,
    pub state: String,
    /// `classic` or `consumer`.
    pub protocol: String,
    pub protocol_type: String,
    pub assignor: Option<String>,
    /// A classic group does not tell its generation.
    pub epoch: Option<i32>,
    pub members: Vec<GroupMember>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupMember {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    /// Each topic and its partitions.
    pub assigned: Vec<(String, Vec<i32>)>,
}

impl Cluster {
    /// The groups that one broker coordinates, with their members. One attempt.
    pub async fn groups_at(&self, broker: NodeId, deadline: impl Into<Instant>) -> Result<Vec<Group>, Error> {
        let (address, deadline) = (self.address_of(broker)?, deadline.into());
        let listed = self.call_at::<ListGroupsRequest, _>(&address, deadline, |_| ListGroupsRequest::default()).await?;
        Asked(&address, format_args!("list its groups")).check(listed.error_code, None)?;
        let (mut groups, mut classic, mut modern) = (Vec::new(), Vec::new(), Vec::new());
        for it in listed.groups {
            let protocol = if it.group_type.is_empty() { CLASSIC.into() } else { it.group_type.to_lowercase() };
            match (protocol.as_str(), it.group_state.as_str() == "Empty") {
                (CLASSIC, false) => classic.push(it.group_id),
                (CONSUMER, false) => modern.push(it.group_id),
                _ => groups.push(Group {
                    id: it.group_id.to_string(),
                    state: it.group_state.to_string(),
                    protocol,
                    protocol_type: it.protocol_type.to_string(),
                    ..Group::default()
                }),
            }
        }
        for ids in classic.chunks(GROUPS_AT_ONCE) {
            let request = DescribeGroupsRequest::default().with_groups(ids.to_vec());
            for group in self.call_at::<DescribeGroupsRequest, _>(&address, deadline, |_| request).await?.groups {
                groups.extend(classic_group(&address, &group)?);
            }
        }
        for ids in modern.chunks(GROUPS_AT_ONCE) {
            let request = ConsumerGroupDescribeRequest::default().with_group_ids(ids.to_vec());
            let answer = self.call_at::<ConsumerGroupDescribeRequest, _>(&address, deadline, |_| request).await?;
            for group in answer.groups {
                groups.extend(modern_group(&address, &group)?);
            }
        }
        Ok(groups)
    }

    /// `None` if there is no such group.
    pub async fn group(&self, id: &str, deadline: impl Into<Instant>) -> Result<Option<Group>, Error> {
        let deadline = deadline.into();
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(id)]);
        let found = match self.ask_coordinator::<ConsumerGroupDescribeRequest, _>(id, deadline, |_| &request).await {
            Ok((from, answer)) => answer.groups.first().map_or(Ok(None), |group| modern_group(&from, group))?,
            Err(Error::Unsupported { .. }) => None,
            Err(error) => return Err(error),
        };
        if found.is_some() {
            return Ok(found);
        }
        let request = DescribeGroupsRequest::default().with_groups(vec![text(id)]);
        let (from, answer) = self.ask_coordinator::<DescribeGroupsRequest, _>(id, deadline, |_| &request).await?;
        classic_group(&from, Asked(&from, format_args!("describe group {id:?}")).answer(answer.groups.first())?)
    }

    pub async fn delete_group(&self, id: &str, deadline: impl Into<Instant>) -> Result<(), Error> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![text(id)]);
        let (from, answer) = self.ask_coordinator::<DeleteGroupsRequest, _>(id, deadline.into(), |_| &request).await?;
        let asked = Asked(&from, format_args!("delete group {id:?}"));
        asked.check(asked.answer(answer.results.first())?.error_code, None)
    }

    /// All of a group's offsets.
    pub async fn committed(&self, group: &str, deadline: impl Into<Instant>) -> Result<Commits, Error> {
        let whole = OffsetFetchRequestGroup::default().with_group_id(text(group)).with_topics(None);
        let build = |version| match version {
            8.. => OffsetFetchRequest::default().with_groups(vec![whole.clone()]),
            _ => OffsetFetchRequest::default().with_group_id(text(group)).with_topics(None),
        };
        let (from, answer) = self.ask_coordinator::<OffsetFetchRequest, _>(group, deadline.into(), build).await?;
        let asked = Asked(&from, format_args!("read the offsets of group {group:?}"));
        asked.check(answer.groups.first().map_or(answer.error_code, |group| group.error_code), None)?;
        let old = answer.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| (&topic.name, it.partition_index, it.committed_offset, it.error_code))
        });
        let new = answer.groups.iter().flat_map(|group| &group.topics).flat_map(|topic| {
            topic.partitions.iter().map(|it| (&topic.name, it.partition_index, it.committed_offset, it.error_code))
        });
        let mut commits = Commits::new();
        for (topic, partition, offset, code) in old.chain(new) {
            asked.check(code, None)?;
            commits.extend((offset >= 0).then(|| ((topic.to_string(), partition), Offset(offset))));
        }
        Ok(commits)
    }

    /// Commits from outside the group, which the coordinator refuses while that has members.
    pub async fn commit(&self, group: &str, commits: &Commits, deadline: impl Into<Instant>) -> Result<(), Error> {
        self.commit_as(group, ("", -1), commits, deadline.into()).await
    }

    pub(crate) async fn commit_as(
        &self,
        group: &str,
        (member, epoch): (&str, i32),
        commits: &Commits,
        deadline: Instant,
    ) -> Result<(), Error> {
        let mut by_topic = BTreeMap::<&str, Vec<_>>::new();
        for ((topic, index), offset) in commits {
            let partition = OffsetCommitRequestPartition::default().with_partition_index(*index);
            by_topic.entry(topic).or_default().push(partition.with_committed_offset(offset.0));
        }
        let topic = |(name, all)| OffsetCommitRequestTopic::default().with_name(text(name)).with_partitions(all);
        let request = OffsetCommitRequest::default()
            .with_group_id(text(group))
            .with_member_id(text(member))
            .with_generation_id_or_member_epoch(epoch)
            .with_topics(by_topic.into_iter().map(topic).collect());
        let (from, answer) = self.ask_coordinator::<OffsetCommitRequest, _>(group, deadline, |_| &request).await?;
        for topic in &answer.topics {
            for it in &topic.partitions {
                let (name, index) = (topic.name.as_str(), it.partition_index);
                Asked(&from, format_args!("commit partition {index} of {name:?} for group {group:?}"))
                    .check(it.error_code, None)?;
            }
        }
        Ok(())
    }
}

/// Whether a description is of a group. A broker with the newer protocol switched off has no such groups.
fn exists(from: &Address, id: &str, code: i16, state: &str) -> Result<bool, Error> {
    match ResponseError::try_from_code(code) {
        Some(ResponseError::GroupIdNotFound | ResponseError::UnsupportedVersion) => Ok(false),
        _ => Asked(from, format_args!("describe group {id:?}")).check(code, None).map(|()| state != "Dead"),
    }
}

fn classic_group(from: &Address, group: &describe_groups_response::DescribedGroup) -> Result<Option<Group>, Error> {
    let is_consumer = group.protocol_type.as_str() == CONSUMER;
    let member = |it: &describe_groups_response::DescribedGroupMember| GroupMember {
        id: it.member_id.to_string(),
        instance_id: it.group_instance_id.as_deref().map(str::to_owned),
        client_id: it.client_id.to_string(),
        host: it.client_host.trim_start_matches('/').to_owned(),
        assigned: is_consumer.then(|| assignment(&it.member_assignment)).flatten().unwrap_or_default(),
    };
    Ok(exists(from, &group.group_id, group.error_code, &group.group_state)?.then(|| Group {
        id: group.group_id.to_string(),
        state: group.group_state.to_string(),
        protocol: CLASSIC.into(),
        protocol_type: group.protocol_type.to_string(),
        assignor: Some(group.protocol_data.to_string()).filter(|name| !name.is_empty()),
        epoch: None,
        members: group.members.iter().map(member).collect(),
    }))
}

fn modern_group(
    from: &Address,
    group: &consumer_group_describe_response::DescribedGroup,
) -> Result<Option<Group>, Error> {
    let member = |it: &consumer_group_describe_response::Member| GroupMember {
        id: it.member_id.to_string(),
        instance_id: it.instance_id.as_deref().map(str::to_owned),
        client_id: it.client_id.to_string(),
        host: it.client_host.trim_start_matches('/').to_owned(),
        assigned: Vec::from_iter(
            it.assignment.topic_partitions.iter().map(|it| (it.topic_name.to_string(), it.partitions.clone())),
        ),
    };
    Ok(exists(from, &group.group_id, group.error_code, &group.group_state)?.then(|| Group {
        id: group.group_id.to_string(),
        state: group.group_state.to_string(),
        protocol: CONSUMER.into(),
        protocol_type: CONSUMER.into(),
        assignor: Some(group.assignor_name.to_string()),
        epoch: Some(group.group_epoch),
        members: group.members.iter().map(member).collect(),
    }))
}

/// Any client may have written these bytes, so no count in them is trusted with an allocation.
fn assignment(mut bytes: &[u8]) -> Option<Vec<(String, Vec<i32>)>> {
    let _version = bytes.try_get_i16().ok()?;
    let topics = (0..bytes.try_get_i32().ok()?).map(|_| {
        let length = usize::try_from(bytes.try_get_i16().ok()?).ok()?;
        let name = str::from_utf8(bytes.split_off(..length)?).ok()?.to_owned();
        let partitions = (0..bytes.try_get_i32().ok()?).map(|_| bytes.try_get_i32().ok());
        Some((name, partitions.collect::<Option<_>>()?))
    });
    topics.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_assignment_is_read_whole_or_not_at_all() {
        let whole = b"\0\x03\0\0\0\x01\0\x01t\0\0\0\x02\0\0\0\x04\0\0\0\x07";
        assert_eq!(assignment(whole), Some(vec![("t".into(), vec![4, 7])]));
        assert!((0..whole.len()).all(|length| assignment(&whole[..length]).is_none()));
        assert_eq!(assignment(b"\0\0\x7f\xff\xff\xff"), None);
    }
}
