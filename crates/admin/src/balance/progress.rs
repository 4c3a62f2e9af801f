//! Tells how far a plan has come, from its moves' states in the metadata and the copies that their leaders report.

use std::collections::BTreeMap;

use highwater_balancer::relate;
use highwater_balancer::units::{bytes, rate};
use highwater_common::control::ClusterLoad;
use highwater_common::load::{BrokerLoad, CopyProgress, Health, Weight};
use highwater_common::metadata::{Image, Move, MoveState, Plan, Purpose};
use highwater_common::{NodeId, PartitionId, Timestamp};

use super::report::*;
use super::scene::Scene;
use crate::{AdminError, Inspect};

const MAX_LISTED_MOVES: usize = 200;
const MAX_NOTES: usize = 5;

/// What the leaders say of the replicas that are being added now.
fn copies<'a>(image: &Image, load: &'a ClusterLoad) -> BTreeMap<PartitionId, Vec<&'a CopyProgress>> {
    let mut copies = BTreeMap::<_, Vec<_>>::new();
    for (broker, _, report) in &load.reports {
        let is_current = |copy: &&CopyProgress| {
            let partition = image
                .partition(copy.partition)
                .filter(|it| it.leader == Some(*broker) && !it.isr.contains(&copy.replica));
            partition.and_then(|it| it.reassignment.as_ref()).is_some_and(|it| it.adding.contains(&copy.replica))
        };
        report.copies.iter().filter(is_current).for_each(|copy| copies.entry(copy.partition).or_default().push(copy));
    }
    copies
}

/// Why a copy will never end as things are, if that is so.
fn loses(image: &Image, copy: &CopyProgress) -> Option<String> {
    let gain = copy.gain_bytes_per_sec.filter(|gain| *gain <= 0 && copy.behind_bytes > 0)?;
    let trend =
        if gain < 0 { format!("and falls back by {}", rate(gain.unsigned_abs())) } else { "and stands still".into() };
    let throttle = image.partition(copy.partition)?.reassignment.as_ref()?.bytes_per_second;
    let throttle = throttle.map_or(String::new(), |throttle| format!(", at a throttle of {}", rate(throttle)));
    Some(format!("not gaining: broker {} is {} behind {trend}{throttle}", copy.replica, bytes(copy.behind_bytes)))
}

/// A note for each, whoever started its move.
pub(super) fn copies_that_lose(image: &Image, load: &ClusterLoad) -> Vec<String> {
    let notes = copies(image, load).into_values().flatten().filter_map(|copy| {
        Some(format!(
            "The move of {}-{} is {}.",
            topic_name(image, copy.partition),
            copy.partition.index,
            loses(image, copy)?
        ))
    });
    notes.take(MAX_NOTES).collect()
}

fn topic_name(image: &Image, id: PartitionId) -> String {
    image.topic(id.topic).map_or_else(|| id.topic.to_string(), |topic| topic.name.to_string())
}

pub(super) async fn latest(scene: &Scene<impl Inspect>) -> Result<Option<PlanProgress>, AdminError> {
    let mut progress =
        scene.node.with_image(|image| describe(image, &scene.load, scene.window_ms(), Timestamp::now()))?;
    if let Some(progress) = progress.as_mut().filter(|it| it.settled) {
        progress.after = Some(scene.recent_health().await.into());
    }
    Ok(progress)
}

impl From<Health> for ClientHealth {
    fn from(Health { produce_p99_micros, consumer_lag }: Health) -> Self {
        Self { produce_p99_micros, consumer_lag }
    }
}

fn stage(state: MoveState) -> MoveStage {
    match state {
        MoveState::Waiting => MoveStage::Waiting,
        MoveState::Running => MoveStage::Running,
        MoveState::Done => MoveStage::Done,
        MoveState::Skipped(_) => MoveStage::Skipped,
    }
}

