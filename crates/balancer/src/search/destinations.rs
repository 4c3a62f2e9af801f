//! Finds the best broker for a replica, and rates few brokers in full to do so.
//!
//! Cost is convex, so its slope bounds what a broker can gain. One such bound rules out a whole group of brokers.

use super::{Change, NO_GAIN, TILT, capped, dot, is_allowed, least_gain};
use crate::model::{At, Model, Step};
use crate::scale::{LOADS, Loads, greater, lesser};

/// The brokers that may be given something.
pub(super) struct Destinations {
    /// For each broker.
    appetites: Vec<Appetite>,
    /// For each rack, those with too little of some load. They usually gain most, and so rule out the rest.
    hungry: Vec<Group>,
    sated: Vec<Group>,
}

#[derive(Clone, Default)]
struct Group {
    members: Vec<At>,
    /// No member's is better in any respect. `None` without members.
    appetite: Option<Appetite>,
}

/// What more of each load can do for a broker, at best.
#[derive(Clone, Copy)]
struct Appetite {
    gain_per_byte: Loads<f64>,
    tilt_per_byte: Loads<f64>,
    /// It can gain no more.
    cost: Loads<f64>,
    /// Ceilings only fall, so this stays a bound while other brokers change.
    bearable: Loads<f64>,
}

impl Appetite {
    fn of(model: &Model, at: At) -> Self {
        let broker = &model.brokers[at];
        Self {
            gain_per_byte: LOADS.map(|load| -model.scales[load].slope(broker.level[load]) * broker.per_byte[load]),
            tilt_per_byte: LOADS.map(|load| TILT * broker.level[load] * broker.per_byte[load]),
            cost: broker.cost,
            bearable: model.bearable(at),
        }
    }

    fn is_hungry(&self) -> bool {
        self.gain_per_byte.iter().any(|gain| *gain > 0.0)
    }

    fn best_of(self, other: Self) -> Self {
        Self {
            gain_per_byte: LOADS.map(|load| greater(self.gain_per_byte[load], other.gain_per_byte[load])),
            tilt_per_byte: LOADS.map(|load| lesser(self.tilt_per_byte[load], other.tilt_per_byte[load])),
            cost: LOADS.map(|load| greater(self.cost[load], other.cost[load])),
            bearable: LOADS.map(|load| greater(self.bearable[load], other.bearable[load])),
        }
    }

    fn bears(&self, more: Loads<f64>) -> bool {
        LOADS.into_iter().all(|load| more[load] <= self.bearable[load])
    }

    fn most_gain(&self, more: Loads<f64>) -> f64 {
        LOADS.into_iter().map(|load| lesser(self.gain_per_byte[load] * more[load], self.cost[load])).sum()
    }
}

impl Destinations {
    pub fn of(model: &Model) -> Self {
        let appetites = Vec::from_iter((0..model.brokers.len()).map(|at| Appetite::of(model, at)));
        let groups = vec![Group::default(); model.racks.len()];
        let mut destinations = Self { appetites, hungry: groups.clone(), sated: groups };
        (0..model.racks.len()).for_each(|rack| destinations.regroup(model, rack));
        destinations
    }

    /// Takes note of a step that the model has taken.
    pub fn update(&mut self, model: &Model, step: Step) {
        for at in [step.from, step.to] {
            self.appetites[at] = Appetite::of(model, at);
            self.regroup(model, model.brokers[at].rack);
        }
    }

    fn regroup(&mut self, model: &Model, rack: usize) {
        for (group, is_hungry) in [(&mut self.hungry[rack], true), (&mut self.sated[rack], false)] {
            let open = model.racks[rack].iter().filter(|at| model.closed(**at).is_none());
            group.members.clear();
            group.members.extend(open.filter(|at| self.appetites[**at].is_hungry() == is_hungry));
            group.appetite = group.members.iter().map(|at| self.appetites[*at]).reduce(Appetite::best_of);
        }
    }

    /// The best copy of a replica that is allowed and worth making, with its gain. It does not look for one that is
    /// better by less than `leeway` times that gain.
    pub fn best_copy(&self, model: &Model, part: usize, from: At, leeway: f64) -> Option<(f64, Step)> {
        // The rules cost more to check than a gain to rate, and seldom forbid the best.
        let best = self.best_where(model, part, from, leeway, |_| true)?;
        if is_allowed(model, best.1) {
            return Some(best);
        }
        self.best_where(model, part, from, leeway, |step| is_allowed(model, step))
    }

