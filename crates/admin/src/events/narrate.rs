//! Says what one commit did, in a few events however many partitions it touched. Every node says the same of it.

use std::collections::{BTreeMap, BTreeSet};

use highwater_common::events::{Event, Kind, Severity, Subject};
use highwater_common::metadata::{
    Cause, Commit, Image, MoveState, Partition, Plan, PlanEnd, Purpose, Record, is_internal_topic,
};
use highwater_common::{NodeId, PartitionId, TopicId};

use super::entry::{Change, Entry, Key, Part, Spread, topic_weight};
use crate::words::{count, list};

/// Of a commit's changes to topics and to access, unclean elections and skipped moves, this many each are told one by one.
const MAX_TOLD_SINGLY: usize = 20;
/// An event names as many of its topics as fit in this.
const MAX_SPREAD_BYTES: usize = 1 << 20;

type Settings = BTreeMap<String, String>;

pub(super) struct Told {
    pub entries: Vec<Entry>,
    /// A line for each partition that may have lost records, and has no entry of its own.
    pub further_losses: Vec<String>,
}

/// `image` is the state before the whole commit.
pub(super) fn narrate(image: &Image, commit: &Commit) -> Told {
    let mut story = Story {
        image,
        commit,
        seen: Seen::default(),
        told: Told { entries: Vec::new(), further_losses: Vec::new() },
        tallies: BTreeMap::new(),
        causes: Vec::new(),
        topic_changes: 0,
        unclean_elections: 0,
        skipped_moves: 0,
        access_changes: 0,
    };
    commit.records.iter().for_each(|record| story.note(record));
    story.finish()
}

/// What the commit's earlier records have changed, which lies over the image.
#[derive(Default)]
struct Seen<'a> {
    names: BTreeMap<TopicId, &'a str>,
    partitions: BTreeMap<PartitionId, &'a Partition>,
    partition_counts: BTreeMap<TopicId, usize>,
    topic_settings: BTreeMap<TopicId, &'a Settings>,
    broker_settings: BTreeMap<Option<NodeId>, &'a Settings>,
    group_settings: BTreeMap<&'a str, &'a Settings>,
    is_registered: BTreeMap<NodeId, bool>,
    fenced_for: BTreeMap<NodeId, Cause>,
    default_min_isr: Option<Option<u16>>,
    plan: Option<&'a Plan>,
}

/// All that one change befell, for one cause.
#[derive(Default)]
struct Tally<'a> {
    topics: BTreeMap<&'a str, BTreeMap<i32, Option<NodeId>>>,
    nodes: BTreeSet<NodeId>,
    /// The last partition before and after, for when it is the only one.
    last: Option<(&'a Partition, &'a Partition)>,
}

struct Story<'a> {
    image: &'a Image,
    commit: &'a Commit,
    seen: Seen<'a>,
    told: Told,
    /// By the position of the cause in `causes`.
    tallies: BTreeMap<(usize, Change), Tally<'a>>,
    causes: Vec<Option<Cause>>,
    topic_changes: usize,
    unclean_elections: usize,
    skipped_moves: usize,
    access_changes: usize,
}

