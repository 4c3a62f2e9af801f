//! What all of a broker's tasks share.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::{self, Display};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use highwater_common::config::{BrokerConfig, LiveConfig, NodeConfig};
use highwater_common::control::LogReport;
use highwater_common::events::{RECOVERING, Timeline};
use highwater_common::metadata::{Endpoint, Image};
use highwater_common::{AdminAddress, BrokerEpoch, ClusterId, DirectoryId, MetadataOffset, NodeId, PartitionId};
use highwater_net::{Census, ControllerClient};
use kafka_protocol::ResponseError;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, Semaphore, watch};

use crate::api::AutoCreation;
use crate::connection::{Closures, Door, SharedMemory};
use crate::core::Session;
use crate::drivers::{Fetchers, ProducerIds};
use crate::faults::Troubles;
use crate::fetch::{SessionCache, Turns};
use crate::folders::{Folder, Folders};
use crate::groups::Groups;
use crate::hosted::{Chores, Hosted};
use crate::measure::Meters;
use crate::progress::Progress;
use crate::quotas::Quotas;
use crate::shards::Shards;
use crate::throttles::Throttles;
use crate::transactions::{Peers, Transactions};

pub struct Node {
    pub id: NodeId,
    pub cluster: ClusterId,
    /// Of the first folder.
    pub directory: DirectoryId,
    pub node_config: Arc<NodeConfig>,
    pub config: BrokerConfig,
    /// As advertised, with the ports that were really bound.
    pub endpoints: Vec<Endpoint>,
    pub admin: Option<AdminAddress>,
    /// For clients' requests. Heartbeats, metadata and ISR changes each take a lane of their own.
    pub controller: ControllerClient,

    pub phase: watch::Sender<Phase>,
    pub failure: watch::Sender<Option<String>>,
    pub session: watch::Sender<Option<Session>>,
    /// The broker epoch whose registration has been applied, with the logs recovered and the listeners open.
    pub acting_as: Mutex<Option<BrokerEpoch>>,
    /// Set when a controlled shutdown begins. From then on producers are refused.
    pub draining: AtomicBool,
    /// Asks for a heartbeat ahead of time.
    pub heartbeat_due: Notify,

    /// Only the metadata task writes it.
    pub image: RwLock<Image>,
    /// How much of the image the replicas' roles reflect.
    pub applied: watch::Sender<MetadataOffset>,
    /// Follows the image.
    pub live: watch::Sender<Arc<LiveConfig>>,
    pub folders: Folders,
    pub replicas: RwLock<HashMap<PartitionId, Arc<Hosted>>>,
    /// Kept ready, so that a heartbeat never waits for a partition's lock.
    pub log_reports: Mutex<BTreeMap<PartitionId, LogReport>>,
    /// The same for the replicas in failed folders that the image does not show as offline.
    pub unreported_offline: Mutex<BTreeSet<PartitionId>>,
    pub chores: Arc<Chores>,
    /// Asks for a look at retention ahead of time.
    pub retention_due: Notify,
    pub troubles: Troubles,
    pub fetchers: Fetchers,
    pub throttles: Throttles,
    pub meters: Meters,
    pub progress: Progress,

    pub files: FileBudget,
    pub memory: SharedMemory,
    /// In the order of the listeners.
    pub doors: Vec<Arc<Door>>,
    pub connections: Census,
    pub closures: Closures,
    pub quotas: Quotas,
    pub fetch_sessions: SessionCache,
    pub read_aheads: Turns,
    pub producer_ids: ProducerIds,
    pub auto_creation: AutoCreation,
    pub groups: Shards<Groups>,
    pub transactions: Shards<Transactions>,
    pub peers: Peers,
    pub timeline: Arc<dyn Timeline>,
}

/// How the open-file limit is shared, so that clients can never use up what the logs need.
pub struct FileBudget {
    pub segments: usize,
    pub connections: usize,
    /// A reply keeps the file of each of its ranges open until it is sent. These are for all ranges but a reply's
    /// first, which its connection pays for.
    pub ranges: Arc<Semaphore>,
}

impl FileBudget {
    /// A twentieth is left for other brokers, the controller and the admin listener.
    pub fn within(limit: Option<u64>) -> Self {
        let share =
            |percent: usize| (limit.map_or(1 << 20, |limit| limit.min(1 << 20) as usize) * percent / 100).max(1);
        Self { segments: share(25), connections: share(30), ranges: Arc::new(Semaphore::new(share(10))) }
    }

