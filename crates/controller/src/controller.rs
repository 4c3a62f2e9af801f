//! Starts and stops one controller, and shows how it stands.

use std::io;
use std::sync::Arc;

use highwater_common::config::{NodeConfig, Voter};
use highwater_common::disk::{Disk, OsDisk};
use highwater_common::events::Timeline;
use highwater_common::metadata::Image;
use highwater_common::users::{Credentials, FIRST_USERS_FILE, FIRST_USERS_FORMAT};
use highwater_common::{Address, AdminAddress, ClusterId, DirectoryId};
use highwater_net::{Bound, TlsError};
use prometheus::proto::MetricFamily;
use tokio::sync::{Notify, watch};

use crate::quorum::{self, LocalStatus, Quorum, VoterId};
use crate::service::{Gate, Service};

/// Directives for the process's log filter. openraft narrates every step at `info`, and warns of every heartbeat to a
/// controller that is down. Whatever of that matters, the controller reports itself.
pub const QUIET_DEPENDENCIES: &str = "openraft=off,sled=error";

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("process.roles does not include controller")]
    NotAController,
    #[error(
        "the controller listener has port 0, so the other voters could not find it; only a sole voter may use that"
    )]
    UnknownPort,
    #[error("cannot listen for the controller on {address}: {error}")]
    Listen { address: Address, error: io::Error },
    #[error(transparent)]
    Storage(io::Error),
    #[error(transparent)]
    Tls(#[from] TlsError),
}

/// A handle. The controller runs until [`Controller::stop`], a fault, or the end of its runtime.
#[derive(Clone)]
pub struct Controller {
    address: Address,
    quorum: Arc<Quorum>,
    service: Arc<Service>,
    stopping: Arc<Notify>,
    /// The fault, if there was one. Its sender is dropped once everything has stopped.
    fault: watch::Receiver<Option<String>>,
}

impl Controller {
    /// Runs a controller on the caller's runtime, and returns once it listens.
    pub async fn start(
        node: Arc<NodeConfig>,
        cluster: ClusterId,
        directory: DirectoryId,
        admin: Option<AdminAddress>,
        timeline: Arc<dyn Timeline>,
    ) -> Result<Self, StartError> {
        Self::start_on(Arc::new(OsDisk), &node, cluster, directory, admin, timeline).await
    }

    /// As [`Controller::start`], with `disk` for its snapshots and the syncs of its log.
    pub async fn start_on(
        disk: Arc<dyn Disk>,
        node: &NodeConfig,
        cluster: ClusterId,
        directory: DirectoryId,
        admin: Option<AdminAddress>,
        timeline: Arc<dyn Timeline>,
    ) -> Result<Self, StartError> {
        let config = node.controller.clone().ok_or(StartError::NotAController)?;
        let wanted = config.listener.address.clone();
        if wanted.port == 0 && node.voters.len() > 1 {
            return Err(StartError::UnknownPort);
        }
        let cannot_listen = |error| StartError::Listen { address: wanted.clone(), error };
        let bound = Bound::new(&wanted).map_err(cannot_listen)?;
        let address = Address { host: wanted.host.clone(), port: bound.port() };

        let mut listed = node.voters.clone();
        for own in listed.iter_mut().filter(|voter| voter.id == node.id && voter.address.port == 0) {
            own.address.port = address.port;
        }
        let first_users = FIRST_USERS_FORMAT.read(&*disk, &config.metadata_dir.join(FIRST_USERS_FILE));
        let first_users = first_users.map_err(|error| StartError::Storage(io::Error::other(error)))?;
        let gate =
            Gate::new(&config.listener.listener, &node.security, first_users.unwrap_or_default(), timeline.clone())?;
        let options = quorum::Options {
            disk,
            folder: quorum::metadata_folder(&config.metadata_dir),
            cluster,
            me: VoterId { node: node.id, directory },
            admin,
            listed,
            snapshot_after_bytes: config.snapshot_after_bytes,
            timeline,
        };
        let quorum = Arc::new(quorum::blocking(|| Quorum::open(options)).await.map_err(StartError::Storage)?);
        let listener = bound.listen().map_err(cannot_listen)?;

        let (report, fault) = watch::channel(None);
        let service = Arc::new(Service::new(quorum.clone(), config, node.live.clone(), gate));
        let controller =
            Self { address, quorum: quorum.clone(), service: service.clone(), stopping: Arc::default(), fault };
        let stopping = controller.stopping.clone();
        tokio::spawn(async move {
            let fault = tokio::select! {
                Err(fault) = quorum.run() => Some(fault.to_string()),
                Err(fault) = service.decide_when_elected() => Some(fault.to_string()),
                never = service.listen(listener) => match never {},
                () = stopping.notified() => None,
            };
            report.send_replace(fault);
            quorum.close().await;
        });
        Ok(controller)
    }

    /// Where it listens, with the port that it was given if it asked for 0.
    pub fn address(&self) -> Address {
        self.address.clone()
    }

    /// Whether it is in a quorum that has a leader.
    pub fn is_ready(&self) -> bool {
        self.quorum.is_ready()
    }

    /// Whether it is ready, and keeps up with what the leader commits.
    pub fn is_in_sync(&self) -> bool {
        self.quorum.is_in_sync()
    }

    /// Reads the committed image. Commits wait meanwhile, so `read` should be brief.
    pub fn with_image<T>(&self, read: impl FnOnce(&Image) -> T) -> T {
        self.quorum.with_image(read)
    }

    /// What a user's password is checked against. It knows the first users before there is a quorum.
    pub fn credentials(&self, user: &str) -> Credentials {
        self.service.gate.credentials(&self.quorum, user)
    }

    pub fn status(&self) -> LocalStatus {
        self.quorum.local_status()
    }

    /// The quorum's series. It waits for no disk and no other node.
    pub fn metrics(&self) -> Vec<MetricFamily> {
        crate::metrics::gather(&self.quorum, self.service.observers())
    }

    /// Waits for a fault, after which the controller has stopped and the process must too. After a plain
    /// [`Controller::stop`] it never returns.
    pub async fn failed(&self) -> String {
        let fault = self.fault.clone().wait_for(Option::is_some).await.ok().and_then(|fault| fault.clone());
        match fault {
            Some(fault) => format!("the controller cannot go on: {fault}"),
            None => std::future::pending().await,
        }
    }

    /// The voters, as far as its log tells. Empty while it is in no quorum.
    pub fn voters(&self) -> Vec<Voter> {
        self.quorum.voters().into_iter().map(|(id, address)| Voter { id, address }).collect()
    }

    /// Hands over its leadership, if it has that and can. Returns once the port and the files are free.
    pub async fn stop(&self) {
        self.quorum.hand_over().await;
        self.halt().await;
    }

    /// To the other controllers, this is a crash.
    pub(crate) async fn halt(&self) {
        self.stopping.notify_one();
        let _ = self.fault.clone().wait_for(|_| false).await;
    }
}
