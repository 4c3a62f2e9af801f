//! The keys and values of the offsets topic, in Kafka's formats, so that tools which read the topic work.
//!
//! A key starts with its type and a value with its version. Each value is whole by itself, and a group's state depends
//! only on the last value of each key. So every compacted form of the log gives the same state.

mod codec;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use highwater_common::{PartitionId, Timestamp, TopicId};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

pub(crate) use self::codec::{Read, Reader, Writer};
use crate::Viewer;
use crate::context::{millis, to_millis};

/// A record of an internal topic that cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("a record is malformed: {0}")]
    Malformed(&'static str),
    #[error("a record of {what} has version {version}, and this release reads up to version {newest}")]
    UnknownVersion { what: &'static str, version: i16, newest: i16 },
}

/// What a record is about, within its group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Key {
    Offset { topic: StrBytes, partition: i32 },
    Generation,
    GroupEpoch,
    Profile { member: StrBytes },
    TargetEpoch,
    Target { member: StrBytes },
    Progress { member: StrBytes },
}

impl Key {
    pub fn encode(&self, group: &str) -> Bytes {
        let (kind, name, partition) = match self {
            Self::Offset { topic, partition } => (1, Some(topic), Some(*partition)),
            Self::Generation => (2, None, None),
            Self::GroupEpoch => (3, None, None),
            Self::Profile { member } => (5, Some(member), None),
            Self::TargetEpoch => (6, None, None),
            Self::Target { member } => (7, Some(member), None),
            Self::Progress { member } => (8, Some(member), None),
        };
        let mut out = Writer::new(kind, false);
        out.string(group);
        name.inspect(|name| out.string(name));
        partition.inspect(|partition| out.i32(*partition));
        out.finish()
    }

    /// The group and the key. `None` for a type of record that is not ours, which readers of the topic skip.
    pub fn decode(bytes: &[u8]) -> Read<Option<(StrBytes, Self)>> {
        let mut input = Reader::new(bytes);
        let rest: fn(&mut Reader) -> Read<Self> = match input.i16()? {
            0 | 1 => |input| Ok(Self::Offset { topic: input.string()?, partition: input.i32()? }),
            2 => |_| Ok(Self::Generation),
            3 => |_| Ok(Self::GroupEpoch),
            5 => |input| Ok(Self::Profile { member: input.string()? }),
            6 => |_| Ok(Self::TargetEpoch),
            7 => |input| Ok(Self::Target { member: input.string()? }),
            8 => |input| Ok(Self::Progress { member: input.string()? }),
            _ => return Ok(None),
        };
        Ok(Some((input.string()?, rest(&mut input)?)))
    }
}

pub(crate) trait Value: Sized {
    fn encode(&self) -> Bytes;
    fn decode(bytes: &[u8]) -> Read<Self>;
}

/// Reads a value's version. In each of these schemas the newest version is the only flexible one.
pub(crate) fn open<'a>(bytes: &'a [u8], what: &'static str, newest: i16) -> Read<(Reader<'a>, i16)> {
    let mut input = Reader::new(bytes);
    let version = input.i16()?;
    if !(0..=newest).contains(&version) {
        return Err(RecordError::UnknownVersion { what, version, newest });
    }
    input.flexible = version == newest;
    Ok((input, version))
}

/// -1 stands for no time, and must not come back as a real one.
pub(crate) fn read_time(input: &mut Reader) -> Read<Option<Timestamp>> {
    Ok(Some(Timestamp(input.i64()?)).filter(|time| time.0 != -1))
}

fn read_topic_id(input: &mut Reader) -> Read<TopicId> {
    Ok(TopicId(Uuid::from_bytes(input.fixed()?)))
}

/// Kafka's OffsetCommitValue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Commit {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: StrBytes,
    pub at: Timestamp,
    /// Old clients may ask for a retention of their own.
    pub expires: Option<Timestamp>,
    /// Tells the topic from a later one of its name. The version that has `expires` has no room for it.
    pub topic: Option<TopicId>,
}

