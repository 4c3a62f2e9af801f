//! Takes two steps that help only together: a broker gets one partition, and passes another on or back.
//!
//! That matters where partitions are large beside the tolerance, so only those are tried, and a sample of them.

use super::{Change, MIN_EFFICIENCY, capped, reason, share, whole};
use crate::model::{At, Model, Step};
use crate::scale::{LOADS, Loads, OUTBOUND};

/// In levels: the least that a partition must weigh, and that a pair must gain.
const LUMP: f64 = 0.002;
/// How many steps into a broker, and out of it, are tried.
const SAMPLE: usize = 32;
/// How many of the brokers that are furthest off look for an exchange in one round.
const MAX_SEEKERS: usize = 8;

/// The second starts where the first ends.
type Pair = (Step, Step);

pub(super) fn chain_leaders(model: &mut Model) -> usize {
    if model.brokers.iter().all(|broker| broker.cost[OUTBOUND] == 0.0) {
        return 0;
    }
    let (mut into, mut out_of) = (vec![Vec::new(); model.brokers.len()], vec![Vec::new(); model.brokers.len()]);
    for (part, it) in model.parts.iter().enumerate() {
        let Some(from) = it.place.leader else { continue };
        for step in it.place.replicas.iter().map(|&to| Step { part, from, to, copies: false }) {
            if share(model, step) >= LUMP && is_legal(model, step) {
                into[step.to].push(step);
                out_of[from].push(step);
            }
        }
    }
    let pairs = into.into_iter().zip(out_of).filter_map(|(a, b)| best(model, &sample(model, a), &sample(model, b)));
    let pairs = pairs.collect();
    take(model, pairs)
}

pub(super) fn exchange_replicas(model: &mut Model) -> usize {
    let cost = |at: &At| model.brokers[*at].cost.iter().sum::<f64>();
    let mut seekers = Vec::from_iter((0..model.brokers.len()).filter(|at| cost(at) > 0.0));
    if seekers.is_empty() {
        return 0;
    }
    seekers.sort_by(|a, b| cost(b).total_cmp(&cost(a)));
    let mut held = vec![Vec::new(); model.brokers.len()];
    for (part, it) in model.parts.iter().enumerate() {
        let steps = it.place.replicas.iter().map(|&from| Step { part, from, to: from, copies: true });
        steps.filter(|step| share(model, *step) >= LUMP).for_each(|step| held[step.from].push(step));
    }
    let held = Vec::from_iter(held.into_iter().map(|steps| sample(model, steps)));
    let between = |from: At, to: At| {
        Vec::from_iter(held[from].iter().map(|step| Step { to, ..*step }).filter(|step| is_legal(model, *step)))
    };
    let ends = seekers.iter().take(MAX_SEEKERS).flat_map(|a| (0..held.len()).map(move |b| (*a, b)));
    let pairs = ends.filter_map(|(a, b)| best(model, &between(a, b), &between(b, a))).collect();
    take(model, pairs)
}

fn is_legal(model: &Model, step: Step) -> bool {
    model.is_step(step) && model.obstacle(step).is_none()
}

/// The heaviest, and as many again from all over the rest.
fn sample(model: &Model, mut steps: Vec<Step>) -> Vec<Step> {
    if steps.len() <= SAMPLE {
        return steps;
    }
    steps.sort_by_cached_key(|step| std::cmp::Reverse(share(model, *step).to_bits()));
    let rest = steps.split_off(SAMPLE / 2);
    steps.extend((1..=SAMPLE / 2).map(|nth| rest[nth * rest.len() / (SAMPLE / 2) - 1]));
    steps
}

fn best(model: &Model, firsts: &[Step], seconds: &[Step]) -> Option<(f64, Pair)> {
    let is_off = |at: At| model.brokers[at].cost != [0.0; 3];
    let pairs = firsts.iter().flat_map(|first| seconds.iter().map(move |second| (*first, *second)));
    let pairs = pairs.filter(|(first, second)| is_off(first.from) || is_off(first.to) || is_off(second.to));
    pairs.filter_map(|pair| Some((worth(model, pair)?, pair))).max_by(|a, b| a.0.total_cmp(&b.0))
}

/// What each broker gets by a pair, given what each step carries.
fn balances((first, second): Pair, a: Loads<f64>, b: Loads<f64>) -> impl Iterator<Item = (At, Loads<f64>)> {
    let (kept, returns) = (LOADS.map(|load| a[load] - b[load]), second.to == first.from);
    let source = (first.from, if returns { kept } else { a }.map(|it| -it));
    [source, (first.to, kept), (second.to, b)].into_iter().take(if returns { 2 } else { 3 })
}

/// Its gain, for an exchange by the byte. `None` if it is not worth taking.
fn worth(model: &Model, pair @ (first, second): Pair) -> Option<f64> {
    let changes =
        balances(pair, capped(model, first), capped(model, second)).map(|(at, more)| Change::of(model, at, more));
    let change = changes.fold(Change::default(), Change::and);
    if change.gain <= 0.0 || first.part == second.part {
        return None;
    }
    let (least, bytes) = match first.copies {
        true => {
            let size = |step: Step| model.snapshot.partitions[step.part].size_bytes as f64;
            (MIN_EFFICIENCY / 2.0 * (share(model, first) + share(model, second)), size(first) + size(second))
        }
        false => (0.0, 0.0),
    };
    let is_bearable =
        || balances(pair, whole(model, first), whole(model, second)).all(|(at, more)| model.can_bear(at, more));
    (change.is_worth(least.max(LUMP)) && is_bearable()).then(|| change.gain / (bytes + 1.0))
}

/// Takes the best pair, and each further one that still holds.
fn take(model: &mut Model, mut pairs: Vec<(f64, Pair)>) -> usize {
    pairs.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut taken = 0;
    for (_, pair @ (first, second)) in pairs {
        if is_legal(model, first) && is_legal(model, second) && worth(model, pair).is_some() {
            let reasons = [reason(model, first), reason(model, second)];
            model.take(first, Some(reasons[0]));
            model.take(second, Some(reasons[1]));
            taken += 2;
        }
    }
    taken
}
