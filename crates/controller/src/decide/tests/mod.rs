//! Stories told to a decider, and the cluster that they share.

mod access;
mod brokers;
mod chosen_elections;
mod elections;
mod folders;
mod moves;
mod plans;
mod random;
mod recovery;
mod settings;
mod topics;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use highwater_common::config::InternalTopic;
use highwater_common::control::{
    AlterIsr, AlterSettings, Configured, CreateTopics, CreatedTopic, Edit, Heartbeat, IsrProposal, Layout, LogReport,
    NewTopic, Reason, Reassign, Refusal, Register, SettingsChange, UnregisterBroker,
};
use highwater_common::metadata::{FEATURE_LEVEL, Image, Partition, Registration};
use highwater_common::{
    BrokerEpoch, DirectoryId, EpochEnd, IncarnationId, LeaderEpoch, NodeId, Offset, PartitionId, TopicId,
};
use uuid::Uuid;

use super::{Decider, Settings};

const SESSION: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(100);

fn settings() -> Settings {
    Settings {
        session_timeout: SESSION,
        default_partitions: 1,
        default_replication_factor: None,
        min_isr: None,
        unclean_elections: false,
        leader_rebalance_interval: None,
        offsets_topic: InternalTopic::new(1, 1),
        transactions_topic: InternalTopic::new(1, 1),
        voter_count: 1,
    }
}

fn ids(nodes: &[NodeId]) -> Vec<i32> {
    nodes.iter().map(|node| node.0).collect()
}

