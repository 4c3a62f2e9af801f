//! The state that replaying the metadata log builds. Applying a record costs what it changes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};

use super::{
    Access, Cause, Commit, FEATURE_LEVEL, MoveState, Nodes, Partition, Plan, PlanEnd, Record, Registration, Skip,
};
use crate::config::LiveConfig;
use crate::{BrokerEpoch, MetadataOffset, NodeId, PartitionId, ProducerId, TopicId};

/// How many deleted topics are remembered. A broker that was away for more sets their folders aside instead of
/// deleting them.
const DELETIONS_REMEMBERED: usize = 100_000;

static NO_SETTINGS: BTreeMap<String, String> = BTreeMap::new();

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub registration: Registration,
    pub epoch: BrokerEpoch,
    pub fenced: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    /// The settings that the topic overrides, under Kafka's keys.
    pub settings: BTreeMap<String, String>,
    pub partitions: Vec<Partition>,
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&Partition> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    pub fn indexed_partitions(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        (0..).map(|index| PartitionId { topic: self.id, index }).zip(&self.partitions)
    }
}

/// Serialises as its facts alone; the look-up tables are rebuilt from them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Image {
    pub(super) facts: Facts,
    #[serde(skip)]
    tables: Tables,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Facts {
    offset: MetadataOffset,
    /// Zero until the first controller has set it.
    feature_level: u16,
    pub brokers: BTreeMap<NodeId, Broker>,
    pub awaited_brokers: BTreeSet<NodeId>,
    pub last_broker_epoch: BrokerEpoch,
    pub topics: BTreeMap<TopicId, Topic>,
    deletions: VecDeque<TopicId>,
    pub next_producer_id: ProducerId,
    default_min_isr: Option<u16>,
    unclean_elections: u64,
    broker_settings: BTreeMap<Option<NodeId>, BTreeMap<String, String>>,
    cordoned: BTreeSet<NodeId>,
    /// The brokers that were replicas of a partition, and no longer are.
    pub departed: BTreeMap<PartitionId, Nodes>,
    pub plan: Option<(Arc<Plan>, Option<PlanEnd>)>,
    pub move_states: Vec<MoveState>,
    access: Access,
    group_settings: BTreeMap<String, BTreeMap<String, String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Tables {
    names: BTreeMap<Arc<str>, TopicId>,
    hosted: BTreeMap<NodeId, BTreeSet<PartitionId>>,
    reassigning: BTreeSet<PartitionId>,
    deleted: BTreeSet<TopicId>,
    partition_count: usize,
}

impl Default for Image {
    fn default() -> Self {
        let facts = Facts {
            offset: MetadataOffset(0),
            feature_level: 0,
            brokers: BTreeMap::new(),
            awaited_brokers: BTreeSet::new(),
            last_broker_epoch: BrokerEpoch(0),
            topics: BTreeMap::new(),
            deletions: VecDeque::new(),
            next_producer_id: ProducerId(0),
            default_min_isr: None,
            unclean_elections: 0,
            broker_settings: BTreeMap::new(),
            cordoned: BTreeSet::new(),
            departed: BTreeMap::new(),
            plan: None,
            move_states: Vec::new(),
            access: Access::default(),
            group_settings: BTreeMap::new(),
        };
        Self { facts, tables: Tables::default() }
    }
}

impl<'de> Deserialize<'de> for Image {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let facts = Facts::deserialize(deserializer)?;
        facts.check().map_err(serde::de::Error::custom)?;
        Ok(Self::from(facts))
    }
}

impl From<Facts> for Image {
    fn from(facts: Facts) -> Self {
        let mut tables = Tables { deleted: facts.deletions.iter().copied().collect(), ..Tables::default() };
        facts.topics.values().for_each(|topic| tables.add_topic(topic));
        Self { facts, tables }
    }
}

impl Image {
    /// How far the metadata log has been replayed.
    pub fn offset(&self) -> MetadataOffset {
        self.facts.offset
    }

    pub fn feature_level(&self) -> u16 {
        self.facts.feature_level
    }

