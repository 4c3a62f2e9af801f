//! Every decision of the active controller: registration, fencing, elections, ISR changes, topics, settings and moves.
//!
//! A request or the time goes in, and records come out. Committing them, and holding each answer back until they are
//! committed, is the driver's job. Nothing here does I/O or reads a clock.

mod access;
mod answered;
pub mod automatic;
mod best_log;
mod brokers;
mod elections;
mod internal_topics;
mod isr;
mod partition;
mod placement;
mod plans;
mod reassign;
mod settings;
#[cfg(test)]
mod tests;
mod topics;

use std::time::{Duration, Instant};

use highwater_common::authorize::Acl;
use highwater_common::config::{ControllerConfig, InternalTopic, LiveConfig};
use highwater_common::control::DeletedTopic;
use highwater_common::metadata::{Cause, FEATURE_LEVEL, Image, Record};
use highwater_common::{NodeId, PartitionId};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use self::answered::Answered;
use self::best_log::Ballots;
use self::brokers::Sessions;
use self::partition::Event;
use self::placement::Load;
use self::plans::Delays;
use self::settings::MIN_ISR;
use self::topics::Lookalikes;
pub use self::topics::MAX_PARTITIONS_IN_REQUEST;

/// The part of a controller's configuration that decisions depend on.
#[derive(Clone, Debug)]
pub struct Settings {
    pub session_timeout: Duration,
    pub default_partitions: i32,
    pub default_replication_factor: Option<i16>,
    pub min_isr: Option<u16>,
    pub unclean_elections: bool,
    pub leader_rebalance_interval: Option<Duration>,
    pub offsets_topic: InternalTopic,
    pub transactions_topic: InternalTopic,
    pub voter_count: usize,
}

impl Settings {
    pub fn new(config: &ControllerConfig, voter_count: usize) -> Self {
        Self {
            session_timeout: config.session_timeout,
            default_partitions: config.default_partitions,
            default_replication_factor: config.default_replication_factor,
            min_isr: config.min_isr,
            unclean_elections: config.unclean_elections,
            leader_rebalance_interval: config.leader_rebalance_interval,
            offsets_topic: config.offsets_topic,
            transactions_topic: config.transactions_topic,
            voter_count,
        }
    }
}

/// Decides against an image that includes everything it has decided, committed or not.
///
/// When the fate of its records is in doubt, drop it and build another from the committed image.
pub struct Decider {
    image: Image,
    settings: Settings,
    random: ChaCha8Rng,
    records: Vec<Record>,
    sessions: Sessions,
    ballots: Ballots,
    load: Load,
    lookalikes: Lookalikes,
    deletions: Answered<DeletedTopic>,
    acl_deletions: Answered<Vec<Acl>>,
    changes: Answered<()>,
    /// As the node was started.
    live: LiveConfig,
    /// An internal topic is short of replicas, and a move or a plan was in the way.
    internal_growth_waits: bool,
    last_rebalance: Instant,
    delays: Delays,
}

impl Decider {
    /// Every unfenced broker starts with a whole session. There are records to take at once if `settings` differ from
    /// those of the controller before.
    pub fn new(image: Image, settings: Settings, seed: u64, now: Instant) -> Self {
        let mut decider = Self {
            sessions: Sessions::new(&image, settings.session_timeout, now),
            ballots: Ballots::default(),
            load: Load::of(&image),
            lookalikes: Lookalikes::of(&image),
            deletions: Answered::new(),
            acl_deletions: Answered::new(),
            changes: Answered::new(),
            live: LiveConfig::default(),
            internal_growth_waits: false,
            last_rebalance: now,
            delays: Delays::default(),
            random: ChaCha8Rng::seed_from_u64(seed),
            records: Vec::new(),
            image,
            settings,
        };
        if decider.image.feature_level() == 0 {
            decider.emit(Record::SetFeatureLevel { level: FEATURE_LEVEL });
        }
        decider.update_default_min_isr();
        decider.provide_internal_topics();
        decider
    }

    /// Takes the node's own values of the settings that can also be set for the whole cluster.
    pub fn with_live(self, live: LiveConfig) -> Self {
        Self { live, ..self }
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    /// All that was decided since the last call. It must commit as one entry.
    pub fn take_records(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.records)
    }

    /// Call this about every 100 ms. A long gap is taken for a stall of the controller itself.
    pub fn tick(&mut self, now: Instant) {
        self.expire_sessions(now);
        self.close_overdue_ballots(now);
        self.return_to_preferred_leaders(now);
        if self.internal_growth_waits {
            self.provide_internal_topics();
        }
    }

    /// The only way in which the image changes.
    fn emit(&mut self, record: Record) {
        self.load.follow(&self.image, &record);
        self.lookalikes.follow(&self.image, &record);
        self.ballots.follow(&self.image, &record);
        self.image.apply(&record);
        self.records.push(record);
    }

    /// Records what `event` does to a partition, if anything.
    fn change(&mut self, id: PartitionId, event: Event, cause: Cause) {
        if let Some(state) = partition::next_state(&self.image, id, event) {
            self.emit(Record::ChangePartition { id, state, cause });
        }
    }

    fn hosted_on(&self, broker: NodeId) -> Vec<PartitionId> {
        self.image.hosted_on(broker).collect()
    }

    /// Takes what is set for all brokers. Failing that, it takes the greatest value that any node is configured with, so
    /// that no node's promise is weakened by another's.
    fn update_default_min_isr(&mut self) {
        let brokers = self.image.brokers().map(|broker| broker.registration.min_isr);
        let set = self.image.broker_settings(None).get(MIN_ISR).map(|text| text.parse().unwrap_or(u16::MAX));
        let min_isr = set.or_else(|| brokers.fold(self.settings.min_isr, Option::max));
        if min_isr == self.image.default_min_isr() {
            return;
        }
        self.emit(Record::SetDefaultMinIsr { min_isr });
        let all: Vec<_> = self.image.topics().flat_map(|topic| topic.indexed_partitions()).map(|(id, _)| id).collect();
        for id in all {
            self.change(id, Event::Review, Cause::MinIsrChanged);
        }
    }
}
