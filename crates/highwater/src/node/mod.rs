//! Wires a node's roles into this process, and stops them in order.
//!
//! Three runtimes keep one kind of work from starving another. The broker has a thread for each core. The controller
//! and the broker's heartbeat share one thread. The caller's runtime serves the admin listener and the signals.
//! A process runs one node, so the runtimes and the folders' locks last until it ends.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub mod heap;
mod measure;
mod systemd;
mod view;

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use highwater_admin::AuditLog;
use highwater_admin::events::Events;
use highwater_broker::{Broker, Start};
use highwater_common::config::{AdminConfig, NodeConfig};
use highwater_common::disk::{Disk, OsDisk};
use highwater_common::identity::Storage;
use highwater_common::{Address, AdminAddress};
use highwater_controller::Controller;
use highwater_drill::disk::{FaultyDisk, Plane};
use highwater_net::Bound;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Handle};

use self::view::View;
use crate::signals::StopSignals;

/// How long a node that ends waits for its last events to reach the disk.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

pub struct Node {
    view: Arc<View>,
    /// The broker's runtime, if there is a broker.
    data: Option<Handle>,
}

impl Node {
    /// Returns once the ports are bound. Recovery and registration go on in the background.
    pub async fn start(mut config: NodeConfig, storage: Storage) -> Result<Self> {
        raise_open_file_limit();
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        tokio::spawn(heap::trim_when_worthwhile());
        highwater_net::override_addresses(config.address_overrides.clone());
        highwater_net::dial_as(&config.security.dialling)?;
        let storage: &Storage = Box::leak(Box::new(storage));
        let cluster = storage.data().cluster;
        let bound = bind_admin(&config.admin)?;
        let admin = bound.as_ref().map(|bound| config.advertised_admin(bound.port()));
        let folder = storage.folders().iter().find(|it| it.identity == storage.metadata()).expect("it is one of them");
        let events_disk = disk(&config, if config.controller.is_some() { Plane::Metadata } else { Plane::Data });
        let events =
            Arc::new(Events::open(events_disk, &folder.path, config.id)?.with_audit_log(audit_log(&config, storage)?));
        let view = Arc::new(View::new(config.clone(), cluster, admin.clone(), events.clone()));
        if let Some(bound) = bound {
            let listener = bound.listen().context("cannot listen for HTTP")?;
            tokio::spawn(highwater_admin::serve(listener, view.clone(), &config.security)?);
        }

        let control = control_runtime()?;
        if config.controller.is_some() {
            let (disk, directory) = (disk(&config, Plane::Metadata), storage.metadata().directory);
            let (node, admin, events) = (config.clone(), admin.clone(), events.clone());
            let start = async move { Controller::start_on(disk, &node, cluster, directory, admin, events).await };
            let controller = control.spawn(start).await??;
            for own in config.voters.iter_mut().filter(|voter| voter.address.port == 0) {
                own.address.port = controller.address().port;
            }
            view.controller.get_or_init(|| controller);
        }
        view.voters.get_or_init(|| config.voters.clone());

        let data = config.broker.is_some().then(data_runtime).transpose()?;
        if let Some(data) = &data {
            let start = Start {
                disk: disk(&config, Plane::Data),
                node: Arc::new(config),
                cluster,
                directories: storage.data_directories(),
                timeline: events,
                admin,
                control,
            };
            let broker = data.spawn_blocking(|| Broker::start(start)).await??;
            view.broker.get_or_init(|| broker);
        }
        tracing::info!("{view}");
        Ok(Self { view, data })
    }

    pub fn admin_address(&self) -> Option<AdminAddress> {
        self.view.admin.clone()
    }

    /// The broker's first listener, as advertised.
    pub fn client_address(&self) -> Option<Address> {
        Some(self.view.broker.get()?.endpoints().first()?.address.clone())
    }

    pub async fn ready(&self) {
        if let Some(broker) = self.view.broker.get() {
            broker.ready().await;
        }
        while self.view.readiness().is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Runs until a signal or a failure. An error of `alongside` stops the node cleanly; its success changes nothing.
    pub async fn run(&self, signals: &mut StopSignals, alongside: impl Future<Output = Result<()>>) -> Result<()> {
        let outcome = self.run_and_stop(signals, alongside).await;
        self.view.events.flush(FLUSH_PATIENCE);
        self.view.events.audit_log().map(|log| log.flush(FLUSH_PATIENCE));
        outcome
    }

    async fn run_and_stop(&self, signals: &mut StopSignals, alongside: impl Future<Output = Result<()>>) -> Result<()> {
        let View { broker, controller, .. } = &*self.view;
        let outcome = tokio::select! {
            // A role that has failed cannot vouch for its files, so the node must not look cleanly stopped.
            Some(fault) = async { Some(broker.get()?.failed().await) } => return Err(anyhow!(fault)),
            Some(fault) = async { Some(controller.get()?.failed().await) } => return Err(anyhow!(fault)),
            Err(error) = alongside => Err(error),
            () = signals.next() => Ok(()),
        };
        tracing::info!("stopping");
        outcome.and(signals.wait_for_stop(self.stop()).await)
    }

    async fn stop(&self) -> Result<()> {
        let mut outcome = Ok(());
        if let Some((broker, data)) = self.view.broker.get().cloned().zip(self.data.as_ref()) {
            outcome = data.spawn(async move { broker.stop().await }).await?;
        }
        if let Some(controller) = self.view.controller.get() {
            controller.stop().await;
        }
        outcome.map_err(|why| anyhow!("the broker did not stop cleanly: {why}"))
    }
}

/// The real disk, unless a drill is to put faults on it.
fn disk(config: &NodeConfig, plane: Plane) -> Arc<dyn Disk> {
    if !config.disk_faults {
        return Arc::new(OsDisk);
    }
    let data = config.broker.iter().flat_map(|broker| &broker.log_dirs);
    let folders = data.chain(config.controller.as_ref().map(|controller| &controller.metadata_dir));
    Arc::new(FaultyDisk::new(plane, folders.cloned()))
}

fn audit_log(config: &NodeConfig, storage: &Storage) -> Result<AuditLog> {
    let (chosen, usual) = (config.security.audit_file.as_ref(), storage.folders()[0].path.join("audit.log"));
    if let Some(path) = chosen {
        AuditLog::check(path).with_context(|| format!("cannot write audit.log.file, {}", path.display()))?;
    }
    Ok(AuditLog::start(chosen.unwrap_or(&usual), config.security.audit_max_bytes)?)
}

fn bind_admin(AdminConfig { listener, required, .. }: &AdminConfig) -> Result<Option<Bound>> {
    match Bound::new(listener) {
        Ok(bound) => Ok(Some(bound)),
        Err(error) if *required => Err(error).context(format!("cannot listen for HTTP on {listener}")),
        Err(error) => {
            tracing::warn!("running without an admin listener, since its default {listener} cannot be used: {error}");
            Ok(None)
        }
    }
}

fn control_runtime() -> Result<Handle> {
    let runtime = Builder::new_current_thread().enable_all().thread_name("control-io").build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().name("control".into()).spawn(move || runtime.block_on(pending::<()>()))?;
    Ok(handle)
}

fn data_runtime() -> Result<Handle> {
    let runtime = Builder::new_multi_thread().enable_all().thread_name("data").build()?;
    Ok(Box::leak(Box::new(runtime)).handle().clone())
}

/// The usual soft limit of 1,024 exists for programs that call `select`, and a broker soon passes it.
fn raise_open_file_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!("cannot raise the limit on open files from {}: {error}", current.unwrap_or(u64::MAX));
    }
}
