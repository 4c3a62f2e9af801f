//! What a local cluster is to be, and the nodes, ports and files that follow from it. It starts no process.

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use highwater_common::disk::replace_privately;
use highwater_common::{Address, AdminAddress, NodeId};
use highwater_net::Bound;

use super::{Keys, LaunchError, SECURE_LISTENER, failed_to};
use crate::links::Route;

const LOOPBACK: &str = "127.0.0.1";

/// The keys that say which node this is and where. Whoever starts a local node sets them.
pub const OWN_KEYS: &str =
    "process.roles node.id broker.id controller.quorum.voters controller.quorum.bootstrap.servers
    controller.listener.names listeners advertised.listeners log.dirs log.dir metadata.log.dir admin.listener
    admin.advertised.listener";

/// Node ids count from 1, controllers first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Split { controllers: u16, brokers: u16 },
    Combined { nodes: u16 },
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub binary: PathBuf,
    /// Gets a folder, a properties file and a log for each node. A used one is reopened.
    pub folder: PathBuf,
    pub shape: Shape,
    /// Further brokers, after the nodes of the shape.
    pub spare_brokers: u16,
    /// How many `log.dirs` each broker has.
    pub data_folders: u16,
    /// For every node.
    pub settings: Vec<(String, String)>,
    /// Where the brokers take clients. The other listeners are on loopback.
    pub listen: String,
    pub advertise: String,
    /// The first broker's port, which the others follow. With 0, each gets a free one.
    pub port: u16,
    /// The first broker's admin listener. The other nodes get free ports.
    pub admin: Address,
    /// Whether the nodes reach each other through proxies, which can put faults on their links.
    pub proxied: bool,
    /// They secure every listener, unless `settings` say otherwise. Whoever asks the nodes must dial by them.
    pub keys: Option<Keys>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub id: NodeId,
    /// Where it speaks the Kafka protocol, if it is a broker.
    pub broker: Option<Address>,
    /// Its controller listener, if it is a controller.
    pub controller: Option<Address>,
    pub admin: AdminAddress,
    /// The first of `data_dirs`. A controller keeps its log there.
    pub data_dir: PathBuf,
    /// Its `log.dirs`.
    pub data_dirs: Vec<PathBuf>,
    pub config_file: PathBuf,
    /// What all its runs have printed.
    pub log_file: PathBuf,
}

/// Sockets that are bound and never listen.
///
/// Linux hands out no such port as a free one, nor to an outgoing connection, but lets the node bind it by number and
/// listen. So a port stays its node's own while the node is down, and connections to it are then refused.
#[derive(Debug, Default)]
pub(super) struct Reservations(Vec<Bound>);

impl Reservations {
    fn reserve(&mut self, host: &str, port: u16) -> Result<u16, LaunchError> {
        let address = Address { host: host.into(), port };
        let bound = Bound::new(&address).map_err(failed_to(format!("listen on {address}")))?;
        let port = bound.port();
        self.0.push(bound);
        Ok(port)
    }

    fn on_loopback(&mut self) -> Result<Address, LaunchError> {
        Ok(Address { host: LOOPBACK.into(), port: self.reserve(LOOPBACK, 0)? })
    }
}

