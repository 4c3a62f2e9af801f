//! Reads the listeners, the advertised addresses and the voters, and checks them against each other and the roles.
//!
//! It resolves no name and opens no socket.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::security::{Protocol, inter_broker_name};
use super::values::Values;
use super::{AdminConfig, ConfigError, Voter};
use crate::metadata::Endpoint;
use crate::{Address, NodeId};

const LISTENERS: &str = "listeners";
const ADVERTISED: &str = "advertised.listeners";
const CONTROLLER_NAMES: &str = "controller.listener.names";
const PROTOCOLS: &str = "listener.security.protocol.map";
const VOTERS: &str = "controller.quorum.voters";
const BOOTSTRAP: &str = "controller.quorum.bootstrap.servers";

/// The id of a controller that a broker knows by its address alone.
const UNKNOWN_VOTER: NodeId = NodeId(-1);

#[derive(Clone, Copy)]
pub(super) struct Roles {
    pub broker: bool,
    pub controller: bool,
}

pub(super) struct Listeners {
    pub broker: Vec<Endpoint>,
    pub controller: Option<Endpoint>,
    /// The name of the listener at which this node dials controllers.
    pub controller_name: String,
    /// Of every listener that is named, also of other nodes'.
    pub protocols: BTreeMap<String, Protocol>,
}

/// Whether `host` stands for every interface, so that nobody can connect to it.
pub fn is_wildcard(host: &str) -> bool {
    host.is_empty() || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified())
}

/// Whether `host` can be reached from this machine alone.
pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
}

fn endpoints(values: &Values, key: &str) -> Result<Vec<Endpoint>, ConfigError> {
    let mut endpoints: Vec<Endpoint> = Vec::new();
    for item in values.list(key) {
        let parts = item.split_once("://").filter(|(name, _)| is_name(name));
        let Some((name, Ok(address))) = parts.map(|(name, address)| (name, address.parse())) else {
            return Err(values.expected(key, "NAME://HOST:PORT for each listener, separated by commas"));
        };
        let listener = name.to_ascii_uppercase();
        if endpoints.iter().any(|other| other.listener == listener) {
            return Err(values.expected(key, format!("each name once, and {listener} comes twice")));
        }
        endpoints.push(Endpoint { listener, address });
    }
    Ok(endpoints)
}

/// Whether binding both would fail, as far as that shows without resolving names.
fn collide(a: &Address, b: &Address) -> bool {
    let same_family = a.host.contains(':') == b.host.contains(':');
    let overlap = a.host == b.host || (same_family && (is_wildcard(&a.host) || is_wildcard(&b.host)));
    a.port != 0 && a.port == b.port && overlap
}

fn controller_names(values: &Values) -> Vec<String> {
    values.list(CONTROLLER_NAMES).into_iter().map(str::to_ascii_uppercase).collect()
}

pub(super) fn listeners(values: &Values, roles: Roles) -> Result<Listeners, ConfigError> {
    let names = controller_names(values);
    let Some(name) = names.first().filter(|_| names.iter().all(|name| is_name(name))) else {
        return Err(values.expected(CONTROLLER_NAMES, "the name of the controllers' listener, such as CONTROLLER"));
    };
    let all = endpoints(values, LISTENERS)?;
    for (index, endpoint) in all.iter().enumerate() {
        if all[..index].iter().any(|earlier| collide(&earlier.address, &endpoint.address)) {
            let port = endpoint.address.port;
            return Err(values.expected(LISTENERS, format!("a port for each listener, and {port} comes twice")));
        }
    }
    let protocols = protocols(values, all.iter().map(|endpoint| &endpoint.listener).chain([name]), &names)?;
    let (mut controller, broker): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| names.contains(&it.listener));
    let accepted = if roles.controller && controller.len() != 1 {
        format!("exactly one listener that {CONTROLLER_NAMES} names, such as {name}://:9093")
    } else if !roles.controller && !controller.is_empty() {
        format!("no listener that {CONTROLLER_NAMES} names, since process.roles lacks controller")
    } else if roles.broker && broker.is_empty() {
        "a listener for clients, such as PLAINTEXT://:9092".to_owned()
    } else if !roles.broker && !broker.is_empty() {
        format!("only the listener that {CONTROLLER_NAMES} names, since process.roles lacks broker")
    } else {
        return Ok(Listeners { broker, controller: controller.pop(), controller_name: name.clone(), protocols });
    };
    Err(values.expected(LISTENERS, accepted))
}

