//! The control plane's series. What happens is counted as it happens, and how things stand is read at a scrape.
//!
//! A name that starts with `kafka_` is the one that Strimzi's JMX rules give the same figure.

use highwater_common::Timestamp;
use highwater_common::control::{QuorumMember, QuorumStatus};
use highwater_common::metadata::{Image, MoveState};
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{Gauge, GaugeVec, Histogram, HistogramOpts, IntCounter, Opts};

use crate::quorum::Quorum;

const VALID: &str = "the name is valid";
const LATENCY_BUCKETS: [f64; 15] =
    [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

pub struct Metrics {
    pub commit: Histogram,
    pub queue: Histogram,
    pub leader_changes: IntCounter,
    commits: IntCounter,
    records: IntCounter,
}

impl Default for Metrics {
    fn default() -> Self {
        let histogram = |name: &str, help: &str| {
            Histogram::with_opts(HistogramOpts::new(name, help).buckets(LATENCY_BUCKETS.into())).expect(VALID)
        };
        let counter = |name: &str, help: &str| IntCounter::new(name, help).expect(VALID);
        Self {
            commit: histogram("highwater_quorum_commit_duration_seconds", "From proposing a decision to applying it."),
            queue: histogram("highwater_quorum_queue_duration_seconds", "How long a request waited to be decided."),
            leader_changes: counter("highwater_quorum_leader_changes_total", "Changes of term that it has seen."),
            commits: counter("highwater_quorum_commits_total", "Entries that it committed as the active controller."),
            records: counter("highwater_quorum_records_total", "Changes that it committed as the active controller."),
        }
    }
}

impl Metrics {
    pub fn note_commit(&self, records: usize) {
        self.commits.inc();
        self.records.inc_by(records as u64);
    }
}

#[derive(Default)]
struct Sheet(Vec<MetricFamily>);

impl Sheet {
    fn gauge(&mut self, name: &str, help: &str, value: f64) {
        let gauge = Gauge::new(name, help).expect(VALID);
        gauge.set(value);
        self.0.extend(gauge.collect());
    }

    /// A series for each of `members` that has a value.
    fn each<'a>(
        &mut self,
        (name, help): (&str, &str),
        (label, members): (&str, impl Iterator<Item = &'a QuorumMember>),
        value: impl Fn(&QuorumMember) -> Option<f64>,
    ) {
        let gauges = GaugeVec::new(Opts::new(name, help), &[label]).expect(VALID);
        for (id, value) in members.filter_map(|member| Some((member.id, value(member)?))) {
            gauges.with_label_values(&[id.to_string()]).set(value);
        }
        self.0.extend(gauges.collect().into_iter().filter(|family| !family.get_metric().is_empty()));
    }
}

/// `observers` are the brokers that follow this controller's log.
pub fn gather(quorum: &Quorum, observers: Vec<QuorumMember>) -> Vec<MetricFamily> {
    let Metrics { commit, queue, leader_changes, commits, records } = &*quorum.metrics;
    let counted: [&dyn Collector; 5] = [commit, queue, leader_changes, commits, records];
    let mut sheet = Sheet(counted.iter().flat_map(|it| it.collect()).collect());

    let (status, leading, (log, snapshot)) = (quorum.local_status(), quorum.describe("", observers), quorum.sizes());
    let (leader, is_active) = (status.leader.map_or(-1, |leader| leader.0), leading.is_some());
    for (name, help, value) in [
        ("kafka_server_raftmetrics_current_epoch", "The Raft term.", status.term as f64),
        ("kafka_server_raftmetrics_current_leader", "The active controller's node id, or -1.", leader.into()),
        ("kafka_server_raftmetrics_high_watermark", "The last entry committed and applied.", status.committed.0 as f64),
        ("kafka_server_raftmetrics_log_end_offset", "The last entry in the log.", status.last_offset.0 as f64),
        ("kafka_controller_kafkacontroller_activecontrollercount", "1 if it leads a majority.", is_active.into()),
        ("highwater_quorum_voters", "The voters that its log names.", quorum.voter_count() as f64),
        ("highwater_quorum_log_bytes", "The size of the entries in the metadata log.", log as f64),
        ("highwater_quorum_snapshot_bytes", "The size of the latest metadata snapshot.", snapshot as f64),
    ] {
        sheet.gauge(name, help, value);
    }
    if let Some(status) = leading {
        lags(&mut sheet, &status);
        quorum.with_image(|image| {
            objects(&mut sheet, image);
            plan(&mut sheet, image);
        });
    }
    sheet.0
}

fn lags(sheet: &mut Sheet, QuorumStatus { committed, voters, observers, .. }: &QuorumStatus) {
    let voters = || ("voter", voters.iter().map(|voter| &voter.member));
    // A voter that this leader has never reached is not known to hold anything.
    let entries = |member: &QuorumMember| Some(committed.0.saturating_sub(member.offset.map_or(0, |it| it.0)) as f64);
    let now = Timestamp::now();
    let seconds = |member: &QuorumMember| Some((now.0 - member.last_caught_up?.0).max(0) as f64 / 1000.0);
    sheet.each(("highwater_quorum_voter_lag_entries", "Committed entries that a voter lacks."), voters(), entries);
    sheet.each(("highwater_quorum_voter_lag_seconds", "Since a voter was last seen caught up."), voters(), seconds);
    let brokers = || ("broker", observers.iter());
    sheet.each(("highwater_quorum_broker_lag_entries", "Committed entries that a broker lacks."), brokers(), entries);
    sheet.each(("highwater_quorum_broker_lag_seconds", "Since a broker was last seen caught up."), brokers(), seconds);
}

fn objects(sheet: &mut Sheet, image: &Image) {
    let (mut offline, mut misled) = (0, 0);
    for partition in image.topics().flat_map(|topic| &topic.partitions) {
        offline += usize::from(partition.leader.is_none());
        misled += usize::from(partition.leader.as_ref() != partition.replicas.first());
    }
    let fenced = image.brokers().filter(|broker| broker.fenced).count();
    for (name, help, count) in [
        ("globaltopiccount", "Topics in the cluster.", image.topic_count()),
        ("globalpartitioncount", "Partitions in the cluster.", image.partition_count()),
        ("offlinepartitionscount", "Partitions without a leader.", offline),
        ("preferredreplicaimbalancecount", "Partitions that their first replica does not lead.", misled),
        ("activebrokercount", "Registered brokers that are not fenced.", image.brokers().count() - fenced),
        ("fencedbrokercount", "Registered brokers that are fenced.", fenced),
    ] {
        sheet.gauge(&format!("kafka_controller_kafkacontroller_{name}"), help, count as f64);
    }
    let name = "kafka_controller_controllerstats_uncleanleaderelections_total";
    let unclean = IntCounter::new(name, "Unclean elections in the cluster's life.").expect(VALID);
    unclean.inc_by(image.unclean_elections());
    sheet.0.extend(unclean.collect());
}

fn plan(sheet: &mut Sheet, image: &Image) {
    let is_running = image.running_plan().is_some();
    sheet.gauge("highwater_plan_running", "1 while a plan of moves runs.", is_running.into());
    let opts = Opts::new("highwater_plan_moves", "The moves of the latest plan.");
    let gauges = GaugeVec::new(opts, &["state"]).expect(VALID);
    let [waiting, running, done, skipped] =
        ["waiting", "running", "done", "skipped"].map(|it| gauges.with_label_values(&[it]));
    for state in image.move_states() {
        match state {
            MoveState::Waiting => waiting.inc(),
            MoveState::Running => running.inc(),
            MoveState::Done => done.inc(),
            MoveState::Skipped(_) => skipped.inc(),
        }
    }
    sheet.0.extend(gauges.collect());
}
