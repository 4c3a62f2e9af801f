//! Says why a partition moves, and why a load stays uneven.

use std::collections::BTreeSet;

use crate::MAX_DISK_USE;
use crate::model::{At, Model, Obstacle, Step, narrow};
use crate::scale::{DISK, LOADS, Loads, OUTBOUND, TOP, is_even, room};
use crate::search::Change;
use crate::units::{bytes, count, rate};

const NAMES: Loads<&str> = ["outbound load", "inbound load", "disk use"];
/// Of each kind.
const MAX_NOTES: usize = 3;

#[derive(Clone, Copy)]
pub(crate) enum Why {
    /// `ratio` is as it was when the move was chosen.
    Uneven {
        load: usize,
        broker: At,
        ratio: f64,
        is_high: bool,
    },
    MakesWay,
    Preferred,
    Pinned,
    Drain(At),
    Factor,
    Given,
}

fn amount(load: usize, amount: u64) -> String {
    if load == DISK { bytes(amount) } else { rate(amount) }
}

pub(crate) fn reason(model: &Model, part: usize) -> String {
    let it = &model.parts[part];
    match it.why.expect("every move has a reason") {
        Why::Uneven { load, broker, ratio, is_high } => {
            let (verb, moved) = (if is_high { "takes" } else { "brings" }, amount(load, it.weight[load]));
            let way = if is_high { "off" } else { "to" };
            let others = it.added().count().checked_sub(1).filter(|others| *others > 0);
            let others =
                others.map_or(String::new(), |others| format!(", and moves {} besides", count(others, "replica")));
            format!(
                "{verb} {moved} {way} broker {}, whose {} is {ratio:.2} times the mean{others}",
                model.id(broker),
                NAMES[load]
            )
        }
        Why::MakesWay => "makes way for another move".into(),
        Why::Preferred => "returns to its preferred leader, which evens outbound load".into(),
        Why::Pinned => "puts its leader first, since a preferred election would undo the balance".into(),
        Why::Drain(broker) => format!("leaves broker {}", model.id(broker)),
        Why::Factor => {
            format!("goes from {} to {}", it.origin.replicas.len(), count(it.place.replicas.len(), "replica"))
        }
        Why::Given => "was asked for".into(),
    }
}

/// Why a broker cannot be given a partition.
pub(crate) fn obstacle(model: &Model, at: At, part: usize, obstacle: Obstacle) -> String {
    let (sample, id) = (&model.snapshot.brokers[at], model.id(at));
    match obstacle {
        Obstacle::Absent if sample.down => format!("broker {id} is down"),
        Obstacle::Absent if sample.silent => format!("broker {id} has not reported its load"),
        Obstacle::Absent if sample.cordoned => format!("broker {id} is being decommissioned"),
        Obstacle::Absent => format!("broker {id} is not in sync"),
        Obstacle::Rack => format!("a move to broker {id} would put two replicas in one rack"),
        Obstacle::Saturated => format!("broker {id} is saturated"),
        Obstacle::Headroom => {
            let (it, most) = (&model.parts[part], MAX_DISK_USE * 100.0);
            let needed = bytes(it.grown);
            let growth = match model.brokers[at].tally.grown > model.brokers[at].tally.load[DISK]
                || it.grown > it.weight[DISK]
            {
                true => format!(", with {} of growth", count(model.growth_days.into(), "day")),
                false => String::new(),
            };
            format!("{needed} more would take broker {id} past {most:.0}% of its disk{growth}")
        }
    }
}