fn describe(image: &Image, load: &ClusterLoad, window_ms: u64, now: Timestamp) -> Option<PlanProgress> {
    let ((plan, end), copies) = (image.plan()?, copies(image, load));
    let mut all = Vec::from_iter(plan.moves.iter().zip(image.move_states().iter().copied()));
    all.sort_by_key(|(_, state)| stage(*state));
    let of = |wanted: MoveStage| all.iter().filter(move |(_, state)| stage(*state) == wanted);
    let describe = |(it, state): &(&Move, MoveState)| describe_move(image, it, *state, copies.get(&it.partition));
    let running = Vec::from_iter(of(MoveStage::Running).map(describe));

    let left = |it: &MoveProgress| it.behind_bytes.unwrap_or(it.bytes);
    let [done, waiting] =
        [MoveStage::Done, MoveStage::Waiting].map(|stage| of(stage).map(|it| it.0.bytes).sum::<u64>());
    let gain = u64::try_from(running.iter().filter_map(|it| it.gain_bytes_per_sec).sum::<i64>()).unwrap_or(0);
    let not_gaining = running.iter().filter(|it| it.not_gaining).count();
    let (purpose, subject) = match plan.purpose {
        Purpose::Balance => ("balance", None),
        Purpose::AutomaticBalance => ("automatic", None),
        Purpose::Decommission(broker) => ("decommission", Some(broker.to_string())),
        Purpose::ReplicationFactor(topic) => {
            ("replication_factor", Some(topic_name(image, PartitionId { topic, index: 0 })))
        }
    };
    // How far back the reports reach. A broker that is short of time averages over more than its window.
    let oldest_ms = load
        .reports
        .iter()
        .map(|(_, age_ms, load)| *age_ms + load.measured_ms.max(load.window_ms))
        .max()
        .filter(|_| image.brokers().filter(|it| !it.fenced).count() <= load.reports.len());
    Some(PlanProgress {
        id: plan.id.to_string(),
        purpose: purpose.into(),
        subject,
        state: end
            .map_or(PlanState::Running, |end| if end.cancelled { PlanState::Cancelled } else { PlanState::Finished }),
        started_at_ms: plan.started.0,
        ended_at_ms: end.map(|end| end.at.0),
        bytes_per_second: plan.bytes_per_second,
        concurrent_moves: plan.concurrent_moves,
        counts: MoveCounts {
            total: all.len(),
            waiting: of(MoveStage::Waiting).count(),
            running: running.len(),
            done: of(MoveStage::Done).count(),
            skipped: of(MoveStage::Skipped).count(),
            not_gaining,
        },
        bytes_total: plan.moves.iter().map(|it| it.bytes).sum(),
        bytes_copied: done + running.iter().map(|it| it.bytes.saturating_sub(left(it))).sum::<u64>(),
        seconds_left: (gain > 0 && not_gaining == 0)
            .then(|| (waiting + running.iter().map(left).sum::<u64>()).div_ceil(gain)),
        moves: all.iter().take(MAX_LISTED_MOVES).map(describe).collect(),
        brokers: outcomes(image, plan, load),
        before: plan.health_before.into(),
        after: None,
        settled: end.zip(oldest_ms).is_some_and(|(end, age_ms)| now.0 - age_ms as i64 >= end.at.0),
        window_ms,
    })
}

fn describe_move(image: &Image, it: &Move, state: MoveState, copies: Option<&Vec<&CopyProgress>>) -> MoveProgress {
    let copies = copies.filter(|_| state == MoveState::Running);
    let losing = copies.into_iter().flatten().find_map(|copy| loses(image, copy));
    let present = it.to.iter().filter(|broker| image.is_unfenced(**broker)).count();
    let is_short = image.partition(it.partition).is_some_and(|partition| present < usize::from(partition.min_isr));
    let needs_all = is_short || it.to.len() < it.from.len();
    let is_needed = |broker: &&NodeId| needs_all || !it.from.contains(broker) || **broker == it.to[0];
    let away = it.to.iter().filter(is_needed).find(|broker| !image.is_unfenced(**broker));
    MoveProgress {
        topic: topic_name(image, it.partition),
        partition: it.partition.index,
        from: it.from.iter().map(|id| id.0).collect(),
        to: it.to.iter().map(|id| id.0).collect(),
        bytes: it.bytes,
        state: stage(state),
        behind_bytes: copies.map(|copies| copies.iter().map(|copy| copy.behind_bytes).sum()),
        gain_bytes_per_sec: copies.and_then(|copies| copies.iter().map(|copy| copy.gain_bytes_per_sec).sum()),
        not_gaining: losing.is_some(),
        note: match (state, away) {
            (MoveState::Done, _) => None,
            (MoveState::Skipped(why), _) => Some(why.to_string()),
            (_, Some(broker)) => Some(format!("waits for broker {broker}, which is down")),
            (MoveState::Waiting, None) => it.waits_for_room.then(|| "waits for earlier moves to make room".into()),
            (MoveState::Running, None) => losing,
        },
    }
}