fn protocols<'a>(
    values: &Values,
    in_use: impl Iterator<Item = &'a String>,
    controller_names: &[String],
) -> Result<BTreeMap<String, Protocol>, ConfigError> {
    let mut protocols = BTreeMap::new();
    for item in values.list(PROTOCOLS) {
        let (name, protocol) = item.split_once(':').unwrap_or_default();
        let name = name.trim().to_ascii_uppercase();
        if Protocol::named(protocol).is_none_or(|protocol| protocols.insert(name, protocol).is_some()) {
            let accepted = format!("NAME:PROTOCOL once for each listener, with {}", Protocol::NAMES);
            return Err(values.expected(PROTOCOLS, accepted));
        }
    }
    let in_use = Vec::from_iter(in_use);
    // As in Kafka, an unmapped controller listener is plaintext only among listeners that all are.
    let is_open = in_use.iter().all(|name| protocols.get(*name).is_none_or(|it| *it == Protocol::default()));
    for name in in_use {
        if is_open && values.given(PROTOCOLS).is_none() && controller_names.contains(name) {
            protocols.entry(name.clone()).or_default();
        } else if !protocols.contains_key(name) {
            return Err(values.expected(PROTOCOLS, format!("an entry for every listener: add {name}:PLAINTEXT")));
        }
    }
    Ok(protocols)
}

/// One advertised address for each of a broker's listeners, in their order.
pub(super) fn advertised(values: &Values, listeners: &[Endpoint]) -> Result<Vec<Endpoint>, ConfigError> {
    let (given, controller_names) = (endpoints(values, ADVERTISED)?, controller_names(values));
    let is_known = |name| controller_names.contains(name) || listeners.iter().any(|it| it.listener == *name);
    if let Some(stray) = given.iter().find(|it| !is_known(&it.listener)) {
        return Err(
            values.expected(ADVERTISED, format!("only names that listeners has, and {} is not", stray.listener))
        );
    }
    let advertise = |listener: &Endpoint| {
        let mut endpoint = given.iter().find(|it| it.listener == listener.listener).unwrap_or(listener).clone();
        if endpoint.address.host.is_empty() {
            endpoint.address.host = host_name();
        }
        if is_wildcard(&endpoint.address.host) {
            let Endpoint { listener, address: Address { host, port } } = endpoint;
            let accepted = format!("{listener}://HOST:{port} with a host that clients can reach, which {host} is not");
            return Err(values.expected(ADVERTISED, accepted));
        }
        Ok(endpoint)
    };
    listeners.iter().map(advertise).collect()
}

pub(super) fn inter_broker_listener(values: &Values, listeners: &[Endpoint]) -> Result<String, ConfigError> {
    const KEY: &str = "inter.broker.listener.name";
    let name = inter_broker_name(values)?.unwrap_or("PLAINTEXT".into());
    let names: Vec<_> = listeners.iter().map(|endpoint| endpoint.listener.as_str()).collect();
    if !names.contains(&name.as_str()) {
        return Err(values.expected(KEY, format!("one of the broker's listeners: {}", names.join(", "))));
    }
    Ok(name)
}

