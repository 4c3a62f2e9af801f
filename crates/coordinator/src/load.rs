//! Builds a shard from its partition's records.
//!
//! It keeps the last value of each key and makes sense of them only at the end, so the order of different keys, which
//! compaction changes, does not matter.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use highwater_common::config::GroupConfig;
use highwater_common::metadata::Image;
use highwater_common::{Offset, ProducerId};
use highwater_wire::batch::{Batch, BatchError, Marker};
use kafka_protocol::protocol::StrBytes;

use crate::classic::ClassicGroup;
use crate::consumer::{self, ConsumerGroup};
use crate::context::Now;
use crate::group::{Group, Membership};
use crate::offsets::Offsets;
use crate::records::{Generation, Key, RecordError, Value};
use crate::shard::{InTransaction, Shard};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoadError {
    #[error("at offset {0}, {1}")]
    Batch(Offset, BatchError),
    #[error("at offset {0}, {1}")]
    Record(Offset, RecordError),
}

/// What builds a shard of either kind.
pub trait Replay {
    /// Takes the partition's next batch.
    fn replay_batch(&mut self, batch: &Batch<'_>) -> Result<(), LoadError>;
}

/// Shows each key and value to `take`, unless the batch is a control batch.
pub(crate) fn each_record(
    batch: &Batch<'_>,
    mut take: impl FnMut(&[u8], Option<&[u8]>) -> Result<(), RecordError>,
) -> Result<(), LoadError> {
    let unreadable = |error| LoadError::Batch(batch.header.base_offset, error);
    batch.verify_crc().map_err(unreadable)?;
    if batch.header.is_control() {
        return Ok(());
    }
    let refused = batch.for_each_record(|record| match take(record.key.unwrap_or_default(), record.value) {
        Ok(()) => ControlFlow::Continue(()),
        Err(error) => ControlFlow::Break(LoadError::Record(record.offset, error)),
    });
    refused.map_err(unreadable)?.map_or(Ok(()), Err)
}

pub struct Loader {
    config: GroupConfig,
    seed: u64,
    groups: BTreeMap<StrBytes, Stored>,
    in_transaction: InTransaction,
}

#[derive(Default)]
struct Stored {
    offsets: Offsets,
    classic: Option<Generation>,
    consumer: consumer::Stored,
}

fn decode<V: Value>(value: Option<&[u8]>) -> Result<Option<V>, RecordError> {
    value.map(V::decode).transpose()
}

fn set<V>(values: &mut BTreeMap<StrBytes, V>, member: StrBytes, value: Option<V>) {
    match value {
        Some(value) => values.insert(member, value),
        None => values.remove(&member),
    };
}

impl Stored {
    fn is_empty(&self) -> bool {
        self.offsets.is_empty() && self.classic.is_none() && self.consumer.is_empty()
    }
}

impl Replay for Loader {
    fn replay_batch(&mut self, batch: &Batch<'_>) -> Result<(), LoadError> {
        let transaction = batch.header.is_transactional().then_some(batch.header.producer_id);
        each_record(batch, |key, value| match transaction {
            Some(producer) => self.replay_pending(producer, key, value),
            None => self.replay(key, value),
        })?;
        Marker::of(batch).inspect(|marker| self.end_transaction(marker.producer_id, marker.commits));
        Ok(())
    }
}

impl Loader {
    /// Member ids are drawn from `seed`, so no two loads may share one.
    pub fn new(config: GroupConfig, seed: u64) -> Self {
        Self { config, seed, groups: BTreeMap::new(), in_transaction: InTransaction::new() }
    }

    /// Takes the partition's next record. One of an unknown type is skipped.
    pub fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), RecordError> {
        let Some((id, key)) = Key::decode(key)? else { return Ok(()) };
        let stored = self.groups.entry(id.clone()).or_default();
        let Stored { offsets, classic, consumer } = stored;
        match key {
            Key::Offset { topic, partition } => match decode(value)? {
                Some(commit) => offsets.insert(&id, &topic, partition, commit),
                None => _ = offsets.remove(&id, &topic, partition),
            },
            Key::Generation => *classic = decode(value)?,
            Key::GroupEpoch => consumer.epoch = decode(value)?,
            Key::TargetEpoch => consumer.target_epoch = decode(value)?,
            Key::Profile { member } => set(&mut consumer.profiles, member, decode(value)?),
            Key::Target { member } => set(&mut consumer.targets, member, decode(value)?),
            Key::Progress { member } => set(&mut consumer.progress, member, decode(value)?),
        }
        if stored.is_empty() {
            self.groups.remove(&id);
        }
        Ok(())
    }

    /// Only offsets are ever written in a transaction.
    fn replay_pending(&mut self, producer: ProducerId, key: &[u8], value: Option<&[u8]>) -> Result<(), RecordError> {
        if let (Some((id, Key::Offset { topic, partition })), Some(value)) = (Key::decode(key)?, value) {
            let commit = Value::decode(value)?;
            self.groups.entry(id.clone()).or_default().offsets.pending.push(producer, &topic, partition, commit);
            self.in_transaction.entry(producer).or_default().insert(id);
        }
        Ok(())
    }

    fn end_transaction(&mut self, producer: ProducerId, commits: bool) {
        for id in self.in_transaction.remove(&producer).unwrap_or_default() {
            let Some(stored) = self.groups.get_mut(&id) else { continue };
            stored.offsets.end_transaction(&id, producer, commits);
            if stored.is_empty() {
                self.groups.remove(&id);
            }
        }
    }

    /// Ends the transactions that the log does not hold open. Such a one has lost its marker to another replica's
    /// compaction, which later records of all its keys had allowed.
    pub fn keep_open(&mut self, is_open: impl Fn(ProducerId) -> bool) {
        let settled = Vec::from_iter(self.in_transaction.keys().copied().filter(|&producer| !is_open(producer)));
        settled.into_iter().for_each(|producer| self.end_transaction(producer, false));
    }

    pub fn finish(self, now: Now, image: &Image) -> Shard {
        let Self { config, seed, groups, .. } = self;
        let groups = groups.into_iter().map(|(id, Stored { offsets, classic, consumer })| {
            let membership = if consumer.is_empty() {
                Membership::Classic(Box::new(classic.map(|stored| ClassicGroup::load(stored, now)).unwrap_or_default()))
            } else {
                let timing = config.consumer_timing(image.group_settings(&id));
                Membership::Consumer(Box::new(ConsumerGroup::load(&id, consumer, timing.session_timeout, now)))
            };
            (id, Group { membership, offsets })
        });
        Shard::new(config.clone(), seed, groups, now)
    }
}
