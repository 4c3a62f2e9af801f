//! What the nodes last said, and the one [`Reading`] that follows from it. It asks nobody, and is told the time.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use highwater_admin::report::{LocalReplica, LocalReplicas, Quorum};
use highwater_common::{Address, TopicId};
use kafka_protocol::messages::MetadataResponse;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;

use super::history::in_ms;
use crate::report::Reading;

/// How long what a node said counts as its present state.
const FRESH: Duration = Duration::from_millis(900);

#[derive(Debug, Default)]
pub(super) struct View {
    topic_id: Option<TopicId>,
    brokers: BTreeMap<i32, Address>,
    /// When each address last answered, and whether it has failed to since.
    heard: HashMap<Address, (Instant, bool)>,
    last_alarm: Option<Instant>,
    partitions: BTreeMap<i32, Partition>,
    /// The outcome of the latest metadata request, if there has been one.
    probe: Option<Option<Duration>>,
    quorum: Option<(Instant, Quorum)>,
    /// What each partition's leader says of its log.
    logs: BTreeMap<i32, (Instant, LocalReplica)>,
    ends: BTreeMap<i32, i64>,
    commits: BTreeMap<i32, i64>,
}

#[derive(Debug)]
struct Partition {
    leader: Option<i32>,
    epoch: i32,
    isr_size: usize,
    /// The leader before, while there is none.
    former: Option<Failure>,
}

/// A leader that has lost its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Failure {
    pub last_heard: Instant,
    /// When a broker first told of it.
    pub noticed: Instant,
}

impl View {
    /// Takes in one broker's metadata, and gives the failures for which it is the first to name a new leader.
    pub fn hear(&mut self, now: Instant, from: &Address, answer: &MetadataResponse) -> Vec<Failure> {
        self.heard.insert(from.clone(), (now, false));
        for broker in &answer.brokers {
            let port = broker.port.try_into().unwrap_or(0);
            self.brokers.insert(broker.node_id.0, Address { host: broker.host.to_string(), port });
        }
        let Some(topic) = answer.topics.first().filter(|topic| topic.error_code == 0) else { return Vec::new() };
        self.topic_id = Some(TopicId(topic.topic_id));
        topic.partitions.iter().filter_map(|partition| self.hear_partition(now, from, partition)).collect()
    }

    fn hear_partition(&mut self, now: Instant, from: &Address, told: &MetadataResponsePartition) -> Option<Failure> {
        let leader = Some(told.leader_id.0).filter(|&id| id >= 0);
        let mut new = Partition { leader, epoch: told.leader_epoch, isr_size: told.isr_nodes.len(), former: None };
        if let Some(old) = self.partitions.get(&told.partition_index) {
            // Within an epoch, brokers that lag would make the ISR flap, so the leader's word counts.
            let is_leaders_word = || leader.and_then(|id| self.brokers.get(&id)) == Some(from);
            let is_news = new.epoch > old.epoch
                || (new.epoch == old.epoch && old.leader == leader && (is_leaders_word() || !self.is_led(now, old)));
            if !is_news {
                return None;
            }
            // A leader that hands over and stays in the ISR has not failed.
            let stays = |id: &i32| leader.is_some() && told.isr_nodes.iter().any(|member| member.0 == *id);
            let failed = old.leader.filter(|id| !stays(id)).and_then(|id| self.heard.get(self.brokers.get(&id)?));
            new.former = old.former.or(failed.map(|&(last_heard, _)| Failure { last_heard, noticed: now }));
        }
        let ended = new.former.take_if(|_| leader.is_some());
        self.partitions.insert(told.partition_index, new);
        ended
    }

    pub fn miss(&mut self, now: Instant, address: &Address) {
        if let Some((_, failed @ false)) = self.heard.get_mut(address) {
            (*failed, self.last_alarm) = (true, Some(now));
        }
    }

    pub fn probed(&mut self, took: Option<Duration>) {
        self.probe = Some(took);
    }

    pub fn hear_quorum(&mut self, now: Instant, quorum: Quorum) {
        if self.quorum.as_ref().is_none_or(|(at, known)| known.term <= quorum.term || now - *at > FRESH) {
            self.quorum = Some((now, quorum));
        }
    }

    pub fn hear_replicas(&mut self, now: Instant, told: LocalReplicas) {
        for replica in told.replicas.into_iter().filter(|replica| replica.is_leader) {
            // A leader that is cut off goes on saying that it leads.
            let known = self.logs.get(&replica.partition).filter(|(at, _)| now - *at < FRESH);
            if known.is_none_or(|(_, known)| known.leader_epoch <= replica.leader_epoch) {
                self.ends.insert(replica.partition, replica.high_watermark);
                self.logs.insert(replica.partition, (now, replica));
            }
        }
    }

    pub fn hear_ends(&mut self, ends: impl Iterator<Item = (i32, i64)>) {
        self.ends.extend(ends);
    }

    pub fn hear_commits(&mut self, commits: impl Iterator<Item = (i32, i64)>) {
        self.commits.extend(commits);
    }

    pub fn topic_id(&self) -> Option<TopicId> {
        self.topic_id
    }

    /// When a broker last stopped answering.
    pub fn last_alarm(&self) -> Option<Instant> {
        self.last_alarm
    }

    pub fn addresses(&self) -> Vec<Address> {
        self.brokers.values().cloned().collect()
    }

    /// The brokers that answer, by id.
    pub fn awake(&self, now: Instant) -> Vec<Address> {
        self.brokers.values().filter(|address| self.is_awake(now, address)).cloned().collect()
    }

    fn is_awake(&self, now: Instant, address: &Address) -> bool {
        self.heard.get(address).is_some_and(|&(at, failed)| !failed && now - at < FRESH)
    }

    fn is_led(&self, now: Instant, partition: &Partition) -> bool {
        partition.leader.and_then(|id| self.brokers.get(&id)).is_some_and(|address| self.is_awake(now, address))
    }

    pub fn reading(&self, now: Instant) -> Reading {
        let quorum = self.quorum.as_ref().filter(|(at, _)| now - *at < FRESH).map(|(_, quorum)| quorum);
        let logs = || self.logs.values().filter(|(at, _)| now - *at < FRESH).map(|(_, log)| log);
        let gap = |ahead: i64, behind: i64| ahead.saturating_sub(behind).max(0) as u64;
        let lag = |log: &LocalReplica| {
            let ends = log.followers.iter().filter_map(|follower| follower.log_end_offset);
            ends.min().map(|end| gap(log.log_end_offset, end))
        };
        let unread = self.commits.iter().filter_map(|(index, &commit)| Some(gap(*self.ends.get(index)?, commit)));
        let partitions = || self.partitions.values();
        let has_broker = self.heard.keys().any(|address| self.is_awake(now, address));
        Reading {
            metadata_ms: self.probe.flatten().map(in_ms),
            metadata_failed: self.probe == Some(None),
            term: quorum.map(|quorum| quorum.term),
            active_controller_id: quorum.map(|quorum| quorum.leader_id),
            quorum_lag: quorum.and_then(|quorum| quorum.voters.iter().filter_map(|voter| voter.lag).max()),
            isr_size: partitions().map(|it| it.isr_size as u64).min().filter(|_| has_broker),
            leaderless: partitions().map(|it| u64::from(!self.is_led(now, it))).reduce(u64::saturating_add),
            replica_lag: logs().filter_map(lag).max(),
            leo_minus_hw: logs().map(|log| gap(log.log_end_offset, log.high_watermark)).reduce(u64::saturating_add),
            consumer_lag: unread.reduce(u64::saturating_add),
        }
    }
}
