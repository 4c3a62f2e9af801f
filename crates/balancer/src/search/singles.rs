//! Takes single steps, the best first.
//!
//! A step's worth mostly falls as others are taken. So each is rated once, and again only when its turn comes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Change, MIN_EFFICIENCY, NO_GAIN, capped, dot, is_allowed, reason, share};
use crate::model::{At, Model, Step};
use crate::scale::{DISK, LOADS, Loads};

/// A smaller gain is not worth a move, unless it makes a broker even.
const MIN_GAIN: f64 = 1e-6;
const MIN_MISSES_FOR_SWEEP: usize = 2000;
/// Among brokers that gain alike, the one with the least load gets the step.
const TILT: f64 = 1e-3;

/// The leaderships with the most gain.
pub(super) fn move_leaders(model: &mut Model) -> usize {
    let leaders = model.parts.iter().enumerate().filter_map(|(part, it)| Some((part, it.place.leader?))).collect();
    best_first(model, leaders, 0.95, |model, _, part, from| {
        let steps = model.parts[part].place.replicas.iter().map(|&to| Step { part, from, to, copies: false });
        let rated = steps.filter(|step| step.to != from).filter_map(|step| {
            let change = Change::of_step(model, step);
            let tilt = TILT * share(model, step) * model.brokers[step.to].level[0];
            (change.is_worth(least_gain(model, step)) && is_allowed(model, step)).then_some((change.gain, tilt, step))
        });
        rated.max_by(|a, b| (a.0 - a.1).total_cmp(&(b.0 - b.1))).map(|(gain, _, step)| (gain, step))
    })
}

/// The replicas with the most gain for each byte that they copy.
pub(super) fn move_replicas(model: &mut Model) -> usize {
    // A move has a price beyond its bytes. Without one, a thousand crumbs would go in place of one large replica.
    let total: f64 = model.parts.iter().map(|part| part.weight[DISK] as f64).sum();
    let price_of_a_move = (total / model.parts.len() as f64 / 4.0).max(1e6);
    let healthy = model.parts.iter().enumerate().filter(|(_, it)| it.can_move && it.lagging.is_empty());
    let replicas = healthy.flat_map(|(part, it)| it.place.replicas.iter().map(move |at| (part, *at))).collect();
    best_first(model, replicas, 0.7, |model, appetites, part, from| {
        let (gain, step) = best_copy(model, appetites, part, from)?;
        Some((gain / (model.parts[part].weight[DISK] as f64 + price_of_a_move), step))
    })
}

fn least_gain(model: &Model, step: Step) -> f64 {
    (MIN_EFFICIENCY * share(model, step)).max(MIN_GAIN)
}

/// A step goes ahead if it is still worth `slack` times what the next in line was.
fn best_first(
    model: &mut Model,
    sources: Vec<(usize, At)>,
    slack: f64,
    rate: impl Fn(&Model, &Appetites, usize, At) -> Option<(f64, Step)>,
) -> usize {
    if model.is_even() {
        return 0;
    }
    let mut appetites = Appetites::of(model);
    // The bits of positive floats sort as the floats do.
    let entry = |worth: f64, source: usize| (worth.to_bits(), Reverse(source));
    let rate_all = |model: &Model, appetites: &Appetites, which: &mut dyn Iterator<Item = usize>| {
        let rated = which
            .filter_map(|source| Some(entry(rate(model, appetites, sources[source].0, sources[source].1)?.0, source)));
        BinaryHeap::from_iter(rated)
    };
    let (mut queue, mut taken, mut misses) = (rate_all(model, &appetites, &mut (0..sources.len())), 0, 0);
    while let Some((_, Reverse(source))) = queue.pop() {
        let rated = rate(model, &appetites, sources[source].0, sources[source].1);
        let is_best =
            |(worth, _): &(f64, Step)| queue.peek().is_none_or(|(next, _)| *worth >= slack * f64::from_bits(*next));
        let Some((_, step)) = rated.filter(is_best) else {
            queue.extend(rated.map(|(worth, _)| entry(worth, source)));
            misses += 1;
            // The ratings are out of date. Renewing them in the order of memory is several times quicker than by turns.
            if misses > MIN_MISSES_FOR_SWEEP.max(queue.len() / 16) {
                let mut is_queued = vec![false; sources.len()];
                queue.into_iter().for_each(|(_, Reverse(source))| is_queued[source] = true);
                queue = rate_all(model, &appetites, &mut (0..sources.len()).filter(|source| is_queued[*source]));
                misses = 0;
            }
            continue;
        };
        model.take(step, Some(reason(model, step)));
        appetites.update(model, [step.from, step.to]);
        taken += 1;
        if model.is_even() {
            break;
        }
    }
    taken
}

/// The most that a broker can gain by each byte that it is given. Cost is convex, so this bounds a step's gain in three
/// multiplications, and few steps need rating in full.
struct Appetites {
    each: Vec<Appetite>,
    /// Over the brokers of each rack.
    greatest: Vec<Loads<f64>>,
}

#[derive(Clone, Copy)]
struct Appetite {
    gain: Loads<f64>,
    tilt: Loads<f64>,
}

impl Appetites {
    fn of(model: &Model) -> Self {
        let each = vec![Appetite { gain: [0.0; 3], tilt: [0.0; 3] }; model.brokers.len()];
        let mut appetites = Self { each, greatest: vec![[0.0; 3]; model.racks.len()] };
        appetites.update(model, 0..model.brokers.len());
        appetites
    }

    fn update(&mut self, model: &Model, changed: impl IntoIterator<Item = At> + Clone) {
        for at in changed.clone() {
            let broker = &model.brokers[at];
            self.each[at] = Appetite {
                gain: LOADS.map(|load| -model.scales[load].slope(broker.level[load]) * broker.per_byte[load]),
                tilt: LOADS.map(|load| TILT * broker.level[load] * broker.per_byte[load]),
            };
        }
        for rack in changed.into_iter().map(|at| model.brokers[at].rack) {
            let open = model.racks[rack].iter().filter(|at| model.closed(**at).is_none());
            let greatest = open.map(|at| self.each[*at].gain).reduce(|a, b| LOADS.map(|load| a[load].max(b[load])));
            self.greatest[rack] = greatest.unwrap_or([-1.0; 3]);
        }
    }
}

fn best_copy(model: &Model, appetites: &Appetites, part: usize, from: At) -> Option<(f64, Step)> {
    let to = |to: At| Step { part, from, to, copies: true };
    let (carried, least) = (capped(model, to(from)), least_gain(model, to(from)));
    let relief = Change::of(model, from, carried.map(|it| -it));
    let least_bound = if relief.evens { NO_GAIN } else { least };
    let mates = model.rack_mates(part, model.brokers[from].rack, Some(from));
    let (mut best, mut best_rating) = (None, f64::MIN);
    for (rack, brokers) in model.racks.iter().enumerate() {
        if relief.gain + dot(appetites.greatest[rack], carried) <= least_bound
            || model.rack_mates(part, rack, Some(from)) > mates
        {
            continue;
        }
        for &at in brokers {
            let appetite = &appetites.each[at];
            let (bound, tilt) = (relief.gain + dot(appetite.gain, carried), dot(appetite.tilt, carried));
            if bound <= least_bound || bound - tilt <= best_rating {
                continue;
            }
            let change = relief.and(Change::of(model, at, carried));
            if change.gain - tilt > best_rating && change.is_worth(least) && is_allowed(model, to(at)) {
                (best, best_rating) = (Some((change.gain, to(at))), change.gain - tilt);
            }
        }
    }
    best
}
