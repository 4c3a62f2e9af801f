//! Follows the metadata log, and brings the broker up as the log allows: recovery once its registration has committed,
//! then roles, then clients.

use std::sync::Arc;
use std::time::Duration;

use highwater_common::PartitionId;
use highwater_common::metadata::{Image, Record};
use highwater_log::Scanned;
use highwater_net::{Bound, MetadataFollower, MetadataUpdate};
use parking_lot::RwLockWriteGuard;
use tokio::task::{JoinSet, block_in_place};
use tracing::{debug, info};

use super::roles::{Roles, Touched};
use super::{CONTROL_RETRY, chores, listener, recover};
use crate::core::{Session, Standing};
use crate::node::{Node, Phase};

pub struct Follower {
    node: Arc<Node>,
    roles: Roles,
    /// Until the logs are recovered and the listeners opened.
    unopened: Option<(Vec<Scanned>, Vec<Bound>)>,
    listeners: JoinSet<()>,
}

impl Follower {
    pub fn new(node: Arc<Node>, scanned: Vec<Scanned>, bound: Vec<Bound>) -> Self {
        Self { roles: Roles::new(node.clone()), node, unopened: Some((scanned, bound)), listeners: JoinSet::new() }
    }

    pub async fn run(mut self) {
        let node = self.node.clone();
        let mut sessions = node.session.subscribe();
        // Only registering settles which quorum this broker trusts.
        let _ = sessions.wait_for(Option::is_some).await;
        let mut log = MetadataFollower::new(node.controller.clone(), node.id, node.directory);
        loop {
            let offset = node.image.read().offset();
            let update = tokio::select! {
                update = log.next(offset) => match update {
                    Ok(MetadataUpdate::Commits { through, .. }) if through == offset => continue,
                    Ok(update) => Some(update),
                    Err(error) => {
                        debug!("cannot read the metadata log: {error}");
                        tokio::time::sleep(CONTROL_RETRY).await;
                        continue;
                    }
                },
                _ = sessions.changed() => None,
                () = node.folders.failed.notified() => None,
            };
            let session = sessions.borrow_and_update().expect("a session is only ever replaced");
            if let Err(reason) = block_in_place(|| self.act_on(update, session)) {
                node.fail(reason);
                // The listeners and fetchers stay until the broker is stopped.
                std::future::pending::<()>().await;
            }
        }
    }

    fn act_on(&mut self, update: Option<MetadataUpdate>, session: Session) -> Result<(), String> {
        let node = self.node.clone();
        let mut touched = update.map_or_else(Touched::all, |update| apply(&node, update));
        let image = node.image.read();
        image.check_feature_level()?;
        let standing = session.standing(&image);
        let acting_as = matches!(standing, Standing::Current { .. }).then_some(session.epoch);
        let is_new = *node.acting_as.lock() != acting_as;
        touched.all |= is_new;
        if touched.all {
            let live = image.live_config(&node.node_config.live, Some(node.id));
            node.live.send_if_modified(|known| (**known != live).then(|| *known = Arc::new(live)).is_some());
        }
        let mut bound = Vec::new();
        if let Some((scanned, listeners)) = self.unopened.take_if(|_| acting_as.is_some()) {
            let logs =
                recover::recover(&node, scanned).map_err(|fault| format!("a data folder has failed: {fault}"))?;
            self.roles.adopt(&image, logs);
            // A saved high watermark beyond a log that was cut must not come to cover what is appended in its place.
            if !node.replicas.read().is_empty() {
                chores::save_high_watermarks(&node);
            }
            bound = listeners;
        }
        if self.unopened.is_none() {
            self.roles.reconcile(&image, touched, acting_as.is_some());
        }
        for ((bound, endpoint), door) in bound.into_iter().zip(&node.config.listeners).zip(&node.doors) {
            let socket = bound.listen().map_err(|error| format!("cannot listen on {}: {error}", endpoint.address))?;
            self.listeners.spawn(listener::run(node.clone(), door.clone(), socket));
        }
        node.applied.send_replace(image.offset());
        if is_new {
            *node.acting_as.lock() = acting_as;
            node.heartbeat_due.notify_one();
        }

        match standing {
            Standing::Replaced => {
                return Err(format!("a broker with another data folder has registered as node.id={}", node.id));
            }
            Standing::Current { fenced: false } if *node.phase.borrow() < Phase::Ready => {
                let addresses: Vec<_> =
                    node.endpoints.iter().map(|it| format!("{}://{}", it.listener, it.address)).collect();
                info!("broker {} serves at {}", node.id, addresses.join(", "));
                node.advance(Phase::Ready);
            }
            Standing::Current { .. } => node.advance(Phase::Fenced),
            Standing::Pending => {}
        }
        Ok(())
    }
}