    /// Each keeps its segments open, which together may be a quarter of the logs' share.
    pub fn trims_at_once(&self) -> usize {
        (self.segments / 4 / highwater_log::MAX_TRIMMED_SEGMENTS).clamp(1, 16)
    }
}

/// How far the start has come. It never goes back: a running broker stays ready through a quorum outage.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// With what the last attempt ran into.
    Registering(Option<String>),
    CatchingUp,
    /// With how far it has come.
    Recovering(Option<String>),
    Fenced,
    Ready,
    Stopping,
}

impl Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Registering(None) => f.write_str("the broker is registering with the controller"),
            Self::Registering(Some(obstacle)) => write!(f, "the broker cannot register yet: {obstacle}"),
            Self::CatchingUp => f.write_str("the broker is reading the metadata log"),
            Self::Recovering(None) => f.write_str(RECOVERING),
            Self::Recovering(Some(progress)) => write!(f, "{RECOVERING}: {progress}"),
            Self::Fenced => f.write_str("the broker waits for the controller to unfence it"),
            Self::Ready => f.write_str("the broker is ready"),
            Self::Stopping => f.write_str("the broker is stopping"),
        }
    }
}

impl Node {
    pub fn hosted(&self, id: PartitionId) -> Option<Arc<Hosted>> {
        self.replicas.read().get(&id).cloned()
    }

    pub fn all_hosted(&self) -> Vec<Arc<Hosted>> {
        self.replicas.read().values().cloned().collect()
    }

    pub fn hosted_in(&self, folder: &Arc<Folder>) -> Vec<Arc<Hosted>> {
        self.replicas.read().values().filter(|hosted| Arc::ptr_eq(&hosted.folder, folder)).cloned().collect()
    }

    /// The local replica, or the error for a client that came to the wrong broker.
    pub fn replica(&self, id: PartitionId) -> Result<Arc<Hosted>, ResponseError> {
        let hosted = self.hosted(id).ok_or_else(|| match self.image.read().topic(id.topic) {
            None => ResponseError::UnknownTopicId,
            Some(topic) if topic.partition(id.index).is_none() => ResponseError::UnknownTopicOrPartition,
            Some(_) => ResponseError::NotLeaderOrFollower,
        })?;
        hosted.folder.check().map(|()| hosted)
    }

    pub fn replica_named(&self, topic: &str, index: i32) -> Result<Arc<Hosted>, ResponseError> {
        let topic = self.image.read().topic_named(topic).map(|topic| topic.id);
        let found =
            topic.ok_or(ResponseError::UnknownTopicId).and_then(|topic| self.replica(PartitionId { topic, index }));
        found.map_err(|error| match error {
            ResponseError::UnknownTopicId => ResponseError::UnknownTopicOrPartition,
            other => other,
        })
    }

    pub fn broker_epoch(&self) -> Option<BrokerEpoch> {
        self.session.borrow().map(|session| session.epoch)
    }

    /// Waits until this broker acts on the metadata up to `offset`, or until the deadline.
    pub async fn catch_up(&self, offset: MetadataOffset, deadline: Instant) {
        let mut applied = self.applied.subscribe();
        let _ = tokio::time::timeout_at(deadline.into(), applied.wait_for(|applied| *applied >= offset)).await;
    }

    pub fn advance(&self, to: Phase) {
        self.phase.send_if_modified(|phase| {
            let is_news = to > *phase || std::mem::discriminant(&to) == std::mem::discriminant(phase) && to != *phase;
            is_news.then(|| *phase = to).is_some()
        });
    }

    /// Never completes once the broker is stopping, since it may not have come that far.
    pub async fn reached(&self, phase: Phase) {
        let has_reached = |current: &Phase| *current >= phase && *current != Phase::Stopping;
        self.phase.subscribe().wait_for(has_reached).await.map(drop).expect("the sender is in self");
    }

    pub fn live(&self) -> Arc<LiveConfig> {
        self.live.borrow().clone()
    }

    /// Waits until `length` has passed since `from`, by whatever the settings say meanwhile.
    pub async fn pause(&self, from: Instant, length: impl Fn(&LiveConfig) -> Duration) {
        let mut live = self.live.subscribe();
        loop {
            let until = from + length(&live.borrow_and_update());
            if tokio::time::timeout_at(until.into(), live.changed()).await.is_err() {
                return;
            }
        }
    }

    /// Tells the process to stop. The first reason is the one that is kept.
    pub fn fail(&self, reason: String) {
        self.failure.send_if_modified(|failure| failure.is_none() && failure.replace(reason).is_none());
    }
}
