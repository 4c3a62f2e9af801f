//! Finds out who is alive right now. The metadata cannot tell: it learns of a death late, and never without a quorum.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use highwater_client::Connection;
use highwater_common::control::{QuorumStatus, Voter};
use highwater_common::metadata::{Image, Registration};
use highwater_common::{MetadataOffset, NodeId};

use crate::groups::CLIENT_ID;
use crate::report::{Condition, Unreachable, VoterHealth};
use crate::survey::{self, PATIENCE};
use crate::{Inspect, peers};

/// Several of the quorum's heartbeats.
const GRACE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(50);

pub(super) struct Pulse {
    /// The active controller and what it had committed, or why there is none.
    pub leader: Result<(NodeId, MetadataOffset), String>,
    pub voters: Vec<VoterHealth>,
    /// The registered brokers that do not serve, and why.
    pub silent: BTreeMap<NodeId, String>,
    pub conditions: Vec<(NodeId, Condition)>,
    /// The brokers that have not told their condition.
    pub gaps: Vec<Unreachable>,
}

impl Pulse {
    pub async fn take(node: &impl Inspect) -> Self {
        let ((leader, voters), failures, (conditions, gaps)) =
            tokio::join!(ask_quorum(node), greet_brokers(node), conditions(node));
        // A controller may have no way to speak to a broker's listeners. Then the broker's own word counts.
        let has_spoken = |id| conditions.iter().any(|(speaker, _)| *speaker == id);
        let failures = failures.into_iter().filter(|(id, failure)| !(failure.is_other_protocol && has_spoken(*id)));
        let mut silent = BTreeMap::from_iter(failures.map(|(id, failure)| (id, failure.why)));
        silent.extend(conditions.iter().filter_map(|(id, said)| Some((*id, said.node.ready.reason.clone()?))));
        let (pulse, deadline) = (Self { leader, voters, silent, conditions, gaps }, Instant::now() + GRACE);
        while node.with_image(|image| pulse.staleness(image).is_some()) == Ok(true) && Instant::now() < deadline {
            tokio::time::sleep(POLL).await;
        }
        pulse
    }

    /// Says so if `image` is known to lack decisions.
    pub fn staleness(&self, image: &Image) -> Option<String> {
        let ((_, committed), own) = (self.leader.as_ref().ok()?, image.offset());
        (own < *committed).then(|| format!("the answering node has the metadata up to offset {own} of {committed}"))
    }

    pub fn majority(&self) -> usize {
        self.voters.len() / 2 + 1
    }

    /// The voters that a commit can count on.
    pub fn sound_voters(&self) -> impl Iterator<Item = NodeId> {
        self.voters.iter().filter(|it| it.reachable && it.caught_up == Some(true)).map(|it| NodeId(it.node_id))
    }

    pub fn answers(&self, broker: NodeId) -> bool {
        !self.silent.contains_key(&broker)
    }
}

async fn ask_quorum(node: &impl Inspect) -> (Result<(NodeId, MetadataOffset), String>, Vec<VoterHealth>) {
    let why = match watch_quorum(node).await {
        Ok((first, voters)) => return (Ok((first.leader, first.committed)), voters),
        Err(why) => why,
    };
    let dials = node.voters().into_iter().map(async |voter| {
        let reachable = highwater_net::dial(&voter.address, GRACE).await.is_ok();
        VoterHealth { node_id: voter.id.0, reachable, caught_up: None }
    });
    (Err(why), join_all(dials).await)
}

/// Waits for each voter to answer the leader anew, so that one that has only just died does not count. All the times
/// are the leader's.
async fn watch_quorum(node: &impl Inspect) -> Result<(QuorumStatus, Vec<VoterHealth>), String> {
    let first = survey::ask_quorum(node, PATIENCE).await?;
    let asked_at = first.voters.iter().filter_map(|voter| voter.member.last_contact).max();
    let judge = |Voter { member, .. }: &Voter| VoterHealth {
        node_id: member.id.0,
        reachable: member.id == first.leader || member.last_contact > asked_at,
        caught_up: Some(member.offset >= Some(first.committed)),
    };
    let (mut voters, deadline) = (Vec::from_iter(first.voters.iter().map(judge)), Instant::now() + GRACE);
    while voters.iter().any(|it| !it.reachable || it.caught_up == Some(false)) && Instant::now() < deadline {
        tokio::time::sleep(POLL).await;
        let latest = survey::ask_quorum(node, GRACE).await?;
        if latest.term != first.term {
            return Err(format!("controller {} is only just taking over", latest.leader));
        }
        voters = latest.voters.iter().map(judge).collect();
    }
    Ok((first, voters))
}

/// What each broker says of itself and its storage.
pub(crate) async fn conditions(node: &impl Inspect) -> (Vec<(NodeId, Condition)>, Vec<Unreachable>) {
    peers::ask(node, &peers::brokers(node), "/api/v1/node/condition", async { Ok(node.condition()) }).await
}

/// The brokers that do not answer by the Kafka protocol. That decides, since a broker needs no admin listener that
/// others can reach.
async fn greet_brokers(node: &impl Inspect) -> BTreeMap<NodeId, Failure> {
    let brokers = node.with_image(|image| Vec::from_iter(image.brokers().map(|it| it.registration.clone())));
    let brokers = brokers.unwrap_or_default();
    let answers = join_all(brokers.iter().map(greet)).await;
    brokers.iter().zip(answers).filter_map(|(broker, answer)| Some((broker.id, answer.err()?))).collect()
}

struct Failure {
    why: String,
    /// Something is there, but it does not understand how this node dials brokers.
    is_other_protocol: bool,
}

/// While `inter.broker.listener.name` is being changed, this node's TLS and login are for another of the listeners.
async fn greet(broker: &Registration) -> Result<(), Failure> {
    let open = |address| Connection::open(address, CLIENT_ID, PATIENCE);
    let unlisted = || Failure { why: "it has no inter-broker listener".into(), is_other_protocol: false };
    let address = broker.inter_broker_address().ok_or_else(unlisted)?;
    let Err(error) = open(address).await else { return Ok(()) };
    let is_other_protocol = error.is_other_protocol();
    if is_other_protocol {
        let others = broker.endpoints.iter().map(|it| &it.address).filter(|other| *other != address);
        if join_all(others.map(open)).await.iter().any(Result::is_ok) {
            return Ok(());
        }
    }
    Err(Failure { why: error.to_string(), is_other_protocol })
}
