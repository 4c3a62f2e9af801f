//! Creates, grows and deletes topics, with Kafka's checks. Where replicas go is left to `placement`.

use std::collections::BTreeMap;
use std::sync::Arc;

use highwater_common::control::{
    CreatePartitions, CreateTopics, CreatedTopic, DeleteTopics, DeletedTopic, Layout, MAX_PARTITIONS_IN_TOPIC,
    MorePartitions, NewTopic, Reason, Refusal, TopicRef,
};
use highwater_common::metadata::{
    Image, METADATA_TOPIC, Nodes, Partition, Record, Topic, check_topic_name, is_internal_topic,
};
use highwater_common::{NodeId, TopicId};

use super::Decider;
use super::partition::first_state;
use super::placement::{open_brokers, place};

/// A request commits as one entry, which this keeps to a few megabytes.
pub const MAX_PARTITIONS_IN_REQUEST: usize = 200_000;

pub(super) fn refuse<T>(reason: Reason, message: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::new(reason, message))
}

/// Topics by the name that metrics give them, in which '.' and '_' are one character.
pub(super) struct Lookalikes(BTreeMap<String, Arc<str>>);

impl Lookalikes {
    pub(super) fn of(image: &Image) -> Self {
        Self(image.topics().filter_map(|topic| Some((Self::key(&topic.name)?, topic.name.clone()))).collect())
    }

    /// `image` is the one before `record`.
    pub(super) fn follow(&mut self, image: &Image, record: &Record) {
        match record {
            Record::CreateTopic { name, .. } => self.0.extend(Self::key(name).map(|key| (key, name.as_str().into()))),
            Record::DeleteTopic { id } => {
                if let Some(key) = image.topic(*id).and_then(|topic| Self::key(&topic.name)) {
                    self.0.remove(&key);
                }
            }
            _ => {}
        }
    }

    fn key(name: &str) -> Option<String> {
        name.contains(['.', '_']).then(|| name.replace('.', "_"))
    }
}

pub(super) fn occurrences<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

/// The cluster's partitions before a request.
#[derive(Clone, Copy)]
struct Room {
    used: usize,
    limit: usize,
}

fn summary(partitions: usize, first: &Partition) -> CreatedTopic {
    let replication_factor = first.replicas.len() as i16;
    CreatedTopic { partitions: partitions as i32, replication_factor, min_isr: first.min_isr }
}

impl Decider {
    /// Answers each topic, in order.
    pub fn create_topics(&mut self, request: &CreateTopics) -> Vec<Result<CreatedTopic, Refusal>> {
        let named = occurrences(request.topics.iter().map(|topic| &topic.name));
        let (room, most_topics) = (self.partition_room(), self.image.live_config(&self.live, None).max_topics);
        let (mut planned, mut topics) = (0, self.image.topic_count());
        let create = |new: &NewTopic| {
            if named[&new.name] > 1 {
                return refuse(Reason::InvalidRequest, "the request names this topic more than once");
            }
            if let Some(topic) = self.image.topic(new.id).filter(|topic| *topic.name == new.name) {
                return Ok(summary(topic.partitions.len(), &topic.partitions[0]));
            }
            self.check_identity(new)?;
            self.check_topic_settings(&new.name, &new.settings)?;
            if topics >= most_topics && !is_internal_topic(&new.name) {
                return refuse(
                    Reason::PolicyViolation,
                    format!("the cluster has {topics} topics, and cluster.max.topics is {most_topics}"),
                );
            }
            let replicas = match &new.layout {
                Layout::Placed { partitions, replication_factor } => {
                    let partitions = partitions.unwrap_or(self.settings.default_partitions);
                    let partitions = check_partition_count(partitions.into(), 0, planned, room)?;
                    let factor = self.replication_factor(*replication_factor)?;
                    place(&self.image, &self.load, &[], partitions, factor, &mut self.random)
                }
                Layout::Assigned(assignments) => {
                    check_partition_count(assignments.len() as i64, 0, planned, room)?;
                    self.check_assignments(assignments)?
                }
            };
            (planned, topics) = (planned + replicas.len(), topics + 1);

            let settings = new.settings.iter().map(|(key, text)| (key.clone(), text.trim().to_owned())).collect();
            let created = summary(replicas.len(), &first_state(&self.image, &settings, replicas[0].clone()));
            if !request.validate_only {
                self.create_topic(new.id, &new.name, settings, replicas);
            }
            Ok(created)
        };
        request.topics.iter().map(create).collect()
    }

    fn partition_room(&self) -> Room {
        Room { used: self.image.partition_count(), limit: self.image.live_config(&self.live, None).max_partitions }
    }

