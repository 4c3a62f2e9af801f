//! Follows the metadata log, recovers the logs once the registration has committed, and gives the replicas their roles.

use std::collections::BTreeSet;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use highwater_broker::core::Standing;
use highwater_common::config::TopicConfig;
use highwater_common::metadata::{Image, Record};
use highwater_common::{LeaderEpoch, NodeId, PartitionId};
use highwater_log::{Recovered, Scanned};

use super::{Broker, Fatal, Hosted, Step};
use crate::env::Env;
use crate::message::{Actor, Call, Message};
use crate::plan::{Bug, Plan};
use crate::reached::Path;

/// The topic's settings, over defaults that are far smaller than any that a broker accepts.
fn topic_config(env: &Env, image: &Image, id: PartitionId) -> Arc<TopicConfig> {
    let Plan { segment_bytes, segment_ms, delete_retention_ms, syncs, .. } = env.plan;
    let flush_messages = if syncs && env.bug != Some(Bug::CommitBeforeSync) { 1 } else { i64::MAX };
    let defaults = TopicConfig {
        segment_ms,
        delete_retention_ms,
        flush_messages,
        index_interval_bytes: 300,
        min_cleanable_dirty_ratio: 0.1,
        max_compaction_lag_ms: 1_500,
        ..TopicConfig::default()
    };
    let own = image.topic(id.topic).map(|topic| defaults.overridden(&topic.settings).expect("they were checked"));
    Arc::new(TopicConfig { segment_bytes, ..own.unwrap_or(defaults) })
}

/// Adds the partitions that `record` is about to affect.
fn note_touched(me: NodeId, image: &Image, record: &Record, touched: &mut BTreeSet<PartitionId>) {
    match record {
        Record::CreateTopic { id, partitions, .. } => {
            touched.extend((0..).zip(partitions).map(|(index, _)| PartitionId { topic: *id, index }));
        }
        Record::ChangePartition { id, .. } => drop(touched.insert(*id)),
        Record::DeleteTopic { id } => {
            touched.extend(image.topic(*id).into_iter().flat_map(|topic| topic.indexed_partitions()).map(|(id, _)| id));
        }
        Record::UnfenceBroker { broker } => {
            let is_led_here = |&id: &PartitionId| image.partition(id).is_some_and(|it| it.leader == Some(me));
            touched.extend(image.hosted_on(*broker).filter(is_led_here));
        }
        _ => {}
    }
}

impl Broker {
    pub(super) fn poll_metadata(&mut self, env: &mut Env) {
        let request = Message::FetchMetadata { after: self.node.image.offset() };
        self.metadata_poll = Some(env.call(self.node.actor(), Actor::Controller, request));
    }

    pub(super) fn on_metadata(&mut self, env: &mut Env, call: Call, update: Message) -> Step {
        if self.metadata_poll.is_none_or(|poll| poll.call != call) {
            return Ok(());
        }
        let (me, image) = (self.node.id, &mut self.node.image);
        let mut touched = None;
        match update {
            Message::Snapshot(snapshot) => {
                env.checker.reached.note(Path::Snapshot);
                *image = *snapshot;
                self.hosted.values_mut().for_each(|hosted| hosted.partition.replica.doubt_copy());
            }
            Message::Commits(commits) => {
                for commit in commits {
                    for record in &commit.records {
                        note_touched(me, image, record, touched.get_or_insert_default());
                        image.apply(record);
                        if let Record::ChangePartition { id, state, .. } = record
                            && let Some(hosted) = self.hosted.get_mut(id).filter(|_| !state.replicas.contains(&me))
                        {
                            hosted.partition.replica.doubt_copy();
                        }
                    }
                    image.advance_to(commit.offset);
                }
            }
            other => unreachable!("{other:?} is no metadata"),
        }
        self.poll_metadata(env);
        self.take_roles(env, touched)
    }

    /// Brings the `touched` partitions, or else all, into line with the image.
    pub(super) fn take_roles(&mut self, env: &mut Env, touched: Option<BTreeSet<PartitionId>>) -> Step {
        let Self { node, folders, hosted, .. } = self;
        let session = node.session.expect("metadata is read only after registering");
        let acting_as = match session.standing(&node.image) {
            Standing::Pending => None,
            Standing::Current { .. } => Some(session.epoch),
            Standing::Replaced => return Err(Fatal::Replaced),
        };
        let is_new = std::mem::replace(&mut node.acting_as, acting_as) != acting_as;
        if let Some(scanned) = folders.scanned.take_if(|_| acting_as.is_some()) {
            let recovered = scanned.into_iter().map(Scanned::recover).collect::<Result<Vec<_>, _>>()?;
            env.checker.recovered(
                env.now,
                node.id,
                &Vec::from_iter(recovered.iter().flat_map(|it| &it.logs).map(|(log, _)| log)),
            );
            for (nth, Recovered { dir, logs }) in recovered.into_iter().enumerate() {
                folders.dirs.push(Some(dir));
                for (mut log, high_watermark) in logs {
                    env.checker.reached.note_if(node.image.is_deleted(log.id().topic), Path::StrayFound);
                    let is_second = folders.places.insert(log.id(), nth).is_some();
                    assert!(!is_second || env.bug == Some(Bug::HideFailedFolder), "one folder holds a partition");
                    log.set_config(topic_config(env, &node.image, log.id()));
                    hosted.insert(log.id(), Hosted::new(log, high_watermark));
                }
            }
        }
        if folders.dirs.is_empty() {
            return Ok(());
        }
        // Removals come first, since a new topic may want a deleted one's folder names.
        let is_assigned = |id: PartitionId| node.image.partition(id).is_some_and(|it| it.replicas.contains(&node.id));
        while let Some((_, mut gone)) = hosted.extract_if(.., |id, _| acting_as.is_some() && !is_assigned(*id)).next() {
            gone.retire(env, node);
            folders.discard(env, node, &mut gone.partition.log)?;
        }

        let mut has_news = is_new;
        for id in node.image.hosted_on(node.id) {
            if !is_new && touched.as_ref().is_some_and(|touched| !touched.contains(&id)) {
                continue;
            }
            let topic = node.image.topic(id.topic).expect("a hosted partition has a topic");
            let hosted = match hosted.entry(id) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let Some(dir) = folders.place(env, id).filter(|_| acting_as.is_some()) else { continue };
                    let mut log = dir.new_log(id, topic.name.clone(), topic_config(env, &node.image, id));
                    if let Some(batches) = folders.leftovers.remove(&id.index) {
                        drop(log.append_as_follower(&batches, LeaderEpoch(0), env.wall()));
                    }
                    let high_watermark = log.end();
                    entry.insert(Hosted::new(log, high_watermark))
                }
            };
            if is_new {
                hosted.drop_fetch();
            }
            hosted.assign(env, node, topic.partition(id.index).filter(|_| acting_as.is_some()))?;
            has_news |= hosted.log_report.is_some();
        }
        if has_news {
            self.beat_soon(env);
        }
        Ok(())
    }
}
