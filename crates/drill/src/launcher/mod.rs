//! A cluster of child processes on this machine: formats, starts, signals and stops them.
//!
//! It knows a node as an operator does, by its command line and its health routes. Dropping the cluster kills the
//! nodes and keeps their files.

mod child;
mod keys;
mod plan;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

pub use child::Child;
use highwater_admin::{AdminClient, AdminError};
use highwater_common::config::VARIABLE_PREFIX;
use highwater_common::identity::{Identity, LOCK_FILE};
use highwater_common::{Address, ClusterId, NodeId};
pub use keys::{Keys, SECURE_LISTENER, User};
use parking_lot::Mutex;
pub use plan::{Node, OWN_KEYS, Plan, Shape};
pub use rustix::process::Signal;

use crate::disk::DiskFaults;
use crate::links::Links;

/// The longest that a node may take to become ready, to catch up or to stop.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const LOG_LINES_IN_ERRORS: usize = 20;

#[derive(thiserror::Error)]
#[error("{0}")]
pub struct LaunchError(String);

/// As it displays, so that a test that unwraps it shows the node's log as lines.
impl std::fmt::Debug for LaunchError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

fn failed_to<E: Display>(action: String) -> impl FnOnce(E) -> LaunchError {
    move |error| LaunchError(format!("cannot {action}: {error}"))
}

