//! Judges each plane, and whether a node can stop, from the metadata and a [`Pulse`] of who is alive.

mod pulse;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use highwater_common::NodeId;
use highwater_common::metadata::{self, Image, is_internal_topic};

use self::pulse::Pulse;
use crate::Inspect;
use crate::report::*;
use crate::survey::waiting_for;

/// How many partitions one reason names.
const MAX_NAMED: usize = 5;

/// Partitions by what ails them, so that a dead broker makes one reason and not thousands.
#[derive(Default)]
struct Ailments(BTreeMap<String, (usize, Vec<String>)>);

impl Ailments {
    fn add(&mut self, ailment: String, topic: &str, index: i32) {
        let (count, names) = self.0.entry(ailment).or_default();
        *count += 1;
        if names.len() < MAX_NAMED {
            names.push(format!("{topic}-{index}"));
        }
    }

    fn reasons(self) -> impl Iterator<Item = String> {
        self.0.into_iter().map(|(ailment, (count, names))| match count - names.len() {
            0 => format!("{ailment}: {}", names.join(", ")),
            more => format!("{ailment}: {} and {more} more", names.join(", ")),
        })
    }
}

/// Users' topics come first, so that a reason names those.
fn partitions(image: &Image) -> impl Iterator<Item = (&str, i32, &metadata::Partition)> {
    let topics = |internal| image.topics().filter(move |topic| is_internal_topic(&topic.name) == internal);
    topics(false)
        .chain(topics(true))
        .flat_map(|topic| topic.indexed_partitions().map(|(id, state)| (&*topic.name, id.index, state)))
}

pub(crate) async fn health(node: &impl Inspect) -> ClusterHealth {
    let pulse = Pulse::take(node).await;
    let (control_plane, data_plane) = (control_plane(&pulse), node.with_image(|image| data_plane(image, &pulse)));
    let data_plane = data_plane.unwrap_or_else(|why| DataPlane { reasons: vec![why], ..DataPlane::default() });
    let healthy = control_plane.verdict.max(data_plane.verdict) == Verdict::Healthy;
    ClusterHealth { cluster_id: node.node().cluster_id, healthy, control_plane, data_plane }
}

fn verdict(is_down: bool, reasons: &[String]) -> Verdict {
    match reasons {
        _ if is_down => Verdict::Down,
        [] => Verdict::Healthy,
        _ => Verdict::Degraded,
    }
}

fn control_plane(pulse: &Pulse) -> ControlPlane {
    let troubles = pulse.voters.iter().filter_map(|voter| match (voter.reachable, voter.caught_up) {
        (false, _) => Some(format!("controller {} does not answer", voter.node_id)),
        (true, Some(false)) => Some(format!("controller {} is catching up with the metadata log", voter.node_id)),
        (true, _) => None,
    });
    let leaderless = pulse.leader.as_ref().err().map(|why| format!("nothing can be decided: {why}"));
    let reasons = Vec::from_iter(leaderless.into_iter().chain(troubles));
    let leader_id = pulse.leader.as_ref().ok().map(|(id, _)| id.0);
    let is_down = leader_id.is_none() || pulse.voters.iter().filter(|it| it.reachable).count() < pulse.majority();
    ControlPlane {
        verdict: verdict(is_down, &reasons),
        reasons,
        leader_id,
        voters: pulse.voters.clone(),
        can_lose: leader_id.map(|_| pulse.sound_voters().count().saturating_sub(pulse.majority())),
    }
}

