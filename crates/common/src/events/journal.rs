//! Tells an operator what one commit did, in a few lines however many partitions it touched.

use std::collections::BTreeMap;

use crate::PartitionId;
use crate::metadata::{Cause, Image, Partition, Record};

const MAX_TOPIC_LINES: usize = 10;

#[derive(Default)]
pub struct Journal {
    lines: Vec<String>,
    /// One for each partition that may have lost records, however many there are.
    pub warnings: Vec<String>,
    topics_changed: usize,
    /// By cause, as it is written.
    partitions: BTreeMap<String, Tally>,
    last_cause: Option<(Cause, String)>,
}

#[derive(Default)]
struct Tally {
    /// What happened to the first partition, for when it is the only one.
    first: String,
    elected: usize,
    offline: usize,
    others: usize,
}

impl Journal {
    /// `image` is the state before `record`.
    pub fn note(&mut self, image: &Image, record: &Record) {
        match record {
            Record::RegisterBroker { registration, epoch, clean } => {
                let unclean = !clean && image.broker(registration.id).is_some();
                let remark = if unclean { ", after an unclean stop" } else { "" };
                self.lines.push(format!("registered broker {} with epoch {epoch}{remark}", registration.id));
            }
            Record::FenceBroker { broker, cause } => self.lines.push(format!("fenced broker {broker}: {cause}")),
            Record::UnfenceBroker { broker } => self.lines.push(format!("unfenced broker {broker}")),
            Record::CreateTopic { name, partitions, .. } => {
                let (count, replicas) = (partitions.len(), partitions.first().map_or(0, |first| first.replicas.len()));
                self.note_topic(format!("created topic {name} (partitions: {count}, replication factor: {replicas})"));
            }
            Record::DeleteTopic { id } => {
                self.note_topic(format!("deleted topic {}", image.topic(*id).map_or("", |topic| &topic.name)));
            }
            Record::ChangePartition { id, state, cause: cause @ Cause::UncleanElection { .. } } => {
                let (topic, leader) = (image.topic(id.topic).map_or("", |topic| &topic.name), state.isr[0]);
                self.warnings.push(format!("partition {topic}-{} has leader {leader}: {cause}", id.index));
            }
            Record::ChangePartition { id, state, cause } => self.note_partition(image, *id, state, *cause),
            Record::AllocateProducerIds { .. }
            | Record::AddPartitions { .. }
            | Record::SetTopicSettings { .. }
            | Record::SetBrokerSettings { .. }
            | Record::UnregisterBroker { .. }
            | Record::CordonBroker { .. }
            | Record::StartPlan { .. }
            | Record::EndPlan { .. } => {}
            Record::SetFeatureLevel { level } => self.lines.push(format!("the feature level is now {level}")),
            Record::SetDefaultMinIsr { min_isr } => {
                let value = min_isr.map_or("unset".into(), |min_isr| min_isr.to_string());
                self.lines.push(format!("the default min.insync.replicas is now {value}"));
            }
        }
    }

    fn note_topic(&mut self, line: String) {
        self.topics_changed += 1;
        if self.topics_changed <= MAX_TOPIC_LINES {
            self.lines.push(line);
        }
    }

    fn note_partition(&mut self, image: &Image, id: PartitionId, state: &Partition, cause: Cause) {
        let Some((topic, before)) = image.topic(id.topic).zip(image.partition(id)) else { return };
        self.last_cause.take_if(|(last, _)| *last != cause);
        let (_, cause) = self.last_cause.get_or_insert_with(|| (cause, cause.to_string()));
        let tally = self.partitions.entry(cause.clone()).or_insert_with(|| {
            let leader = state.leader.map_or("no leader".into(), |leader| format!("leader {leader}"));
            let isr: Vec<_> = state.isr.iter().map(|replica| replica.0).collect();
            let first =
                format!("{}-{} has {leader} in epoch {}, ISR {isr:?}", topic.name, id.index, state.leader_epoch);
            Tally { first, ..Tally::default() }
        });
        match state.leader {
            leader if leader == before.leader => tally.others += 1,
            Some(_) => tally.elected += 1,
            None => tally.offline += 1,
        }
    }

    pub fn lines(mut self) -> Vec<String> {
        if self.topics_changed > MAX_TOPIC_LINES {
            self.lines.push(format!("created or deleted {} more topics", self.topics_changed - MAX_TOPIC_LINES));
        }
        for (cause, Tally { first, elected, offline, others }) in self.partitions {
            self.lines.push(match elected + offline + others {
                1 => format!("partition {first}: {cause}"),
                all => format!("{all} partitions changed, {elected} to a new leader and {offline} to none: {cause}"),
            });
        }
        self.lines
    }
}

#[cfg(test)]
mod tests {
    use crate::{LeaderEpoch, NodeId, PartitionEpoch, TopicId};

    use super::*;

    fn led_by(leader: Option<i32>, epoch: i32) -> Partition {
        Partition {
            replicas: [NodeId(1), NodeId(2)].into_iter().collect(),
            leader: leader.map(NodeId),
            leader_epoch: LeaderEpoch(epoch),
            partition_epoch: PartitionEpoch(epoch),
            isr: leader.map(NodeId).into_iter().collect(),
            elr: Default::default(),
            last_known: Default::default(),
            min_isr: 1,
            reassignment: None,
            recovering: false,
            offline: Default::default(),
        }
    }

    fn lines_for_new_leaders(leaders: &[Option<i32>]) -> Vec<String> {
        let (mut image, mut journal, topic) = (Image::default(), Journal::default(), TopicId::random());
        let partitions = vec![led_by(Some(1), 0); leaders.len()];
        image.apply(&Record::CreateTopic { id: topic, name: "t".into(), settings: BTreeMap::new(), partitions });
        for (index, leader) in (0..).zip(leaders) {
            let (id, cause) = (PartitionId { topic, index }, Cause::ConnectionRefused(NodeId(1)));
            journal.note(&image, &Record::ChangePartition { id, state: led_by(*leader, 1), cause });
        }
        journal.lines()
    }

    #[test]
    fn one_election_is_named_and_many_are_counted() {
        assert_eq!(
            lines_for_new_leaders(&[Some(2)]),
            ["partition t-0 has leader 2 in epoch 1, ISR [2]: broker 1 refused a connection"]
        );
        assert_eq!(
            lines_for_new_leaders(&[Some(2), Some(2), None, Some(1)]),
            ["4 partitions changed, 2 to a new leader and 1 to none: broker 1 refused a connection"]
        );
    }
}