impl Plan {
    /// A cluster on free loopback ports.
    pub fn new(binary: impl Into<PathBuf>, folder: impl Into<PathBuf>, shape: Shape) -> Self {
        Self {
            binary: binary.into(),
            folder: folder.into(),
            shape,
            spare_brokers: 0,
            data_folders: 1,
            settings: Vec::new(),
            listen: LOOPBACK.into(),
            advertise: LOOPBACK.into(),
            port: 0,
            admin: Address { host: LOOPBACK.into(), port: 0 },
            proxied: false,
            keys: None,
        }
    }

    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.settings.push((key.into(), value.to_string()));
        self
    }

    /// Has the nodes obey [`LocalCluster::set_disk_faults`](super::LocalCluster::set_disk_faults).
    pub fn with_disk_faults(self) -> Self {
        self.with("drill.disk.faults", true)
    }

    /// Each node's id, its kind, and the name of its files.
    fn members(&self) -> impl Iterator<Item = (i32, &'static str, String)> {
        let kinds = match self.shape {
            Shape::Split { controllers, brokers } => {
                [["controller"].repeat(controllers.into()), ["broker"].repeat(brokers.into())].concat()
            }
            Shape::Combined { nodes } => ["node"].repeat(nodes.into()),
        };
        let kinds = kinds.into_iter().chain(["broker"].repeat(self.spare_brokers.into()));
        (1..).zip(kinds).map(|(id, kind)| (id, kind, format!("{kind}-{id}")))
    }

    /// Reserves the ports and writes the properties files.
    pub(super) fn lay_out(&self) -> Result<(Vec<Node>, Vec<Route>, Reservations), LaunchError> {
        let (mut nodes, mut ports, mut brokers) = (Vec::new(), Reservations::default(), 0);
        for (id, kind, name) in self.members() {
            let further = (2..=self.data_folders).filter(|_| kind != "controller").map(|nth| format!("{name}.{nth}"));
            let mut node = Node {
                id: NodeId(id),
                broker: None,
                controller: (kind != "broker").then(|| ports.on_loopback()).transpose()?,
                admin: AdminAddress { address: ports.on_loopback()?, tls: self.keys.is_some() },
                data_dir: self.folder.join(&name),
                data_dirs: [name.clone()].into_iter().chain(further).map(|name| self.folder.join(name)).collect(),
                config_file: self.folder.join(format!("{name}.properties")),
                log_file: self.folder.join(format!("{name}.log")),
            };
            if kind != "controller" {
                let port = if self.port == 0 { Some(0) } else { self.port.checked_add(brokers) };
                let port = port.ok_or_else(|| LaunchError("the brokers' ports would pass 65535".into()))?;
                node.broker = Some(Address { host: self.advertise.clone(), port: ports.reserve(&self.listen, port)? });
                if brokers == 0 && self.admin.port != 0 {
                    node.admin.address.port = ports.reserve(&self.admin.host, self.admin.port)?;
                    node.admin.address.host.clone_from(&self.admin.host);
                }
                brokers += 1;
            }
            nodes.push(node);
        }
        let mut routes = Vec::new();
        let pairs = nodes.iter().flat_map(|from| nodes.iter().map(move |to| (from.id, to)));
        for (from, to) in pairs.filter(|(from, to)| self.proxied && *from != to.id) {
            for target in to.broker.iter().chain(&to.controller).cloned() {
                let carries_records = to.broker.as_ref() == Some(&target);
                routes.push(Route { from, to: to.id, proxy: ports.on_loopback()?, target, carries_records });
            }
        }
        for node in &nodes {
            let written = replace_privately(&node.config_file, self.properties(node, &nodes, &routes).as_bytes());
            written.map_err(failed_to(format!("write {}", node.config_file.display())))?;
        }
        // Elsewhere, a bound socket would keep the node itself from binding.
        if cfg!(not(target_os = "linux")) {
            ports.0.clear();
        }
        Ok((nodes, routes, ports))
    }

    /// A quorum does not change its size by being started with another, so a used folder keeps its shape.
    pub(super) fn check_folder(&self) -> Result<(), LaunchError> {
        let listed = fs::read_dir(&self.folder).map_err(failed_to(format!("list {}", self.folder.display())))?;
        let found: Vec<_> = listed.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        let is_ours = |name: &str| {
            let stem = name.split('.').next().unwrap_or_default();
            stem.is_empty() || name == "lost+found" || self.members().any(|(.., ours)| ours == stem)
        };
        match found.iter().filter(|name| !is_ours(name)).min() {
            Some(stranger) => Err(LaunchError(format!(
                "{} holds {stranger:?}, which is no part of a cluster of this shape; use the number of nodes that \
                 the folder was made with, or another --data-dir, or --ephemeral",
                self.folder.display()
            ))),
            None => Ok(()),
        }
    }

    fn properties(&self, node: &Node, nodes: &[Node], routes: &[Route]) -> String {
        let voter = |node: &Node| node.controller.as_ref().map(|address| format!("{}@{address}", node.id));
        let name = if self.keys.is_some() { SECURE_LISTENER } else { "PLAINTEXT" };
        let (mut roles, mut listeners) = (Vec::new(), Vec::new());
        if let Some(Address { port, .. }) = node.broker {
            roles.push("broker");
            listeners.push(format!("{name}://{}", Address { host: self.listen.clone(), port }));
        }
        if let Some(address) = &node.controller {
            roles.push("controller");
            listeners.push(format!("CONTROLLER://{address}"));
        }
        let own = [
            ("process.roles", roles.join(",")),
            ("node.id", node.id.to_string()),
            ("controller.quorum.voters", nodes.iter().filter_map(voter).collect::<Vec<_>>().join(",")),
            ("controller.listener.names", "CONTROLLER".into()),
            ("listeners", listeners.join(",")),
            ("log.dirs", Vec::from_iter(node.data_dirs.iter().map(|it| it.to_string_lossy())).join(",")),
            ("admin.listener", node.admin.address.to_string()),
        ];
        let advertised = node.broker.iter().map(|address| ("advertised.listeners", format!("{name}://{address}")));
        let own_routes = routes.iter().filter(|route| route.from == node.id);
        let overrides: Vec<_> = own_routes.map(|route| format!("{}={}", route.target, route.proxy)).collect();
        let overrides = self.proxied.then(|| ("peer.address.overrides", overrides.join(",")));
        let mut secured = self.keys.as_ref().map(Keys::settings).unwrap_or_default();
        secured.retain(|(key, _)| self.settings.iter().all(|(given, _)| given != key));
        let shared = secured.iter().chain(&self.settings).map(|(key, value)| (key.as_str(), value.clone()));
        let mut text = String::new();
        for (key, value) in shared.chain(own).chain(advertised).chain(overrides) {
            writeln!(text, "{key}={}", escaped(&value)).expect("a string takes any write");
        }
        text
    }
}

/// As a value in a properties file.
pub(super) fn escaped(value: &str) -> String {
    value.replace('\\', "\\\\").replace('\n', "\\n").replace('\r', "\\r")
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::ErrorKind;
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_reserved_port_is_refused_while_its_node_is_down_and_never_handed_out() {
        let mut ports = Reservations::default();
        let reserved: Vec<_> = (0..100).map(|_| ports.on_loopback().unwrap().port).collect();
        let own = (LOOPBACK, reserved[0]);
        for _run in 0..2 {
            assert_eq!(TcpStream::connect(own).unwrap_err().kind(), ErrorKind::ConnectionRefused);
            let _node = TcpListener::bind(own).unwrap();
            TcpStream::connect(own).unwrap();
        }
        for _ in 0..3000 {
            assert!(!reserved.contains(&Reservations::default().on_loopback().unwrap().port));
        }
    }
}
