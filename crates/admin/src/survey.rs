//! Builds the reports about the whole cluster, from this node's metadata and what the other nodes say of themselves.
//!
//! A node that does not answer leaves a gap that the report names. It never fails the report.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use highwater_common::AdminAddress;
use highwater_common::control::{self, DescribeQuorum, QuorumStatus};
use highwater_common::metadata::{self, Image};

use crate::report::*;
use crate::{AdminError, Inspect};

/// How long a report waits for other nodes. They are asked at the same time.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);

/// An active controller has answered by then, unless something is wrong.
const SUSPICION: Duration = Duration::from_millis(300);

/// Asks the active controller, and gives up early once most of the voters refuse connections.
pub(crate) async fn ask_quorum(node: &impl Inspect, patience: Duration) -> Result<QuorumStatus, String> {
    let (client, deadline) = (node.controller()?, Instant::now() + patience);
    let majority_gone = async {
        tokio::time::sleep(SUSPICION).await;
        let voters = node.voters();
        let dials = join_all(voters.iter().map(|voter| highwater_net::dial(&voter.address, SUSPICION))).await;
        let refused = dials.into_iter().map(|it| it.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused));
        let gone = voters.iter().zip(refused).filter(|(_, refused)| *refused);
        let gone = Vec::from_iter(gone.map(|(voter, _)| format!("controller {} at {}", voter.id, voter.address)));
        (gone.len() * 2 >= voters.len()).then(|| gone.join(" and "))
    };
    let status = tokio::select! {
        answer = client.call(&DescribeQuorum, deadline) => answer.map_err(|error| error.to_string())?,
        Some(gone) = majority_gone => return Err(format!("no active controller is possible without {gone}")),
    };
    *node.memory().controllers.lock() = status.voters.iter().map(|it| (it.member.id, it.admin.clone())).collect();
    Ok(status)
}

/// Comes before a change. Without it, a change would wait out its deadline and end with an unknown outcome.
pub(crate) async fn require_quorum(node: &impl Inspect) -> Result<QuorumStatus, AdminError> {
    let down = |why| AdminError::Unavailable(format!("nothing was changed, since the quorum is down: {why}"));
    ask_quorum(node, PATIENCE).await.map_err(down)
}

/// Comes after a change, so that the next read from this node shows it. The change stands if this gives up.
pub(crate) async fn catch_up(node: &impl Inspect) {
    let Ok(QuorumStatus { committed, .. }) = ask_quorum(node, PATIENCE).await else { return };
    let deadline = Instant::now() + PATIENCE;
    while node.with_image(|image| image.offset() < committed) == Ok(true) && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

pub(crate) async fn quorum(node: &impl Inspect) -> Result<Quorum, String> {
    let QuorumStatus { quorum, leader, term, committed, voters, observers, .. } = ask_quorum(node, PATIENCE).await?;
    let member = |member: &control::QuorumMember, address| QuorumMember {
        node_id: member.id.0,
        directory_id: member.directory.map(|id| id.to_string()),
        address,
        offset: member.offset.map(|offset| offset.0),
        lag: member.offset.map(|offset| committed.0.saturating_sub(offset.0)),
        last_contact_at_ms: member.last_contact.map(|at| at.0),
        last_caught_up_at_ms: member.last_caught_up.map(|at| at.0),
    };
    Ok(Quorum {
        quorum_id: Some(quorum.to_string()),
        leader_id: leader.0,
        term,
        committed_offset: committed.0,
        voters: voters.iter().map(|voter| member(&voter.member, address_of(voter))).collect(),
        observers: observers.iter().map(|observer| member(observer, None)).collect(),
    })
}

fn address_of(voter: &control::Voter) -> Option<String> {
    voter.endpoint.as_ref().map(|endpoint| endpoint.address.to_string())
}

pub(crate) async fn cluster(node: &impl Inspect) -> Result<Cluster, String> {
    let mut cluster = node.with_image(cluster_of)?;
    cluster.cluster_id = node.node().cluster_id;
    match ask_quorum(node, PATIENCE).await {
        Ok(status) => {
            cluster.active_controller_id = Some(status.leader.0);
            cluster.controllers.extend(status.voters.iter().map(|voter| Controller {
                node_id: voter.member.id.0,
                address: address_of(voter),
                admin_address: voter.admin.as_ref().map(AdminAddress::to_string),
            }));
        }
        Err(reason) => {
            cluster.unreachable.push(Unreachable { node_id: None, reason });
            let known = node.memory().controllers.lock().clone();
            cluster.controllers.extend(node.voters().iter().map(|voter| Controller {
                node_id: voter.id.0,
                address: Some(voter.address.to_string()),
                admin_address: known.get(&voter.id).and_then(|admin| Some(admin.as_ref()?.to_string())),
            }));
        }
    }
    Ok(cluster)
}

pub(crate) fn brokers_of(image: &Image) -> Vec<Broker> {
    let (all, mut leading) = (image.topics().flat_map(|topic| &topic.partitions), BTreeMap::new());
    all.filter_map(|partition| partition.leader).for_each(|leader| *leading.entry(leader).or_default() += 1);
    let broker = |metadata::Broker { registration, epoch, fenced }: &metadata::Broker| Broker {
        node_id: registration.id.0,
        rack: registration.rack.clone(),
        fenced: *fenced,
        broker_epoch: Some(epoch.0),
        listeners: registration.endpoints.iter().map(Listener::from).collect(),
        admin_address: registration.admin.as_ref().map(AdminAddress::to_string),
        replica_count: image.replica_count_on(registration.id),
        leader_count: leading.get(&registration.id).copied().unwrap_or(0),
    };
    image.brokers().map(broker).collect()
}

fn cluster_of(image: &Image) -> Cluster {
    Cluster {
        metadata_offset: Some(image.offset().0),
        brokers: brokers_of(image),
        topic_count: image.topic_count(),
        partitions: counts(image.topics().flat_map(|topic| &topic.partitions)),
        ..Cluster::default()
    }
}

/// A replica that is still being added is not missed from the ISR.
pub(crate) fn settled_replicas(partition: &metadata::Partition) -> usize {
    partition.replicas.len().saturating_sub(partition.reassignment.as_ref().map_or(0, |it| it.adding.len()))
}

pub(crate) fn counts<'a>(partitions: impl Iterator<Item = &'a metadata::Partition>) -> PartitionCounts {
    let mut counts = PartitionCounts { under_min_isr: Some(0), ..PartitionCounts::default() };
    partitions.for_each(|it| counts.count(it.leader.is_some(), settled_replicas(it), it.isr.len(), Some(it.min_isr)));
    counts
}

/// Whom a partition without a leader waits for.
pub(crate) fn waiting_for(image: &Image, decided: &metadata::Partition) -> WaitingFor {
    // After a forced recovery, any broker that has not come back may hold the best log.
    let awaited = image.awaited_brokers().filter(|_| decided.recovering);
    let reporters = BTreeSet::from_iter(decided.last_known.iter().copied().chain(awaited));
    let (nodes, needs_all) = match (decided.awaits_log_reports(), reporters.is_empty()) {
        (false, _) => (decided.isr.iter().chain(&decided.elr).copied().collect(), false),
        (true, false) => (reporters, true),
        (true, true) => (decided.replicas.iter().copied().collect(), false),
    };
    WaitingFor { node_ids: nodes.iter().map(|id| id.0).collect(), needs_all }
}
