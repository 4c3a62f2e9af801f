//! What a seed decides before the clock starts: the cluster's shape, its settings, and the weather.

use std::collections::BTreeMap;
use std::time::Duration;

use highwater_common::NodeId;
use rand::Rng;
use rand::seq::IndexedRandom;

use crate::env::ms;

pub const TOPIC_NAME: &str = "orders";

/// A mistake that the simulated drivers make on purpose, to prove the checkers. Shipped code knows of none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(test), expect(dead_code, reason = "only the tests plant them"))]
pub enum Bug {
    /// A replica cuts its log to its high watermark when it starts to follow.
    TruncateToHighWatermark,
    /// The driver proposes admissions itself, so the high watermark does not wait for them.
    IgnoreAdmissionInFlight,
    /// A broker says that its last stop was clean, whatever it was.
    TrustUncleanRestart,
    /// The minimum ISR refuses `acks=all` writes, and does not stop the high watermark.
    MoveHighWatermarkBelowMinIsr,
    /// The controller drops the replicas that leave as soon as a move starts.
    RemoveBeforeAdding,
    /// A new topic's replica takes over the records of a deleted one of the same name.
    ReuseFolderByName,
    /// A replica in a failed folder is made anew in another, and the controller is not told.
    HideFailedFolder,
    /// A replica that is being added takes no role.
    NeverCopy,
    /// A leader's retention takes in records that are not committed.
    ExpireAboveHighWatermark,
    /// Retention runs on a clock that is ahead of the records'.
    ExpireEarly,
    /// A replica removes tombstones without regard to how far the others have compacted.
    RemoveTombstonesAlone,
    /// A broker that was moved off a compacted partition, and is added again, keeps the log that it had.
    KeepOutdatedLog,
    /// Compaction takes in records that are not committed.
    CompactAboveHighWatermark,
    /// A broker runs its logs without `flush.messages`.
    CommitBeforeSync,
    /// A leader takes an older producer's word that its transaction includes the partition.
    SkipVerification,
    /// A reader of committed records is served up to the high watermark.
    ReadPastStableOffset,
    /// A new coordinator does not take up the transactions that were decided before it.
    ForgetDecisions,
    /// A marker names neither its decision nor its leader, so a delayed copy is appended again.
    RepeatMarkers,
    /// A delayed EndTxn of an older producer is delivered, as the older protocol allows.
    DeliverLateEnd,
}

/// When the topic's old segments go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    Millis(i64),
    Bytes(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub brokers: i32,
    /// Of each broker, each on a disk of its own.
    pub folders: usize,
    pub partitions: i32,
    pub replication_factor: i16,
    pub min_isr: u16,
    /// Whether brokers sometimes start with a greater one, which then holds for all while they are registered.
    pub min_isr_moves: bool,
    /// How often the controller returns partitions to their preferred leaders, if it does.
    pub rebalance_interval: Option<Duration>,
    pub segment_bytes: u32,
    pub segment_ms: i64,
    pub retention: Option<Retention>,
    /// Whether a client asks for DeleteRecords.
    pub deletes_records: bool,
    /// Whether the topic is compacted, and its records have keys. The offsets topic always is.
    pub compacts: bool,
    pub delete_retention_ms: i64,
    /// `flush.messages=1`, for all topics.
    pub syncs: bool,
    /// Whether there are transactional producers, and readers of committed records.
    pub transacts: bool,
    pub fetch_bytes: usize,
    pub session_timeout: Duration,
    pub max_lag: Duration,
    /// The longest usual delay of a message, and of a commit of the metadata log.
    pub latency: Duration,
    /// Of a thousand messages, how many are dropped, how many repeated, and how many held up for long.
    pub mishaps: u32,
    /// The longest pause between two faults.
    pub fault_gap: Duration,
    /// When the faults stop.
    pub calm_at: Duration,
    /// Whether the ISRs must fill up again without any writes to help them.
    pub heals_idle: bool,
}