impl<'a> Story<'a> {
    fn note(&mut self, record: &'a Record) {
        match record {
            Record::RegisterBroker { registration, epoch, clean } => {
                let id = registration.id;
                let is_known = self.seen.is_registered.insert(id, true).unwrap_or(self.image.broker(id).is_some());
                let (severity, cause) = match (is_known, clean) {
                    (false, _) => (Severity::Info, "it has joined the cluster"),
                    (true, true) => (Severity::Info, "it has restarted"),
                    (true, false) => (Severity::Warning, "it has restarted after an unclean stop"),
                };
                self.of_broker(severity, id, format!("registered broker {id} with epoch {epoch}"), Some(cause.into()));
            }
            Record::FenceBroker { broker, cause } => {
                self.seen.fenced_for.insert(*broker, *cause);
                self.of_broker(gravity(*cause), *broker, format!("fenced broker {broker}"), Some(cause.to_string()));
            }
            Record::UnfenceBroker { broker } => {
                let cause = Some("it is ready to serve".into());
                self.of_broker(Severity::Info, *broker, format!("unfenced broker {broker}"), cause);
            }
            Record::UnregisterBroker { broker } => {
                self.seen.is_registered.insert(*broker, false);
                self.of_broker(Severity::Info, *broker, format!("unregistered broker {broker}"), None);
            }
            Record::ChangeAccess(change) => {
                self.access_changes += 1;
                if self.access_changes <= MAX_TOLD_SINGLY {
                    self.tell(Kind::Access, Severity::Info, Subject::Cluster, change.to_string(), None);
                }
            }
            Record::CordonBroker { broker, cordoned } => {
                let what = format!("{} broker {broker}", if *cordoned { "cordoned" } else { "uncordoned" });
                self.of_broker(Severity::Info, *broker, what, None);
            }
            Record::CreateTopic { id, name, settings, partitions } => {
                self.seen.names.insert(*id, name);
                self.seen.topic_settings.insert(*id, settings);
                let (count, factor) =
                    (self.grow(*id, partitions), partitions.first().map_or(0, |it| it.replicas.len()));
                let settings = String::from_iter(settings.iter().map(|(key, value)| format!(", {key}: {value}")));
                self.of_topic(
                    Change::Created,
                    *id,
                    format!("partitions: {count}, replication factor: {factor}{settings}"),
                );
            }
            Record::DeleteTopic { id } => {
                self.of_topic(Change::Deleted, *id, format!("partitions: {}", self.partition_count(*id)));
            }
            Record::AddPartitions { topic, partitions } => {
                let (before, after) = (self.partition_count(*topic), self.grow(*topic, partitions));
                self.of_topic(Change::Grown, *topic, format!("from {before} to {after}"));
            }
            Record::SetTopicSettings { topic, settings } => {
                let stored = self.image.topic(*topic).map(|topic| &topic.settings);
                let before = self.seen.topic_settings.insert(*topic, settings).or(stored);
                if let Some(changes) = before.and_then(|before| differences(before, settings)) {
                    self.of_topic(Change::Configured, *topic, changes);
                }
            }
            Record::SetBrokerSettings { broker, settings } => {
                let before = self.seen.broker_settings.insert(*broker, settings);
                let Some(changes) = differences(before.unwrap_or(self.image.broker_settings(*broker)), settings) else {
                    return;
                };
                let whose = broker.map_or("all brokers".into(), |broker| format!("broker {broker}"));
                let (subject, what) = (
                    broker.map_or(Subject::Cluster, Subject::Node),
                    format!("changed settings of {whose} ({changes})"),
                );
                self.tell(Kind::Config, Severity::Info, subject, what, None);
            }
            Record::SetGroupSettings { group, settings } => {
                let before = self.seen.group_settings.insert(group, settings);
                if let Some(changes) = differences(before.unwrap_or(self.image.group_settings(group)), settings) {
                    let what = format!("changed settings of group {group} ({changes})");
                    self.tell(Kind::Config, Severity::Info, Subject::Group(group.clone()), what, None);
                }
            }
            Record::SetDefaultMinIsr { min_isr } => {
                let before = self.seen.default_min_isr.replace(*min_isr).unwrap_or(self.image.default_min_isr());
                let what =
                    format!("changed the default min.insync.replicas from {} to {}", value(before), value(*min_isr));
                self.tell(Kind::Config, Severity::Info, Subject::Cluster, what, None);
            }
            Record::SetFeatureLevel { level } => {
                let what = format!("the feature level is now {level}");
                self.tell(Kind::Config, Severity::Info, Subject::Cluster, what, None);
            }
            Record::StartPlan { plan } => {
                self.seen.plan = Some(plan);
                let mebibytes = plan.moves.iter().map(|it| it.bytes).sum::<u64>().div_ceil(1 << 20);
                self.of_plan(plan, format!("began a plan (moves: {}, to copy: {mebibytes} MiB)", plan.moves.len()));
            }
            Record::EndPlan { end: PlanEnd { at, cancelled, .. } } => {
                let Some(plan) = self.plan() else { return };
                let (verb, seconds) =
                    (if *cancelled { "cancelled" } else { "finished" }, (at.0 - plan.started.0) / 1000);
                self.of_plan(plan, format!("{verb} a plan after {} s (moves: {})", seconds.max(0), plan.moves.len()));
            }
            Record::ChangePartition { id, state, cause } => {
                if let Some(before) = self.seen.partitions.insert(*id, state).or(self.image.partition(*id)) {
                    self.of_partition(*id, before, state, *cause);
                }
            }
            Record::AdvancePlan { index, state: MoveState::Skipped(why) } => {
                let Some(skipped) = self.plan().and_then(|plan| plan.moves.get(*index as usize)) else { return };
                self.skipped_moves += 1;
                if self.skipped_moves <= MAX_TOLD_SINGLY {
                    let (name, index) = (self.name(skipped.partition.topic), skipped.partition.index);
                    let (subject, what) = match name {
                        "" => (Subject::Cluster, format!("the plan skipped partition {index} of a deleted topic")),
                        _ => (
                            Subject::Partition(name.into(), index),
                            format!("the plan skipped partition {name}-{index}"),
                        ),
                    };
                    self.tell(Kind::Reassignment, Severity::Info, subject, what, Some(why.to_string()));
                }
            }
            Record::AllocateProducerIds { .. } | Record::AdvancePlan { .. } => {}
        }
    }

