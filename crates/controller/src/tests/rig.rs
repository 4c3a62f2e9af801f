//! Starts, stops, freezes and wipes controllers, and plays brokers to them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use highwater_common::config::{AdminConfig, ControllerConfig, InternalTopic, NodeConfig, Voter};
use highwater_common::control::{
    CreateTopics, DescribeQuorum, Heartbeat, Layout, NewTopic, QuorumStatus, Register, Registered,
};
use highwater_common::metadata::{Endpoint, Image, Registration};
use highwater_common::{Address, ClusterId, DirectoryId, IncarnationId, MetadataOffset, NodeId, TopicId};
use highwater_net::{Bound, CallError, ControllerClient, MetadataFollower, MetadataUpdate};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

use super::{WatchedDisk, eventually, patiently};
use crate::{Controller, Role, StartError};

pub struct Rig {
    pub cluster: ClusterId,
    pub session_timeout: Duration,
    pub snapshot_after_bytes: u64,
    /// Controller `id` is at `id`, from 0.
    pub nodes: Vec<Node>,
}

pub struct Node {
    pub address: Address,
    pub directory: DirectoryId,
    pub disk: WatchedDisk,
    /// Its `controller.quorum.voters`, if that is not every node at its own address.
    pub listed: Option<Vec<Voter>>,
    running: Option<Running>,
    folder: TempDir,
    /// Keeps the port from other tests, and refuses connections while the controller is down.
    _port: Bound,
}

struct Running {
    controller: Controller,
    runtime: Handle,
    /// Dropping it ends the runtime.
    _alive: oneshot::Sender<()>,
}

pub fn reserve() -> (Bound, Address) {
    let bound = Bound::new(&"127.0.0.1:0".parse().unwrap()).unwrap();
    let address = Address { host: "127.0.0.1".into(), port: bound.port() };
    (bound, address)
}

impl Node {
    pub fn blank() -> Self {
        let ((_port, address), folder) = (reserve(), tempfile::tempdir().unwrap());
        let (directory, disk) = (DirectoryId::random(), WatchedDisk::default());
        Self { address, directory, disk, listed: None, running: None, folder, _port }
    }
}

impl Rig {
    pub fn new(voters: usize) -> Self {
        Self {
            cluster: ClusterId::random(),
            session_timeout: Duration::from_secs(600),
            snapshot_after_bytes: 20 << 20,
            nodes: (0..voters).map(|_| Node::blank()).collect(),
        }
    }

    pub async fn started(mut self) -> Self {
        for id in 0..self.nodes.len() {
            self.start(id).await;
        }
        self
    }

    pub fn voters(&self) -> Vec<Voter> {
        (0..).zip(&self.nodes).map(|(id, node)| Voter { id: NodeId(id), address: node.address.clone() }).collect()
    }

    pub fn client(&self) -> ControllerClient {
        ControllerClient::new(self.voters(), self.cluster, None)
    }

    pub fn files(&self, id: usize) -> PathBuf {
        self.nodes[id].folder.path().join("__cluster_metadata")
    }

    fn config(&self, id: usize) -> NodeConfig {
        let node = &self.nodes[id];
        let controller = ControllerConfig {
            metadata_dir: node.folder.path().into(),
            listener: Endpoint { listener: "CONTROLLER".into(), address: node.address.clone() },
            session_timeout: self.session_timeout,
            snapshot_after_bytes: self.snapshot_after_bytes,
            default_partitions: 1,
            default_replication_factor: Some(1),
            min_isr: None,
            unclean_elections: false,
            leader_rebalance_interval: None,
            offsets_topic: InternalTopic::new(1, 1),
            transactions_topic: InternalTopic::new(1, 1),
        };
        NodeConfig {
            id: NodeId(id as i32),
            voters: node.listed.clone().unwrap_or_else(|| self.voters()),
            broker: None,
            controller: Some(controller),
            admin: AdminConfig { listener: admin_of(id), required: false, advertised: None, allowed_hosts: Vec::new() },
            address_overrides: Vec::new(),
            disk_faults: false,
            live: Default::default(),
            security: Default::default(),
            settings: Vec::new(),
        }
    }

