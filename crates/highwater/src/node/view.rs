//! The running roles, as the admin routes see them.

use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use highwater_admin::events::Events;
use highwater_admin::report::{self, Certificate, Follower, Listener, LocalReplica};
use highwater_admin::{Inspect, Memory};
use highwater_broker::{Broker, Checksum, DamageStatus, FolderStatus, Holdings, ReplicaStatus};
use highwater_common::config::{NodeConfig, Voter};
use highwater_common::load::BrokerLoad;
use highwater_common::metadata::{Endpoint, Image};
use highwater_common::users::Credentials;
use highwater_common::{AdminAddress, ClusterId, MetadataOffset, Offset, PartitionId, Timestamp, TopicId};
use highwater_controller::{Controller, Role};
use highwater_coordinator::GroupInsight;
use highwater_net::ControllerClient;

use crate::output;

const MAX_LISTED: usize = 1000;
const STARTING: &str = "the node is starting";
const NO_BROKER: &str = "no broker runs on this node";

/// It exists before the roles do, so that `/health/live` answers while they recover.
pub struct View {
    pub config: NodeConfig,
    memory: Memory,
    pub events: Arc<Events>,
    cluster: ClusterId,
    pub started_at: Timestamp,
    pub admin: Option<AdminAddress>,
    pub controller: OnceLock<Controller>,
    /// With the port that a sole controller was given.
    pub voters: OnceLock<Vec<Voter>>,
    pub broker: OnceLock<Broker>,
}

impl View {
    pub fn new(config: NodeConfig, cluster: ClusterId, admin: Option<AdminAddress>, events: Arc<Events>) -> Self {
        let (memory, controller, voters, broker) = Default::default();
        Self { config, memory, events, cluster, started_at: Timestamp::now(), admin, controller, voters, broker }
    }

    /// A combined node is ready as its broker is, since that must go on serving through a quorum outage.
    pub fn readiness(&self) -> Result<(), String> {
        match self.config.broker {
            Some(_) => self.broker.get().ok_or(STARTING)?.readiness(),
            None => self.in_quorum().map(drop),
        }
    }

    fn in_quorum(&self) -> Result<&Controller, String> {
        let controller = self.controller.get().ok_or(STARTING)?;
        match controller.status().role {
            _ if controller.is_ready() => Ok(controller),
            Role::Waiting(why) => Err(why),
            _ => Err("the controller knows of no leader that has a majority".into()),
        }
    }

    pub fn in_sync(&self) -> Result<(), String> {
        self.readiness()?;
        if self.config.controller.is_some() && !self.in_quorum()?.is_in_sync() {
            return Err("the controller is catching up with the metadata log".into());
        }
        self.broker.get().map_or(Ok(()), Broker::in_sync)
    }

    fn roles(&self) -> Vec<String> {
        let roles = [("broker", self.config.broker.is_some()), ("controller", self.config.controller.is_some())];
        roles.into_iter().filter(|(_, has)| *has).map(|(role, _)| role.to_owned()).collect()
    }

    fn listed(&self) -> &[Voter] {
        self.voters.get().unwrap_or(&self.config.voters)
    }

    fn endpoints(&self) -> Vec<Endpoint> {
        let own = self.listed().iter().find(|voter| voter.id == self.config.id).cloned();
        let as_controller = self.config.controller.as_ref().zip(own);
        let as_controller =
            as_controller.map(|(config, own)| Endpoint { address: own.address, ..config.listener.clone() });
        self.broker.get().into_iter().flat_map(Broker::endpoints).cloned().chain(as_controller).collect()
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (version, id, roles) = (env!("CARGO_PKG_VERSION"), self.config.id, self.roles().join(" and "));
        let listeners = self.endpoints().into_iter().map(|it| format!("{}://{}", it.listener, it.address));
        let listeners = output::list(listeners.chain(self.admin.iter().map(AdminAddress::url)));
        write!(f, "Highwater {version}: node {id}, {roles} of cluster {}, at {listeners}", self.cluster)
    }
}

fn local_replica(status: ReplicaStatus) -> LocalReplica {
    let followers = status.followers.iter();
    LocalReplica {
        partition: status.id.index,
        is_leader: status.is_leader,
        leader_id: status.leader.map(|id| id.0),
        leader_epoch: status.leader_epoch.0,
        log_start_offset: status.log_start.0,
        log_end_offset: status.log_end.0,
        high_watermark: status.high_watermark.0,
        size_bytes: status.size_bytes,
        cleaned_to_offset: status.cleaned_to.0,
        followers: followers.map(|(id, end)| Follower { node_id: id.0, log_end_offset: end.map(|it| it.0) }).collect(),
    }
}

fn folder(status: FolderStatus) -> report::Folder {
    report::Folder {
        path: status.path.display().to_string(),
        total_bytes: status.total_bytes,
        free_bytes: status.free_bytes,
        reserve_bytes: status.reserve_bytes,
        log_bytes: status.log_bytes,
        growth_bytes_per_sec: status.growth_bytes_per_sec,
        replicas: status.replicas,
        full: status.is_full,
        failure: status.failure,
    }
}

fn damage(DamageStatus { topic, index, from, until, is_lost, detail }: DamageStatus) -> report::Damage {
    let (topic, from_offset, until_offset) = (topic.to_string(), from.0, until.0);
    report::Damage { topic, partition: index, from_offset, until_offset, lost: is_lost, detail }
}