/// `own` is this node's controller listener, if it is a controller.
pub(super) fn voters(values: &mut Values, id: NodeId, own: Option<&Address>) -> Result<Vec<Voter>, ConfigError> {
    if values.list(VOTERS).is_empty() && !values.list(BOOTSTRAP).is_empty() {
        return Ok(vec![sole_voter(values, id, own)?]);
    }
    let parse = |item: &str| {
        let (id, address) = item.split_once('@')?;
        Some(Voter { id: NodeId(id.trim().parse().ok().filter(|id| *id >= 0)?), address: address.trim().parse().ok()? })
    };
    let voters = values.list(VOTERS).into_iter().map(parse).collect::<Option<Vec<_>>>().filter(|it| !it.is_empty());
    let mut voters =
        voters.ok_or_else(|| values.expected(VOTERS, "ID@HOST:PORT for each controller, separated by commas"))?;
    let count = voters.len();
    let alone = count == 1 && own.is_some();
    if alone && is_wildcard(&voters[0].address.host) {
        voters[0].address.host = "localhost".into();
    }
    let ids: BTreeSet<_> = voters.iter().map(|voter| voter.id).collect();
    let addresses: BTreeSet<_> = voters.iter().map(|voter| &voter.address).collect();
    let accepted = if ids.len() < count || addresses.len() < count {
        Some("a different id and address for each controller".to_owned())
    } else if own.is_some() && !ids.contains(&id) {
        Some(format!("an entry for this controller, whose node.id is {id}"))
    } else if own.is_none() && ids.contains(&id) {
        Some(format!("no entry for node.id {id}, since process.roles lacks controller"))
    } else {
        let unreachable = addresses.iter().find(|it| !alone && (it.port == 0 || is_wildcard(&it.host)));
        unreachable.map(|address| format!("addresses that other nodes can reach, which {address} is not"))
    };
    if let Some(accepted) = accepted {
        return Err(values.expected(VOTERS, accepted));
    }
    if count % 2 == 0 {
        values.warn(VOTERS, format!("lists {count} controllers, which survive no more failures than {}", count - 1));
    }
    if let Some((own, voter)) = own.zip(voters.iter().find(|voter| voter.id == id))
        && own.port != voter.address.port
    {
        values.warn(VOTERS, format!("gives this node port {}, and it listens on {}", voter.address.port, own.port));
    }
    Ok(voters)
}

/// Kafka's sample files name their one controller by its address alone.
fn sole_voter(values: &Values, id: NodeId, own: Option<&Address>) -> Result<Voter, ConfigError> {
    let refusal = || {
        let accepted = format!("{VOTERS} instead, with ID@HOST:PORT for each controller, unless there is only one");
        values.expected(BOOTSTRAP, accepted)
    };
    let [only] = values.list(BOOTSTRAP)[..] else { return Err(refusal()) };
    let address = only.parse().ok().filter(|address: &Address| !is_wildcard(&address.host));
    let address = address.ok_or_else(|| values.expected(BOOTSTRAP, "the controller's HOST:PORT"))?;
    let Some(own) = own else { return Ok(Voter { id: UNKNOWN_VOTER, address }) };
    // A controller that took another's address for its own would found a second quorum.
    let is_here = is_loopback(&address.host) || address.host == own.host || address.host == host_name();
    if is_here && address.port == own.port { Ok(Voter { id, address }) } else { Err(refusal()) }
}

pub(super) fn address_overrides(values: &Values) -> Result<Vec<(Address, Address)>, ConfigError> {
    const KEY: &str = "peer.address.overrides";
    let pair = |text: &str| {
        let (from, to) = text.split_once('=')?;
        Some((from.trim().parse().ok()?, to.trim().parse().ok()?))
    };
    let pairs = values.list(KEY).into_iter().map(pair).collect::<Option<_>>();
    pairs.ok_or_else(|| values.expected(KEY, "a list of HOST:PORT=HOST:PORT"))
}

pub(super) fn admin(values: &Values, listeners: &Listeners) -> Result<AdminConfig, ConfigError> {
    const LISTENER: &str = "admin.listener";
    const ADVERTISED: &str = "admin.advertised.listener";
    let listener: Address = values.text(LISTENER).parse().map_err(|_| values.expected(LISTENER, "HOST:PORT"))?;
    let required = values.given(LISTENER).is_some();
    if let Some(taken) = listeners.broker.iter().chain(&listeners.controller).find(|it| collide(&it.address, &listener))
    {
        return Err(values.expected(LISTENER, format!("a port of its own, and listener {} has it", taken.listener)));
    }
    let reachable = |text: &str| {
        let address = text.parse().ok().filter(|address: &Address| !is_wildcard(&address.host));
        address.ok_or_else(|| values.expected(ADVERTISED, "HOST:PORT, with a host that others can reach"))
    };
    let allowed_hosts = values.list("admin.allowed.hosts").into_iter().map(str::to_ascii_lowercase).collect();
    Ok(AdminConfig {
        allowed_hosts,
        listener,
        required,
        advertised: values.given(ADVERTISED).map(reachable).transpose()?,
    })
}