    pub async fn try_start(&mut self, id: usize) -> Result<(), StartError> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (handle, (_alive, end)) = (runtime.handle().clone(), oneshot::channel());
        std::thread::spawn(move || runtime.block_on(end));
        let (config, cluster, node) = (self.config(id), self.cluster, &mut self.nodes[id]);
        let (disk, directory) = (std::sync::Arc::new(node.disk.clone()), node.directory);
        let timeline = std::sync::Arc::new(highwater_common::events::Unrecorded);
        let start = async move {
            Controller::start_on(disk, &config, cluster, directory, Some(admin_of(id).into()), timeline).await
        };
        node.running = Some(Running { controller: handle.spawn(start).await.unwrap()?, runtime: handle, _alive });
        Ok(())
    }

    pub async fn start(&mut self, id: usize) {
        self.try_start(id).await.unwrap();
    }

    /// It hands nothing over, so to the others this is a crash.
    pub async fn stop(&mut self, id: usize) {
        self.nodes[id].running.take().unwrap().controller.halt().await;
    }

    /// The machines lose their power at one moment, and with it all that their logs had not synced.
    pub async fn cut_power(&mut self, ids: &[usize]) {
        let durable: Vec<_> = ids.iter().map(|id| self.nodes[*id].disk.cut_power()).collect();
        for (id, durable) in ids.iter().zip(durable) {
            self.stop(*id).await;
            std::fs::write(self.files(*id).join("log/db"), durable).unwrap();
            self.nodes[*id].disk = WatchedDisk::default();
        }
    }

    /// Waits until the controller says why it takes no part in a quorum.
    pub async fn waits_saying(&self, id: usize, words: &str) {
        let says = || matches!(self.controller(id).status().role, Role::Waiting(why) if why.contains(words));
        eventually(&format!("controller {id} says {words:?}"), says).await;
        assert!(!self.controller(id).is_ready());
    }

    /// Like SIGSTOP, until the result is dropped.
    pub async fn freeze(&self, id: usize) -> mpsc::Sender<()> {
        let ((thaw, thawed), (frozen, is_frozen)) = (mpsc::channel(), oneshot::channel());
        self.nodes[id].running.as_ref().unwrap().runtime.spawn(async move {
            frozen.send(()).unwrap();
            thawed.recv()
        });
        is_frozen.await.unwrap();
        thaw
    }

    pub fn controller(&self, id: usize) -> &Controller {
        &self.nodes[id].running.as_ref().unwrap().controller
    }

    pub fn image(&self, id: usize) -> Image {
        self.controller(id).with_image(Image::clone)
    }

    pub async fn describe(&self) -> QuorumStatus {
        self.client().call(&DescribeQuorum, patiently()).await.unwrap()
    }

    pub async fn leader(&self) -> usize {
        self.describe().await.leader.0 as usize
    }

    /// Waits until every running controller is in sync with the same image, and gives it.
    pub async fn settled(&self) -> Image {
        let ids: Vec<_> = (0..self.nodes.len()).filter(|id| self.nodes[*id].running.is_some()).collect();
        let committed = self.describe().await.committed;
        let offset = |id: usize| self.controller(id).status().committed;
        let agrees = |id: &usize| self.controller(*id).is_in_sync() && offset(*id) == offset(ids[0]).max(committed);
        eventually("the controllers agree", || ids.iter().all(agrees)).await;
        let image = self.image(ids[0]);
        eventually("their images are equal", || ids.iter().all(|id| self.image(*id) == self.image(ids[0]))).await;
        image
    }
}

pub fn admin_of(id: usize) -> Address {
    Address { host: "127.0.0.1".into(), port: 9644 + id as u16 }
}

/// A broker that is registered and unfenced. Dropping it is its death.
pub struct Broker {
    pub id: NodeId,
    pub client: ControllerClient,
    pub registered: Registered,
    pub listener: TcpListener,
    pub port: Bound,
}

impl Broker {
    pub async fn join(rig: &Rig, id: i32) -> Self {
        Self::join_by(rig.client(), id).await
    }

    pub async fn join_by(client: ControllerClient, id: i32) -> Self {
        let (port, address) = reserve();
        let listener = Bound::new(&address).unwrap().listen().unwrap();
        let registration = Registration {
            id: NodeId(id),
            incarnation: IncarnationId::random(),
            directories: vec![DirectoryId::random()],
            rack: None,
            endpoints: vec![Endpoint { listener: "PLAINTEXT".into(), address }],
            inter_broker_listener: "PLAINTEXT".into(),
            admin: None,
            min_isr: None,
            feature_level: highwater_common::metadata::FEATURE_LEVEL,
        };
        let registered =
            client.call(&Register { registration, clean_stop: None, holdings: Vec::new() }, patiently()).await.unwrap();
        client.pin(registered.quorum);
        let broker = Self { id: NodeId(id), client, registered, listener, port };
        broker.beat().await.unwrap();
        broker
    }

    pub fn heartbeat(&self) -> Heartbeat {
        let epoch = self.registered.epoch;
        Heartbeat { broker: self.id, epoch, serving: true, logs: Vec::new(), offline: Vec::new() }
    }

    pub async fn beat(&self) -> Result<(), CallError> {
        self.client.call(&self.heartbeat(), patiently()).await
    }

    pub async fn try_create(
        &self,
        name: &str,
        partitions: i32,
        deadline: Instant,
    ) -> Result<MetadataOffset, CallError> {
        let layout = Layout::Placed { partitions: Some(partitions), replication_factor: None };
        let topic = NewTopic { id: TopicId::random(), name: name.into(), layout, settings: BTreeMap::new() };
        let created = self.client.call(&CreateTopics { topics: vec![topic], validate_only: false }, deadline).await?;
        created.value[0].clone().map(|_| created.visible_at).map_err(CallError::Refused)
    }

    pub async fn create(&self, name: &str) -> MetadataOffset {
        self.try_create(name, 1, patiently()).await.unwrap()
    }

    /// Follows the log from `image` to `offset`, and counts the snapshots that it took.
    pub async fn follow(&self, image: &mut Image, offset: MetadataOffset) -> usize {
        let mut follower = MetadataFollower::new(self.client.clone(), self.id, DirectoryId::random());
        let (mut snapshots, deadline) = (0, patiently());
        while image.offset() < offset {
            assert!(Instant::now() < deadline);
            match follower.next(image.offset()).await.unwrap() {
                MetadataUpdate::Snapshot(snapshot) => (*image, snapshots) = (*snapshot, snapshots + 1),
                MetadataUpdate::Commits { commits, through } => {
                    commits.iter().for_each(|commit| image.apply_commit(commit));
                    image.advance_to(through);
                }
            }
        }
        snapshots
    }
}
