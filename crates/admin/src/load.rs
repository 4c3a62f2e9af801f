//! What the brokers carry, from each broker's own measurement, so that it can be told without the quorum.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use highwater_common::authorize::Resource;
use highwater_common::load::{BrokerLoad, PartitionLoad};
use highwater_common::metadata::Image;

use crate::access::Caller;
use crate::report::*;
use crate::{Inspect, peers, survey};

/// How many of its hottest replicas a broker tells of, and how many of its largest.
pub(crate) const MAX_TOP: usize = 100;

pub(crate) fn local(node: &impl Inspect) -> Result<LocalLoad, String> {
    let measured = node.load()?;
    let sum = |of: fn(&PartitionLoad) -> u64| measured.partitions.iter().map(of).sum();
    let load = BrokerTraffic {
        measured_ms: measured.measured_ms,
        bytes_in_per_sec: sum(|it| it.produce_bytes_per_sec),
        bytes_out_per_sec: sum(|it| it.consume_bytes_per_sec),
        replication_in_per_sec: sum(|it| it.replication_in_bytes_per_sec),
        replication_out_per_sec: sum(|it| it.replication_out_bytes_per_sec),
        size_bytes: sum(|it| it.size_bytes),
        disk_capacity_bytes: measured.disk_capacity_bytes,
        disk_free_bytes: measured.disk_free_bytes,
        busy: f64::from(measured.busy_permille) / 1000.0,
        disk_busy: f64::from(measured.disk_busy_permille) / 1000.0,
        produce_p99_ms: measured.produce_p99_micros.map(|micros| micros as f64 / 1000.0),
    };
    let all = Vec::from_iter(measured.partitions.iter().enumerate());
    let hottest = greatest(&all, MAX_TOP, |(_, it)| it.produce_bytes_per_sec + it.consume_bytes_per_sec);
    let chosen = hottest.into_iter().chain(greatest(&all, MAX_TOP, |(_, it)| it.size_bytes));
    let chosen = BTreeSet::from_iter(chosen.map(|(at, _)| at));
    let partitions = node.with_image(|image| chosen.iter().filter_map(|&at| named(image, all[at].1)).collect())?;
    Ok(LocalLoad { load, folders: node.condition().folders, partitions })
}

fn named(image: &Image, load: &PartitionLoad) -> Option<PartitionTraffic> {
    Some(PartitionTraffic {
        topic: image.topic(load.partition.topic)?.name.to_string(),
        partition: load.partition.index,
        leader_id: image.partition(load.partition)?.leader.map(|id| id.0),
        size_bytes: load.size_bytes,
        bytes_in_per_sec: load.produce_bytes_per_sec,
        bytes_out_per_sec: load.consume_bytes_per_sec,
    })
}

/// The greatest first, and none that is zero.
fn greatest<T: Clone>(items: &[T], count: usize, weight: impl Fn(&T) -> u64) -> Vec<T> {
    let mut ranked = Vec::from_iter(items.iter().filter(|item| weight(item) > 0));
    ranked.sort_by_key(|item| Reverse(weight(item)));
    ranked.into_iter().take(count).cloned().collect()
}

pub(crate) async fn brokers(node: &impl Inspect, caller: &Caller, top: usize) -> Result<Brokers, String> {
    let (listed, all) = (node.with_image(survey::brokers_of)?, peers::brokers(node));
    let (answers, unreachable) = peers::ask(node, &all, "/api/v1/node/load", async { local(node) }).await;
    let mut answers = BTreeMap::from_iter(answers.into_iter().map(|(id, said)| (id.0, said)));
    let mut merged = BTreeMap::<_, PartitionTraffic>::new();
    for replica in answers.values().flat_map(|said| &said.partitions) {
        let blank = PartitionTraffic { size_bytes: 0, bytes_in_per_sec: 0, bytes_out_per_sec: 0, ..replica.clone() };
        let sum = merged.entry((replica.topic.clone(), replica.partition)).or_insert(blank);
        sum.size_bytes = sum.size_bytes.max(replica.size_bytes);
        sum.bytes_in_per_sec += replica.bytes_in_per_sec;
        sum.bytes_out_per_sec += replica.bytes_out_per_sec;
    }
    let loaded = |broker: Broker| {
        let (load, folders) = answers.remove(&broker.node_id).map(|said| (said.load, said.folders)).unzip();
        LoadedBroker { broker, load, folders }
    };
    let mut merged = Vec::from_iter(merged.into_values());
    caller.narrow(node, &mut merged, |it| Resource::Topic(&it.topic));
    Ok(Brokers {
        brokers: listed.into_iter().map(loaded).collect(),
        hottest: greatest(&merged, top, |it| it.bytes_in_per_sec + it.bytes_out_per_sec),
        largest: greatest(&merged, top, |it| it.size_bytes),
        unreachable,
    })
}

pub(crate) type ByTopic = BTreeMap<String, TopicTraffic>;

fn add(sums: &mut ByTopic, topic: String, [size, bytes_in, bytes_out]: [u64; 3]) {
    let sum = sums.entry(topic).or_default();
    sum.size_bytes += size;
    sum.bytes_in_per_sec += bytes_in;
    sum.bytes_out_per_sec += bytes_out;
}

pub(crate) fn local_by_topic(node: &impl Inspect) -> Result<ByTopic, String> {
    let (measured, mut sums) = (node.load()?, ByTopic::new());
    node.with_image(|image| {
        for it in measured.partitions.iter().filter_map(|load| named(image, load)) {
            add(&mut sums, it.topic, [it.size_bytes, it.bytes_in_per_sec, it.bytes_out_per_sec]);
        }
    })?;
    Ok(sums)
}

pub(crate) async fn by_topic(node: &impl Inspect) -> (ByTopic, Vec<Unreachable>) {
    let (all, mut sums) = (peers::brokers(node), ByTopic::new());
    let (answers, gaps) = peers::ask(node, &all, "/api/v1/node/load/topics", async { local_by_topic(node) }).await;
    for (topic, it) in answers.into_iter().flat_map(|(_, said)| said) {
        add(&mut sums, topic, [it.size_bytes, it.bytes_in_per_sec, it.bytes_out_per_sec]);
    }
    (sums, gaps)
}

/// `None` if a log grows, and nothing will stop it.
fn growth_to_come(load: &PartitionLoad) -> Option<u64> {
    let Ok(rate @ 1..) = u64::try_from(load.growth_bytes_per_sec) else { return Some(0) };
    let by_age = load.retention_ms.map(|millis| rate.saturating_mul(millis / 1000));
    Some(by_age.into_iter().chain(load.retention_bytes).min()?.saturating_sub(load.size_bytes))
}

impl Condition {
    pub fn with_load(self, load: &BrokerLoad) -> Self {
        let add = |sum: u64, it| Some(sum.saturating_add(growth_to_come(it)?));
        Self { growth_to_come_bytes: load.partitions.iter().try_fold(0, add), ..self }
    }

    /// The folders that will reach their reserve at their present rate, each with the seconds until then.
    pub(crate) fn filling(&self) -> impl Iterator<Item = (&Folder, u64)> {
        self.folders.iter().filter(|it| !it.full && it.failure.is_none()).filter_map(|folder| {
            let room = folder.free_bytes.saturating_sub(folder.reserve_bytes);
            let seconds = room.checked_div(folder.growth_bytes_per_sec.try_into().ok()?)?;
            self.growth_to_come_bytes.is_none_or(|to_come| to_come > room).then_some((folder, seconds))
        })
    }
}
