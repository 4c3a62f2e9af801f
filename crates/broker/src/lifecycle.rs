//! Starts a broker's tasks, and stops them cleanly.

use std::sync::Arc;
use std::time::Instant;
use std::{io, thread};

use highwater_common::config::NodeConfig;
use highwater_common::disk::Disk;
use highwater_common::events::Timeline;
use highwater_common::{Address, AdminAddress, ClusterId, DirectoryId, MetadataOffset, sealed};
use highwater_log::{ClosedLog, DirOptions, Fault, LogDir, Scanned};
use highwater_net::{Bound, ControllerClient, TlsError};
use rustix::process::{Resource, getrlimit};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, Notify, watch};
use tokio::task::{JoinSet, block_in_place};

use crate::connection::{Door, SharedMemory};
use crate::drivers::membership::{self, Membership};
use crate::drivers::{ProducerIds, chores, cleaner, handover, isr, metadata, repair, retention, scrub, space, syncs};
use crate::fetch::SessionCache;
use crate::folders::{Folder, Folders};
use crate::hosted::Hosted;
use crate::measure::{self, TimedDisk};
use crate::node::{FileBudget, Node, Phase};

pub struct Start {
    /// Must have the broker role.
    pub node: Arc<NodeConfig>,
    pub cluster: ClusterId,
    /// One for each of `log.dirs`.
    pub directories: Vec<DirectoryId>,
    pub disk: Arc<dyn Disk>,
    pub timeline: Arc<dyn Timeline>,
    /// Where operators reach this node's HTTP API.
    pub admin: Option<AdminAddress>,
    /// The runtime for heartbeats, which the data plane's load cannot hold up.
    pub control: Handle,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {address} for {listener}: {error}")]
    Listen { listener: String, address: Address, error: io::Error },
    #[error(transparent)]
    Pin(#[from] sealed::ReadError),
    #[error(transparent)]
    Logs(#[from] Fault),
    #[error(transparent)]
    Tls(#[from] TlsError),
}

/// A handle to a running broker.
#[derive(Clone)]
pub struct Broker {
    pub(crate) node: Arc<Node>,
    tasks: Arc<Mutex<Tasks>>,
}

struct Tasks {
    membership: JoinSet<()>,
    others: JoinSet<()>,
}

impl Broker {
    /// Binds the listeners and looks at the data folder. Registration and recovery go on in the background.
    /// It waits for the disk, and must be called within a multi-threaded runtime, which becomes the data plane's.
    pub fn start(start: Start) -> Result<Self, StartError> {
        let Start { node: node_config, cluster, directories, disk, timeline, admin, control } = start;
        let directory = directories[0];
        let config = node_config.broker.clone().expect("the caller has checked the roles");
        let mut endpoints = config.advertised.clone();
        let mut bound = Vec::new();
        for (endpoint, advertised) in config.listeners.iter().zip(&mut endpoints) {
            let (listener, address) = (endpoint.listener.clone(), endpoint.address.clone());
            let socket = Bound::new(&address).map_err(|error| StartError::Listen { listener, address, error })?;
            if advertised.address.port == 0 {
                advertised.address.port = socket.port();
            }
            bound.push(socket);
        }
        let doors = config.listeners.iter().map(|it| Door::new(&it.listener, &node_config.security).map(Arc::new));
        let doors = doors.collect::<Result<_, _>>()?;
        let pinned = membership::pinned_quorum(&config.log_dirs)?;
        let files = FileBudget::within(getrlimit(Resource::Nofile).current);
        let max_open_files = files.segments.div_ceil(config.log_dirs.len());
        let options = DirOptions {
            max_open_files,
            producer_id_expiration: config.producer_id_expiration,
            max_producers: config.max_producers,
        };
        let folders = config.log_dirs.iter().zip(directories).map(|(path, directory)| Folder::new(path, directory));
        let folders = Folders::new(folders.map(Arc::new).collect());
        let scan = |folder: &Arc<Folder>| {
            LogDir::scan_with(
                crate::drivers::recover::THREADS,
                Arc::new(TimedDisk(disk.clone(), folder.times.clone())),
                &folder.path,
                options,
            )
        };
        let scanned = folders.iter().map(scan).collect::<Result<Vec<_>, _>>()?;

        let node = Arc::new(Node {
            id: node_config.id,
            cluster,
            directory,
            endpoints,
            admin,
            controller: ControllerClient::new(node_config.voters.clone(), cluster, pinned),
            phase: watch::Sender::new(Phase::Registering(None)),
            failure: watch::Sender::new(None),
            session: watch::Sender::new(None),
            acting_as: Default::default(),
            draining: Default::default(),
            heartbeat_due: Notify::new(),
            image: Default::default(),
            applied: watch::Sender::new(MetadataOffset(0)),
            live: watch::Sender::new(Arc::new(node_config.live.clone())),
            folders,
            replicas: Default::default(),
            log_reports: Default::default(),
            unreported_offline: Default::default(),
            chores: Default::default(),
            retention_due: Notify::new(),
            troubles: Default::default(),
            fetchers: Default::default(),
            throttles: Default::default(),
            meters: Default::default(),
            progress: Default::default(),
            files,
            doors,
            connections: Default::default(),
            closures: Default::default(),
            quotas: Default::default(),
            memory: SharedMemory::new(config.request_max_bytes, config.queued_request_max_bytes),
            read_aheads: Default::default(),
            fetch_sessions: SessionCache::new(config.fetch_session_slots),
            producer_ids: Default::default(),
            auto_creation: Default::default(),
            groups: Default::default(),
            transactions: Default::default(),
            peers: Default::default(),
            timeline,
            node_config,
            config,
        });
        let mut tasks = Tasks { membership: JoinSet::new(), others: JoinSet::new() };
        let membership = Membership {
            node: node.clone(),
            pinned,
            clean_stop: scanned[0]
                .clean_stop()
                .filter(|&epoch| scanned.iter().all(|it| it.clean_stop() == Some(epoch))),
            holdings: scanned.iter().flat_map(Scanned::partitions).collect(),
        };
        tasks.membership.spawn_on(membership.run(), &control);
        tasks.others.spawn(metadata::Follower::new(node.clone(), scanned, bound).run());
        tasks.others.spawn(isr::run(node.clone()));
        tasks.others.spawn(ProducerIds::refill(node.clone()));
        tasks.others.spawn(chores::upkeep(node.clone()));
        tasks.others.spawn(chores::checkpoint(node.clone()));
        tasks.others.spawn(chores::expire(node.clone()));
        tasks.others.spawn(syncs::run(node.clone()));
        tasks.others.spawn(retention::enforce(node.clone()));
        for _ in 0..node.files.trims_at_once() {
            tasks.others.spawn(retention::trim(node.clone()));
        }
        tasks.others.spawn(cleaner::run(node.clone()));
        tasks.others.spawn(repair::run(node.clone()));
        tasks.others.spawn(measure::load::run(node.clone()));
        for folder in node.folders.iter() {
            tasks.others.spawn(space::watch(node.clone(), folder.clone()));
            tasks.others.spawn(scrub::run(node.clone(), folder.clone()));
        }
        let watched = node.clone();
        tasks.others.spawn(async move { watched.progress.run().await });
        Ok(Self { node, tasks: Arc::new(Mutex::new(tasks)) })
    }

    /// Waits until the broker serves clients.
    pub async fn ready(&self) {
        self.node.reached(Phase::Ready).await;
    }

    /// Waits until the broker cannot go on, and says why.
    pub async fn failed(&self) -> String {
        let mut failure = self.node.failure.subscribe();
        failure.wait_for(Option::is_some).await.ok().and_then(|reason| reason.clone()).expect("the sender is in self")
    }

    /// Gives up the partitions, syncs every log, and records that the stop was clean. A broker that has not recovered
    /// its logs, or has failed, records nothing. Nor does a failed folder. The next start then counts as unclean.
    pub async fn stop(&self) -> Result<(), String> {
        let (node, tasks) = (&self.node, &mut *self.tasks.lock().await);
        node.advance(Phase::Stopping);
        tasks.membership.shutdown().await;
        if node.config.controlled_shutdown {
            handover::drain(node).await;
            handover::hand_over(node).await;
        }
        tasks.others.shutdown().await;
        node.fetchers.stop();
        node.groups.stop();
        node.transactions.stop();
        let (Some(epoch), None) = (*node.acting_as.lock(), &*node.failure.borrow()) else { return Ok(()) };
        block_in_place(|| {
            let working = Vec::from_iter(node.folders.iter().filter_map(|folder| Some((folder, folder.working()?))));
            let closed = working.iter().map(|(folder, _)| close_logs(node, folder)).collect::<Result<Vec<_>, _>>()?;
            chores::save_high_watermarks(node);
            working.iter().zip(closed).try_for_each(|((_, dir), closed)| dir.mark_clean(epoch, closed))
        })
        .map_err(|fault| format!("the logs were not closed cleanly: {fault}"))
    }
}

/// Each log needs several syncs, and a file system commits those of many threads together.
fn close_logs(node: &Node, folder: &Arc<Folder>) -> Result<Vec<ClosedLog>, Fault> {
    const THREADS: usize = 32;
    const MIN_SHARE: usize = 64;
    let close = |hosted: &Arc<Hosted>| {
        hosted.change(|partition| {
            // A connection's task may still be running. Without a role, a replica takes no more writes from it.
            partition.replica.on_metadata(Instant::now(), node.id, None, partition.log.end());
            partition.log.close()
        })
    };
    let all = node.hosted_in(folder);
    thread::scope(|scope| {
        let shares = all.chunks(all.len().div_ceil(THREADS).max(MIN_SHARE));
        let threads: Vec<_> = shares.map(|share| scope.spawn(|| share.iter().map(close).collect::<Vec<_>>())).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("a panic ends the process")).collect()
    })
}