/// A waiting writer holds up every new reader. So behind a slow one, such as a huge group's assignment, it steps back.
fn write_image(node: &Node) -> RwLockWriteGuard<'_, Image> {
    const TURN: Duration = Duration::from_millis(1);
    loop {
        match node.image.try_write_for(TURN) {
            Some(image) => return image,
            None => std::thread::sleep(TURN),
        }
    }
}

fn apply(node: &Node, update: MetadataUpdate) -> Touched {
    match update {
        MetadataUpdate::Snapshot(snapshot) => {
            let mut image = write_image(node);
            let replaced = std::mem::replace(&mut *image, *snapshot);
            // After a forced recovery, an offset may stand for other metadata.
            *node.meters.tally.lock() = Default::default();
            drop((image, replaced));
            Touched { has_skipped: true, ..Touched::all() }
        }
        MetadataUpdate::Commits { commits, through } => {
            let mut touched = Touched::default();
            for commit in commits {
                node.timeline.observe(&node.image.read(), &commit);
                let image = &mut *write_image(node);
                for record in &commit.records {
                    note_touched(node, image, record, &mut touched);
                    image.apply(record);
                }
                image.advance_to(commit.offset);
            }
            write_image(node).advance_to(through);
            touched
        }
    }
}

/// Adds this broker's partitions that `record` is about to affect.
fn note_touched(
    node: &Node,
    image: &Image,
    record: &Record,
    Touched { partitions: touched, departed, all, .. }: &mut Touched,
) {
    // What is replayed at the start is history, and is not counted.
    let is_serving = node.acting_as.lock().is_some();
    let is_ours = |id| image.partition(id).is_some_and(|partition| partition.replicas.contains(&node.id));
    match record {
        Record::CreateTopic { id, partitions, .. } => {
            let ours = (0..).zip(partitions).filter(|(_, partition)| partition.replicas.contains(&node.id));
            touched.extend(ours.map(|(index, _)| PartitionId { topic: *id, index }));
        }
        Record::AddPartitions { topic, partitions } => {
            let first = image.topic(*topic).map_or(0, |topic| topic.partitions.len() as i32);
            touched.extend((first..).take(partitions.len()).map(|index| PartitionId { topic: *topic, index }));
        }
        Record::SetBrokerSettings { broker, .. } if broker.is_none_or(|broker| broker == node.id) => *all = true,
        Record::DeleteTopic { id } | Record::SetTopicSettings { topic: id, .. } => {
            let partitions = image.topic(*id).into_iter().flat_map(|topic| topic.indexed_partitions());
            touched.extend(partitions.map(|(id, _)| id).filter(|&id| is_ours(id)));
        }
        Record::ChangePartition { id, state, .. } if state.replicas.contains(&node.id) || is_ours(*id) => {
            touched.insert(*id);
            departed.extend((!state.replicas.contains(&node.id)).then_some(*id));
            if let Some(before) = image.partition(*id).filter(|before| before.leader == Some(node.id) && is_serving) {
                node.meters.isr_shrinks.add(u64::from(state.isr.len() < before.isr.len()));
                node.meters.isr_expands.add(u64::from(state.isr.len() > before.isr.len()));
            }
        }
        // It may have caught up while it was fenced, and an idle follower does not fetch again to say so.
        Record::UnfenceBroker { broker } => {
            let is_led_here = |&id: &PartitionId| image.partition(id).is_some_and(|it| it.leader == Some(node.id));
            touched.extend(image.hosted_on(*broker).filter(is_led_here));
        }
        _ => {}
    }
}