fn data_plane(image: &Image, pulse: &Pulse) -> DataPlane {
    let (mut reasons, mut brokers) = (Vec::from_iter(pulse.staleness(image)), Vec::new());
    for &metadata::Broker { registration: metadata::Registration { id, .. }, fenced, .. } in image.brokers() {
        brokers.push(BrokerHealth { node_id: id.0, fenced, reachable: pulse.answers(id) });
        reasons.extend(match (fenced, pulse.silent.get(&id)) {
            (false, None) => None,
            (true, None) => Some(format!("broker {id} is fenced")),
            (true, Some(why)) => Some(format!("broker {id} is fenced, and does not serve: {why}")),
            (false, Some(why)) => Some(format!("broker {id} does not serve, and is not fenced yet: {why}")),
        });
    }
    reasons.extend(image.awaited_brokers().map(|id| format!("broker {id} has not returned since a forced recovery")));
    let none_serves = brokers.iter().all(|broker| broker.fenced || !broker.reachable);
    reasons.extend(none_serves.then(|| "no broker is serving".to_owned()));

    let (mut grave, mut mild) = (Ailments::default(), Ailments::default());
    let mut counts = PartitionCounts { under_min_isr: Some(0), ..PartitionCounts::default() };
    for (topic, index, state) in partitions(image) {
        let (live, dead): (Vec<NodeId>, Vec<_>) = state.isr.iter().partition(|&&id| pulse.answers(id));
        let is_led = state.leader.is_some_and(|leader| pulse.answers(leader));
        counts.count(is_led, state.replicas.len(), live.len(), Some(state.min_isr));
        let (ailments, ailment) = match state.leader {
            None => (&mut grave, format!("offline, waiting for {}", waiting_for(image, state))),
            Some(leader) if !is_led => (&mut grave, format!("offline, since leader {leader} does not serve")),
            _ if state.is_under_min_isr() => (&mut grave, "under min ISR, so nothing commits".into()),
            _ if !dead.is_empty() => {
                (&mut grave, format!("stalled, since nothing commits until broker {} leaves the ISR", dead[0]))
            }
            _ if live.len() < state.replicas.len() => (&mut mild, "under-replicated".into()),
            _ => continue,
        };
        ailments.add(ailment, topic, index);
    }
    let is_down = none_serves || !grave.0.is_empty();
    reasons.extend(grave.reasons().chain(mild.reasons()));
    DataPlane {
        verdict: verdict(is_down, &reasons),
        reasons,
        brokers,
        partitions: counts,
        unclean_elections: Some(image.unclean_elections()),
    }
}

/// `None` if the cluster has no such node.
pub(crate) async fn can_stop(node: &impl Inspect, id: NodeId) -> Result<Option<CanStop>, String> {
    let pulse = Pulse::take(node).await;
    node.with_image(|image| judge_stop(image, &pulse, id))
}

fn judge_stop(image: &Image, pulse: &Pulse, id: NodeId) -> Option<CanStop> {
    let votes = pulse.voters.iter().any(|voter| voter.node_id == id.0);
    if !votes && image.broker(id).is_none() && !image.awaited_brokers().any(|awaited| awaited == id) {
        return None;
    }
    let (mut reasons, mut never) = (Vec::from_iter(pulse.staleness(image)), false);
    let (all, majority) = (pulse.voters.len(), pulse.majority());
    let left = pulse.sound_voters().filter(|&other| other != id).count();
    if votes && left < majority {
        never = all <= majority;
        reasons.push(match pulse.leader {
            _ if never => format!("a quorum of {all} can never spare a voter"),
            Ok(_) => format!("the quorum would have {left} of {all} voters alive and caught up, and needs {majority}"),
            Err(_) => "the quorum is down, and needs every controller that it can get".into(),
        });
    }

    let mut ailments = Ailments::default();
    for (topic, index, state) in partitions(image).filter(|(_, _, state)| state.replicas.contains(&id)) {
        let (is_member, min_isr) = (state.isr.contains(&id), usize::from(state.min_isr));
        let left = state.isr.iter().filter(|&&other| other != id && pulse.answers(other)).count();
        let is_awaited = || state.leader.is_none() && waiting_for(image, state).node_ids.contains(&id.0);
        let is_needed = is_member && state.replicas.len() <= min_isr;
        never |= is_needed;
        let ailment = match left {
            _ if is_needed && state.replicas.len() == 1 => {
                "would go offline, and can never spare its one replica".into()
            }
            _ if is_needed => {
                format!("would stop committing, and can never spare a replica, as min ISR is all {min_isr}")
            }
            _ if is_member && pulse.leader.is_err() => "would stall, since no ISR can change without the quorum".into(),
            0 if is_member => "would go offline".into(),
            _ if is_member && left < min_isr => format!("would have {left} in sync, below the min ISR of {min_isr}"),
            _ if pulse.answers(id) && is_awaited() => "offline, and cannot elect a leader without it".into(),
            _ => continue,
        };
        ailments.add(ailment, topic, index);
    }
    reasons.extend(ailments.reasons());
    Some(CanStop { node_id: id.0, ok: reasons.is_empty(), never, reasons })
}
