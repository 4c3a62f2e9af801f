//! Builds a shard from its partition's records.
//!
//! It keeps the last value of each key and makes sense of them only at the end, so the order of different keys, which
//! compaction changes, does not matter.

use std::collections::BTreeMap;

use highwater_common::config::GroupConfig;
use kafka_protocol::protocol::StrBytes;

use crate::classic::ClassicGroup;
use crate::consumer::{self, ConsumerGroup};
use crate::context::Now;
use crate::group::{Group, Membership};
use crate::offsets::Offsets;
use crate::records::{Generation, Key, RecordError, Value};
use crate::shard::Shard;

pub struct Loader {
    config: GroupConfig,
    seed: u64,
    groups: BTreeMap<StrBytes, Stored>,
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

impl Loader {
    /// Member ids are drawn from `seed`, so no two loads may share one.
    pub fn new(config: GroupConfig, seed: u64) -> Self {
        Self { config, seed, groups: BTreeMap::new() }
    }

    /// Takes the partition's next record. One of an unknown type is skipped.
    pub fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), RecordError> {
        let Some((id, key)) = Key::decode(key)? else { return Ok(()) };
        let Stored { offsets, classic, consumer } = self.groups.entry(id.clone()).or_default();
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
        if offsets.is_empty() && classic.is_none() && consumer.is_empty() {
            self.groups.remove(&id);
        }
        Ok(())
    }

    pub fn finish(self, now: Now) -> Shard {
        let Self { config, seed, groups } = self;
        let groups = groups.into_iter().map(|(id, Stored { offsets, classic, consumer })| {
            let membership = if consumer.is_empty() {
                Membership::Classic(Box::new(classic.map(|stored| ClassicGroup::load(stored, now)).unwrap_or_default()))
            } else {
                Membership::Consumer(Box::new(ConsumerGroup::load(&id, consumer, &config, now)))
            };
            (id, Group { membership, offsets })
        });
        Shard::new(config.clone(), seed, groups, now)
    }
}