fn nodes(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

fn reason<T: std::fmt::Debug>(answer: Result<T, Refusal>) -> Reason {
    answer.unwrap_err().reason
}

fn placed(partitions: i32, factor: i16) -> Layout {
    Layout::Placed { partitions: Some(partitions), replication_factor: Some(factor) }
}

struct Cluster {
    decider: Decider,
    now: Instant,
    minted: u128,
}

impl Cluster {
    fn with(settings: Settings, brokers: i32) -> Self {
        let now = Instant::now();
        let mut cluster = Self { decider: Decider::new(Image::default(), settings, 7, now), now, minted: 0 };
        (1..=brokers).for_each(|broker| cluster.start(broker, false));
        cluster
    }

    fn of(brokers: i32) -> Self {
        Self::with(settings(), brokers)
    }

    /// Brokers 1 to `replicas`, and a partition on all of them in that order.
    fn with_partition(replicas: i32) -> (Self, PartitionId) {
        let mut cluster = Self::of(replicas);
        cluster.create("t", Layout::Assigned(vec![(0, (1..=replicas).map(NodeId).collect())])).unwrap();
        let id = cluster.partitions("t")[0];
        (cluster, id)
    }

    fn image(&self) -> &Image {
        self.decider.image()
    }

    fn mint(&mut self) -> Uuid {
        self.minted += 1;
        Uuid::from_u128(self.minted)
    }

    fn epoch(&self, broker: i32) -> BrokerEpoch {
        self.image().broker(NodeId(broker)).unwrap().epoch
    }

    /// What a new process on the broker's own disk would send.
    fn registration(&mut self, broker: i32, clean: bool) -> Register {
        let registration = Registration {
            id: NodeId(broker),
            incarnation: IncarnationId(self.mint()),
            directories: vec![DirectoryId(Uuid::from_u128(broker as u128))],
            rack: None,
            endpoints: Vec::new(),
            inter_broker_listener: "PLAINTEXT".into(),
            admin: None,
            min_isr: None,
            feature_level: FEATURE_LEVEL,
        };
        Register { registration, clean_stop: clean.then(|| self.epoch(broker)), holdings: Vec::new() }
    }

    fn register(&mut self, request: &Register) -> Result<BrokerEpoch, Refusal> {
        self.decider.register(self.now, request)
    }

    fn start(&mut self, broker: i32, clean: bool) {
        self.start_with(broker, clean, |_| {});
    }

    fn start_with(&mut self, broker: i32, clean: bool, adjust: impl FnOnce(&mut Registration)) {
        let mut request = self.registration(broker, clean);
        adjust(&mut request.registration);
        self.register(&request).unwrap();
        self.beat(broker, true, Vec::new());
    }

    fn beat(&mut self, broker: i32, serving: bool, logs: Vec<LogReport>) {
        let epoch = self.epoch(broker);
        self.decider
            .heartbeat(self.now, &Heartbeat { broker: NodeId(broker), epoch, serving, logs, offline: Vec::new() })
            .unwrap();
    }

    fn fail_folder(&mut self, broker: i32, partition: PartitionId) {
        let (epoch, offline) = (self.epoch(broker), vec![partition]);
        let heartbeat = Heartbeat { broker: NodeId(broker), epoch, serving: true, logs: Vec::new(), offline };
        self.decider.heartbeat(self.now, &heartbeat).unwrap();
    }

    fn unregister(&mut self, broker: i32) -> Result<(), Refusal> {
        self.decider.unregister_broker(self.now, &UnregisterBroker { broker: NodeId(broker) })
    }

    fn edit(&mut self, of: Configured, edits: &[(&str, Edit)]) -> Result<(), Refusal> {
        let edits = edits.iter().map(|(key, edit)| (key.to_string(), edit.clone())).collect();
        let changes = vec![SettingsChange { of, replace: false, edits }];
        self.decider.alter_settings(self.now, &AlterSettings { changes, validate_only: false }).remove(0)
    }

    fn set(&mut self, of: Configured, key: &str, text: &str) -> Result<(), Refusal> {
        self.edit(of, &[(key, Edit::Set(text.into()))])
    }

    /// `None` cancels.
    fn reassign(&mut self, id: PartitionId, to: Option<&[i32]>) -> Result<(), Refusal> {
        let moves = vec![(self.image().topic(id.topic).unwrap().name.to_string(), id.index, to.map(nodes))];
        let request = Reassign { request: self.mint(), moves, may_change_replication_factor: true };
        self.decider.reassign(&request).remove(0)
    }

    fn replicas(&self, id: PartitionId) -> Vec<i32> {
        ids(&self.state(id).replicas)
    }

    fn kill(&mut self, broker: i32) {
        self.decider.connection_refused(NodeId(broker), self.epoch(broker));
    }

    /// Lets time pass, with heartbeats from `alive`.
    fn pass(&mut self, time: Duration, alive: &[i32]) {
        for _ in 0..time.as_millis() / TICK.as_millis() {
            self.now += TICK;
            alive.iter().for_each(|broker| self.beat(*broker, true, Vec::new()));
            self.decider.tick(self.now);
        }
    }

    fn log_report(&self, partition: PartitionId, epochs: &[(i32, i64)]) -> LogReport {
        let epochs = epochs.iter().map(|&(epoch, end)| EpochEnd { epoch: LeaderEpoch(epoch), end: Offset(end) });
        LogReport {
            partition,
            leader_epoch: self.state(partition).leader_epoch,
            epochs: epochs.collect(),
            committed: None,
        }
    }

    fn report(&mut self, broker: i32, partition: PartitionId, epochs: &[(i32, i64)]) {
        self.beat(broker, true, vec![self.log_report(partition, epochs)]);
    }

    fn new_topic(&mut self, name: &str, layout: Layout) -> NewTopic {
        NewTopic { id: TopicId(self.mint()), name: name.into(), layout, settings: BTreeMap::new() }
    }

    fn submit(&mut self, topic: &NewTopic) -> Result<CreatedTopic, Refusal> {
        self.decider.create_topics(&CreateTopics { topics: vec![topic.clone()], validate_only: false }).remove(0)
    }

    fn create(&mut self, name: &str, layout: Layout) -> Result<CreatedTopic, Refusal> {
        let topic = self.new_topic(name, layout);
        self.submit(&topic)
    }

    fn partitions(&self, name: &str) -> Vec<PartitionId> {
        self.image().topic_named(name).unwrap().indexed_partitions().map(|(id, _)| id).collect()
    }

    fn state(&self, id: PartitionId) -> &Partition {
        self.image().partition(id).unwrap()
    }

    /// The ISR, the ELR and the last known replicas.
    fn lists(&self, id: PartitionId) -> String {
        let Partition { isr, elr, last_known, .. } = self.state(id);
        format!("{:?} {:?} {:?}", ids(isr), ids(elr), ids(last_known))
    }

    fn leader(&self, id: PartitionId) -> Option<i32> {
        self.state(id).leader.map(|leader| leader.0)
    }

    /// What the leader would send for `isr` to become the ISR.
    fn proposal(&self, id: PartitionId, isr: &[i32]) -> AlterIsr {
        let state = self.state(id);
        let (keep, admit): (Vec<_>, Vec<_>) = isr.iter().map(|id| NodeId(*id)).partition(|id| state.isr.contains(id));
        let proposal = IsrProposal {
            partition: id,
            leader_epoch: state.leader_epoch,
            partition_epoch: state.partition_epoch,
            keep: keep.into(),
            admit: admit.into_iter().map(|id| (id, self.epoch(id.0))).collect(),
        };
        let leader = state.leader.unwrap();
        AlterIsr { broker: leader, epoch: self.epoch(leader.0), proposals: vec![proposal] }
    }

    fn alter(&mut self, request: &AlterIsr) -> Result<(), Refusal> {
        self.decider.alter_isr(request)?.remove(0)
    }

    fn propose(&mut self, id: PartitionId, isr: &[i32]) -> Result<(), Refusal> {
        self.alter(&self.proposal(id, isr))
    }
}