    /// Answers each topic, in order.
    pub fn delete_topics(&mut self, request: &DeleteTopics) -> Vec<Result<DeletedTopic, Refusal>> {
        if let Some(answers) = self.deletions.recall(request.request) {
            return answers;
        }
        let found = request.topics.iter().map(|topic| self.find_deletable(topic));
        let mut answers: Vec<_> =
            found.map(|topic| topic.map(|topic| DeletedTopic { id: topic.id, name: topic.name.to_string() })).collect();
        let named = occurrences(answers.iter().flatten().map(|topic| topic.id));
        for answer in &mut answers {
            match answer {
                Ok(topic) if named[&topic.id] > 1 => {
                    *answer = refuse(Reason::InvalidRequest, "the request names this topic more than once");
                }
                Ok(topic) => self.emit(Record::DeleteTopic { id: topic.id }),
                Err(_) => {}
            }
        }
        self.deletions.remember(request.request, answers)
    }

    /// Answers each topic, in order.
    pub fn create_partitions(&mut self, request: &CreatePartitions) -> Vec<Result<(), Refusal>> {
        if let Some(answers) = self.changes.recall(request.request) {
            return answers;
        }
        let named = occurrences(request.topics.iter().map(|more| &more.topic));
        let room = self.partition_room();
        let mut planned = 0;
        let grow = |more: &MorePartitions| {
            if named[&more.topic] > 1 {
                return refuse(Reason::InvalidRequest, "the request names this topic more than once");
            }
            let (topic, partitions) = self.further_partitions(more, planned, room)?;
            planned += partitions.len();
            if !request.validate_only {
                self.emit(Record::AddPartitions { topic, partitions });
            }
            Ok(())
        };
        let answers = request.topics.iter().map(grow).collect();
        if request.validate_only { answers } else { self.changes.remember(request.request, answers) }
    }

    fn further_partitions(
        &mut self,
        more: &MorePartitions,
        planned: usize,
        room: Room,
    ) -> Result<(TopicId, Vec<Partition>), Refusal> {
        let MorePartitions { topic: name, count, assignments } = more;
        let topic = named_topic(&self.image, name)?;
        if is_internal_topic(name) {
            let message = format!("'{name}' is internal: with more partitions, what it holds would no longer be found");
            return refuse(Reason::InvalidRequest, message);
        }
        let present = topic.partitions.len();
        let added = i64::from(*count) - present as i64;
        // Tools match on Kafka's wording here.
        if added == 0 {
            return refuse(Reason::InvalidPartitions, format!("Topic already has {present} partition(s)."));
        } else if added < 0 {
            let message = format!("topic '{name}' has {present} partitions, and cannot go down to {count}");
            return refuse(Reason::InvalidPartitions, message);
        }
        let added = check_partition_count(added, present, planned, room)?;
        let factor = topic.partitions[0].target().len();
        let replicas = match assignments {
            None => {
                self.replication_factor(Some(factor as i16))?;
                place(&self.image, &self.load, &topic.partitions, added, factor, &mut self.random)
            }
            Some(lists) if lists.len() != added => {
                let message = format!("{added} partitions are to be added, and {} are assigned", lists.len());
                return refuse(Reason::InvalidReplicaAssignment, message);
            }
            Some(lists) => {
                let checked = (present..).zip(lists).map(|(index, list)| self.check_new_replicas(index, list, factor));
                checked.collect::<Result<_, _>>()?
            }
        };
        Ok((topic.id, replicas.into_iter().map(|it| first_state(&self.image, &topic.settings, it)).collect()))
    }

    pub(super) fn create_topic(
        &mut self,
        id: TopicId,
        name: &str,
        settings: BTreeMap<String, String>,
        replicas: Vec<Nodes>,
    ) {
        let partitions = replicas.into_iter().map(|replicas| first_state(&self.image, &settings, replicas)).collect();
        self.emit(Record::CreateTopic { id, name: name.to_owned(), settings, partitions });
    }

    fn check_identity(&self, new: &NewTopic) -> Result<(), Refusal> {
        let NewTopic { id, name, .. } = new;
        check_topic_name(name).or_else(|why| refuse(Reason::InvalidTopic, why))?;
        if self.image.is_deleted(*id) {
            return refuse(Reason::UnknownTopicId, format!("topic '{name}' was created, and has since been deleted"));
        }
        if self.image.topic_named(name).is_some() {
            // Tools match on Kafka's wording here.
            return refuse(Reason::TopicAlreadyExists, format!("Topic '{name}' already exists."));
        }
        if is_internal_topic(name) || name == METADATA_TOPIC {
            return refuse(Reason::InvalidRequest, format!("'{name}' is internal: only the cluster creates it"));
        }
        if let Some(other) = Lookalikes::key(name).and_then(|key| self.lookalikes.0.get(&key)) {
            let message = format!("topic '{name}' collides with '{other}': metrics do not tell '.' from '_'");
            return refuse(Reason::InvalidTopic, message);
        }
        if id.0.is_nil() || self.image.topic(*id).is_some() {
            return refuse(Reason::InvalidRequest, format!("the topic id {id} is reserved or in use"));
        }
        Ok(())
    }

