//! Puts one question to many nodes at once. A node that does not answer leaves a gap, and never fails the question.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use highwater_client as client;
use highwater_common::{AdminAddress, NodeId};
use hyper::Method;
use serde::de::DeserializeOwned;

use crate::report::{Node, Unreachable};
use crate::survey::{PATIENCE, ask_quorum};
use crate::{AdminClient, Inspect, groups};

#[derive(Clone, Debug)]
pub(crate) struct Peer {
    pub id: NodeId,
    pub admin: Option<AdminAddress>,
}

impl Peer {
    /// Checks who answers, since brokers on different machines all register the default address, which is on loopback.
    pub async fn get<T: DeserializeOwned>(&self, own: &Node, path: &str, deadline: Instant) -> Result<T, String> {
        let client = AdminClient::new(vec![self.admin.clone().ok_or("it has no admin listener")?]);
        let answer = client.call(Method::GET, path, Bytes::new(), deadline).await;
        let (answer, identity) = answer.map_err(|error| error.to_string())?;
        if identity.is_none_or(|identity| identity != format!("{}@{}", self.id, own.cluster_id)) {
            return Err(
                "another node answers at its address; give it an admin.listener that other nodes can reach".into()
            );
        }
        Ok(answer)
    }
}

/// The registered brokers, fenced ones too. There are none until this node has metadata.
pub(crate) fn brokers(node: &impl Inspect) -> Vec<Peer> {
    let listed = node.with_image(|image| {
        image.brokers().map(|it| Peer { id: it.registration.id, admin: it.registration.admin.clone() }).collect()
    });
    listed.unwrap_or_default()
}

/// One broker, registered or not.
pub(crate) fn broker(node: &impl Inspect, id: NodeId) -> Peer {
    Peer { id, admin: node.with_image(|image| image.broker(id)?.registration.admin.clone()).ok().flatten() }
}

/// These brokers, registered or not.
pub(crate) fn named(node: &impl Inspect, ids: impl IntoIterator<Item = NodeId>) -> Vec<Peer> {
    let known = BTreeMap::from_iter(brokers(node).into_iter().map(|peer| (peer.id, peer.admin)));
    ids.into_iter().map(|id| Peer { id, admin: known.get(&id).cloned().flatten() }).collect()
}

/// The brokers, the voters and this node, each once and by id. It waits for the quorum only if a voter is new to it.
pub(crate) async fn nodes(node: &impl Inspect) -> Vec<Peer> {
    let voters = node.voters();
    if voters.iter().any(|voter| !matches!(node.memory().controllers.lock().get(&voter.id), Some(Some(_)))) {
        ask_quorum(node, PATIENCE / 2).await.ok();
    }
    let known = node.memory().controllers.lock().clone();
    let mut all = BTreeMap::from_iter(voters.iter().map(|voter| (voter.id, known.get(&voter.id).cloned().flatten())));
    all.extend(brokers(node).into_iter().map(|peer| (peer.id, peer.admin)));
    all.entry(NodeId(node.node().node_id)).or_default();
    all.into_iter().map(|(id, admin)| Peer { id, admin }).collect()
}

/// A client of the serving brokers. It starts from this node, which is known to be awake.
pub(crate) fn kafka(node: &impl Inspect) -> Result<client::Cluster, String> {
    let own = NodeId(node.node().node_id);
    let addresses = node.with_image(|image| {
        let mut brokers = Vec::from_iter(image.brokers().filter(|it| !it.fenced).map(|it| &it.registration));
        brokers.sort_by_key(|broker| broker.id != own);
        Vec::from_iter(brokers.iter().filter_map(|broker| broker.inter_broker_address().cloned()))
    })?;
    if addresses.is_empty() {
        Err("no broker is serving".into())
    } else {
        Ok(client::Cluster::new(addresses, groups::CLIENT_ID))
    }
}

/// Gets `path` from each of `peers`, in their order. `local` answers for this node, if it is among them.
pub(crate) async fn ask<T: DeserializeOwned>(
    node: &impl Inspect,
    peers: &[Peer],
    path: &str,
    local: impl Future<Output = Result<T, String>>,
) -> (Vec<(NodeId, T)>, Vec<Unreachable>) {
    ask_within(node, peers, path, local, PATIENCE).await
}

pub(crate) async fn ask_within<T: DeserializeOwned>(
    node: &impl Inspect,
    peers: &[Peer],
    path: &str,
    local: impl Future<Output = Result<T, String>>,
    patience: Duration,
) -> (Vec<(NodeId, T)>, Vec<Unreachable>) {
    let (own, deadline, mut local) = (&node.node(), Instant::now() + patience, Some(local));
    let questions = Vec::from_iter(peers.iter().map(|peer| {
        let local = local.take_if(|_| peer.id.0 == own.node_id);
        async move {
            match local {
                Some(local) => local.await,
                None => peer.get(own, path, deadline).await,
            }
        }
    }));
    let (mut answers, mut gaps) = (Vec::new(), Vec::new());
    for (peer, answer) in peers.iter().zip(join_all(questions).await) {
        match answer {
            Ok(answer) => answers.push((peer.id, answer)),
            Err(reason) => gaps.push(Unreachable::node(peer.id, reason)),
        }
    }
    (answers, gaps)
}