    /// The plan that runs, or that this commit ends.
    fn plan(&self) -> Option<&'a Plan> {
        self.seen.plan.or(self.image.plan().filter(|(_, end)| end.is_none()).map(|(plan, _)| &**plan))
    }

    fn name(&self, topic: TopicId) -> &'a str {
        let stored = || self.image.topic(topic).map(|topic| &*topic.name);
        self.seen.names.get(&topic).copied().or_else(stored).unwrap_or_default()
    }

    fn partition_count(&self, topic: TopicId) -> usize {
        let stored = || self.image.topic(topic).map(|topic| topic.partitions.len());
        self.seen.partition_counts.get(&topic).copied().or_else(stored).unwrap_or(0)
    }

    /// Gives the topic's new number of partitions.
    fn grow(&mut self, topic: TopicId, added: &'a [Partition]) -> usize {
        let first = self.partition_count(topic);
        self.seen.partitions.extend((first as i32..).map(|index| PartitionId { topic, index }).zip(added));
        self.seen.partition_counts.insert(topic, first + added.len());
        first + added.len()
    }

    fn tell(
        &mut self,
        kind: Kind,
        severity: Severity,
        subject: Subject,
        what: String,
        cause: Option<String>,
    ) -> &mut Entry {
        let Key { at, serial } = Key::of_commit(self.commit.at, self.commit.offset, self.told.entries.len());
        let nodes = if let Subject::Node(node) = subject { [node].into() } else { BTreeSet::new() };
        let event = Event { at, kind, severity, subject, what, cause };
        self.told.entries.push_mut(Entry { serial, event, nodes, spread: None })
    }

    fn of_broker(&mut self, severity: Severity, broker: NodeId, what: String, cause: Option<String>) {
        self.tell(Kind::Broker, severity, Subject::Node(broker), what, cause);
    }

    fn of_plan(&mut self, plan: &Plan, what: String) {
        let (subject, cause) = match plan.purpose {
            Purpose::Balance => (Subject::Cluster, "an operator asked for balance".into()),
            Purpose::AutomaticBalance => (Subject::Cluster, "the load stayed uneven".into()),
            Purpose::Decommission(id) => (Subject::Node(id), format!("broker {id} is being decommissioned")),
            Purpose::ReplicationFactor(topic) => {
                let name = self.name(topic);
                (Subject::Topic(name.into()), format!("the replication factor of {name} is being changed"))
            }
        };
        self.tell(Kind::Reassignment, Severity::Info, subject, what, Some(cause));
    }

    fn of_topic(&mut self, change: Change, topic: TopicId, detail: String) {
        let name = self.name(topic);
        self.topic_changes += 1;
        if self.topic_changes > MAX_TOLD_SINGLY {
            self.tally(change, None).topics.entry(name).or_default();
        } else {
            let what = format!("{} ({detail})", change.told_of(&[(name, Vec::new())]));
            self.tell(kind(change), Severity::Info, Subject::Topic(name.into()), what, None);
        }
    }

    fn of_partition(&mut self, id: PartitionId, before: &'a Partition, after: &'a Partition, cause: Cause) {
        let name = self.name(id.topic);
        if let Cause::UncleanElection { .. } = cause {
            let what = Change::ElectedUncleanly.told_of(&[(name, vec![(id.index, after.leader)])]);
            self.unclean_elections += 1;
            if self.unclean_elections > MAX_TOLD_SINGLY {
                self.told.further_losses.push(format!("{what}: {cause}"));
                return self.tally(Change::ElectedUncleanly, None).add(name, id.index, before, after);
            }
            let subject = Subject::Partition(name.into(), id.index);
            let entry = self.tell(Kind::Election, Severity::Error, subject, what, Some(cause.to_string()));
            return entry.nodes.extend(after.leader);
        }
        let mut changes = Vec::from_iter(only_in(&after.offline, &before.offline).map(Change::ReplicaFailed));
        changes.extend(only_in(&before.isr, &after.isr).map(Change::LeftIsr));
        changes.extend(only_in(&after.isr, &before.isr).map(Change::JoinedIsr));
        if after.leader != before.leader {
            changes.push(if after.leader.is_some() { Change::Elected } else { Change::LostLeader });
        }
        // A partition without a leader has worse trouble, which is told.
        let is_stalled = |partition: &Partition| partition.leader.is_some() && partition.is_under_min_isr();
        match (is_stalled(before), is_stalled(after)) {
            (false, true) => changes.push(Change::FellBelowMinIsr),
            (true, false) if after.leader.is_some() => changes.push(Change::RegainedMinIsr),
            _ => {}
        }
        match (&before.reassignment, &after.reassignment) {
            (Some(_), None) if cause == Cause::ReassignmentCancelled => changes.push(Change::MoveCancelled),
            (was, None) if was.is_some() || before.replicas != after.replicas => changes.push(Change::MoveEnded),
            (was, Some(now))
                if was.as_ref().is_none_or(|was| (&was.adding, &was.removing) != (&now.adding, &now.removing)) =>
            {
                changes.push(Change::MoveBegan);
            }
            _ => {}
        }
        // The leader's proposal of the last new replica ends a move, and whatever comes with it is the move's doing.
        let ends_a_move =
            cause == Cause::LeaderProposed && before.reassignment.is_some() && after.reassignment.is_none();
        for change in changes {
            let cause = match change {
                Change::Elected if ends_a_move => Cause::Reassignment,
                Change::LeftIsr(broker) if ends_a_move && !after.replicas.contains(&broker) => Cause::Reassignment,
                // Brokers that are fenced together leave in one change, which has the cause of the first.
                Change::LeftIsr(broker) => self.seen.fenced_for.get(&broker).copied().unwrap_or(cause),
                _ => cause,
            };
            let tally = self.tally(change, Some(cause));
            tally.add(name, id.index, before, after);
            match change {
                Change::ReplicaFailed(broker) | Change::LeftIsr(broker) | Change::JoinedIsr(broker) => {
                    tally.nodes.insert(broker);
                }
                Change::MoveBegan | Change::MoveEnded | Change::MoveCancelled => {
                    tally.nodes.extend(before.replicas.iter().chain(&after.replicas));
                }
                _ => tally.nodes.extend(before.leader.into_iter().chain(after.leader)),
            }
        }
    }

    fn tally(&mut self, change: Change, cause: Option<Cause>) -> &mut Tally<'a> {
        let position = self.causes.iter().rposition(|known| *known == cause).unwrap_or_else(|| {
            self.causes.push(cause);
            self.causes.len() - 1
        });
        self.tallies.entry((position, change)).or_default()
    }

    fn finish(mut self) -> Told {
        if let more @ 1.. = self.access_changes.saturating_sub(MAX_TOLD_SINGLY) {
            let what = format!("made {} to users, ACLs and quotas", count(more, "further change"));
            self.tell(Kind::Access, Severity::Info, Subject::Cluster, what, None);
        }
        for ((position, change), Tally { topics, nodes, last }) in std::mem::take(&mut self.tallies) {
            let topics = topics.into_iter().map(|(name, parts)| (name.to_owned(), Vec::<Part>::from_iter(parts)));
            let (mut topics, cause) = (Vec::from_iter(topics), self.causes[position]);
            let mut what = change.told_of(&topics);
            let subject = match (&topics[..], last) {
                ([(name, parts)], Some((before, after))) if parts.len() == 1 => {
                    what += &format!(" ({})", detail(change, before, after));
                    Subject::Partition(name.clone(), parts[0].0)
                }
                ([(name, _)], _) => Subject::Topic(name.clone()),
                _ => Subject::Cluster,
            };
            let (topic_count, mut bytes) = (topics.len(), 0);
            topics.retain(|(name, parts)| {
                bytes += topic_weight(name, parts);
                bytes <= MAX_SPREAD_BYTES
            });
            let reason = match (change, cause, last.and_then(|(_, after)| after.reassignment.as_ref())) {
                (Change::MoveBegan, Some(Cause::Reassignment), Some(last)) => Some(String::from(match self.plan() {
                    Some(_) => "a plan is running",
                    None if topics.iter().all(|(name, _)| is_internal_topic(name)) && last.removing.is_empty() => {
                        "it gains replicas as brokers join"
                    }
                    None => "an operator asked for it",
                })),
                _ => reason(change, cause),
            };
            let entry = self.tell(kind(change), severity(change, cause), subject, what, reason);
            (entry.nodes, entry.spread) = (nodes, Some(Spread { change, topics, topic_count }));
        }
        if let more @ 1.. = self.skipped_moves.saturating_sub(MAX_TOLD_SINGLY) {
            let what = format!("the plan skipped further moves ({more})");
            self.tell(Kind::Reassignment, Severity::Info, Subject::Cluster, what, None);
        }
        self.told
    }
}

