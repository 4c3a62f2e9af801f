//! Partitions that are not led by their first replica. A preferred election, which also happens by itself, changes that.

use super::NO_GAIN;
use crate::explain::Why;
use crate::model::{Model, Step};
use crate::scale::{LOADS, OUTBOUND};

/// What a preferred election would do to the partitions that the plan leaves alone.
pub(crate) fn steps(model: &Model) -> Vec<Step> {
    let untouched = model.parts.iter().enumerate().filter(|(_, it)| !it.is_in_plan());
    let steps = untouched.filter_map(|(part, it)| {
        let (from, to) = (it.place.leader?, model.index[&model.snapshot.partitions[part].replicas[0]]);
        (from != to && !it.lagging.contains(&to)).then_some(Step { part, from, to, copies: false })
    });
    steps.collect()
}

/// What these steps gain together, and whether every broker can bear them.
pub(crate) fn weigh(model: &Model, steps: &[Step]) -> (f64, bool) {
    let mut more = vec![(0.0, 0.0); model.brokers.len()];
    for step in steps {
        let part = &model.parts[step.part];
        for (at, sign) in [(step.from, -1.0), (step.to, 1.0)] {
            more[at].0 += sign * part.capped[OUTBOUND];
            more[at].1 += sign * part.weight[OUTBOUND] as f64;
        }
    }
    let outbound = |more: f64| LOADS.map(|load| if load == OUTBOUND { more } else { 0.0 });
    let counted = || more.iter().enumerate().filter(|(at, _)| model.brokers[*at].counts);
    let gain = counted().map(|(at, more)| super::Change::of(model, at, outbound(more.0)).gain).sum();
    (gain, counted().all(|(at, more)| model.can_bear(at, outbound(more.1))))
}

fn allowed_steps(model: &Model) -> Vec<Step> {
    steps(model).into_iter().filter(|step| model.is_step(*step) && model.obstacle(*step).is_none()).collect()
}

/// After a restart, the order of the replicas is usually the best plan.
pub(super) fn elect_if_it_helps(model: &mut Model) -> bool {
    let steps = allowed_steps(model);
    let helps = matches!(weigh(model, &steps), (gain, true) if gain > NO_GAIN);
    steps.into_iter().filter(|_| helps).for_each(|step| model.take(step, Some(Why::Preferred)));
    helps
}

/// Puts the present leaders first, where an election would undo the balance.
pub(super) fn pin_if_it_hurts(model: &mut Model) {
    let steps = allowed_steps(model);
    if weigh(model, &steps).0 < -NO_GAIN {
        for Step { part, .. } in steps {
            if model.parts[part].weight[OUTBOUND] > 0 {
                model.put(part, model.parts[part].place.clone(), Some(Why::Pinned));
            }
        }
    }
}
