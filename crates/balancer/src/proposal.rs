//! A plan as people and Kafka's tools read it, and as the controller is given it.

use std::collections::BTreeMap;

use highwater_common::load::Weight;
use highwater_common::metadata::{Image, Move};
use highwater_common::{NodeId, PartitionId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::{At, Model};
use crate::order::Turn;
use crate::scale::{DISK, INBOUND};
use crate::units::{bytes, count, rate, time};
use crate::{Goal, Malformed, Options, RelativeLoad, WorstLoads, explain, snapshot};

/// Kafka's reassignment format, with the explanation in further keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Proposal {
    pub version: u32,
    /// Those that change, in the order in which they are to.
    pub partitions: Vec<ProposedMove>,
    pub summary: String,
    /// The moves that keep their brokers.
    pub leader_moves: usize,
    pub replica_moves: usize,
    pub bytes_to_copy: u64,
    /// The throttle. Null is without limit.
    pub bytes_per_second: Option<u64>,
    /// How long the busiest broker copies at the throttle. Null without one, or if a copy would never catch up.
    pub seconds: Option<u64>,
    pub before: WorstLoads,
    pub after: WorstLoads,
    pub brokers: Vec<BrokerForecast>,
    /// False if another plan, after this one, may find more.
    pub complete: bool,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ProposedMove {
    pub topic: String,
    pub partition: i32,
    /// The first leads.
    pub replicas: Vec<i32>,
    pub from: Vec<i32>,
    /// To be copied, over all new replicas.
    pub bytes: u64,
    /// It fits only once the earlier moves have left the brokers that it copies to.
    pub waits_for_room: bool,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BrokerForecast {
    pub id: i32,
    pub before: RelativeLoad,
    pub after: RelativeLoad,
    pub leaders_before: usize,
    pub leaders_after: usize,
    pub replicas_before: usize,
    pub replicas_after: usize,
}

/// One entry of a saved plan, or of a reassignment file of Kafka's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(expecting = "a partition, as an object")]
pub struct Assignment {
    pub topic: String,
    pub partition: i32,
    pub replicas: Vec<i32>,
    /// With it, the move is refused unless these are still the replicas.
    pub from: Option<Vec<i32>>,
}

impl Assignment {
    pub fn parse_all(json: &str) -> Result<Vec<Self>, Malformed> {
        #[derive(Deserialize)]
        #[serde(expecting = "an object with partitions")]
        struct File {
            partitions: Vec<Assignment>,
        }
        snapshot::read(json).map(|file: File| file.partitions)
    }
}

impl From<&ProposedMove> for Assignment {
    fn from(it: &ProposedMove) -> Self {
        Self {
            topic: it.topic.clone(),
            partition: it.partition,
            replicas: it.replicas.clone(),
            from: Some(it.from.clone()),
        }
    }
}

impl Proposal {
    pub(crate) fn new(model: &Model, turns: &[Turn], goal: &Goal, options: Options, complete: bool) -> Self {
        let mut partitions = Vec::from_iter(turns.iter().map(|turn| proposed(model, turn)));
        if let Goal::Given(assignments) = goal {
            let given =
                BTreeMap::from_iter(assignments.iter().map(|it| ((it.partition, it.topic.as_str()), &it.replicas)));
            partitions.iter_mut().for_each(|it| it.replicas = given[&(it.partition, it.topic.as_str())].clone());
        }
        let leader_moves = turns
            .iter()
            .map(|turn| &model.parts[turn.part])
            .filter(|it| it.place.replicas == it.origin.replicas)
            .count();
        let (before, after) = (model.loads_before(), model.loads());
        let brokers =
            model.brokers.iter().zip(&model.at_first).enumerate().map(|(at, (broker, first))| BrokerForecast {
                id: model.id(at),
                before: before[at],
                after: after[at],
                leaders_before: first.leaders,
                leaders_after: broker.tally.leaders,
                replicas_before: first.replicas,
                replicas_after: broker.tally.replicas,
            });

        let balances = matches!(goal, Goal::Balance | Goal::BalanceLeaders);
        let mut notes = explain::notes(model, balances);
        if balances {
            notes.extend(explain::leftovers(model, *goal == Goal::Balance));
        }
        notes.extend((!complete).then(|| "Plan again once this has ended: there may be more to gain.".to_owned()));
        let seconds = options.bytes_per_second.map(|throttle| seconds(model, turns, throttle));
        let mut proposal = Self {
            version: 1,
            summary: String::new(),
            leader_moves,
            replica_moves: partitions.len() - leader_moves,
            bytes_to_copy: partitions.iter().fold(0, |sum, it| it.bytes.saturating_add(sum)),
            partitions,
            bytes_per_second: options.bytes_per_second,
            seconds: seconds.and_then(|seconds| seconds.map_err(|note| notes.push(note)).ok()),
            before: WorstLoads::of(&before),
            after: WorstLoads::of(&after),
            brokers: brokers.collect(),
            complete,
            notes,
        };
        proposal.summary = proposal.summarise(goal);
        proposal
    }

    fn summarise(&self, goal: &Goal) -> String {
        if self.partitions.is_empty() {
            let why = match goal {
                Goal::Drain(node) => format!("broker {node} has no replicas"),
                Goal::ReplicationFactor { topic, factor } => {
                    format!("{topic} has a replication factor of {factor} already")
                }
                Goal::Given(_) => "the partitions are placed so already".into(),
                _ if self.before == WorstLoads::default() => "the cluster is idle".into(),
                _ if self.brokers.iter().all(|it| it.before.is_even()) => "the cluster is balanced".into(),
                _ => "the cluster is not balanced, but no move would help".into(),
            };
            return format!("Nothing to move: {why}.");
        }
        let kinds = [(self.leader_moves, "leader move"), (self.replica_moves, "replica move")];
        let moves = Vec::from_iter(kinds.into_iter().filter(|it| it.0 > 0).map(|(number, kind)| count(number, kind)));
        let copying = match (self.bytes_to_copy, self.seconds.zip(self.bytes_per_second)) {
            (0, _) => "nothing".to_owned(),
            (copied, None) => bytes(copied),
            (copied, Some((seconds, throttle))) => {
                format!("{} in about {} at {}", bytes(copied), time(seconds), rate(throttle))
            }
        };
        format!("{}, copying {copying}.", moves.join(" and "))
    }

    /// The moves as the controller takes them. `None` if `image` lacks one of the topics.
    pub fn moves(&self, image: &Image) -> Option<Vec<Move>> {
        let nodes = |ids: &[i32]| ids.iter().copied().map(NodeId).collect();
        let convert = |it: &ProposedMove| {
            let partition = PartitionId { topic: image.topic_named(&it.topic)?.id, index: it.partition };
            Some(Move {
                partition,
                from: nodes(&it.from),
                to: nodes(&it.replicas),
                bytes: it.bytes,
                waits_for_room: it.waits_for_room,
            })
        };
        self.partitions.iter().map(convert).collect()
    }

    pub fn forecast(&self) -> Vec<(NodeId, Weight, Weight)> {
        self.brokers.iter().map(|it| (NodeId(it.id), it.before.weight(), it.after.weight())).collect()
    }
}

fn proposed(model: &Model, turn: &Turn) -> ProposedMove {
    let (sample, it) = (&model.snapshot.partitions[turn.part], &model.parts[turn.part]);
    // A new replica takes the place in the list of one that leaves.
    let mut added = it.added();
    let kept = |at: &At| it.place.replicas.contains(at);
    let mut replicas = Vec::from_iter(
        sample.replicas.iter().filter_map(|id| Some(model.index[id]).filter(kept).or_else(|| added.next())),
    );
    replicas.extend(added);
    replicas.sort_by_key(|at| it.place.leader != Some(*at));
    ProposedMove {
        topic: sample.topic.clone(),
        partition: sample.partition,
        replicas: replicas.into_iter().map(|at| model.id(at)).collect(),
        from: sample.replicas.clone(),
        bytes: sample.size_bytes.saturating_mul(it.added().count() as u64),
        waits_for_room: turn.waits_for_room,
        reason: explain::reason(model, turn.part),
    }
}

/// A copy gains on its leader by what the throttle leaves beside the new records.
fn seconds(model: &Model, turns: &[Turn], throttle: u64) -> Result<u64, String> {
    let (mut sending, mut receiving) = (vec![0.0; model.brokers.len()], vec![0.0; model.brokers.len()]);
    for &Turn { part, .. } in turns {
        let it = &model.parts[part];
        let (copies, Some(leader)) = (it.added().count() as u64, it.origin.leader) else { continue };
        // The leader sends the new records once for each copy.
        let Some(spare) = throttle.checked_div(copies).map(|share| share.saturating_sub(it.weight[INBOUND])) else {
            continue;
        };
        if spare == 0 {
            let (name, produced) = (model.snapshot.partitions[part].name(), rate(it.weight[INBOUND]));
            let share = rate(throttle / copies);
            return Err(format!(
                "A copy of {name} would never catch up: it is written at {produced}, and the throttle allows {share}."
            ));
        }
        sending[leader] += it.weight[DISK] as f64 / spare as f64;
        it.added().for_each(|to| receiving[to] += it.weight[DISK] as f64 / (throttle - it.weight[INBOUND]) as f64);
    }
    Ok(sending.into_iter().chain(receiving).fold(0.0, f64::max).ceil() as u64)
}
