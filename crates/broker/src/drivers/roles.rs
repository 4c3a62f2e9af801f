//! Makes this broker's replicas match the image: creates them, gives them their settings and roles, and removes them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use highwater_common::config::TopicConfig;
use highwater_common::metadata::{Image, Topic};
use highwater_common::{NodeId, Offset, PartitionId, TopicId};
use highwater_log::{Fault, Log, Removal};
use tracing::warn;

use super::recover::Found;
use crate::hosted::{Chore, Hosted};
use crate::node::Node;
use crate::partition::Partition;

/// What may have changed since the replicas last matched the image.
#[derive(Default)]
pub struct Touched {
    pub all: bool,
    pub partitions: BTreeSet<PartitionId>,
    /// Those of them that were taken from this broker, though they may have been given back since.
    pub departed: BTreeSet<PartitionId>,
    /// A snapshot stood in for some commits, so that may be true of any.
    pub has_skipped: bool,
}

impl Touched {
    pub fn all() -> Self {
        Self { all: true, ..Self::default() }
    }
}

pub struct Roles {
    node: Arc<Node>,
    /// The last topic's settings, since its partitions come one after another.
    last_config: Option<(TopicId, Arc<TopicConfig>)>,
}

impl Roles {
    pub fn new(node: Arc<Node>) -> Self {
        Self { node, last_config: None }
    }

    /// Takes in the logs that were found on disk, without roles so far.
    pub fn adopt(&mut self, image: &Image, logs: Vec<Found>) {
        let mut removals = Vec::new();
        for mut found in logs {
            match self.assigned(image, found.log.id()).filter(|topic| topic.name == *found.log.topic()) {
                Some(topic) => drop(self.host(topic, found)),
                None => removals.push(discard(image, self.node.id, &mut found.log)),
            }
        }
        self.remove_in_background(removals);
    }

    /// Without `may_act`, the image's roles are another incarnation's, and the replicas take none.
    pub fn reconcile(&mut self, image: &Image, touched: Touched, may_act: bool) {
        let (node, now) = (self.node.clone(), Instant::now());
        let Touched { all, partitions: mut touched, departed, has_skipped } = touched;
        if all {
            touched.extend(node.replicas.read().keys().copied().chain(image.hosted_on(node.id)));
        }
        for hosted in if has_skipped { &touched } else { &departed }.iter().filter_map(|&id| node.hosted(id)) {
            hosted.change(|partition| partition.replica.doubt_copy());
        }
        self.last_config = None;
        if may_act {
            // Removals come first, since a new topic may want a deleted one's folder names.
            self.remove_unassigned(now, image, &touched);
            for (id, topic) in touched.iter().filter_map(|&id| Some((id, image.topic(id.topic)?))) {
                if self.assigned(image, id).is_some() {
                    self.keep(now, image, topic, id);
                }
            }
        } else {
            // Nor is the image a reason to remove anything: after a forced recovery it learns of this broker's logs
            // only by its registration.
            touched.iter().filter_map(|&id| node.hosted(id)).for_each(|hosted| self.assign(now, image, &hosted, false));
        }
        node.fetchers.wake();
    }

    fn remove_unassigned(&self, now: Instant, image: &Image, touched: &BTreeSet<PartitionId>) {
        let (node, mut removals) = (&self.node, Vec::new());
        let unassigned = touched.iter().filter(|&&id| self.assigned(image, id).is_none());
        for hosted in unassigned.filter_map(|&id| node.hosted(id)) {
            self.assign(now, image, &hosted, false);
            self.retire(&hosted);
            // What is in a failed folder stays until the next start.
            if !hosted.folder.has_failed() {
                removals.push(hosted.change(|partition| {
                    let removal = discard(image, node.id, &mut partition.log);
                    partition.note_cut();
                    removal
                }));
            }
        }
        if !removals.is_empty() {
            node.meters.retired.lock().retain(|id, _| image.topic(*id).is_some());
        }
        self.remove_in_background(removals);
    }

    fn retire(&self, hosted: &Arc<Hosted>) {
        let replicas = &mut *self.node.replicas.write();
        replicas.remove(&hosted.id);
        announce(hosted);
        hosted.folder.replicas.fetch_sub(1, Relaxed);
        let by_topic = &mut *self.node.meters.retired.lock();
        by_topic.entry(hosted.id.topic).or_insert_with(|| (hosted.topic.clone(), Default::default())).1 +=
            hosted.traffic.read();
    }

    fn keep(&mut self, now: Instant, image: &Image, topic: &Topic, id: PartitionId) {
        let (node, config) = (self.node.clone(), self.config_of(topic));
        let hosted = node.hosted(id).unwrap_or_else(|| {
            let folder = node.folders.for_new_replica().clone();
            let dir = folder.dir.get().expect("roles are given only after recovery");
            let log = dir.new_log(id, topic.name.clone(), config.clone());
            self.host(topic, Found { folder, log, high_watermark: Offset(0) })
        });
        if hosted.set_config(&config) {
            node.retention_due.notify_one();
            node.fetchers.restate(&hosted);
        }
        self.assign(now, image, &hosted, true);
    }