/// What is worth knowing of the cluster as the model has it now.
pub(crate) fn notes(model: &Model, is_about_balance: bool) -> Vec<String> {
    let loads = LOADS.into_iter().filter(|_| is_about_balance);
    let mut notes = Vec::from_iter(loads.filter_map(|load| too_heavy(model, load)));
    let brokers = || model.snapshot.brokers.iter().zip(&model.brokers);
    let absent = brokers().filter(|(it, _)| it.down || it.silent).map(|(it, _)| {
        format!("Broker {} {}, and is left out.", it.id, if it.down { "is down" } else { "has not reported its load" })
    });
    notes.extend(absent.take(MAX_NOTES));
    let saturated = brokers().filter(|(_, broker)| broker.counts && broker.is_saturated).map(|(it, _)| {
        format!("Broker {} is saturated ({:.0}% busy), and is given nothing.", it.id, 100.0 * it.busy.max(it.disk_busy))
    });
    notes.extend(saturated.take(MAX_NOTES));
    let full =
        brokers().filter(|(_, broker)| broker.counts && broker.tally.grown > broker.limit).map(|(it, broker)| {
            let (used, capacity) =
                (bytes(narrow(broker.tally.grown)), bytes(it.disk_capacity_bytes.saturating_sub(it.disk_other_bytes)));
            let days = count(model.growth_days.into(), "day");
            format!(
                "Broker {} has no headroom: after {days} of growth its replicas would take {used} of {capacity}.",
                it.id
            )
        });
    notes.extend(full.take(MAX_NOTES));

    let racks = BTreeSet::from_iter(model.brokers.iter().filter(|it| it.counts).map(|it| it.rack)).len();
    let mut crowded = (0..model.parts.len()).filter(|&part| {
        let replicas = &model.parts[part].place.replicas;
        let is_first = |nth: &usize| {
            replicas[..*nth].iter().all(|at| model.brokers[*at].rack != model.brokers[replicas[*nth]].rack)
        };
        (0..replicas.len()).filter(is_first).count() < racks.min(replicas.len())
    });
    if let Some(first) = crowded.next() {
        let (all, name) = (count(1 + crowded.count(), "partition"), model.snapshot.partitions[first].name());
        notes.push(format!("{all} could be spread over more racks, such as {name}. No move narrows a spread."));
    }
    let moving = model.snapshot.partitions.iter().filter(|it| it.reassigning).count();
    notes.extend((moving > 0).then(|| format!("Left alone while being reassigned: {}.", count(moving, "partition"))));
    notes
}

/// The partition that is too heavy for any broker, if there is one.
fn too_heavy(model: &Model, load: usize) -> Option<String> {
    let counted = model.snapshot.brokers.iter().zip(&model.brokers).filter(|(_, broker)| broker.counts);
    let share = model.scales[load].mean? * room(load, counted.map(|(it, _)| it.disk_capacity_bytes).max()?);
    let part = (0..model.parts.len()).max_by_key(|part| model.parts[*part].weight[load])?;
    let (weight, name) = (model.parts[part].weight[load], model.snapshot.partitions[part].name());
    let (ratio, kind) = (weight as f64 / share, if load == DISK { "large" } else { "hot" });
    (ratio > TOP).then(|| {
        format!(
            "One {kind} partition makes it impossible to balance {}: {name} alone is {}, {ratio:.2} times a broker's \
             share. Spread its records over more partitions.",
            NAMES[load],
            amount(load, weight),
        )
    })
}

/// For each load that a search has left uneven, the broker that is furthest off and what keeps it there.
pub(crate) fn leftovers(model: &Model, may_copy: bool) -> Vec<String> {
    let leftover = |load: usize| {
        let off = (0..model.brokers.len())
            .filter(|at| model.brokers[*at].cost[load] > 0.0 && !is_even(model.ratio(*at, load)));
        let at = off.max_by(|a, b| model.brokers[*a].cost[load].total_cmp(&model.brokers[*b].cost[load]))?;
        let why = match blocked(model, at, load, may_copy) {
            Some((step, rule)) => obstacle(model, step.to, step.part, rule),
            None if !may_copy => "only copying replicas could change that".into(),
            None => "no move helps enough without making another load uneven".into(),
        };
        Some(format!(
            "Broker {}'s {} stays at {:.2} times the mean: {why}.",
            model.id(at),
            NAMES[load],
            model.ratio(at, load)
        ))
    };
    LOADS.into_iter().filter_map(leftover).collect()
}

/// A step that would help a broker's load but for a hard rule. A rule that can be lifted says more than a rack does.
fn blocked(model: &Model, at: At, load: usize, may_copy: bool) -> Option<(Step, Obstacle)> {
    let (is_high, mut best) = (model.brokers[at].level[load] > TOP, None);
    let mut consider = |step: Step| {
        let is_tried = if step.copies { may_copy } else { load == OUTBOUND };
        if is_tried && model.is_step(step) && model.brokers[step.to].counts {
            let rule = model.obstacle(step).filter(|rule| best.is_none_or(|(_, best)| *rule > best));
            let carries = model.carried(step, model.parts[step.part].capped)[load] > 0.0;
            best =
                rule.filter(|_| carries && Change::of_step(model, step).gain > 1e-6).map(|rule| (step, rule)).or(best);
        }
    };
    for (part, it) in model.parts.iter().enumerate() {
        let replicas = &it.place.replicas;
        if !is_high {
            replicas.iter().for_each(|&from| consider(Step { part, from, to: at, copies: !replicas.contains(&at) }));
        } else if replicas.contains(&at) {
            (0..model.brokers.len())
                .for_each(|to| consider(Step { part, from: at, to, copies: !replicas.contains(&to) }));
        }
    }
    best
}