impl Value for Commit {
    fn encode(&self) -> Bytes {
        let mut out = if self.expires.is_some() { Writer::new(1, false) } else { Writer::new(4, true) };
        out.i64(self.offset);
        if self.expires.is_none() {
            out.i32(self.leader_epoch);
        }
        out.string(&self.metadata);
        out.i64(self.at.0);
        self.expires.inspect(|expires| out.i64(expires.0));
        out.tags(&[(0, self.topic.as_ref().map(|id| &id.0.as_bytes()[..]))]);
        out.finish()
    }

    fn decode(bytes: &[u8]) -> Read<Self> {
        let (mut input, version) = open(bytes, "a committed offset", 4)?;
        let offset = input.i64()?;
        let leader_epoch = if version >= 3 { input.i32()? } else { -1 };
        let (metadata, at) = (input.string()?, Timestamp(input.i64()?));
        let expires = if version == 1 { read_time(&mut input)? } else { None };
        let [mut topic] = input.tags([0])?;
        Ok(Self { offset, leader_epoch, metadata, at, expires, topic: topic.as_mut().map(read_topic_id).transpose()? })
    }
}

/// Who a member is, under either protocol.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Identity {
    pub instance_id: Option<StrBytes>,
    pub client_id: StrBytes,
    pub host: StrBytes,
}

impl Identity {
    pub fn bytes(&self) -> usize {
        self.instance_id.as_ref().map_or(0, |id| id.len()) + self.client_id.len() + self.host.len()
    }
}

/// A classic group as of a finished rebalance: Kafka's GroupMetadataValue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Generation {
    pub protocol_type: StrBytes,
    pub number: i32,
    pub protocol: Option<StrBytes>,
    pub leader: Option<StrBytes>,
    pub since: Option<Timestamp>,
    pub members: Vec<GenerationMember>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct GenerationMember {
    pub id: StrBytes,
    pub identity: Identity,
    pub rebalance_timeout: Duration,
    pub session_timeout: Duration,
    pub subscription: Bytes,
    pub assignment: Bytes,
}

impl Value for Generation {
    fn encode(&self) -> Bytes {
        let mut out = Writer::new(3, false);
        out.string(&self.protocol_type);
        out.i32(self.number);
        out.nullable_string(self.protocol.as_deref());
        out.nullable_string(self.leader.as_deref());
        out.i64(self.since.map_or(-1, |since| since.0));
        out.count(self.members.len());
        for member in &self.members {
            out.string(&member.id);
            out.nullable_string(member.identity.instance_id.as_deref());
            out.string(&member.identity.client_id);
            out.string(&member.identity.host);
            out.i32(to_millis(member.rebalance_timeout));
            out.i32(to_millis(member.session_timeout));
            out.bytes(&member.subscription);
            out.bytes(&member.assignment);
        }
        out.finish()
    }

    fn decode(bytes: &[u8]) -> Read<Self> {
        let (mut input, version) = open(bytes, "a classic group", 4)?;
        let member = |input: &mut Reader| {
            let id = input.string()?;
            let instance_id = if version >= 3 { input.nullable_string()? } else { None };
            let identity = Identity { instance_id, client_id: input.string()?, host: input.string()? };
            let rebalance_timeout = if version >= 1 { millis(input.i32()?) } else { None };
            let session_timeout = millis(input.i32()?).unwrap_or_default();
            let rebalance_timeout = rebalance_timeout.unwrap_or(session_timeout);
            let (subscription, assignment, []) = (input.bytes()?, input.bytes()?, input.tags([])?);
            Ok(GenerationMember { id, identity, rebalance_timeout, session_timeout, subscription, assignment })
        };
        Ok(Self {
            protocol_type: input.string()?,
            number: input.i32()?,
            protocol: input.nullable_string()?,
            leader: input.nullable_string()?,
            since: if version >= 2 { read_time(&mut input)? } else { None },
            members: input.array(member)?,
        })
    }
}