impl<'a> Tally<'a> {
    fn add(&mut self, topic: &'a str, index: i32, before: &'a Partition, after: &'a Partition) {
        self.topics.entry(topic).or_default().insert(index, after.leader);
        self.last = Some((before, after));
    }
}

fn only_in(these: &[NodeId], those: &[NodeId]) -> impl Iterator<Item = NodeId> {
    these.iter().copied().filter(|node| !those.contains(node))
}

fn value(value: Option<impl ToString>) -> String {
    value.map_or("unset".into(), |value| value.to_string())
}

fn differences(before: &Settings, after: &Settings) -> Option<String> {
    let keys = BTreeSet::from_iter(before.keys().chain(after.keys()));
    let changed = keys.into_iter().filter(|key| before.get(*key) != after.get(*key));
    let changes =
        list(changed.map(|key| format!("{key} from {} to {}", value(before.get(key)), value(after.get(key)))));
    (!changes.is_empty()).then_some(changes)
}

fn detail(change: Change, before: &Partition, after: &Partition) -> String {
    match change {
        Change::MoveBegan => {
            let (leaving, from) =
                after.reassignment.as_ref().map_or((&[][..], &[][..]), |it| (&it.removing, &it.original));
            format!("from [{}] to [{}]", list(from), list(only_in(&after.replicas, leaving)))
        }
        Change::MoveEnded => {
            let from = before.reassignment.as_ref().map_or(&before.replicas, |it| &it.original);
            format!("from [{}] to [{}]", list(from), list(&after.replicas))
        }
        Change::MoveCancelled => format!("back to [{}]", list(&after.replicas)),
        _ => format!("leader epoch {}, ISR [{}]", after.leader_epoch, list(&after.isr)),
    }
}