    /// The partition's topic, if this broker is one of its replicas.
    fn assigned<'i>(&self, image: &'i Image, id: PartitionId) -> Option<&'i Topic> {
        let is_ours = |topic: &&Topic| topic.partition(id.index).is_some_and(|it| it.replicas.contains(&self.node.id));
        image.topic(id.topic).filter(is_ours)
    }

    fn config_of(&mut self, topic: &Topic) -> Arc<TopicConfig> {
        self.last_config.take_if(|(id, _)| *id != topic.id);
        let (_, config) = self.last_config.get_or_insert_with(|| {
            let defaults = &self.node.live().topic_defaults;
            let config = defaults.overridden(&topic.settings).unwrap_or_else(|why| {
                warn!(
                    "topic {} keeps all its records, and otherwise runs on this broker's defaults: {why}",
                    topic.name
                );
                TopicConfig { deletes: false, compacts: false, ..defaults.clone() }
            });
            (topic.id, Arc::new(config))
        });
        config.clone()
    }

    fn host(&mut self, topic: &Topic, Found { folder, mut log, high_watermark }: Found) -> Arc<Hosted> {
        log.set_config(self.config_of(topic));
        folder.replicas.fetch_add(1, Relaxed);
        let hosted = Hosted::new(Partition::new(log, high_watermark), folder, self.node.chores.clone());
        self.node.replicas.write().insert(hosted.id, hosted.clone());
        announce(&hosted);
        hosted
    }

    fn assign(&self, now: Instant, image: &Image, hosted: &Arc<Hosted>, may_act: bool) {
        let node = &self.node;
        let listed = image.partition(hosted.id);
        let is_offline = listed.is_some_and(|state| state.offline.contains(&node.id));
        // Also while it may not act, so that the heartbeat which has it unfenced never lacks them.
        let is_ours = listed.is_some_and(|state| state.replicas.contains(&node.id));
        if hosted.folder.has_failed() && is_ours && !(is_offline && may_act) {
            node.unreported_offline.lock().insert(hosted.id);
            node.heartbeat_due.notify_one();
        } else {
            node.unreported_offline.lock().remove(&hosted.id);
        }
        let state = listed.filter(|_| may_act && !is_offline && !hosted.folder.has_failed());
        let (before, after, report) = hosted.change(|partition| {
            let (before, leader) = (partition.replica.following(), partition.replica.leader(node.id));
            let had_role = partition.replica.epoch().is_some();
            if let Err(fault) = partition.take_role(now, node.id, state) {
                node.disk_failed(&fault);
            }
            let is_new = had_role && state.is_some_and(|state| state.leader.is_some() && state.leader != leader);
            hosted.leader_changes.add(is_new.into());
            let report = state.filter(|it| it.leader.is_none()).map(|it| partition.log_report(it.leader_epoch));
            (before, partition.replica.following(), report)
        });
        if before != after {
            before.into_iter().chain(after).for_each(|(leader, _)| node.fetchers.reconsider(node, leader, hosted));
        }
        match report {
            Some(report) => {
                node.log_reports.lock().insert(hosted.id, report);
                node.heartbeat_due.notify_one();
            }
            None => drop(node.log_reports.lock().remove(&hosted.id)),
        }
        let led = state.filter(|state| state.leader == Some(node.id)).map(|state| state.leader_epoch);
        node.groups.assign(node, hosted, led);
        node.transactions.assign(node, hosted, led);
    }

    fn remove_in_background(&self, removals: Vec<Result<Option<Removal>, Fault>>) {
        if removals.is_empty() {
            return;
        }
        let node = self.node.clone();
        for fault in removals.iter().filter_map(|removal| removal.as_ref().err()) {
            node.disk_failed(fault);
        }
        tokio::task::spawn_blocking(move || {
            for fault in removals.into_iter().flatten().flatten().filter_map(|removal| removal.run().err()) {
                node.disk_failed(&fault);
            }
            node.folders.iter().for_each(|folder| folder.measure_now.notify_one());
        });
    }
}

/// Tells those who keep something of every replica that this one has come or gone.
fn announce(hosted: &Arc<Hosted>) {
    hosted.ask(Chore::Measure);
    hosted.ask(Chore::SaveMark);
}

/// Records are deleted only on a committed record that says so. Any others that are not wanted are kept out of the way.
fn discard(image: &Image, me: NodeId, log: &mut Log) -> Result<Option<Removal>, Fault> {
    let id = log.id();
    if image.is_deleted(id.topic) || image.has_departed(me, id) {
        return log.delete();
    }
    if let Some(path) = log.set_aside()? {
        let (name, index, topic, path) = (log.topic(), id.index, id.topic, path.display());
        warn!("the metadata gives this broker no {name}-{index} with topic id {topic}; its folder is now {path}");
    }
    Ok(None)
}