/// Kafka's ConsumerGroupMetadataValue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct GroupEpoch {
    pub number: i32,
    /// Of the subscribed topics as they were, so that a new coordinator can tell whether they have changed.
    pub topics_hash: i64,
    pub empty_since: Option<Timestamp>,
}

/// Our own field, far from the tags that Kafka counts up from 0. Its readers skip it.
const EMPTY_SINCE_TAG: usize = 10_000;

impl Value for GroupEpoch {
    fn encode(&self) -> Bytes {
        let mut out = Writer::new(0, true);
        out.i32(self.number);
        let (hash, empty_since) = (self.topics_hash.to_be_bytes(), self.empty_since.map(|since| since.0.to_be_bytes()));
        out.tags(&[(0, Some(&hash)), (EMPTY_SINCE_TAG, empty_since.as_ref().map(|since| &since[..]))]);
        out.finish()
    }

    fn decode(bytes: &[u8]) -> Read<Self> {
        let (mut input, _) = open(bytes, "a group's epoch", 0)?;
        let (number, [mut hash, mut empty_since]) = (input.i32()?, input.tags([0, EMPTY_SINCE_TAG])?);
        let topics_hash = hash.as_mut().map_or(Ok(0), Reader::i64)?;
        Ok(Self { number, topics_hash, empty_since: empty_since.as_mut().map_or(Ok(None), read_time)? })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Subscription {
    pub names: BTreeSet<StrBytes>,
    pub pattern: Option<StrBytes>,
    /// Only beside a pattern, and only for a member that ACLs apply to.
    pub viewer: Option<Viewer>,
}

/// What a member has said of itself: Kafka's ConsumerGroupMemberMetadataValue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Profile {
    pub identity: Identity,
    pub rack: Option<StrBytes>,
    pub subscription: Arc<Subscription>,
    pub rebalance_timeout: Duration,
    pub assignor: Option<StrBytes>,
}

/// Highwater's own tagged field in a member's record, far above Kafka's.
const VIEWER_TAG: usize = 10_000;

impl Value for Profile {
    fn encode(&self) -> Bytes {
        let mut out = Writer::new(0, true);
        out.nullable_string(self.identity.instance_id.as_deref());
        out.nullable_string(self.rack.as_deref());
        out.string(&self.identity.client_id);
        out.string(&self.identity.host);
        out.count(self.subscription.names.len());
        self.subscription.names.iter().for_each(|name| out.string(name));
        out.nullable_string(self.subscription.pattern.as_deref());
        out.i32(to_millis(self.rebalance_timeout));
        out.nullable_string(self.assignor.as_deref());
        // A null for the classic protocol's metadata. Kafka reads its absence as a classic member.
        let viewer = self.subscription.viewer.as_ref().map(Viewer::to_bytes);
        out.tags(&[(0, Some(&[0])), (VIEWER_TAG, viewer.as_deref())]);
        out.finish()
    }

    fn decode(bytes: &[u8]) -> Read<Self> {
        let (mut input, _) = open(bytes, "a member", 0)?;
        let (instance_id, rack) = (input.nullable_string()?, input.nullable_string()?);
        let identity = Identity { instance_id, client_id: input.string()?, host: input.string()? };
        let names = input.array(Reader::string)?.into_iter().collect();
        let pattern = input.nullable_string()?.filter(|pattern| !pattern.is_empty());
        let rebalance_timeout = millis(input.i32()?).unwrap_or_default();
        let (assignor, [viewer]) = (input.nullable_string()?, input.tags([VIEWER_TAG])?);
        let viewer =
            viewer.map(|it| Viewer::from_bytes(it.rest()).ok_or(RecordError::Malformed("a viewer is not valid")));
        let subscription = Arc::new(Subscription { names, pattern, viewer: viewer.transpose()? });
        Ok(Self { identity, rack, subscription, rebalance_timeout, assignor })
    }
}

/// The group epoch that the targets were computed for: Kafka's ConsumerGroupTargetAssignmentMetadataValue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TargetEpoch(pub i32);

impl Value for TargetEpoch {
    fn encode(&self) -> Bytes {
        let mut out = Writer::new(0, true);
        out.i32(self.0);
        out.tags(&[]);
        out.finish()
    }