/// What a broker has counted, as opposed to what its partitions' rates imply.
fn measured(load: &BrokerLoad) -> Weight {
    load.partitions.iter().fold(Weight::default(), |sum, it| Weight {
        outbound_bytes_per_sec: sum.outbound_bytes_per_sec
            + it.consume_bytes_per_sec
            + it.replication_out_bytes_per_sec,
        inbound_bytes_per_sec: sum.inbound_bytes_per_sec + it.produce_bytes_per_sec + it.replication_in_bytes_per_sec,
        disk_bytes: sum.disk_bytes + it.size_bytes,
    })
}

fn outcomes(image: &Image, plan: &Plan, load: &ClusterLoad) -> Vec<BrokerOutcome> {
    let reports = BTreeMap::from_iter(load.reports.iter().map(|(id, _, load)| (*id, &**load)));
    let capacity = |id: &NodeId| reports.get(id).map(|it| it.disk_capacity_bytes).filter(|capacity| *capacity > 0);
    let staying = |id: &NodeId| capacity(id).filter(|_| !image.is_cordoned(*id));
    let forecast = || plan.forecast.iter();
    let before = relate(&Vec::from_iter(forecast().map(|(id, before, _)| (*before, capacity(id)))));
    let predicted = relate(&Vec::from_iter(forecast().map(|(id, _, after)| (*after, staying(id)))));
    let now = forecast().map(|(id, ..)| (reports.get(id).copied().map(measured).unwrap_or_default(), staying(id)));
    let now = relate(&Vec::from_iter(now));
    let outcome = |(at, (id, ..)): (usize, &(NodeId, _, _))| BrokerOutcome {
        id: id.0,
        before: before[at],
        predicted: predicted[at],
        measured: now[at],
    };
    forecast().enumerate().map(outcome).collect()
}

pub(super) fn departure(scene: &Scene<impl Inspect>, id: NodeId) -> Result<Decommissioning, AdminError> {
    let is_voter = scene.node.voters().iter().any(|voter| voter.id == id);
    Ok(scene.node.with_image(|image| {
        let replicas = image.replica_count_on(id);
        let is_draining = image.running_plan().is_some_and(|plan| plan.purpose == Purpose::Decommission(id));
        let (state, message) = match image.broker(id) {
            _ if is_draining => (Departure::Draining, format!("is being emptied. Replicas left: {replicas}")),
            None if replicas == 0 => (Departure::Gone, "is not registered, and has no replicas".into()),
            Some(_) if !image.is_cordoned(id) => (Departure::Serving, "is not being decommissioned".into()),
            _ if replicas > 0 => (
                Departure::Stalled,
                format!("is not empty. Replicas left: {replicas}; `highwater cluster decommission {id}` goes on"),
            ),
            _ if is_voter => (
                Departure::StillAVoter,
                format!(
                    "is empty, but its node is a controller too: run `highwater quorum remove {id}`, and then stop it"
                ),
            ),
            Some(broker) if broker.fenced => {
                (Departure::Stopped, "is empty and stopped, and is about to be unregistered".into())
            }
            _ => (Departure::SafeToStop, "is empty, and it is safe to stop it. It is then unregistered".into()),
        };
        Decommissioning { node_id: id.0, state, replicas, message: format!("Broker {id} {message}.") }
    })?)
}
