//! Judges each plane, from the metadata and a [`Pulse`] of who is alive.

mod catalog;
pub(crate) mod certificates;
mod consumers;
mod pulse;
mod stop;
mod storage;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use highwater_common::authorize::Resource;
use highwater_common::events::RECOVERING;
use highwater_common::metadata::{self, Image, OFFSETS_TOPIC, is_internal_topic};
use highwater_common::{NodeId, Timestamp};

use self::catalog::*;
use self::pulse::Pulse;
pub(crate) use self::pulse::conditions;
pub(crate) use self::stop::can_stop;
use crate::Inspect;
use crate::access::Caller;
use crate::groups::standings;
use crate::report::*;
use crate::survey::{settled_replicas, waiting_for};
use crate::words::{count, some};

/// Partitions by what ails them, so that a dead broker makes one reason and not thousands.
struct Ailments<'a, K>(BTreeMap<(K, String), Vec<(&'a str, i32)>>);

impl<'a, K: Ord> Ailments<'a, K> {
    fn add(&mut self, kind: K, ailment: String, topic: &'a str, index: i32) {
        self.0.entry((kind, ailment)).or_default().push((topic, index));
    }

    fn reasons(self) -> impl Iterator<Item = (K, String, Vec<(&'a str, i32)>)> {
        self.0.into_iter().map(|((kind, ailment), ailing)| {
            let names = some(ailing.iter().map(|(topic, index)| format!("{topic}-{index}")), ailing.len());
            (kind, format!("{ailment}: {names}"), ailing)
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

pub(crate) async fn health(node: &impl Inspect, caller: &Caller) -> ClusterHealth {
    let (pulse, others) = tokio::join!(Pulse::take(node), certificates::others(node));
    let (control_plane, mut problems) = control_plane(&pulse);
    let (mut data_plane, mut more) = node.with_image(|image| data_plane(image, &pulse)).unwrap_or_else(|why| {
        let trouble = METADATA_STALE.one(why.clone(), quorum(None));
        (DataPlane { reasons: vec![why], ..DataPlane::default() }, vec![trouble])
    });
    if caller.ask(node, Caller::sees_all) == Ok(false) {
        more.iter_mut().for_each(|trouble| narrow(node, caller, trouble));
        data_plane.reasons = verdict(&more).1;
    }
    problems.extend(more);
    problems.extend(certificates::troubles(&pulse.conditions, &others, Timestamp::now()));
    problems.sort_by_key(|trouble| trouble.severity);
    let healthy = control_plane.verdict.max(data_plane.verdict) == Verdict::Healthy;
    let (cluster_id, unreachable) = (node.node().cluster_id, pulse.gaps);
    ClusterHealth { cluster_id, healthy, control_plane, data_plane, problems, unreachable }
}

/// Keeps how many partitions a problem has, and names only those that the caller may describe.
fn narrow(node: &impl Inspect, caller: &Caller, trouble: &mut Trouble) {
    if trouble.evidence.iter().all(|it| it.topic.is_none()) {
        return;
    }
    let mut evidence = std::mem::take(&mut trouble.evidence);
    caller.narrow(node, &mut evidence, |it| Resource::Topic(it.topic.as_deref().unwrap_or_default()));
    let names = evidence.iter().filter_map(|it| Some(format!("{}-{}", it.topic.as_ref()?, it.partition?)));
    let names = if evidence.is_empty() { count(trouble.count, "partition") } else { some(names, trouble.count) };
    // Every such summary says what is wrong before its first colon, and where after it.
    let what = trouble.summary.split_once(": ").map_or(trouble.id.as_str(), |(what, _)| what);
    (trouble.summary, trouble.evidence, trouble.remedy.command) = (format!("{what}: {names}"), evidence, None);
}

pub(crate) async fn problems(node: &impl Inspect, caller: &Caller) -> Problems {
    let (mut health, (groups, gaps)) = tokio::join!(health(node, caller), standings::seen_by(node, caller));
    let all_led = |topic: &metadata::Topic| topic.partitions.iter().all(|it| it.leader.is_some());
    let is_whole =
        gaps.is_empty() && node.with_image(|it| it.topic_named(OFFSETS_TOPIC).is_none_or(all_led)) == Ok(true);
    let (consumers, more) = consumers::judge(groups, is_whole);
    let problems = [std::mem::take(&mut health.problems), more].concat();
    let mut unreachable = [std::mem::take(&mut health.unreachable), gaps].concat();
    Unreachable::once_each(&mut unreachable);
    Problems { health, consumers, problems, unreachable }
}

fn verdict(troubles: &[Trouble]) -> (Verdict, Vec<String>) {
    let weighty = || troubles.iter().filter(|trouble| sways_verdict(trouble));
    let verdict = match weighty().map(|trouble| trouble.severity).min() {
        None => Verdict::Healthy,
        Some(Gravity::Critical) => Verdict::Down,
        Some(_) => Verdict::Degraded,
    };
    (verdict, weighty().map(|trouble| trouble.summary.clone()).collect())
}

fn control_plane(pulse: &Pulse) -> (ControlPlane, Vec<Trouble>) {
    let (reachable, all) = (pulse.voters.iter().filter(|it| it.reachable).count(), pulse.voters.len());
    let outage = match &pulse.leader {
        Err(why) => Some(why.clone()),
        Ok(_) => (reachable < pulse.majority()).then(|| format!("only {reachable} of {all} voters answer")),
    };
    let mut troubles =
        Vec::from_iter(outage.map(|why| QUORUM_DOWN.one(format!("nothing can be decided: {why}"), quorum(None))));
    troubles.extend(pulse.voters.iter().filter_map(|&VoterHealth { node_id, reachable, caught_up }| {
        let (kind, what) = match (reachable, caught_up) {
            (false, _) => (CONTROLLER_DOWN, "does not answer"),
            (true, Some(false)) => (CONTROLLER_LAGGING, "is catching up with the metadata log"),
            (true, _) => return None,
        };
        Some(kind.one(format!("controller {node_id} {what}"), quorum(Some(node_id))))
    }));
    let ((verdict, reasons), leader_id) = (verdict(&troubles), pulse.leader.as_ref().ok().map(|(id, _)| id.0));
    let can_lose = leader_id.map(|_| pulse.sound_voters().count().saturating_sub(pulse.majority()));
    (ControlPlane { verdict, reasons, leader_id, voters: pulse.voters.clone(), can_lose }, troubles)
}

fn data_plane(image: &Image, pulse: &Pulse) -> (DataPlane, Vec<Trouble>) {
    let mut troubles = Vec::from_iter(pulse.staleness(image).map(|why| METADATA_STALE.one(why, quorum(None))));
    let mut brokers = Vec::new();
    for &metadata::Broker { registration: metadata::Registration { id, .. }, fenced, .. } in image.brokers() {
        brokers.push(BrokerHealth { node_id: id.0, fenced, reachable: pulse.answers(id) });
        let (kind, what) = match (fenced, pulse.silent.get(&id)) {
            (false, None) => continue,
            (_, Some(why)) if why.contains(RECOVERING) => (BROKER_RECOVERING, format!("does not serve yet: {why}")),
            (true, None) => (BROKER_DOWN, "is fenced".into()),
            (true, Some(why)) => (BROKER_DOWN, format!("is fenced, and does not serve: {why}")),
            (false, Some(why)) => (BROKER_DOWN, format!("does not serve, and is not fenced yet: {why}")),
        };
        troubles.push(kind.one(format!("broker {id} {what}"), broker(id)));
    }
    let awaited = |id| BROKER_DOWN.one(format!("broker {id} has not returned since a forced recovery"), broker(id));
    troubles.extend(image.awaited_brokers().map(awaited));
    if brokers.iter().all(|broker| broker.fenced || !broker.reachable) {
        let all = brokers.iter().map(|it| broker(NodeId(it.node_id)));
        troubles.push(NO_BROKER.many("no broker is serving".into(), brokers.len(), all));
    }
    troubles.extend(pulse.conditions.iter().flat_map(|(id, condition)| storage::troubles(*id, condition)));
    let (partitions, ailing) = judge_partitions(image, pulse);
    troubles.extend(ailing);
    let ((verdict, reasons), unclean_elections) = (verdict(&troubles), Some(image.unclean_elections()));
    (DataPlane { verdict, reasons, brokers, partitions, unclean_elections }, troubles)
}

/// The gravest come first.
fn judge_partitions(image: &Image, pulse: &Pulse) -> (PartitionCounts, Vec<Trouble>) {
    let mut ailments = Ailments(BTreeMap::new());
    let mut counts = PartitionCounts { under_min_isr: Some(0), ..PartitionCounts::default() };
    for (topic, index, state) in partitions(image) {
        let (live, dead): (Vec<NodeId>, Vec<_>) = state.isr.iter().partition(|&&id| pulse.answers(id));
        let is_led = state.leader.is_some_and(|leader| pulse.answers(leader));
        counts.count(is_led, settled_replicas(state), live.len(), Some(state.min_isr));
        for id in &state.offline {
            ailments.add(REPLICAS_OFFLINE, format!("the replica on broker {id} is in a failed folder"), topic, index);
        }
        let (kind, ailment) = match state.leader {
            None => (PARTITIONS_OFFLINE, format!("offline, waiting for {}", waiting_for(image, state))),
            Some(leader) if !is_led => (PARTITIONS_OFFLINE, format!("offline, since leader {leader} does not serve")),
            _ if state.is_under_min_isr() => (UNDER_MIN_ISR, "under min ISR, so nothing commits".into()),
            _ if !dead.is_empty() => {
                (PARTITIONS_STALLED, format!("stalled, since nothing commits until broker {} leaves the ISR", dead[0]))
            }
            _ if live.len() < settled_replicas(state) => (UNDER_REPLICATED, "under-replicated".into()),
            _ => continue,
        };
        ailments.add(kind, ailment, topic, index);
    }
    let troubles = ailments.reasons().map(|(kind, summary, ailing)| {
        kind.many(summary, ailing.len(), ailing.iter().map(|(topic, index)| partition(topic, *index)))
    });
    let mut troubles = Vec::from_iter(troubles);
    troubles.sort_by_key(|trouble| trouble.severity);
    (counts, troubles)
}
