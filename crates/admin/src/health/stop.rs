//! Judges whether a node can stop now, without harm to a partition or to the quorum.

use std::collections::BTreeMap;

use highwater_common::NodeId;
use highwater_common::metadata::Image;

use super::pulse::Pulse;
use super::{Ailments, partitions};
use crate::Inspect;
use crate::report::CanStop;
use crate::survey::waiting_for;

/// `None` if the cluster has no such node.
pub(crate) async fn can_stop(node: &impl Inspect, id: NodeId) -> Result<Option<CanStop>, String> {
    let pulse = Pulse::take(node).await;
    node.with_image(|image| judge_stop(image, &pulse, id))
}

pub(super) fn judge_stop(image: &Image, pulse: &Pulse, id: NodeId) -> Option<CanStop> {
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

    let mut ailments = Ailments(BTreeMap::new());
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
        ailments.add((), ailment, topic, index);
    }
    reasons.extend(ailments.reasons().map(|(_, reason, _)| reason));
    Some(CanStop { node_id: id.0, ok: reasons.is_empty(), never, reasons })
}
