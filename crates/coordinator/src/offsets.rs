//! One group's committed offsets. Who may commit or delete them is for the group's protocol to say.

use std::collections::{BTreeMap, BTreeSet};

use highwater_common::metadata::Image;
use highwater_common::{Offset, ProducerId, Timestamp, TopicId};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_delete_request::OffsetDeleteRequestTopic;
use kafka_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopics;
use kafka_protocol::messages::offset_fetch_response::{OffsetFetchResponsePartitions, OffsetFetchResponseTopics};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse, TopicName};
use kafka_protocol::protocol::StrBytes;

use crate::context::{Context, owned};
use crate::insight::{OffsetInsight, OffsetSample};
use crate::limits::{MAX_OFFSET_BYTES, MAX_STRING_BYTES, RECORD_OVERHEAD};
use crate::message::{blank_commit, error_code, no_offset};
use crate::pending::Pending;
use crate::records::{Commit, Key};

/// The sample for a rate is between one and two of these older than the last commit.
const SAMPLE_EVERY_MS: i64 = 30_000;

/// The fixed parts of a commit's key and value.
const KEY_BYTES: usize = 10 + RECORD_OVERHEAD;
const VALUE_BYTES: usize = 48;

#[derive(Default)]
pub(crate) struct Offsets {
    /// No topic is without a partition.
    topics: BTreeMap<StrBytes, BTreeMap<i32, Entry>>,
    /// What erasing them all would write.
    key_bytes: usize,
    pub pending: Pending,
}

struct Entry {
    commit: Commit,
    /// The older one first.
    samples: [OffsetSample; 2],
}

fn sample(commit: &Commit) -> OffsetSample {
    OffsetSample { offset: Offset(commit.offset), at: commit.at }
}

fn key_bytes(group: &str, topic: &str) -> usize {
    KEY_BYTES + group.len() + topic.len()
}

fn topic_with(image: &Image, name: &str, index: i32) -> Option<TopicId> {
    image.topic_named(name).filter(|topic| topic.partition(index).is_some()).map(|topic| topic.id)
}

impl Entry {
    fn advance(&mut self, commit: Commit) {
        let (last, next) = (sample(&self.commit), sample(&commit));
        let is_old = |sample: OffsetSample| next.at.0.saturating_sub(sample.at.0) >= SAMPLE_EVERY_MS;
        if next.offset < last.offset || commit.topic != self.commit.topic {
            self.samples = [next; 2];
        } else if is_old(last) {
            self.samples = [last, next];
        } else if is_old(self.samples[1]) {
            self.samples = [self.samples[1], next];
        }
        self.commit = commit;
    }

    /// Such an offset counts as gone at once, though its record is erased only by the next sweep.
    fn outlived_its_topic(&self, image: &Image) -> bool {
        self.commit.topic.is_some_and(|topic| image.is_deleted(topic))
    }

