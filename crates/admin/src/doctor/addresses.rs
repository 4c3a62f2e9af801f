//! Dials every advertised address, and checks that the node that advertises it is the one that answers.

use std::io::ErrorKind;
use std::time::Instant;

use futures_util::future::join_all;
use highwater_client::{self as client, Connection};
use highwater_common::{Address, AdminAddress, config};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{DescribeConfigsRequest, MetadataRequest};
use kafka_protocol::protocol::StrBytes;

use crate::groups::CLIENT_ID;
use crate::report::{Cluster, Diagnosis, Gravity, Listener};
use crate::survey::PATIENCE;
use crate::words::count;
use crate::{AdminClient, AdminError};

const CHECK: &str = "addresses";

/// What is wrong with an address.
enum Fault {
    Unresolved,
    Refused,
    Silent,
    /// Something answers, and it is not the node.
    Stranger(String),
    /// Something answers, and not to the TLS and the login that it was dialled with.
    Guarded(String),
}

impl Fault {
    fn of(error: &std::io::Error) -> Self {
        match error.kind() {
            ErrorKind::ConnectionRefused => Self::Refused,
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => Self::Guarded(format!("it hangs up: {error}")),
            _ if highwater_net::is_unresolved(error) => Self::Unresolved,
            _ => Self::Silent,
        }
    }

    fn what(&self) -> &str {
        match self {
            Self::Unresolved => "the name does not resolve",
            Self::Refused => "the connection is refused",
            Self::Silent => "nothing answers",
            Self::Stranger(what) | Self::Guarded(what) => what,
        }
    }

    /// `bound` and `advertised` are the settings that say where the node listens, and what it tells others.
    fn fix(&self, address: &str, [bound, advertised]: [&str; 2]) -> String {
        let (host, port) = address.trim_start_matches("https://").rsplit_once(':').unwrap_or((address, ""));
        match self {
            Self::Guarded(_) => format!(
                "dial it with the security.protocol, the authorities and the login that it takes, and check that its \
                 certificate names {host}"
            ),
            _ if is_loopback(host) => format!(
                "{host} leads to the caller's own machine or container: in {advertised}, give a name or an IP by \
                 which others reach this node, and in {bound}, listen on it; if the node is here, publish port {port}"
            ),
            Self::Unresolved => {
                format!("in {advertised}, give a name that callers can resolve or an IP, or add {host} to their DNS")
            }
            Self::Refused => format!(
                "if the node runs, make {bound} listen on that interface (0.0.0.0 is all), and publish port {port} if \
                 it is in a container; else correct {advertised}"
            ),
            Self::Silent => {
                format!("open port {port} in the firewall, or in {advertised}, give an address with a route")
            }
            Self::Stranger(_) => format!("give each node its own address in {advertised}, and check the port mappings"),
        }
    }
}

pub(super) fn is_loopback(host: &str) -> bool {
    config::is_loopback(host.trim_matches(['[', ']']))
}

fn parsed(address: &str) -> Result<Address, Fault> {
    address.parse().map_err(|_| Fault::Unresolved)
}

/// Only a broker itself describes its settings, which tells who answers.
async fn greet(address: &str, cluster_id: &str, node_id: i32) -> Result<(), Fault> {
    const BROKER: i8 = 4;
    let fault = |error| match error {
        client::Error::Connect { cause, .. } => Fault::of(&cause),
        client::Error::Timeout { .. } => Fault::Silent,
        client::Error::Login { .. } | client::Error::HungUp { .. } => Fault::Guarded(error.to_string()),
        client::Error::NotKafka { ref cause, .. } if cause.contains("TLS") => Fault::Guarded(error.to_string()),
        error => Fault::Stranger(error.to_string()),
    };
    let mut connection = Connection::open(&parsed(address)?, CLIENT_ID, PATIENCE).await.map_err(fault)?;
    let deadline = Instant::now() + PATIENCE;
    let metadata = MetadataRequest::default().with_topics(Some(Vec::new()));
    if connection.call(&metadata, deadline).await.map_err(fault)?.cluster_id.is_some_and(|id| &*id != cluster_id) {
        return Err(Fault::Stranger("a broker of another cluster answers".into()));
    }
    let own = DescribeConfigsResource::default()
        .with_resource_type(BROKER)
        .with_resource_name(StrBytes::from_string(node_id.to_string()))
        .with_configuration_keys(Some(vec![StrBytes::from_static_str("node.id")]));
    let answer = connection.call(&DescribeConfigsRequest::default().with_resources(vec![own]), deadline).await;
    match answer.map_err(fault)?.results.iter().any(|it| it.error_code == ResponseError::InvalidRequest.code()) {
        true => Err(Fault::Stranger("another broker answers".into())),
        false => Ok(()),
    }
}