    /// Says why this release cannot run in the cluster, if the cluster is above its level.
    pub fn check_feature_level(&self) -> Result<(), String> {
        match self.feature_level() {
            ..=FEATURE_LEVEL => Ok(()),
            level => Err(format!(
                "the cluster is at feature level {level}, and this release knows up to {FEATURE_LEVEL}: run a newer Highwater"
            )),
        }
    }

    /// The brokers that were registered before a forced recovery, and have not registered since.
    pub fn awaited_brokers(&self) -> impl Iterator<Item = NodeId> {
        self.facts.awaited_brokers.iter().copied()
    }

    /// How many unclean elections the cluster has ever had.
    pub fn unclean_elections(&self) -> u64 {
        self.facts.unclean_elections
    }

    pub fn broker(&self, id: NodeId) -> Option<&Broker> {
        self.facts.brokers.get(&id)
    }

    /// Every registered broker, by id.
    pub fn brokers(&self) -> impl Iterator<Item = &Broker> {
        self.facts.brokers.values()
    }

    pub fn is_unfenced(&self, id: NodeId) -> bool {
        self.broker(id).is_some_and(|broker| !broker.fenced)
    }

    /// Whether the broker may join an ISR on the strength of what it fetched under `epoch`.
    pub fn is_eligible(&self, id: NodeId, epoch: BrokerEpoch) -> bool {
        self.broker(id).is_some_and(|broker| !broker.fenced && broker.epoch == epoch)
    }

    pub fn last_broker_epoch(&self) -> BrokerEpoch {
        self.facts.last_broker_epoch
    }

    pub fn topic(&self, id: TopicId) -> Option<&Topic> {
        self.facts.topics.get(&id)
    }

    pub fn topic_named(&self, name: &str) -> Option<&Topic> {
        self.topic(*self.tables.names.get(name)?)
    }