    fn best_where(
        &self,
        model: &Model,
        part: usize,
        from: At,
        leeway: f64,
        admits: impl Fn(Step) -> bool,
    ) -> Option<(f64, Step)> {
        let to = |to: At| Step { part, from, to, copies: true };
        let (carried, least) = (capped(model, to(from)), least_gain(model, to(from)));
        let relief = Change::of(model, from, carried.map(|it| -it));
        let least_bound = if relief.evens { NO_GAIN } else { least };
        let may_beat = |appetite: &Appetite, rating: f64| {
            // Not by `most_gain`, which would rule out the small gain that makes a destination even.
            relief.gain + dot(appetite.gain_per_byte, carried) > least_bound
                && relief.gain + appetite.most_gain(carried) - dot(appetite.tilt_per_byte, carried) > rating
                && appetite.bears(carried)
        };
        let mates = |rack: usize| model.rack_mates(part, rack, Some(from));
        let most_mates = mates(model.brokers[from].rack);
        let (mut best, mut to_beat) = (None, f64::MIN);
        for groups in [&self.hungry, &self.sated] {
            for (rack, group) in groups.iter().enumerate() {
                let has_promise = |rating: f64| group.appetite.as_ref().is_some_and(|it| may_beat(it, rating));
                if !has_promise(to_beat) || mates(rack) > most_mates {
                    continue;
                }
                for &at in &group.members {
                    let appetite = &self.appetites[at];
                    if !may_beat(appetite, to_beat) {
                        continue;
                    }
                    let change = relief.and(Change::of(model, at, carried));
                    let rating = change.gain - dot(appetite.tilt_per_byte, carried);
                    if rating > to_beat && change.is_worth(least) && admits(to(at)) {
                        (best, to_beat) = (Some((change.gain, to(at))), rating + leeway * change.gain);
                        if !has_promise(to_beat) {
                            break;
                        }
                    }
                }
            }
        }
        best
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::GROWTH_DAYS;
    use crate::tests::random::{any_cluster, seeds};

    fn rating(model: &Model, step: Step) -> f64 {
        Change::of_step(model, step).gain - dot(Appetite::of(model, step.to).tilt_per_byte, capped(model, step))
    }

    fn best_of_all(model: &Model, part: usize, from: At) -> Option<f64> {
        let steps = (0..model.brokers.len()).map(|to| Step { part, from, to, copies: true });
        let is_good = |step: &Step| {
            let (carried, least) = (capped(model, *step), least_gain(model, *step));
            let relief = Change::of(model, from, carried.map(|it| -it));
            let is_sought =
                relief.evens || relief.gain + dot(Appetite::of(model, step.to).gain_per_byte, carried) > least;
            is_sought && is_allowed(model, *step) && Change::of_step(model, *step).is_worth(least)
        };
        steps.filter(is_good).map(|step| rating(model, step)).reduce(f64::max)
    }

    #[test]
    fn the_bounds_hide_no_copy_that_is_better_by_more_than_the_leeway() {
        let mut taken = 0;
        for seed in seeds() {
            let snapshot = any_cluster(seed);
            let mut model = Model::new(&snapshot, GROWTH_DAYS, None);
            let mut destinations = Destinations::of(&model);
            for part in 0..model.parts.len() {
                let (from, leeway) = (model.parts[part].place.replicas[0], [0.0, 0.1][part % 2]);
                let (found, best) =
                    (destinations.best_copy(&model, part, from, leeway), best_of_all(&model, part, from));
                assert_eq!(found.is_some(), best.is_some(), "seed {seed}");
                if let Some(((gain, step), best)) = found.zip(best) {
                    assert!(is_allowed(&model, step), "seed {seed}");
                    assert!(rating(&model, step) + leeway * gain >= best - NO_GAIN, "seed {seed}");
                    model.take(step, None);
                    destinations.update(&model, step);
                    taken += 1;
                }
            }
        }
        assert!(taken > seeds().end, "{taken}");
    }
}
