//! Takes single steps, the best first.
//!
//! A step's worth mostly falls as others are taken. So each is rated once, and again only when its turn comes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::destinations::Destinations;
use super::{Change, TILT, is_allowed, least_gain, reason, share};
use crate::model::{At, Model, Step};
use crate::scale::{DISK, OUTBOUND};

const MIN_MISSES_FOR_SWEEP: usize = 2000;
/// A sweep only orders the queue, so it may rate a step too low by this share.
const SWEEP_LEEWAY: f64 = 0.1;

/// The leaderships with the most gain.
pub(super) fn move_leaders(model: &mut Model) -> usize {
    let leaders = model.parts.iter().enumerate().filter_map(|(part, it)| Some((part, it.place.leader?))).collect();
    best_first(model, leaders, 0.95, |model, _, (part, from), _| {
        let steps = model.parts[part].place.replicas.iter().map(|&to| Step { part, from, to, copies: false });
        let rated = steps.filter(|step| step.to != from).filter_map(|step| {
            let change = Change::of_step(model, step);
            let tilt = TILT * share(model, step) * model.brokers[step.to].level[OUTBOUND];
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
    best_first(model, replicas, 0.7, |model, destinations, (part, from), leeway| {
        let (gain, step) = destinations.best_copy(model, part, from, leeway)?;
        Some((gain / (model.parts[part].weight[DISK] as f64 + price_of_a_move), step))
    })
}

/// A step goes ahead if it is still worth `slack` times what the next in line was. `rate` is told its leeway.
fn best_first(
    model: &mut Model,
    sources: Vec<(usize, At)>,
    slack: f64,
    rate: impl Fn(&Model, &Destinations, (usize, At), f64) -> Option<(f64, Step)>,
) -> usize {
    if model.is_even() {
        return 0;
    }
    let mut destinations = Destinations::of(model);
    // The bits of positive floats sort as the floats do.
    let entry = |worth: f64, source: usize| (worth.to_bits(), Reverse(source));
    let rate_all = |model: &Model, destinations: &Destinations, which: &mut dyn Iterator<Item = usize>| {
        let rated =
            which.filter_map(|source| Some(entry(rate(model, destinations, sources[source], SWEEP_LEEWAY)?.0, source)));
        BinaryHeap::from_iter(rated)
    };
    let mut queue = rate_all(model, &destinations, &mut (0..sources.len()));
    let (mut taken, mut taken_at_sweep, mut misses) = (0, 0, 0);
    while let Some((_, Reverse(source))) = queue.pop() {
        let rated = rate(model, &destinations, sources[source], 0.0);
        let is_best =
            |(worth, _): &(f64, Step)| queue.peek().is_none_or(|(next, _)| *worth >= slack * f64::from_bits(*next));
        let Some((_, step)) = rated.filter(is_best) else {
            queue.extend(rated.map(|(worth, _)| entry(worth, source)));
            misses += 1;
            // The ratings are out of date. Renewing them in the order of memory is several times quicker than by turns.
            // With no step since the last sweep, another would only put rough ratings in place of exact ones, for ever.
            if taken > taken_at_sweep && misses > MIN_MISSES_FOR_SWEEP.max(queue.len() / 16) {
                let mut is_queued = vec![false; sources.len()];
                queue.into_iter().for_each(|(_, Reverse(source))| is_queued[source] = true);
                queue = rate_all(model, &destinations, &mut (0..sources.len()).filter(|source| is_queued[*source]));
                (taken_at_sweep, misses) = (taken, 0);
            }
            continue;
        };
        model.take(step, Some(reason(model, step)));
        destinations.update(model, step);
        taken += 1;
        if model.is_even() {
            break;
        }
    }
    taken
}