    /// Every topic, by name.
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.topics_from("")
    }

    /// The topics whose names sort at `first` or after, by name.
    pub fn topics_from(&self, first: &str) -> impl Iterator<Item = &Topic> + use<'_> {
        let range = (std::ops::Bound::Included(first), std::ops::Bound::Unbounded);
        self.tables.names.range::<str, _>(range).map(|(_, id)| &self.facts.topics[id])
    }

    pub fn topic_count(&self) -> usize {
        self.facts.topics.len()
    }

    /// Whether a committed record deleted this topic.
    pub fn is_deleted(&self, id: TopicId) -> bool {
        self.tables.deleted.contains(&id)
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Partition> {
        self.topic(id.topic)?.partition(id.index)
    }

    pub fn partition_count(&self) -> usize {
        self.tables.partition_count
    }

    /// The partitions that have a replica on `broker`.
    pub fn hosted_on(&self, broker: NodeId) -> impl Iterator<Item = PartitionId> {
        self.tables.hosted.get(&broker).into_iter().flatten().copied()
    }

    pub fn replica_count_on(&self, broker: NodeId) -> usize {
        self.tables.hosted.get(&broker).map_or(0, BTreeSet::len)
    }

    /// The partitions whose replicas are being changed.
    pub fn reassigning(&self) -> impl Iterator<Item = PartitionId> {
        self.tables.reassigning.iter().copied()
    }

    pub fn next_producer_id(&self) -> ProducerId {
        self.facts.next_producer_id
    }

    pub fn default_min_isr(&self) -> Option<u16> {
        self.facts.default_min_isr
    }

    /// What was changed while it ran for one broker, or with `None`, for all.
    pub fn broker_settings(&self, broker: Option<NodeId>) -> &BTreeMap<String, String> {
        self.facts.broker_settings.get(&broker).unwrap_or(&NO_SETTINGS)
    }

    pub fn group_settings(&self, group: &str) -> &BTreeMap<String, String> {
        self.facts.group_settings.get(group).unwrap_or(&NO_SETTINGS)
    }

    /// The groups that have settings of their own.
    pub fn configured_groups(&self) -> impl ExactSizeIterator<Item = &str> {
        self.facts.group_settings.keys().map(String::as_str)
    }

    /// What applies on `broker`, or with `None` on a controller, given what that node was `started` with.
    pub fn live_config(&self, started: &LiveConfig, broker: Option<NodeId>) -> LiveConfig {
        started
            .overridden([self.broker_settings(None)].into_iter().chain(broker.map(|id| self.broker_settings(Some(id)))))
    }

    pub fn is_cordoned(&self, broker: NodeId) -> bool {
        self.facts.cordoned.contains(&broker)
    }

    /// Whether a committed record took the partition's replica away from `broker`.
    pub fn has_departed(&self, broker: NodeId, id: PartitionId) -> bool {
        self.facts.departed.get(&id).is_some_and(|brokers| brokers.contains(&broker))
    }

    /// Each partition that brokers have [departed](Self::has_departed) from, and those brokers.
    pub fn departures(&self) -> impl Iterator<Item = (PartitionId, &Nodes)> {
        self.facts.departed.iter().map(|(id, brokers)| (*id, brokers))
    }

    /// The latest plan, and how it ended if it has.
    pub fn plan(&self) -> Option<(&Arc<Plan>, Option<PlanEnd>)> {
        self.facts.plan.as_ref().map(|(plan, end)| (plan, *end))
    }

    pub fn running_plan(&self) -> Option<&Arc<Plan>> {
        self.plan().filter(|(_, end)| end.is_none()).map(|(plan, _)| plan)
    }

    /// One for each move of the latest plan.
    pub fn move_states(&self) -> &[MoveState] {
        &self.facts.move_states
    }

    pub fn access(&self) -> &Access {
        &self.facts.access
    }

    pub fn apply_commit(&mut self, commit: &Commit) {
        commit.records.iter().for_each(|record| self.apply(record));
        self.advance_to(commit.offset);
    }

    /// Notes that the log up to `offset` holds nothing more to apply.
    pub fn advance_to(&mut self, offset: MetadataOffset) {
        assert!(offset >= self.facts.offset, "the metadata log is replayed in order");
        self.facts.offset = offset;
    }

    /// # Panics
    ///
    /// If the record does not fit the image. A controller decides against the very state that its records meet, so
    /// that is a bug.
    pub fn apply(&mut self, record: &Record) {
        let Self { facts, tables } = self;
        match record {
            Record::RegisterBroker { registration, epoch, clean: _ } => {
                assert!(*epoch > facts.last_broker_epoch, "broker epochs rise");
                facts.last_broker_epoch = *epoch;
                let broker = Broker { registration: (**registration).clone(), epoch: *epoch, fenced: true };
                facts.brokers.insert(registration.id, broker);
                facts.awaited_brokers.remove(&registration.id);
            }
            Record::FenceBroker { broker, .. } | Record::UnfenceBroker { broker } => {
                let fenced = matches!(record, Record::FenceBroker { .. });
                facts.brokers.get_mut(broker).expect("the broker is registered").fenced = fenced;
            }
            Record::CreateTopic { id, name, settings, partitions } => {
                let name = Arc::from(name.as_str());
                let topic = Topic { id: *id, name, settings: settings.clone(), partitions: partitions.clone() };
                tables.add_topic(&topic);
                assert!(facts.topics.insert(*id, topic).is_none(), "topic ids are unique");
            }
            Record::DeleteTopic { id } => {
                let topic = facts.topics.remove(id).expect("a deleted topic exists");
                tables.names.remove(&topic.name);
                for (id, partition) in topic.indexed_partitions() {
                    tables.remove_partition(id, partition);
                    facts.departed.remove(&id);
                }
                tables.deleted.insert(*id);
                facts.deletions.push_back(*id);
                if facts.deletions.len() > DELETIONS_REMEMBERED {
                    tables.deleted.remove(&facts.deletions.pop_front().expect("not empty"));
                }
            }
            Record::ChangePartition { id, state, cause } => {
                facts.unclean_elections += u64::from(matches!(cause, Cause::UncleanElection { .. }));
                let topic = facts.topics.get_mut(&id.topic).expect("a changed partition's topic exists");
                let current = &mut topic.partitions[id.index as usize];
                assert!(state.partition_epoch > current.partition_epoch, "partition epochs rise");
                assert!(state.leader_epoch >= current.leader_epoch, "leader epochs never fall");
                if state.replicas != current.replicas || state.reassignment != current.reassignment {
                    tables.remove_partition(*id, current);
                    tables.add_partition(*id, state);
                    let mut departed = facts.departed.remove(id).unwrap_or_default();
                    departed.extend(current.replicas.iter().copied());
                    departed.retain(|broker| !state.replicas.contains(broker));
                    facts.departed.extend((!departed.is_empty()).then_some((*id, departed)));
                }
                *current = state.clone();
            }
            Record::AllocateProducerIds { broker: _, next } => {
                assert!(*next > facts.next_producer_id, "producer ids rise");
                facts.next_producer_id = *next;
            }
            Record::SetDefaultMinIsr { min_isr } => facts.default_min_isr = *min_isr,
            Record::SetFeatureLevel { level } => facts.feature_level = *level,
            Record::AddPartitions { topic, partitions } => {
                let topic = facts.topics.get_mut(topic).expect("a grown topic exists");
                for partition in partitions {
                    tables.add_partition(
                        PartitionId { topic: topic.id, index: topic.partitions.len() as i32 },
                        partition,
                    );
                    topic.partitions.push(partition.clone());
                }
            }
            Record::SetTopicSettings { topic, settings } => {
                facts.topics.get_mut(topic).expect("a configured topic exists").settings.clone_from(settings);
            }
            Record::SetBrokerSettings { broker, settings } if settings.is_empty() => {
                drop(facts.broker_settings.remove(broker))
            }
            Record::SetBrokerSettings { broker, settings } => {
                drop(facts.broker_settings.insert(*broker, settings.clone()))
            }
            Record::UnregisterBroker { broker } => {
                facts.brokers.remove(broker);
                facts.awaited_brokers.remove(broker);
                facts.cordoned.remove(broker);
                facts.broker_settings.remove(&Some(*broker));
            }
            Record::CordonBroker { broker, cordoned: true } => drop(facts.cordoned.insert(*broker)),
            Record::CordonBroker { broker, cordoned: false } => drop(facts.cordoned.remove(broker)),
            Record::StartPlan { plan } => {
                assert!(facts.plan.as_ref().is_none_or(|(_, end)| end.is_some()), "one plan runs at a time");
                facts.plan = Some((Arc::new((**plan).clone()), None));
                facts.move_states = vec![MoveState::Waiting; plan.moves.len()];
            }
            Record::EndPlan { end } => {
                facts.plan.as_mut().expect("a plan is running").1 = Some(*end);
                let open =
                    facts.move_states.iter_mut().filter(|it| matches!(it, MoveState::Waiting | MoveState::Running));
                open.for_each(|state| *state = MoveState::Skipped(Skip::Cancelled));
            }
            Record::AdvancePlan { index, state } => facts.move_states[*index as usize] = *state,
            Record::ChangeAccess(change) => facts.access.apply(change),
            Record::SetGroupSettings { group, settings } if settings.is_empty() => {
                drop(facts.group_settings.remove(group))
            }
            Record::SetGroupSettings { group, settings } => {
                drop(facts.group_settings.insert(group.clone(), settings.clone()))
            }
        }
    }
}

impl Tables {
    fn add_topic(&mut self, topic: &Topic) {
        assert!(self.names.insert(topic.name.clone(), topic.id).is_none(), "topic names are unique");
        topic.indexed_partitions().for_each(|(id, partition)| self.add_partition(id, partition));
    }

    fn add_partition(&mut self, id: PartitionId, partition: &Partition) {
        self.partition_count += 1;
        for replica in &partition.replicas {
            self.hosted.entry(*replica).or_default().insert(id);
        }
        if partition.reassignment.is_some() {
            self.reassigning.insert(id);
        }
    }

    fn remove_partition(&mut self, id: PartitionId, partition: &Partition) {
        self.partition_count -= 1;
        for replica in &partition.replicas {
            let hosted = self.hosted.get_mut(replica).expect("every replica is in the table");
            hosted.remove(&id);
            if hosted.is_empty() {
                self.hosted.remove(replica);
            }
        }
        self.reassigning.remove(&id);
    }
}