pub(super) async fn listeners(diagnosis: &mut Diagnosis, cluster: &Cluster, vantage: &str, used: &[String]) {
    let serving = Vec::from_iter(cluster.brokers.iter().filter(|broker| !broker.fenced));
    let greetings = Vec::from_iter(serving.iter().map(|broker| {
        join_all(Vec::from_iter(
            broker.listeners.iter().map(|it| greet(&it.address, &cluster.cluster_id, broker.node_id)),
        ))
    }));
    for (broker, answers) in serving.iter().zip(join_all(greetings).await) {
        let (id, has_another) = (broker.node_id, answers.iter().any(Result::is_ok));
        for (Listener { name, address }, answer) in broker.listeners.iter().zip(answers) {
            let Err(fault) = answer else { continue };
            let name = name.as_ref().map_or(String::new(), |name| format!("{name}://"));
            let mut summary = format!("broker {id} advertises {name}{address}, but from {vantage} {}", fault.what());
            // A listener for the inside of a network is not meant to be reached from outside, nor the reverse.
            let is_spare = has_another && !used.contains(address);
            if is_spare && matches!(fault, Fault::Guarded(_)) {
                // It can be reached, and is for clients with other security.
                continue;
            } else if is_spare {
                summary += "; its other listener can be reached";
            }
            let fix = fault.fix(address, ["listeners", "advertised.listeners"]);
            diagnosis.find(CHECK, if is_spare { Gravity::Note } else { Gravity::Critical }, Some(id), summary, fix);
        }
    }
    for id in cluster.brokers.iter().filter(|broker| broker.fenced).map(|broker| broker.node_id) {
        let summary = format!("broker {id} is fenced, so no client is sent to it");
        let fix = format!("start it, or if it is gone for good, run `highwater cluster decommission {id}`");
        diagnosis.find(CHECK, Gravity::Warning, Some(id), summary, fix);
    }
    let all = Vec::from_iter(serving.iter().flat_map(|broker| &broker.listeners));
    let is_local = |it: &&Listener| it.address.rsplit_once(':').is_some_and(|(host, _)| is_loopback(host));
    if !all.is_empty() && all.iter().all(is_local) && diagnosis.findings.iter().all(|it| it.check != CHECK) {
        let summary = "the brokers advertise only loopback, so no other machine or container can use them".into();
        let fix = "for remote clients, give each broker's own name in advertised.listeners, and listen on it".into();
        diagnosis.find(CHECK, Gravity::Note, None, summary, fix);
    }
    diagnosis.checked(CHECK, format!("{} of brokers, from {vantage}", count(all.len(), "listener")));
}

async fn ask_who(address: &str, cluster_id: &str, node_id: i32) -> Result<(), Fault> {
    let address: AdminAddress = address.parse().map_err(|_| Fault::Unresolved)?;
    knock(&address.address.to_string()).await?;
    match AdminClient::new(vec![address.clone()]).node(Instant::now() + PATIENCE).await {
        Ok(said) if (said.node_id, &*said.cluster_id) == (node_id, cluster_id) => Ok(()),
        Ok(said) => Err(Fault::Stranger(format!("node {} of cluster {} answers", said.node_id, said.cluster_id))),
        Err(AdminError::Denied(why)) => Err(Fault::Guarded(why)),
        Err(error) if address.tls => Err(Fault::Guarded(error.to_string())),
        Err(error) => Err(Fault::Stranger(error.to_string())),
    }
}

async fn knock(address: &str) -> Result<(), Fault> {
    highwater_net::dial(&parsed(address)?, PATIENCE).await.map(drop).map_err(|error| Fault::of(&error))
}

/// The addresses that only other nodes need: the controllers', and the admin listeners.
pub(super) async fn nodes(diagnosis: &mut Diagnosis, cluster: &Cluster, vantage: &str) {
    let voters = Vec::from_iter(cluster.controllers.iter().filter_map(|it| Some((it.node_id, it.address.as_ref()?))));
    let of_brokers = cluster.brokers.iter().filter(|it| !it.fenced).map(|it| (it.node_id, &it.admin_address));
    let admins = of_brokers.chain(cluster.controllers.iter().map(|it| (it.node_id, &it.admin_address)));
    let mut admins = Vec::from_iter(admins.filter_map(|(id, address)| Some((id, address.as_ref()?))));
    admins.sort();
    admins.dedup();
    let knocks = Vec::from_iter(voters.iter().map(|(_, address)| knock(address)));
    let questions = Vec::from_iter(admins.iter().map(|(id, address)| ask_who(address, &cluster.cluster_id, *id)));
    let (knocks, answers) = tokio::join!(join_all(knocks), join_all(questions));

    let mut down = Vec::new();
    for (&(id, address), fault) in voters.iter().zip(knocks).filter_map(|(voter, knock)| Some((voter, knock.err()?))) {
        let summary = format!("controller {id} is listed at {address}, but from {vantage} {}", fault.what());
        let fix = format!(
            "start it if it is down; otherwise, {}",
            fault.fix(address, ["listeners", "controller.quorum.voters"])
        );
        diagnosis.find(CHECK, Gravity::Warning, Some(id), summary, fix);
        down.push(id);
    }
    for (&(id, address), answer) in admins.iter().zip(answers).filter(|((id, _), _)| !down.contains(id)) {
        let Err(fault) = answer else { continue };
        let summary =
            format!("node {id} advertises its admin listener at {address}, but from {vantage} {}", fault.what());
        let fix = fault.fix(address, ["admin.listener", "admin.advertised.listener"]);
        diagnosis.find(CHECK, Gravity::Warning, Some(id), summary, fix);
    }
    for id in cluster.brokers.iter().filter(|it| !it.fenced && it.admin_address.is_none()).map(|it| it.node_id) {
        let summary =
            format!("broker {id} has no admin listener, so reports lack its replicas, its load and its disks");
        diagnosis.find(CHECK, Gravity::Warning, Some(id), summary, "give it an admin.listener on a free port".into());
    }
    let (voters, admins) = (count(voters.len(), "controller"), count(admins.len(), "admin listener"));
    diagnosis.checked(CHECK, format!("{voters} and {admins}, from {vantage}"));
}