impl Inspect for View {
    fn node(&self) -> report::Node {
        report::Node {
            cluster_id: self.cluster.to_string(),
            node_id: self.config.id.0,
            roles: self.roles(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            started_at_ms: self.started_at.0,
            listeners: self.endpoints().iter().map(Listener::from).collect(),
            admin_address: self.admin.as_ref().map(AdminAddress::to_string),
            certificates: Vec::from_iter(
                highwater_net::certificate_expiries()
                    .into_iter()
                    .map(|(listener, at)| Certificate { listener, expires_at_ms: at.0 }),
            ),
            ready: self.readiness().into(),
            in_sync: self.in_sync().into(),
        }
    }

    fn voters(&self) -> Vec<Voter> {
        // A broker follows the active controller, also when the controller beside it has been removed.
        let known = match (self.broker.get(), self.controller.get()) {
            (Some(broker), _) => broker.controller().voters(),
            (None, controller) => controller.map(Controller::voters).unwrap_or_default(),
        };
        if known.is_empty() { self.listed().to_vec() } else { known }
    }

    fn with_image<T>(&self, read: impl FnOnce(&Image) -> T) -> Result<T, String> {
        // Before it has heard from a quorum, a node's empty image would pass for an empty cluster.
        let ready = self.readiness();
        let read = |image: &Image| match ready {
            Err(why) if image.offset() == MetadataOffset(0) => Err(format!("this node has no metadata yet: {why}")),
            _ => Ok(read(image)),
        };
        match (self.broker.get(), self.controller.get()) {
            (Some(broker), _) => broker.with_image(read),
            (None, Some(controller)) => controller.with_image(read),
            (None, None) => Err(STARTING.into()),
        }
    }

    fn credentials(&self, user: &str) -> Result<Credentials, String> {
        let stored = self.with_image(|image| image.access().users.get(user).cloned().unwrap_or_default());
        // Only a controller knows the first users before there is a quorum.
        stored.or_else(|why| self.controller.get().map(|controller| controller.credentials(user)).ok_or(why))
    }

    fn replicas(&self, topic: TopicId) -> Vec<LocalReplica> {
        self.broker.get().into_iter().flat_map(|broker| broker.replicas(topic)).map(local_replica).collect()
    }

    fn holdings(&self, topic: Option<&str>) -> Result<report::Holdings, String> {
        let broker = self.broker.get().ok_or(NO_BROKER)?;
        let Holdings { directory, epoch, applied, replicas } = broker.holdings(topic);
        let replicas = replicas.into_iter().map(|(topic, id, status)| report::Held {
            topic: topic.to_string(),
            topic_id: id.topic.to_string(),
            partition: id.index,
            isr: broker.with_image(|image| image.partition(id).iter().flat_map(|it| &it.isr).map(|it| it.0).collect()),
            state: status.map(local_replica),
        });
        Ok(report::Holdings {
            node: self.node(),
            directory_id: directory.to_string(),
            broker_epoch: epoch.map(|epoch| epoch.0),
            metadata_offset: applied.0,
            replicas: replicas.collect(),
        })
    }

    fn checksum(&self, id: PartitionId, from: Offset, until: Offset) -> Result<report::Checksum, String> {
        let Checksum { next, size_bytes, crc, damage } =
            self.broker.get().ok_or(NO_BROKER)?.checksum(id, from, until)?;
        Ok(report::Checksum { next_offset: next.0, size_bytes, crc, damage })
    }

    fn set_aside(&self, topic: Option<&str>) -> Result<Vec<String>, String> {
        Ok(self.broker.get().ok_or(NO_BROKER)?.set_aside(topic)?.iter().map(|it| it.display().to_string()).collect())
    }

    fn condition(&self) -> report::Condition {
        let bare = report::Condition { node: self.node(), ..report::Condition::default() };
        let Some(broker) = self.broker.get() else { return bare };
        let failed = |(topic, partition, error): (Arc<str>, _, _)| report::CompactionFailure {
            topic: topic.to_string(),
            partition,
            error,
        };
        report::Condition {
            folders: broker.folders().into_iter().map(folder).collect(),
            damage: broker.damage().into_iter().take(MAX_LISTED).map(damage).collect(),
            compaction_failures: broker.compaction_failures().into_iter().take(MAX_LISTED).map(failed).collect(),
            ..bare.with_load(&broker.load())
        }
    }

    fn load(&self) -> Result<Arc<BrokerLoad>, String> {
        Ok(self.broker.get().ok_or(NO_BROKER)?.load())
    }

    fn readers(&self, partition: PartitionId) -> Vec<(String, IpAddr, Timestamp)> {
        let readers = self.broker.get().into_iter().flat_map(|broker| broker.readers(partition));
        readers.map(|reader| (reader.client_id, reader.host, reader.last_fetch)).collect()
    }

    async fn group(&self, id: &str) -> Result<Option<GroupInsight>, String> {
        self.broker.get().ok_or(NO_BROKER)?.group(id).await.map_err(|error| error.to_string())
    }

    fn controller(&self) -> Result<ControllerClient, String> {
        Ok(match self.broker.get() {
            Some(broker) => broker.controller().lane(),
            None => {
                let quorum = self.controller.get().ok_or(STARTING)?.status().quorum;
                ControllerClient::new(self.voters(), self.cluster, quorum)
            }
        })
    }

    fn host_names(&self) -> Vec<String> {
        let advertised = self.config.broker.iter().flat_map(|it| &it.advertised).map(|it| &it.address);
        let as_voter = self.config.voters.iter().filter(|it| it.id == self.config.id).map(|it| &it.address);
        let own = self
            .admin
            .iter()
            .map(|it| &it.address)
            .chain([&self.config.admin.listener])
            .chain(advertised)
            .chain(as_voter);
        own.map(|address| &address.host).chain(&self.config.admin.allowed_hosts).cloned().collect()
    }

    fn memory(&self) -> &Memory {
        &self.memory
    }
}