    fn fetched(&self, index: i32) -> OffsetFetchResponsePartitions {
        OffsetFetchResponsePartitions::default()
            .with_partition_index(index)
            .with_committed_offset(self.commit.offset)
            .with_committed_leader_epoch(self.commit.leader_epoch)
            .with_metadata(Some(self.commit.metadata.clone()))
    }
}

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.topics.is_empty() && self.pending.is_empty()
    }

    fn get(&self, topic: &StrBytes, index: i32) -> Option<&Entry> {
        self.topics.get(topic)?.get(&index)
    }

    pub fn insert(&mut self, group: &str, topic: &StrBytes, index: i32, commit: Commit) {
        self.pending.replace(topic, index);
        self.set(group, topic, index, commit);
    }

    pub fn end_transaction(&mut self, group: &str, producer: ProducerId, commits: bool) {
        for (topic, index, commit) in self.pending.end(producer, commits) {
            self.set(group, &topic, index, commit);
        }
    }

    fn set(&mut self, group: &str, topic: &StrBytes, index: i32, commit: Commit) {
        match self.topics.get_mut(topic).and_then(|partitions| partitions.get_mut(&index)) {
            Some(entry) => entry.advance(commit),
            None => {
                self.key_bytes += key_bytes(group, topic);
                let entry = Entry { samples: [sample(&commit); 2], commit };
                self.topics.entry(owned(topic)).or_default().insert(index, entry);
            }
        }
    }

    /// Says whether there was such an offset, committed or pending.
    pub fn remove(&mut self, group: &str, topic: &StrBytes, index: i32) -> bool {
        let was_pending = self.pending.replace(topic, index);
        let Some(partitions) = self.topics.get_mut(topic) else { return was_pending };
        let removed = partitions.remove(&index).is_some();
        if partitions.is_empty() {
            self.topics.remove(topic);
        }
        self.key_bytes -= usize::from(removed) * key_bytes(group, topic);
        removed || was_pending
    }

    /// `allowed` is the group's verdict on the committer.
    pub fn commit(
        &mut self,
        cx: &mut Context,
        request: &OffsetCommitRequest,
        allowed: Result<(), ResponseError>,
        transaction: Option<ProducerId>,
    ) -> OffsetCommitResponse {
        let mut response = blank_commit(request);
        let mut accepted = Vec::new();
        let pending_bytes: usize = self.pending.keys().map(|(topic, _)| key_bytes(cx.group_id, topic)).sum();
        let (mut written, mut kept) = (0, self.key_bytes + pending_bytes);
        for (topic, answers) in request.topics.iter().zip(&mut response.topics) {
            for (partition, answer) in topic.partitions.iter().zip(&mut answers.partitions) {
                let metadata = partition.committed_metadata.as_deref().unwrap_or_default();
                let id = topic_with(cx.image, &topic.name, partition.partition_index);
                let error = if id.is_none() {
                    Some(ResponseError::UnknownTopicOrPartition)
                } else if allowed.is_ok() && metadata.len() > cx.config.offset_metadata_max_bytes.min(MAX_STRING_BYTES)
                {
                    Some(ResponseError::OffsetMetadataTooLarge)
                } else {
                    allowed.err()
                };
                if let Some(error) = error {
                    answer.error_code = error.code();
                    continue;
                }
                let key = key_bytes(cx.group_id, &topic.name);
                written += key + VALUE_BYTES + metadata.len();
                kept += if self.get(&topic.name, partition.partition_index).is_none() { key } else { 0 };
                accepted.push((&topic.name.0, id, partition, metadata, answer));
            }
        }

        let retention = Some(request.retention_time_ms).filter(|retention| *retention != -1);
        let expires = retention.map(|retention| Timestamp(cx.now.wall.0.saturating_add(retention).max(0)));
        for (topic, id, partition, metadata, answer) in accepted {
            if written.max(kept) > MAX_OFFSET_BYTES {
                answer.error_code = ResponseError::InvalidCommitOffsetSize.code();
                continue;
            }
            let commit = Commit {
                offset: partition.committed_offset,
                leader_epoch: partition.committed_leader_epoch,
                metadata: owned(metadata),
                at: cx.now.wall,
                expires,
                topic: id,
            };
            cx.write(Key::Offset { topic: topic.clone(), partition: partition.partition_index }, &commit);
            match transaction {
                Some(producer) => self.pending.push(producer, topic, partition.partition_index, commit),
                None => self.insert(cx.group_id, topic, partition.partition_index, commit),
            }
        }
        response
    }

    /// `None` asks for all.
    pub fn fetch(
        &self,
        image: &Image,
        asked: Option<&[OffsetFetchRequestTopics]>,
        only_stable: bool,
    ) -> Vec<OffsetFetchResponseTopics> {
        let unstable = |topic: &StrBytes, index| {
            let refusal = || no_offset(index).with_error_code(ResponseError::UnstableOffsetCommit.code());
            (only_stable && self.pending.has(topic, index)).then(refusal)
        };
        let answer = |name: &StrBytes, partitions| {
            OffsetFetchResponseTopics::default().with_name(TopicName(name.clone())).with_partitions(partitions)
        };
        let Some(asked) = asked else {
            let topics = self.topics.iter().map(|(name, partitions)| {
                let current = partitions.iter().filter(|(_, entry)| !entry.outlived_its_topic(image));
                answer(
                    name,
                    current.map(|(&index, it)| unstable(name, index).unwrap_or_else(|| it.fetched(index))).collect(),
                )
            });
            return topics.filter(|topic| !topic.partitions.is_empty()).collect();
        };
        // Metadata is sent once. Otherwise a request that repeats one partition would be answered a thousandfold.
        let mut sent = BTreeSet::new();
        let topics = asked.iter().map(|topic| {
            let partitions = topic.partition_indexes.iter().filter_map(|&index| {
                if let refusal @ Some(_) = unstable(&topic.name, index) {
                    return refusal;
                }
                match self.get(&topic.name, index).filter(|entry| !entry.outlived_its_topic(image)) {
                    Some(entry) if !entry.commit.metadata.is_empty() && !sent.insert((&topic.name, index)) => None,
                    Some(entry) => Some(entry.fetched(index)),
                    None => Some(no_offset(index)),
                }
            });
            answer(&owned(&topic.name), partitions.collect())
        });
        topics.collect()
    }

    pub fn delete(
        &mut self,
        cx: &mut Context,
        topic: &OffsetDeleteRequestTopic,
        subscribed: bool,
    ) -> OffsetDeleteResponseTopic {
        let partitions = topic.partitions.iter().map(|partition| {
            let index = partition.partition_index;
            let outcome = match topic_with(cx.image, &topic.name, index) {
                None => Err(ResponseError::UnknownTopicOrPartition),
                Some(_) if subscribed => Err(ResponseError::GroupSubscribedToTopic),
                Some(_) => Ok(()),
            };
            if outcome.is_ok() {
                self.erase(cx, topic.name.0.clone(), index);
            }
            OffsetDeleteResponsePartition::default().with_partition_index(index).with_error_code(error_code(outcome))
        });
        let name = TopicName(owned(&topic.name));
        OffsetDeleteResponseTopic::default().with_name(name).with_partitions(partitions.collect())
    }

    /// Erases the offsets of deleted topics, and those that `expired` names, unless a transaction is about to renew them.
    pub fn sweep(&mut self, cx: &mut Context, expired: impl Fn(&Commit) -> bool) {
        let doomed =
            self.entries().filter(|(_, _, entry)| entry.outlived_its_topic(cx.image) || expired(&entry.commit));
        let doomed = doomed.filter(|(topic, index, _)| !self.pending.has(topic, *index));
        let doomed: Vec<_> = doomed.map(|(topic, index, _)| (topic.clone(), index)).collect();
        doomed.into_iter().for_each(|(topic, index)| self.erase(cx, topic, index));
    }

    pub fn erase_all(&mut self, cx: &mut Context) {
        let committed = self.entries().map(|(topic, index, _)| (topic.clone(), index));
        let all = Vec::from_iter(committed.chain(self.pending.keys().cloned()));
        all.into_iter().for_each(|(topic, index)| self.erase(cx, topic, index));
    }

    fn erase(&mut self, cx: &mut Context, topic: StrBytes, partition: i32) {
        if self.remove(cx.group_id, &topic, partition) {
            cx.erase(Key::Offset { topic, partition });
        }
    }

    fn entries(&self) -> impl Iterator<Item = (&StrBytes, i32, &Entry)> {
        let topics = self.topics.iter();
        topics.flat_map(|(topic, partitions)| partitions.iter().map(move |(index, entry)| (topic, *index, entry)))
    }

    pub fn figures(&self, image: &Image) -> Vec<(String, Vec<(i32, Offset)>)> {
        let topics = self.topics.iter().filter_map(|(topic, partitions)| {
            // A client may commit -1, which stands for no offset.
            let current = partitions.iter().filter(|(_, it)| it.commit.offset >= 0 && !it.outlived_its_topic(image));
            let offsets = Vec::from_iter(current.map(|(index, entry)| (*index, Offset(entry.commit.offset))));
            (!offsets.is_empty()).then(|| (topic.to_string(), offsets))
        });
        topics.collect()
    }

    pub fn insight(&self, image: &Image) -> Vec<OffsetInsight> {
        let current = self.entries().filter(|(_, _, entry)| !entry.outlived_its_topic(image));
        let insights = current.map(|(topic, partition, entry)| OffsetInsight {
            topic: topic.to_string(),
            partition,
            committed: sample(&entry.commit),
            earlier: Some(entry.samples[0]).filter(|earlier| earlier.at < entry.commit.at),
        });
        insights.collect()
    }
}