    fn replication_factor(&self, asked: Option<i16>) -> Result<usize, Refusal> {
        let registered = open_brokers(&self.image).count();
        let (factor, shortage) = match asked.or(self.settings.default_replication_factor) {
            Some(factor @ ..=0) => {
                let message = format!("the replication factor is {factor}; expected 1 or more, or -1 for the default");
                return refuse(Reason::InvalidReplicationFactor, message);
            }
            Some(factor) => (factor as usize, Reason::InvalidReplicationFactor),
            // Three controllers announce a real cluster, where a slow rollout must not leave a topic on one disk.
            None if self.settings.voter_count >= 3 => (3, Reason::AwaitingBrokers),
            None => (registered.clamp(1, 3), Reason::AwaitingBrokers),
        };
        if factor > registered {
            let cordoned = if registered < self.image.brokers().count() { " and not being emptied" } else { "" };
            let message = format!(
                "a replication factor of {factor} needs {factor} brokers, and {registered} are registered{cordoned}"
            );
            return refuse(shortage, message);
        }
        if open_brokers(&self.image).all(|broker| broker.fenced) {
            return refuse(shortage, "every broker is fenced, so none could lead the topic");
        }
        Ok(factor)
    }

    /// The replicas by partition index.
    fn check_assignments(&self, assignments: &[(i32, Vec<NodeId>)]) -> Result<Vec<Nodes>, Refusal> {
        let factor = assignments[0].1.len();
        let mut ordered = vec![Nodes::new(); assignments.len()];
        for (index, brokers) in assignments {
            let invalid = |why: String| refuse(Reason::InvalidReplicaAssignment, format!("partition {index} {why}"));
            let Some(replicas) = usize::try_from(*index).ok().and_then(|index| ordered.get_mut(index)) else {
                return invalid("is out of sequence: partitions are numbered from 0, without gaps".into());
            };
            if !replicas.is_empty() {
                return invalid("is assigned more than once".into());
            }
            *replicas = self.check_new_replicas(*index as usize, brokers, factor)?;
        }
        Ok(ordered)
    }

    fn check_new_replicas(&self, index: usize, brokers: &[NodeId], factor: usize) -> Result<Nodes, Refusal> {
        let invalid = |why: String| refuse(Reason::InvalidReplicaAssignment, format!("partition {index} {why}"));
        if brokers.len() != factor {
            return invalid(format!("has {} replicas, and the topic's first has {factor}", brokers.len()));
        }
        let replicas = self.check_replicas(brokers, &[]).or_else(invalid)?;
        if !replicas.iter().any(|replica| self.image.is_unfenced(*replica)) {
            return invalid("names no unfenced broker that could lead it".into());
        }
        Ok(replicas)
    }

    /// Checks a list of replicas for a partition that is on `present` now. The error follows the partition's name.
    pub(super) fn check_replicas(&self, brokers: &[NodeId], present: &[NodeId]) -> Result<Nodes, String> {
        let mut replicas = Nodes::new();
        for broker in brokers {
            // One that is a replica already may stay, or two such brokers could never be moved off a partition in turn.
            if self.image.broker(*broker).is_none() && !present.contains(broker) {
                return Err(format!("names broker {broker}, which is not registered"));
            }
            if self.image.is_cordoned(*broker) && !present.contains(broker) {
                return Err(format!("names broker {broker}, which is being emptied and takes no new replica"));
            }
            if replicas.contains(broker) {
                return Err(format!("names broker {broker} more than once"));
            }
            replicas.push(*broker);
        }
        if replicas.is_empty() { Err("names no broker".into()) } else { Ok(replicas) }
    }

    fn find_deletable(&self, topic: &TopicRef) -> Result<&Topic, Refusal> {
        let found = match topic {
            TopicRef::Name(name) => named_topic(&self.image, name)?,
            TopicRef::Id(id) => self
                .image
                .topic(*id)
                .ok_or_else(|| Refusal::new(Reason::UnknownTopicId, format!("no topic has the id {id}")))?,
        };
        if is_internal_topic(&found.name) {
            return refuse(Reason::InvalidRequest, format!("'{}' is internal and cannot be deleted", found.name));
        }
        Ok(found)
    }
}

pub(super) fn named_topic<'a>(image: &'a Image, name: &str) -> Result<&'a Topic, Refusal> {
    let unknown = || Refusal::new(Reason::UnknownTopicOrPartition, format!("no topic has the name {name:?}"));
    image.topic_named(name).ok_or_else(unknown)
}

/// The topic has `present` partitions, `planned` come before these in the request, and the cluster had `existing`.
fn check_partition_count(count: i64, present: usize, planned: usize, room: Room) -> Result<usize, Refusal> {
    if count <= 0 {
        let message = format!("the number of partitions is {count}; expected 1 or more, or -1 for the default");
        return refuse(Reason::InvalidPartitions, message);
    }
    let count = count as usize;
    for (whole, total, limit) in [
        ("a topic", present + count, MAX_PARTITIONS_IN_TOPIC),
        ("one request", planned + count, MAX_PARTITIONS_IN_REQUEST),
        ("by cluster.max.partitions, the cluster", room.used + planned + count, room.limit),
    ] {
        if total > limit {
            let message = format!("{whole} may have at most {limit} partitions, and this would make {total}");
            return refuse(Reason::PolicyViolation, message);
        }
    }
    Ok(count)
}