    fn decode(bytes: &[u8]) -> Read<Self> {
        open(bytes, "an assignment's epoch", 0)?.0.i32().map(Self)
    }
}

/// A set of partitions. As a value it is a member's target: Kafka's ConsumerGroupTargetAssignmentMemberValue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Partitions(Vec<PartitionId>);

impl FromIterator<PartitionId> for Partitions {
    fn from_iter<I: IntoIterator<Item = PartitionId>>(partitions: I) -> Self {
        let mut sorted = Vec::from_iter(partitions);
        sorted.sort();
        sorted.dedup();
        Self(sorted)
    }
}

impl Partitions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, partition: PartitionId) -> bool {
        self.0.binary_search(&partition).is_ok()
    }

    /// In order.
    pub fn iter(&self) -> impl Iterator<Item = PartitionId> {
        self.0.iter().copied()
    }

    pub fn by_topic(&self) -> impl Iterator<Item = (TopicId, Vec<i32>)> {
        let runs = self.0.chunk_by(|one, next| one.topic == next.topic);
        runs.map(|run| (run[0].topic, run.iter().map(|partition| partition.index).collect()))
    }

    fn write(&self, out: &mut Writer) {
        let topics: Vec<_> = self.by_topic().collect();
        out.count(topics.len());
        for (topic, indexes) in topics {
            out.raw(topic.0.as_bytes());
            out.count(indexes.len());
            indexes.into_iter().for_each(|index| out.i32(index));
            out.tags(&[]);
        }
    }

    fn read(input: &mut Reader) -> Read<Self> {
        let topics = input.array(|input| {
            let (topic, indexes, []) = (read_topic_id(input)?, input.array(Reader::i32)?, input.tags([])?);
            Ok(indexes.into_iter().map(move |index| PartitionId { topic, index }))
        })?;
        Ok(topics.into_iter().flatten().collect())
    }
}

impl Value for Partitions {
    fn encode(&self) -> Bytes {
        let mut out = Writer::new(0, true);
        self.write(&mut out);
        out.tags(&[]);
        out.finish()
    }

    fn decode(bytes: &[u8]) -> Read<Self> {
        Self::read(&mut open(bytes, "a target assignment", 0)?.0)
    }
}

/// How far a member has come towards its target: Kafka's ConsumerGroupCurrentMemberAssignmentValue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    pub epoch: i32,
    pub previous_epoch: i32,
    /// Another member has yet to let go of some of this one's target.
    pub waiting: bool,
    pub assigned: Partitions,
    /// What it was told to let go of, and still holds.
    pub revoking: Partitions,
}

const STATE_REVOKING: u8 = 1;
const STATE_WAITING: u8 = 2;

impl Value for Progress {
    fn encode(&self) -> Bytes {
        let mut out = Writer::new(0, true);
        out.i32(self.epoch);
        out.i32(self.previous_epoch);
        out.raw(&[if self.revoking.is_empty() { u8::from(self.waiting) * STATE_WAITING } else { STATE_REVOKING }]);
        self.assigned.write(&mut out);
        self.revoking.write(&mut out);
        out.tags(&[]);
        out.finish()
    }

    fn decode(bytes: &[u8]) -> Read<Self> {
        let (mut input, _) = open(bytes, "a member's assignment", 0)?;
        Ok(Self {
            epoch: input.i32()?,
            previous_epoch: input.i32()?,
            waiting: input.fixed()? == [STATE_WAITING],
            assigned: Partitions::read(&mut input)?,
            revoking: Partitions::read(&mut input)?,
        })
    }
}