async fn end_of(child: &mut Child, deadline: Instant) -> Option<ExitStatus> {
    while child.status().is_none() && Instant::now() < deadline {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    child.status()
}

#[derive(Debug)]
pub struct LocalCluster {
    /// The nodes that were started, and not since killed or terminated. It is dropped before the ports and the lock.
    children: Mutex<BTreeMap<NodeId, Child>>,
    plan: Plan,
    id: ClusterId,
    nodes: Vec<Node>,
    links: Option<Links>,
    _ports: plan::Reservations,
    _lock: File,
}

impl LocalCluster {
    /// Formats and starts every node, and waits until all are ready and each knows every broker.
    pub async fn launch(plan: Plan) -> Result<Self, LaunchError> {
        let cluster = Self::create(plan)?;
        cluster.start_all()?;
        cluster.wait_all_ready().await?;
        Ok(cluster)
    }

    /// Formats the nodes that are not yet formatted, and starts none.
    pub fn create(mut plan: Plan) -> Result<Self, LaunchError> {
        let action = format!("use {}", plan.folder.display());
        let made = fs::create_dir_all(&plan.folder).and_then(|()| plan.folder.canonicalize());
        plan.folder = made.map_err(failed_to(action.clone()))?;
        plan.check_folder()?;
        let lock = File::create(plan.folder.join(LOCK_FILE)).map_err(failed_to(action.clone()))?;
        lock.try_lock().map_err(|_| failed_to(action)("another process runs a cluster in it"))?;

        let (nodes, routes, ports) = plan.lay_out()?;
        let links =
            plan.proxied.then(|| Links::start(routes)).transpose().map_err(failed_to("start the proxies".into()))?;
        let known = nodes.iter().find_map(|node| Identity::read(&node.data_dir).ok().flatten());
        let id = known.map_or_else(ClusterId::random, |identity| identity.cluster);
        let cluster = Self { children: Mutex::default(), plan, id, nodes, links, _ports: ports, _lock: lock };
        cluster.nodes.iter().try_for_each(|node| cluster.format(node.id))?;
        Ok(cluster)
    }

    pub fn id(&self) -> ClusterId {
        self.id
    }

    pub fn keys(&self) -> Option<&Keys> {
        self.plan.keys.as_ref()
    }

    /// The plan must be [proxied](Plan::proxied).
    pub fn links(&self) -> &Links {
        self.links.as_ref().expect("only a proxied cluster has links to break")
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn node(&self, id: NodeId) -> &Node {
        self.nodes.iter().find(|node| node.id == id).unwrap_or_else(|| panic!("the cluster has no node {id}"))
    }

    pub fn brokers(&self) -> Vec<NodeId> {
        self.nodes.iter().filter(|node| node.broker.is_some()).map(|node| node.id).collect()
    }

    pub fn controllers(&self) -> Vec<NodeId> {
        self.nodes.iter().filter(|node| node.controller.is_some()).map(|node| node.id).collect()
    }

    /// Every broker's address, whether it runs or not.
    pub fn bootstrap(&self) -> Vec<Address> {
        self.nodes.iter().filter_map(|node| node.broker.clone()).collect()
    }

    /// A client that asks the nodes in turn.
    pub fn admin(&self) -> AdminClient {
        AdminClient::new(self.nodes.iter().map(|node| node.admin.clone()).collect())
    }

    /// A client that asks one node.
    pub fn admin_of(&self, id: NodeId) -> AdminClient {
        AdminClient::new(vec![self.node(id).admin.clone()])
    }

    /// Formats a node's folder, unless it is formatted.
    pub fn format(&self, id: NodeId) -> Result<(), LaunchError> {
        let mut command = self.command("format", id);
        command.args(["--ignore-formatted", &format!("--cluster-id={}", self.id)]);
        let mut run = || {
            let (passwords, mut pipe) = std::io::pipe()?;
            for login in self.keys().filter(|_| self.node(id).controller.is_some()).into_iter().flat_map(Keys::logins) {
                command.args(["--user", &login.user]);
                writeln!(pipe, "{}", login.password.reveal())?;
            }
            drop(pipe);
            command.stdin(passwords).output()
        };
        let output = run().map_err(failed_to(format!("run {}", self.plan.binary.display())))?;
        if output.status.success() {
            return Ok(());
        }
        Err(failed_to(format!("format node {id}"))(String::from_utf8_lossy(&output.stderr).trim()))
    }

    /// Starts a node that is not running, and does not wait for it.
    pub fn start(&self, id: NodeId) -> Result<(), LaunchError> {
        assert!(self.pid(id).is_none(), "node {id} is running");
        let child = self.spawn(id, self.command("server", id));
        self.children.lock().insert(id, child.map_err(failed_to(format!("start node {id}")))?);
        Ok(())
    }

    /// Starts every node that is not running.
    pub fn start_all(&self) -> Result<(), LaunchError> {
        self.nodes.iter().filter(|node| self.pid(node.id).is_none()).try_for_each(|node| self.start(node.id))
    }

    /// The node's process, while it runs.
    pub fn pid(&self, id: NodeId) -> Option<u32> {
        self.children.lock().get_mut(&id).and_then(|child| child.status().is_none().then(|| child.id()))
    }

    /// The nodes that have ended without being killed or terminated through this cluster.
    pub fn exited(&self) -> Vec<(NodeId, ExitStatus)> {
        self.children.lock().iter_mut().filter_map(|(id, child)| Some((*id, child.status()?))).collect()
    }

    /// `kill -9`. The process is gone when this returns.
    pub fn kill(&self, id: NodeId) {
        self.children.lock().remove(&id);
    }

    /// `kill -9` on every node at once, so that none sees another fail.
    pub fn kill_all(&self) {
        let mut children = self.children.lock();
        children.values_mut().for_each(|child| child.signal(Signal::STOP));
        children.clear();
    }

    /// SIGSTOP.
    pub fn pause(&self, id: NodeId) {
        self.signal(id, Signal::STOP);
    }

    /// SIGCONT.
    pub fn resume(&self, id: NodeId) {
        self.signal(id, Signal::CONT);
    }

    /// Changes the faults of one of a node's `data_dirs`, at once. They outlast a restart. The plan must be
    /// [with disk faults](Plan::with_disk_faults).
    pub fn set_disk_faults(&self, folder: &Path, change: impl FnOnce(&mut DiskFaults)) -> Result<(), LaunchError> {
        let is_obeyed = self.plan.settings.iter().any(|(key, value)| key == "drill.disk.faults" && value == "true");
        assert!(is_obeyed, "only a cluster with disk faults has disks to break");
        let changed = DiskFaults::read(folder).and_then(|mut faults| {
            change(&mut faults);
            faults.write(folder)
        });
        changed.map_err(failed_to(format!("change the faults of {}", folder.display())))
    }

    /// Makes every folder of the node sound again.
    pub fn clear_disk_faults(&self, id: NodeId) -> Result<(), LaunchError> {
        let clear = |faults: &mut DiskFaults| *faults = DiskFaults::default();
        self.node(id).data_dirs.iter().try_for_each(|folder| self.set_disk_faults(folder, clear))
    }

    /// SIGTERM, then waits for the process to end. Anything but a clean stop is an error.
    pub async fn terminate(&self, id: NodeId) -> Result<(), LaunchError> {
        self.terminate_together(&[id]).await
    }

    /// Stops the node cleanly if it runs, starts it, and waits until it is ready.
    pub async fn restart(&self, id: NodeId) -> Result<(), LaunchError> {
        self.terminate(id).await?;
        self.start(id)?;
        self.wait_ready(id).await
    }

    /// Stops every running node cleanly, those that are only brokers first.
    pub async fn stop(&self) -> Result<(), LaunchError> {
        let (controllers, mut brokers) = (self.controllers(), self.brokers());
        brokers.retain(|id| !controllers.contains(id));
        let first = self.terminate_together(&brokers).await;
        first.and(self.terminate_together(&controllers).await)
    }

    pub async fn wait_ready(&self, id: NodeId) -> Result<(), LaunchError> {
        let admin = &self.admin_of(id);
        self.wait(id, "ready", |deadline| admin.ready(deadline)).await
    }

    pub async fn wait_in_sync(&self, id: NodeId) -> Result<(), LaunchError> {
        let admin = &self.admin_of(id);
        self.wait(id, "in sync", |deadline| admin.in_sync(deadline)).await
    }

    /// Waits until every node is ready, and sees every broker unfenced.
    pub async fn wait_all_ready(&self) -> Result<(), LaunchError> {
        for node in &self.nodes {
            self.wait_ready(node.id).await?;
        }
        for node in &self.nodes {
            let admin = &self.admin_of(node.id);
            let sees_all = |deadline| async move {
                let seen = admin.cluster(deadline).await?.brokers.iter().filter(|broker| !broker.fenced).count();
                if seen >= self.brokers().len() {
                    return Ok(());
                }
                Err(AdminError::Unavailable(format!("it sees only {seen} brokers")))
            };
            self.wait(node.id, "ready", sees_all).await?;
        }
        Ok(())
    }

    /// All that the node has printed.
    pub fn log(&self, id: NodeId) -> String {
        String::from_utf8_lossy(&fs::read(&self.node(id).log_file).unwrap_or_default()).into_owned()
    }

    /// Runs an operator's command about a node to its end. What it prints goes to that node's log.
    pub async fn operate(&self, id: NodeId, arguments: &[&str]) -> Result<(), LaunchError> {
        let (mut command, line) = (self.program(), arguments.join(" "));
        command.args(arguments);
        command.envs(self.keys().map(|keys| ("HIGHWATER_COMMAND_CONFIG", keys.command_config(User::Admin))));
        let mut child = self.spawn(id, command).map_err(failed_to(format!("run `{line}`")))?;
        match end_of(&mut child, Instant::now() + PATIENCE).await {
            Some(status) if status.success() => Ok(()),
            _ => Err(self.trouble(id, format!("could not be given `{line}`"))),
        }
    }

    fn spawn(&self, id: NodeId, mut command: Command) -> std::io::Result<Child> {
        let log = File::options().append(true).create(true).open(&self.node(id).log_file)?;
        command.stdout(log.try_clone()?).stderr(log);
        Child::spawn(command)
    }

    fn command(&self, verb: &str, id: NodeId) -> Command {
        let mut command = self.program();
        command.arg(verb).arg("--config").arg(&self.node(id).config_file);
        command
    }

    /// A node's settings are in its file alone: variables meant for this process would apply to every node.
    fn program(&self) -> Command {
        let mut command = Command::new(&self.plan.binary);
        command.stdin(Stdio::null());
        for (name, _) in std::env::vars_os() {
            if name
                .to_string_lossy()
                .strip_prefix(VARIABLE_PREFIX)
                .is_some_and(|rest| !matches!(rest, "LOG" | "LOG_FORMAT"))
            {
                command.env_remove(name);
            }
        }
        command
    }

    fn signal(&self, id: NodeId, signal: Signal) {
        self.children.lock().get_mut(&id).unwrap_or_else(|| panic!("node {id} is not running")).signal(signal);
    }

    async fn terminate_together(&self, ids: &[NodeId]) -> Result<(), LaunchError> {
        let deadline = Instant::now() + PATIENCE;
        let mut stopping: Vec<_> = ids.iter().filter_map(|id| self.children.lock().remove_entry(id)).collect();
        for (_, child) in &mut stopping {
            child.signal(Signal::TERM);
            child.signal(Signal::CONT);
        }
        let mut outcome = Ok(());
        for (id, mut child) in stopping {
            outcome = outcome.and(match end_of(&mut child, deadline).await {
                Some(status) if status.success() => Ok(()),
                Some(status) => Err(self.trouble(id, format!("did not stop cleanly ({status})"))),
                None => Err(self.trouble(id, format!("did not stop within {PATIENCE:?}, and was killed"))),
            });
        }
        outcome
    }

    async fn wait<F>(&self, id: NodeId, state: &str, check: impl Fn(Instant) -> F) -> Result<(), LaunchError>
    where
        F: Future<Output = Result<(), AdminError>>,
    {
        const CHECK_TIMEOUT: Duration = Duration::from_secs(5);
        let deadline = Instant::now() + PATIENCE;
        loop {
            let Err(why) = check(Instant::now() + CHECK_TIMEOUT).await else { return Ok(()) };
            // Another node's end is as likely to be the cause as this one's.
            if let Some((id, status)) = self.exited().pop() {
                return Err(self.trouble(id, format!("has ended ({status})")));
            }
            if Instant::now() >= deadline {
                return Err(self.trouble(id, format!("is not {state} after {PATIENCE:?} ({why})")));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    fn trouble(&self, id: NodeId, what: String) -> LaunchError {
        let log = self.log(id);
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_LINES_IN_ERRORS)..].join("\n");
        LaunchError(format!("node {id} {what}. The end of {}:\n{tail}", self.node(id).log_file.display()))
    }
}
