//! Makes a snapshot of the metadata and the brokers' load reports.

use std::collections::BTreeMap;

use highwater_common::load::{BrokerLoad, PartitionLoad};
use highwater_common::metadata::Image;
use highwater_common::{NodeId, PartitionId};

use crate::{BrokerSample, GROWTH_DAYS, MAX_DISK_USE, PartitionSample, SATURATION, Snapshot};

impl Snapshot {
    /// `reports` has each broker's latest.
    pub fn of<'a>(image: &Image, reports: impl IntoIterator<Item = (NodeId, &'a BrokerLoad)>) -> Self {
        let reports = BTreeMap::from_iter(reports.into_iter().filter(|(id, _)| image.is_unfenced(*id)));
        let mut partitions = Vec::with_capacity(image.partition_count());
        let mut first_of = BTreeMap::new();
        let mut brokers =
            BTreeMap::from_iter(image.brokers().map(|it| (it.registration.id, it.registration.rack.clone())));
        for topic in image.topics() {
            first_of.insert(topic.id, partitions.len());
            for (id, it) in topic.indexed_partitions() {
                // A broker that was unregistered may still be a replica.
                it.replicas.iter().for_each(|replica| _ = brokers.entry(*replica).or_default());
                partitions.push(PartitionSample {
                    topic: topic.name.to_string(),
                    partition: id.index,
                    replicas: it.replicas.iter().map(|id| id.0).collect(),
                    leader: it.leader.filter(|leader| *leader != it.replicas[0]).map(|leader| leader.0),
                    out_of_sync: it.replicas.iter().filter(|id| !it.isr.contains(id)).map(|id| id.0).collect(),
                    reassigning: it.reassignment.is_some(),
                    ..PartitionSample::default()
                });
            }
        }
        for (broker, report) in &reports {
            for load in &report.partitions {
                let PartitionId { topic, index } = load.partition;
                if let Some(state) = image.partition(load.partition) {
                    partitions[first_of[&topic] + index as usize].count(load, state.leader == Some(*broker));
                }
            }
        }
        // A leader that was lately copied has grown by the copy. A log itself grows only by what is produced.
        for it in &mut partitions {
            it.growth_bytes_per_sec = it.growth_bytes_per_sec.min(it.produce_bytes_per_sec as i64);
        }
        let brokers = brokers.into_iter().map(|(id, rack)| {
            let (down, report) = (!image.is_unfenced(id), reports.get(&id).filter(|it| it.disk_capacity_bytes > 0));
            let nothing = BrokerLoad::default();
            let load = report.copied().unwrap_or(&nothing);
            let used = load.disk_capacity_bytes.saturating_sub(load.disk_free_bytes);
            BrokerSample {
                id: id.0,
                rack,
                disk_capacity_bytes: load.disk_capacity_bytes,
                disk_other_bytes: load.partitions.iter().fold(used, |rest, it| rest.saturating_sub(it.size_bytes)),
                down,
                cordoned: image.is_cordoned(id),
                silent: !down && report.is_none(),
                busy: f64::from(load.busy_permille.min(1000)) / 1000.0,
                disk_busy: f64::from(load.disk_busy_permille.min(1000)) / 1000.0,
            }
        });
        Self { brokers: brokers.collect(), partitions }
    }
}

impl PartitionSample {
    /// Adds one replica's report.
    fn count(&mut self, load: &PartitionLoad, leads: bool) {
        self.produce_bytes_per_sec += load.produce_bytes_per_sec;
        self.consume_bytes_per_sec += load.consume_bytes_per_sec;
        self.size_bytes = self.size_bytes.max(load.size_bytes);
        if leads {
            self.growth_bytes_per_sec = load.growth_bytes_per_sec;
            self.retention_ms = load.retention_ms.map(|ms| ms as i64);
            self.retention_bytes = load.retention_bytes.map(|bytes| bytes as i64);
        }
    }
}

/// Whether a broker may be given new partitions. Growth and busy time count once a whole window has been measured.
pub fn has_room(load: &BrokerLoad) -> bool {
    let is_measured = load.measured_ms >= load.window_ms;
    let growth = load.partitions.iter().filter(|_| is_measured).map(|it| {
        let mut sample = PartitionSample::default();
        sample.count(it, true);
        sample.produce_bytes_per_sec += it.replication_in_bytes_per_sec;
        (sample.size_after(GROWTH_DAYS) - sample.size_bytes) as f64
    });
    let held: f64 = load.partitions.iter().map(|it| it.size_bytes as f64).sum();
    let fits = held + growth.sum::<f64>() <= MAX_DISK_USE * (held + load.disk_free_bytes as f64);
    let busy = f64::from(load.busy_permille.max(load.disk_busy_permille)) / 1000.0;
    fits && !(is_measured && busy >= SATURATION)
}
