//! Makes this broker's replicas match the image: creates them, gives them their roles, and removes them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use highwater_common::config::TopicConfig;
use highwater_common::metadata::{Image, OFFSETS_TOPIC, Topic};
use highwater_common::{NodeId, Offset, PartitionId, TopicId};
use highwater_log::{Fault, Log, Removal};
use tracing::warn;

use super::fetcher::Fetcher;
use crate::hosted::Hosted;
use crate::node::Node;
use crate::partition::Partition;

pub struct Roles {
    node: Arc<Node>,
    /// One for each broker that has led a partition of ours.
    fetchers: HashMap<NodeId, Fetcher>,
    /// The last topic's settings, since its partitions come one after another.
    last_config: Option<(TopicId, Arc<TopicConfig>)>,
}

impl Roles {
    pub fn new(node: Arc<Node>) -> Self {
        Self { node, fetchers: HashMap::new(), last_config: None }
    }

    /// Takes in the logs that were found on disk, without roles so far.
    pub fn adopt(&mut self, image: &Image, logs: Vec<(Log, Offset)>) -> Result<(), Fault> {
        let mut removals = Vec::new();
        for (mut log, high_watermark) in logs {
            let id = log.id();
            match self.assigned(image, id).filter(|topic| topic.name == *log.topic()) {
                Some(topic) => drop(self.host(topic, log, high_watermark)),
                None => removals.extend(discard(image, &mut log)?),
            }
        }
        self.remove_in_background(removals);
        Ok(())
    }

    /// Without `may_act`, the image's roles are another incarnation's, and the replicas take none.
    pub fn reconcile(&mut self, image: &Image, touched: &BTreeSet<PartitionId>, may_act: bool) -> Result<(), Fault> {
        let (node, now) = (self.node.clone(), Instant::now());
        if !may_act {
            // Nor is the image a reason to remove anything: after a forced recovery it learns of this broker's logs
            // only by its registration.
            touched.iter().filter_map(|&id| node.hosted(id)).for_each(|hosted| self.assign(now, image, &hosted, false));
            self.fetchers.values().for_each(Fetcher::wake);
            return Ok(());
        }
        // Removals come first, since a new topic may want a deleted one's folder names.
        let mut removals = Vec::new();
        for &id in touched {
            let gone = self.assigned(image, id).is_none().then(|| node.replicas.write().remove(&id)).flatten();
            if let Some(hosted) = gone {
                self.assign(now, image, &hosted, false);
                removals.extend(hosted.change(|partition| {
                    let removal = discard(image, &mut partition.log);
                    partition.replica.on_truncated(partition.log.end());
                    removal
                })?);
            }
        }
        self.remove_in_background(removals);

        for &id in touched {
            let Some(topic) = self.assigned(image, id) else { continue };
            let hosted = node.hosted(id).unwrap_or_else(|| {
                let dir = node.dir.get().expect("roles are given only after recovery");
                let log = dir.new_log(id, topic.name.clone(), self.config_of(topic));
                self.host(topic, log, Offset(0))
            });
            self.assign(now, image, &hosted, true);
        }
        self.fetchers.values().for_each(Fetcher::wake);
        Ok(())
    }

    /// The partition's topic, if this broker is one of its replicas.
    fn assigned<'i>(&self, image: &'i Image, id: PartitionId) -> Option<&'i Topic> {
        let is_ours = |topic: &&Topic| topic.partition(id.index).is_some_and(|it| it.replicas.contains(&self.node.id));
        image.topic(id.topic).filter(is_ours)
    }

    fn config_of(&mut self, topic: &Topic) -> Arc<TopicConfig> {
        self.last_config.take_if(|(id, _)| *id != topic.id);
        let (_, config) = self.last_config.get_or_insert_with(|| {
            let defaults = &self.node.node_config.live.topic_defaults;
            let config = defaults.overridden(&topic.settings).unwrap_or_else(|why| {
                warn!("topic {} runs on this broker's defaults: {why}", topic.name);
                defaults.clone()
            });
            (topic.id, Arc::new(config))
        });
        config.clone()
    }

    fn host(&mut self, topic: &Topic, mut log: Log, high_watermark: Offset) -> Arc<Hosted> {
        let config = self.config_of(topic);
        log.set_config(config.clone());
        let hosted = Hosted::new(Partition::new(log, high_watermark), config, self.node.chores.clone());
        self.node.replicas.write().insert(hosted.id, hosted.clone());
        hosted
    }

    fn assign(&mut self, now: Instant, image: &Image, hosted: &Arc<Hosted>, may_act: bool) {
        let node = &self.node;
        let state = image.partition(hosted.id).filter(|_| may_act);
        let (before, after, report) = hosted.change(|partition| {
            let before = partition.replica.following();
            partition.replica.on_metadata(now, node.id, state, partition.log.end());
            let report = state.filter(|it| it.leader.is_none()).map(|it| partition.log_report(it.leader_epoch));
            (before, partition.replica.following(), report)
        });
        if before != after {
            for (leader, _) in before.into_iter().chain(after) {
                self.fetchers.entry(leader).or_insert_with(|| Fetcher::spawn(node.clone(), leader)).reconsider(hosted);
            }
        }
        match report {
            Some(report) => {
                node.log_reports.lock().insert(hosted.id, report);
                node.heartbeat_due.notify_one();
            }
            None => drop(node.log_reports.lock().remove(&hosted.id)),
        }
        if *hosted.topic == *OFFSETS_TOPIC {
            let led = state.filter(|state| state.leader == Some(node.id));
            node.shards.assign(node, hosted, led.map(|state| state.leader_epoch));
        }
    }

    fn remove_in_background(&self, removals: Vec<Removal>) {
        if !removals.is_empty() {
            let node = self.node.clone();
            tokio::task::spawn_blocking(move || {
                removals.into_iter().try_for_each(Removal::run).map_err(|fault| node.disk_failed(&fault))
            });
        }
    }
}

/// Records are deleted only on a committed record that says so. Any others that are not wanted are kept out of the way.
fn discard(image: &Image, log: &mut Log) -> Result<Option<Removal>, Fault> {
    let id = log.id();
    if image.is_deleted(id.topic) {
        return log.delete();
    }
    if let Some(path) = log.set_aside()? {
        let (name, index, topic, path) = (log.topic(), id.index, id.topic, path.display());
        warn!("the metadata gives this broker no {name}-{index} with topic id {topic}; its folder is now {path}");
    }
    Ok(None)
}
