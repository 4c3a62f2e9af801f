//! Moves that must be made, whatever they do to the balance. Only where they go is chosen, within the hard rules.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use highwater_common::NodeId;

use crate::explain::{self, Why};
use crate::model::{At, Brokers, Model, Obstacle, Place};
use crate::scale::{DISK, INBOUND, OUTBOUND};
use crate::snapshot::fault_in;
use crate::units::count;
use crate::{Assignment, Impossible};

pub(crate) fn drain(model: &mut Model, node: NodeId) -> Result<(), Impossible> {
    let leaving = *model.index.get(&node.0).ok_or_else(|| Impossible(format!("there is no broker {node}")))?;
    for part in largest_first(model, |part| model.parts[part].place.replicas.contains(&leaving)) {
        require_movable(model, part)?;
        let mut place = model.parts[part].place.clone();
        place.replicas.push(home(model, part, Some(leaving))?);
        place.replicas.retain(|at| *at != leaving);
        if place.leader == Some(leaving) {
            place.leader = heir(model, part, &place.replicas);
        }
        model.put(part, place, Some(Why::Drain(leaving)));
    }
    Ok(())
}

pub(crate) fn set_factor(model: &mut Model, topic: &str, factor: usize) -> Result<(), Impossible> {
    let parts = largest_first(model, |part| model.snapshot.partitions[part].topic == topic);
    if parts.is_empty() {
        return Err(Impossible(format!("there is no topic {topic:?}")));
    } else if factor == 0 {
        return Err(Impossible("a partition needs at least one replica".into()));
    }
    for part in parts {
        if model.parts[part].place.replicas.len() != factor || model.snapshot.partitions[part].reassigning {
            require_movable(model, part)?;
        }
        while model.parts[part].place.replicas.len() != factor {
            let mut place = model.parts[part].place.clone();
            if place.replicas.len() < factor {
                place.replicas.push(home(model, part, None)?);
            } else {
                let spare = spare(model, part);
                place.replicas.retain(|at| *at != spare);
            }
            model.put(part, place, Some(Why::Factor));
        }
    }
    Ok(())
}

/// Large replicas have the fewest homes, and small ones even out what they leave.
fn largest_first(model: &Model, is_wanted: impl Fn(usize) -> bool) -> Vec<usize> {
    let mut parts = Vec::from_iter((0..model.parts.len()).filter(|part| is_wanted(*part)));
    parts.sort_by_key(|part| Reverse((model.parts[*part].grown, model.parts[*part].weight[OUTBOUND])));
    parts
}

fn require_movable(model: &Model, part: usize) -> Result<(), Impossible> {
    let sample = &model.snapshot.partitions[part];
    match model.parts[part].can_move {
        true => Ok(()),
        false if sample.reassigning => {
            Err(Impossible(format!("{} is being reassigned: wait for that, or cancel it", sample.name())))
        }
        false => Err(Impossible(format!("{} has no leader to copy from", sample.name()))),
    }
}

/// How much a replica adds to the sum of squares of a broker's loads. Counts decide among replicas that weigh nothing.
fn strain(model: &Model, at: At, part: usize) -> f64 {
    let (broker, weights) = (&model.brokers[at], model.parts[part].capped);
    let squares = [INBOUND, DISK].map(|load| {
        let more = weights[load] * broker.per_byte[load];
        more * (2.0 * broker.level[load] + more)
    });
    let usual_count = (model.parts.len() as f64 / model.brokers.len() as f64).max(1.0);
    squares[0] + squares[1] + 0.01 * broker.tally.replicas as f64 / (usual_count * usual_count)
}

/// The broker for one more replica, or for the one on `leaving`.
fn home(model: &Model, part: usize, leaving: Option<At>) -> Result<At, Impossible> {
    let (replicas, name) = (&model.parts[part].place.replicas, || model.snapshot.partitions[part].name());
    let mates = |at: At| model.rack_mates(part, model.brokers[at].rack, leaving);
    let others =
        || (0..model.brokers.len()).filter(|at| !replicas.contains(at) && !model.snapshot.brokers[*at].cordoned);
    // A rack whose brokers are down or full still counts: crowding another would outlast the trouble.
    let Some(fewest) = others().map(mates).min() else {
        let staying = model.snapshot.brokers.iter().enumerate().filter(|(at, it)| !it.cordoned && Some(*at) != leaving);
        let (needed, staying) = (replicas.len() + usize::from(leaving.is_none()), count(staying.count(), "broker"));
        let advice =
            if leaving.is_some() { "add a broker, or lower the topic's replication factor" } else { "add a broker" };
        return Err(Impossible(format!("{} needs {needed} replicas, and there would be {staying}: {advice}", name())));
    };
    let allowed = fewest.max(leaving.map_or(0, mates));
    let spread = || others().filter(|at| mates(*at) <= allowed);
    let rated =
        spread().filter(|at| model.refuses(*at, part).is_none()).map(|at| (mates(at), strain(model, at, part), at));
    rated.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).map(|(_, _, at)| at).ok_or_else(|| {
        let reasons =
            spread().take(3).filter_map(|at| Some(explain::obstacle(model, at, part, model.refuses(at, part)?)));
        Impossible(format!("no broker can take a replica of {}: {}", name(), Vec::from_iter(reasons).join("; ")))
    })
}