impl Plan {
    pub fn draw(rng: &mut impl Rng) -> Self {
        const SHAPES: [(i16, u16); 12] =
            [(1, 1), (2, 1), (2, 2), (3, 1), (3, 2), (3, 2), (3, 2), (3, 2), (3, 2), (3, 3), (4, 2), (5, 3)];
        const RETENTIONS: [Retention; 4] =
            [Retention::Millis(100), Retention::Millis(1_000), Retention::Bytes(0), Retention::Bytes(1_500)];
        let (replication_factor, min_isr) = pick(rng, &SHAPES);
        Self {
            brokers: i32::from(replication_factor) + pick(rng, &[0, 1, 1, 2]),
            folders: pick(rng, &[1, 2]),
            partitions: pick(rng, &[1, 1, 2]),
            replication_factor,
            min_isr,
            min_isr_moves: rng.random_ratio(1, 5),
            rebalance_interval: pick(rng, &[None, None, Some(ms(500))]),
            segment_bytes: pick(rng, &[500, 2_000, 6_000, 1 << 20]),
            segment_ms: pick(rng, &[300, 1 << 40, 1 << 40]),
            retention: Some(pick(rng, &RETENTIONS)).filter(|_| rng.random_ratio(1, 4)),
            deletes_records: rng.random_ratio(1, 6),
            compacts: rng.random_ratio(1, 3),
            delete_retention_ms: pick(rng, &[0, 100, 600]),
            syncs: rng.random_ratio(1, 5),
            fetch_bytes: pick(rng, &[1, 300, 1 << 20, 1 << 20]),
            session_timeout: ms(pick(rng, &[400, 700, 1_500])),
            max_lag: ms(pick(rng, &[200, 400, 1_000])),
            latency: ms(pick(rng, &[2, 10, 30])),
            mishaps: pick(rng, &[0, 2, 10, 30]),
            fault_gap: ms(pick(rng, &[300, 700, 1_500])),
            calm_at: ms(rng.random_range(3_000..9_000)),
            heals_idle: rng.random(),
            transacts: rng.random_ratio(1, 3),
        }
    }

    /// Gives every seed what `bug` needs to do harm, so that few seeds are enough to catch it.
    pub fn exposing(mut self, bug: Option<Bug>) -> Self {
        self.transacts &= bug.is_none();
        match bug {
            Some(Bug::RemoveTombstonesAlone | Bug::KeepOutdatedLog) => Self {
                brokers: 3,
                replication_factor: 2,
                min_isr: 1,
                min_isr_moves: false,
                segment_ms: 300,
                retention: None,
                deletes_records: false,
                compacts: true,
                delete_retention_ms: 0,
                ..self
            },
            Some(Bug::ExpireEarly) => Self { retention: Some(Retention::Millis(1_000)), segment_ms: 300, ..self },
            Some(Bug::ExpireAboveHighWatermark) => Self { retention: Some(Retention::Bytes(0)), ..self },
            Some(Bug::NeverCopy) => {
                Self { brokers: 2, replication_factor: 2, partitions: 1, calm_at: ms(500), heals_idle: true, ..self }
            }
            Some(Bug::CommitBeforeSync) => Self { syncs: true, ..self },
            Some(Bug::HideFailedFolder) => Self { folders: 2, ..self },
            Some(
                Bug::SkipVerification
                | Bug::ReadPastStableOffset
                | Bug::ForgetDecisions
                | Bug::RepeatMarkers
                | Bug::DeliverLateEnd,
            ) => Self { transacts: true, mishaps: 2, ..self },
            _ => self,
        }
    }

    pub fn topic_settings(&self) -> BTreeMap<String, String> {
        let policy = match (self.compacts, self.retention.is_some() || self.deletes_records) {
            (true, true) => "compact,delete",
            (true, false) => "compact",
            (false, _) => "delete",
        };
        let retention = match self.retention {
            None => ("retention.ms", "-1".into()),
            Some(Retention::Millis(millis)) => ("retention.ms", millis.to_string()),
            Some(Retention::Bytes(bytes)) => ("retention.bytes", bytes.to_string()),
        };
        [("cleanup.policy", policy.into()), retention].map(|(key, text)| (key.into(), text)).into()
    }

    pub fn broker_ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.brokers).map(NodeId)
    }
}

pub fn pick<T: Copy>(rng: &mut impl Rng, choices: &[T]) -> T {
    *choices.choose(rng).expect("there is a choice")
}
