//! Follows the metadata log, recovers the logs once the registration has committed, and gives the replicas their roles.

use std::collections::BTreeSet;
use std::sync::Arc;

use highwater_broker::core::Standing;
use highwater_common::config::TopicConfig;
use highwater_common::metadata::{Image, Record};
use highwater_common::{NodeId, Offset, PartitionId};
use highwater_log::Recovered;

use super::{Broker, Fatal, Hosted, Step};
use crate::env::Env;
use crate::message::{Actor, Call, Message};
use crate::reached::Path;

fn topic_config(env: &Env) -> Arc<TopicConfig> {
    Arc::new(TopicConfig { segment_bytes: env.plan.segment_bytes, index_interval_bytes: 300, ..TopicConfig::default() })
}

/// Adds the partitions that `record` is about to affect.
fn note_touched(me: NodeId, image: &Image, record: &Record, touched: &mut BTreeSet<PartitionId>) {
    match record {
        Record::CreateTopic { id, partitions, .. } => {
            touched.extend((0..).zip(partitions).map(|(index, _)| PartitionId { topic: *id, index }));
        }
        Record::ChangePartition { id, .. } => drop(touched.insert(*id)),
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
            }
            Message::Commits(commits) => {
                for commit in commits {
                    for record in &commit.records {
                        note_touched(me, image, record, touched.get_or_insert_default());
                        image.apply(record);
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
        let Self { node, scanned, dir, hosted, .. } = self;
        let session = node.session.expect("metadata is read only after registering");
        let acting_as = match session.standing(&node.image) {
            Standing::Pending => None,
            Standing::Current { .. } => Some(session.epoch),
            Standing::Replaced => return Err(Fatal::Replaced),
        };
        let is_new = std::mem::replace(&mut node.acting_as, acting_as) != acting_as;
        if let Some(scanned) = scanned.take_if(|_| acting_as.is_some()) {
            let Recovered { dir: recovered, logs } = scanned.recover()?;
            env.checker.recovered(env.now, node.id, &logs);
            *dir = Some(recovered);
            for (mut log, high_watermark) in logs {
                log.set_config(topic_config(env));
                hosted.insert(log.id(), Hosted::new(log, high_watermark));
            }
        }
        let Some(dir) = dir else { return Ok(()) };
        let mut has_news = is_new;
        for id in node.image.hosted_on(node.id) {
            if is_new || touched.as_ref().is_none_or(|touched| touched.contains(&id)) {
                let topic = node.image.topic(id.topic).expect("a hosted partition has a topic");
                let create = || Hosted::new(dir.new_log(id, topic.name.clone(), topic_config(env)), Offset(0));
                let hosted = hosted.entry(id).or_insert_with(create);
                if is_new {
                    hosted.drop_fetch();
                }
                hosted.assign(env, node, topic.partition(id.index).filter(|_| acting_as.is_some()))?;
                has_news |= hosted.log_report.is_some();
            }
        }
        if has_news {
            self.beat_soon(env);
        }
        Ok(())
    }
}
