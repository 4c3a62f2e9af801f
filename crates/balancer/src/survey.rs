//! How even a cluster is now. It proposes nothing.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::{Model, narrow};
use crate::scale::{DISK, OUTBOUND};
use crate::search::preferred;
use crate::{GROWTH_DAYS, RelativeLoad, Snapshot, WorstLoads, explain};

const HEAVIEST: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Survey {
    pub verdict: Verdict,
    pub worst: WorstLoads,
    pub brokers: Vec<BrokerStanding>,
    /// By outbound load.
    pub hottest: Vec<HeavyPartition>,
    pub largest: Vec<HeavyPartition>,
    pub preferred_election: PreferredElection,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = BalanceVerdict)]
pub enum Verdict {
    Balanced,
    Unbalanced,
    Idle,
    /// A live broker has not reported its load.
    Measuring,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BrokerStanding {
    pub id: i32,
    pub rack: Option<String>,
    pub live: bool,
    pub cordoned: bool,
    pub saturated: bool,
    pub leaders: usize,
    pub replicas: usize,
    pub load: RelativeLoad,
    pub disk_capacity_bytes: u64,
    /// Of its replicas, capped by retention.
    pub disk_in_a_week_bytes: u64,
    pub busy: f64,
    pub disk_busy: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HeavyPartition {
    pub topic: String,
    pub partition: i32,
    pub leader: Option<i32>,
    pub replicas: Vec<i32>,
    pub size_bytes: u64,
    pub produce_bytes_per_sec: u64,
    pub consume_bytes_per_sec: u64,
    pub outbound_bytes_per_sec: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PreferredElection {
    pub effect: Effect,
    /// How many would change their leader.
    pub partitions: usize,
    /// The greatest ratio.
    pub outbound_now: Option<f64>,
    pub outbound_after: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ElectionEffect)]
pub enum Effect {
    /// No leader would change.
    None,
    Helps,
    Hurts,
    Neutral,
}

pub fn survey(snapshot: &Snapshot) -> Survey {
    let mut model = Model::new(snapshot, GROWTH_DAYS, None);
    let loads = model.loads();
    let worst = WorstLoads::of(&loads);
    let verdict = if snapshot.brokers.iter().any(|it| it.silent) {
        Verdict::Measuring
    } else if worst == WorstLoads::default() {
        Verdict::Idle
    } else if loads.iter().all(RelativeLoad::is_even) {
        Verdict::Balanced
    } else {
        Verdict::Unbalanced
    };
    let brokers = snapshot.brokers.iter().zip(&model.brokers).zip(loads).map(|((it, broker), load)| BrokerStanding {
        id: it.id,
        rack: it.rack.clone(),
        live: !it.down,
        cordoned: it.cordoned,
        saturated: broker.is_saturated,
        leaders: broker.tally.leaders,
        replicas: broker.tally.replicas,
        load,
        disk_capacity_bytes: it.disk_capacity_bytes,
        disk_in_a_week_bytes: narrow(broker.tally.grown),
        busy: it.busy,
        disk_busy: it.disk_busy,
    });
    let (brokers, notes) = (brokers.collect(), explain::notes(&model, true));
    let (hottest, largest) = (heaviest(&model, OUTBOUND), heaviest(&model, DISK));
    Survey { verdict, worst, brokers, hottest, largest, preferred_election: elect(&mut model, worst), notes }
}

fn heaviest(model: &Model, load: usize) -> Vec<HeavyPartition> {
    let weights = model.parts.iter().enumerate().map(|(part, it)| (Reverse(it.weight[load]), part));
    let mut weights = Vec::from_iter(weights.filter(|(weight, _)| weight.0 > 0));
    weights.sort_unstable();
    let describe = |(_, part): (_, usize)| {
        let (sample, it) = (&model.snapshot.partitions[part], &model.parts[part]);
        HeavyPartition {
            topic: sample.topic.clone(),
            partition: sample.partition,
            leader: it.place.leader.map(|at| model.id(at)),
            replicas: sample.replicas.clone(),
            size_bytes: sample.size_bytes,
            produce_bytes_per_sec: sample.produce_bytes_per_sec,
            consume_bytes_per_sec: sample.consume_bytes_per_sec,
            outbound_bytes_per_sec: it.weight[OUTBOUND],
        }
    };
    weights.into_iter().take(HEAVIEST).map(describe).collect()
}

fn elect(model: &mut Model, now: WorstLoads) -> PreferredElection {
    /// In levels. Less is noise in the measurement.
    const NOTICEABLE: f64 = 0.01;
    let steps = preferred::steps(model);
    let effect = match preferred::weigh(model, &steps).0 {
        _ if steps.is_empty() => Effect::None,
        gain if gain > NOTICEABLE => Effect::Helps,
        gain if gain < -NOTICEABLE => Effect::Hurts,
        _ => Effect::Neutral,
    };
    steps.iter().for_each(|step| model.take(*step, None));
    let outbound_after = WorstLoads::of(&model.loads()).outbound;
    PreferredElection { effect, partitions: steps.len(), outbound_now: now.outbound, outbound_after }
}