fn heir(model: &Model, part: usize, replicas: &[At]) -> Option<At> {
    let it = &model.parts[part];
    let able = replicas.iter().copied().filter(|at| !it.lagging.contains(at) && model.closed(*at).is_none());
    able.min_by_key(|at| {
        let tally = &model.brokers[*at].tally;
        (
            if it.weight[OUTBOUND] > 0 && model.scales[OUTBOUND].mean.is_some() { tally.load[OUTBOUND] } else { 0 },
            tally.leaders,
        )
    })
}

/// The follower that is missed least: one that lags or leaves, then one that shares a rack, then the most loaded.
fn spare(model: &Model, part: usize) -> At {
    let it = &model.parts[part];
    let rank = |at: &At| {
        let broker = &model.brokers[*at];
        (
            it.lagging.contains(at),
            !broker.counts,
            model.rack_mates(part, broker.rack, None),
            strain(model, *at, part).to_bits(),
        )
    };
    it.place
        .replicas
        .iter()
        .copied()
        .filter(|at| it.place.leader != Some(*at))
        .max_by_key(rank)
        .expect("it has a follower")
}

/// Headroom is left to [`crate::order`], since it depends on the order.
pub(crate) fn adopt(model: &mut Model, assignments: &[Assignment]) -> Result<(), Impossible> {
    let samples = model.snapshot.partitions.iter().enumerate();
    let parts = BTreeMap::from_iter(samples.map(|(part, it)| ((it.partition, it.topic.as_str()), part)));
    let mut seen = BTreeSet::new();
    for it in assignments {
        let refuse = |why: String| Impossible(format!("topic {:?}, partition {}: {why}", it.topic, it.partition));
        let part = *parts.get(&(it.partition, it.topic.as_str())).ok_or_else(|| refuse("it does not exist".into()))?;
        if !seen.insert(part) {
            return Err(refuse("it is listed twice".into()));
        }
        let place = place_for(model, part, it).map_err(refuse)?;
        if place != model.parts[part].place || it.replicas != model.snapshot.partitions[part].replicas {
            require_movable(model, part)?;
            model.put(part, place, Some(Why::Given));
        }
    }
    Ok(())
}

fn place_for(model: &Model, part: usize, assignment: &Assignment) -> Result<Place, String> {
    let (now, it) = (&model.snapshot.partitions[part].replicas, &model.parts[part]);
    if let Some(from) = assignment.from.as_ref().filter(|from| *from != now && assignment.replicas != *now) {
        return Err(format!("the plan is stale: it was made for the replicas {from:?}, and they are now {now:?}"));
    }
    fault_in(&assignment.replicas).map_or(Ok(()), Err)?;
    let find = |id: &i32| model.index.get(id).copied().ok_or_else(|| format!("there is no broker {id}"));
    let mut replicas = assignment.replicas.iter().map(find).collect::<Result<Brokers, _>>()?;
    let leader = replicas[0];
    for &at in &replicas {
        let is_given_load = !it.place.replicas.contains(&at) || (at == leader && it.place.leader != Some(at));
        let lags = it.lagging.contains(&at).then_some(Obstacle::Absent);
        if let Some(obstacle) = model.closed(at).or(lags).filter(|_| is_given_load) {
            return Err(explain::obstacle(model, at, part, obstacle));
        }
    }
    let racks = |replicas: &[At]| BTreeSet::from_iter(replicas.iter().map(|at| model.brokers[*at].rack)).len();
    let (before, after) = (racks(&it.place.replicas), racks(&replicas));
    if after < before.min(replicas.len()) {
        return Err(format!("it is in {before} racks, and would be in {after}"));
    }
    replicas.sort_unstable();
    Ok(Place { replicas, leader: Some(leader) })
}
