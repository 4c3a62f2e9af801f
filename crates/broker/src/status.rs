//! What a running broker tells its operator.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use highwater_common::config::LiveConfig;
use highwater_common::load::BrokerLoad;
use highwater_common::metadata::{Endpoint, Image};
use highwater_common::{
    BrokerEpoch, DirectoryId, LeaderEpoch, MetadataOffset, NodeId, Offset, PartitionId, Timestamp, TopicId,
};
use highwater_coordinator::GroupInsight;
use highwater_net::ControllerClient;
use kafka_protocol::ResponseError;

use crate::groups::Message;
use crate::hosted::Hosted;
use crate::node::Phase;
use crate::{Broker, DamageStatus, FolderStatus};

const MAX_LOCK_WAIT: Duration = Duration::from_millis(250);

/// One local replica, at one moment.
#[derive(Clone, Debug)]
pub struct ReplicaStatus {
    pub id: PartitionId,
    pub is_leader: bool,
    /// Itself, or whom it follows.
    pub leader: Option<NodeId>,
    pub leader_epoch: LeaderEpoch,
    pub log_start: Offset,
    pub log_end: Offset,
    pub high_watermark: Offset,
    pub size_bytes: u64,
    /// Below this the replicas of a compacted topic may differ.
    pub cleaned_to: Offset,
    /// On the leader: each follower's log end, if it has fetched in this epoch.
    pub followers: Vec<(NodeId, Option<Offset>)>,
}

/// What a broker is and holds, by its own account.
#[derive(Clone, Debug)]
pub struct Holdings {
    pub directory: DirectoryId,
    pub epoch: Option<BrokerEpoch>,
    /// How much of the metadata the replicas' roles reflect.
    pub applied: MetadataOffset,
    /// Each with its topic's name. One that has no role, or is stuck on the disk, has no status.
    pub replicas: Vec<(Arc<str>, PartitionId, Option<ReplicaStatus>)>,
}

/// A consumer that has fetched from a partition lately. A fetch says no more of who it is.
#[derive(Clone, Debug)]
pub struct ReaderStatus {
    pub client_id: String,
    pub host: IpAddr,
    pub last_fetch: Timestamp,
}

impl Broker {
    /// As advertised, with the ports that were really bound.
    pub fn endpoints(&self) -> &[Endpoint] {
        &self.node.endpoints
    }

    pub fn controller(&self) -> ControllerClient {
        self.node.controller.clone()
    }

    pub fn with_image<R>(&self, look: impl FnOnce(&Image) -> R) -> R {
        look(&self.node.image.read())
    }

    /// The settings that can change while it runs, as they are now.
    pub fn live(&self) -> Arc<LiveConfig> {
        self.node.live()
    }

    /// The latest measurement.
    pub fn load(&self) -> Arc<BrokerLoad> {
        self.node.meters.load.lock().clone()
    }

    pub fn folders(&self) -> Vec<FolderStatus> {
        self.node.folders.iter().map(|folder| folder.status()).collect()
    }

    pub fn damage(&self) -> Vec<DamageStatus> {
        self.node.troubles.damage.lock().clone()
    }

    /// The topic and index of each partition whose last compaction failed, and why.
    pub fn compaction_failures(&self) -> Vec<(Arc<str>, i32, String)> {
        let failures = self.node.troubles.uncleanable.lock().clone().into_iter();
        failures.filter_map(|(id, (_, why))| Some((self.node.hosted(id)?.topic.clone(), id.index, why))).collect()
    }

    /// Whether it serves clients, and if not, why.
    pub fn readiness(&self) -> Result<(), String> {
        match (&*self.node.failure.borrow(), &*self.node.phase.borrow()) {
            (Some(failure), _) => Err(failure.clone()),
            (None, Phase::Ready) => Ok(()),
            (None, phase) => Err(phase.to_string()),
        }
    }

    /// Whether it is in the ISR of every partition that it holds, and if not, why.
    pub fn in_sync(&self) -> Result<(), String> {
        self.readiness()?;
        let (me, image) = (self.node.id, self.node.image.read());
        if !image.is_unfenced(me) {
            return Err(Phase::Fenced.to_string());
        }
        let Some((id, count)) = self.node.tally(&image).behind else { return Ok(()) };
        let (topic, first) = (image.topic(id.topic).expect("the tally is of this image"), id.index);
        Err(match count - 1 {
            0 => format!("the broker is not in the ISR of {}-{first}", topic.name),
            more => format!("the broker is not in the ISRs of {}-{first} and {more} more", topic.name),
        })
    }

    /// The topic's replicas on this broker, by index. One that is stuck on the disk is left out.
    pub fn replicas(&self, topic: TopicId) -> Vec<ReplicaStatus> {
        let count = self.with_image(|image| image.topic(topic).map_or(0, |topic| topic.partitions.len() as i32));
        let hosted = (0..count).filter_map(|index| self.node.hosted(PartitionId { topic, index }));
        let deadline = Instant::now() + MAX_LOCK_WAIT;
        hosted.filter_map(|hosted| self.status_of(&hosted, deadline)).collect()
    }

    /// Every replica that is here, whatever the metadata says, of one topic or of all.
    pub fn holdings(&self, topic: Option<&str>) -> Holdings {
        let (applied, deadline) = (*self.node.applied.borrow(), Instant::now() + MAX_LOCK_WAIT);
        let hosted = self.node.all_hosted().into_iter().filter(|it| topic.is_none_or(|topic| *it.topic == *topic));
        let replicas = hosted.map(|it| (it.topic.clone(), it.id, self.status_of(&it, deadline))).collect();
        Holdings { directory: self.node.directory, epoch: self.node.broker_epoch(), applied, replicas }
    }

    fn status_of(&self, hosted: &Hosted, deadline: Instant) -> Option<ReplicaStatus> {
        hosted.glance(deadline, |partition, _| {
            let leading = partition.replica.leading(None).ok();
            Some(ReplicaStatus {
                id: hosted.id,
                is_leader: leading.is_some(),
                leader: partition.replica.leader(self.node.id),
                leader_epoch: partition.replica.epoch()?,
                log_start: partition.log.start(),
                log_end: partition.log.end(),
                high_watermark: partition.replica.high_watermark(),
                size_bytes: partition.log.size_bytes(),
                cleaned_to: partition.holding().cleaned_to.max(Offset(hosted.rewritten_until.load(Ordering::SeqCst))),
                followers: leading.iter().flat_map(|leading| leading.follower_log_ends()).collect(),
            })
        })?
    }

    /// The consumers that have a fetch session on a partition here, and the last few whose fetches have ended.
    pub fn readers(&self, partition: PartitionId) -> Vec<ReaderStatus> {
        let mut latest = BTreeMap::new();
        self.node.hosted(partition).inspect(|hosted| {
            hosted.glance(Instant::now() + MAX_LOCK_WAIT, |_, watchers| {
                for (client, at) in watchers.readers() {
                    let last_fetch = latest.entry((client.id.clone(), client.host)).or_insert(at);
                    *last_fetch = at.max(*last_fetch);
                }
            });
        });
        latest.into_iter().map(|((client_id, host), last_fetch)| ReaderStatus { client_id, host, last_fetch }).collect()
    }

    /// A group that this broker coordinates, or `None` if there is no such group. The error is the one that a client
    /// would get, such as NOT_COORDINATOR.
    pub async fn group(&self, id: &str) -> Result<Option<GroupInsight>, ResponseError> {
        let door = self.node.groups.of(&self.node, id)?;
        door.ask(|answer| Message::Inspect(id.to_owned(), answer)).await.answer().await
    }
}