fn kind(change: Change) -> Kind {
    match change {
        Change::Created | Change::Deleted | Change::Grown => Kind::Topic,
        Change::Configured => Kind::Config,
        Change::ReplicaFailed(_) => Kind::Disk,
        Change::LeftIsr(_) | Change::JoinedIsr(_) | Change::FellBelowMinIsr | Change::RegainedMinIsr => Kind::Isr,
        Change::LostLeader | Change::Elected | Change::ElectedUncleanly => Kind::Election,
        Change::MoveBegan | Change::MoveEnded | Change::MoveCancelled => Kind::Reassignment,
    }
}

/// A failure is a warning, and what an operator or a recovery brings about is not.
fn gravity(cause: Cause) -> Severity {
    use Cause::*;
    match cause {
        SessionExpired(_) | ConnectionRefused(_) | RestartedUncleanly(_) | FolderFailed(_) => Severity::Warning,
        LeaderProposed | BestLog => Severity::Warning,
        _ => Severity::Info,
    }
}

fn severity(change: Change, cause: Option<Cause>) -> Severity {
    match change {
        Change::LostLeader | Change::ElectedUncleanly | Change::FellBelowMinIsr | Change::ReplicaFailed(_) => {
            Severity::Error
        }
        Change::LeftIsr(_) | Change::Elected => cause.map_or(Severity::Info, gravity),
        _ => Severity::Info,
    }
}

fn reason(change: Change, cause: Option<Cause>) -> Option<String> {
    Some(match (change, cause) {
        (Change::ElectedUncleanly, _) => {
            "unclean elections, which may have lost the offsets that the controller logs".into()
        }
        (Change::LeftIsr(_), Some(Cause::LeaderProposed)) => "it fell behind its leader".into(),
        (Change::JoinedIsr(_), Some(Cause::LeaderProposed)) => "it caught up with its leader".into(),
        (Change::FellBelowMinIsr, Some(Cause::LeaderProposed)) => "a follower fell behind".into(),
        (Change::RegainedMinIsr, Some(Cause::LeaderProposed)) => "a follower caught up".into(),
        (Change::MoveEnded, Some(Cause::Reassignment | Cause::LeaderProposed)) => "the new replicas are in sync".into(),
        (_, cause) => cause?.to_string(),
    })
}
