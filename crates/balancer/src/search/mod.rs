//! Finds the moves that even a cluster out: leaders first, which copies nothing, and then replicas.
//!
//! Every step lowers the sum of the brokers' costs, and none takes a load above its ceiling. The search ends when a whole round finds
//! no step. Which steps there are depends on the placement alone, and never on the way to it.

mod destinations;
mod pairs;
pub(crate) mod preferred;
mod singles;

use crate::explain::Why;
use crate::model::{At, Model, Step};
use crate::scale::{LOADS, Loads};

const MAX_ROUNDS: usize = 100;
/// Exchanges make room for single copies, which are cheaper to find and to make. So those soon get another turn.
const MAX_EXCHANGE_ROUNDS: usize = 4;
/// Less is rounding.
const NO_GAIN: f64 = 1e-9;
/// A step must gain this share of the load that it moves, unless it makes a broker even. That stops the trading of
/// load between brokers that are about equally far off.
const MIN_EFFICIENCY: f64 = 0.1;
/// A smaller gain is not worth a move, unless it makes a broker even.
const MIN_GAIN: f64 = 1e-6;
/// Among brokers that gain alike, the one with the least load gets the step.
const TILT: f64 = 1e-3;

/// False if it stopped with steps left.
pub(crate) fn balance(model: &mut Model, may_copy: bool) -> bool {
    let is_complete = (0..MAX_ROUNDS).any(|_| {
        let mut steps = usize::from(preferred::elect_if_it_helps(model));
        steps += until_none(model, |model| until_none(model, singles::move_leaders) + pairs::chain_leaders(model));
        if may_copy {
            let copies = singles::move_replicas(model);
            // An exchange copies twice, so it waits until nothing cheaper is left.
            steps +=
                if steps + copies > 0 { copies } else { repeat(model, MAX_EXCHANGE_ROUNDS, pairs::exchange_replicas) };
        }
        steps + undo_the_needless(model) == 0
    });
    preferred::pin_if_it_hurts(model);
    is_complete
}

fn until_none(model: &mut Model, round: impl FnMut(&mut Model) -> usize) -> usize {
    repeat(model, MAX_ROUNDS, round)
}

fn repeat(model: &mut Model, at_most: usize, mut round: impl FnMut(&mut Model) -> usize) -> usize {
    (0..at_most).map(|_| round(model)).take_while(|steps| *steps > 0).sum()
}

/// What a change of load does to one broker.
#[derive(Clone, Copy, Default)]
pub(crate) struct Change {
    pub gain: f64,
    /// One of its loads becomes even.
    evens: bool,
}

impl Change {
    #[inline]
    pub fn of(model: &Model, at: At, more: Loads<f64>) -> Self {
        let (broker, mut change) = (&model.brokers[at], Self::default());
        for load in LOADS.into_iter().filter(|load| more[*load] != 0.0) {
            let cost = model.scales[load].cost(broker.level[load] + more[load] * broker.per_byte[load]);
            change.gain += broker.cost[load] - cost;
            change.evens |= cost == 0.0 && broker.cost[load] > 0.0;
        }
        change
    }

    pub fn of_step(model: &Model, step: Step) -> Self {
        let carried = capped(model, step);
        Self::of(model, step.from, carried.map(|it| -it)).and(Self::of(model, step.to, carried))
    }

    fn and(self, other: Self) -> Self {
        Self { gain: self.gain + other.gain, evens: self.evens || other.evens }
    }

    fn is_worth(self, least: f64) -> bool {
        self.gain > if self.evens { NO_GAIN } else { least.max(NO_GAIN) }
    }
}

fn capped(model: &Model, step: Step) -> Loads<f64> {
    model.carried(step, model.parts[step.part].capped)
}

fn whole(model: &Model, step: Step) -> Loads<f64> {
    model.carried(step, model.parts[step.part].weight.map(|it| it as f64))
}

/// What a step takes from its source, in levels.
fn share(model: &Model, step: Step) -> f64 {
    dot(capped(model, step), model.brokers[step.from].per_byte)
}

fn least_gain(model: &Model, step: Step) -> f64 {
    (MIN_EFFICIENCY * share(model, step)).max(MIN_GAIN)
}

fn dot(a: Loads<f64>, b: Loads<f64>) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

fn is_allowed(model: &Model, step: Step) -> bool {
    model.is_step(step) && model.obstacle(step).is_none() && model.can_bear(step.to, whole(model, step))
}

/// The load, and the end of the step, that gains most by it.
fn reason(model: &Model, step: Step) -> Why {
    let carried = capped(model, step);
    let ends = LOADS.into_iter().flat_map(|load| [(load, step.to, 1.0), (load, step.from, -1.0)]);
    let gains = ends.map(|(load, at, sign)| {
        let more = LOADS.map(|other| if other == load { sign * carried[load] } else { 0.0 });
        (Change::of(model, at, more).gain, load, at)
    });
    match gains.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((gain, load, broker)) if gain > 0.0 => {
            Why::Uneven { load, broker, ratio: model.ratio(broker, load), is_high: broker == step.from }
        }
        _ => Why::MakesWay,
    }
}

/// Takes back the steps that later ones have made needless, the largest copies first.
fn undo_the_needless(model: &mut Model) -> usize {
    let mut moved = Vec::from_iter((0..model.parts.len()).filter(|part| model.parts[*part].is_in_plan()));
    moved.sort_by_cached_key(|part| std::cmp::Reverse(model.snapshot.partitions[*part].size_bytes));
    let mut undone = 0;
    for part in moved {
        let it = &model.parts[part];
        let copies = it.added().flat_map(|from| it.removed().map(move |to| Step { part, from, to, copies: true }));
        let lead = it.place.leader.zip(it.origin.leader).map(|(from, to)| Step { part, from, to, copies: false });
        let needless =
            copies.chain(lead).find(|step| Change::of_step(model, *step).gain >= 0.0 && is_allowed(model, *step));
        if let Some(step) = needless {
            model.take(step, None);
            undone += 1;
        }
    }
    undone
}
